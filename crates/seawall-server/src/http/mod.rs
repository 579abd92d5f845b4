//! The `http` port: the status page, metrics and health checks.

mod guard;
mod metrics;
mod stats;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use self::stats::Stats;
use crate::service::Service;

/// A connection carries one request, so this one deadline covers every way of being slow.
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_REQUEST_LEN: usize = 32 << 10;

const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, type and content of each of the status page's files.
const PAGE: [(&str, &str, &str); 5] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/status.js", SCRIPT, include_str!("page/status.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
];

/// Empty until the server has started. This port answers health checks before then.
pub(crate) type ServiceCell = Arc<OnceLock<Arc<Service>>>;

pub(crate) async fn serve<S: AsyncRead + AsyncWrite + Unpin>(stream: S, service: ServiceCell) {
    let handler = service_fn(|request| {
        std::future::ready(Ok::<_, Infallible>(respond(&request, service.get().map(Arc::as_ref))))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .max_buf_size(MAX_REQUEST_LEN)
        .serve_connection(TokioIo::new(stream), handler);
    let _ = tokio::time::timeout(DEADLINE, connection).await;
}

fn respond<B>(request: &Request<B>, service: Option<&Service>) -> Response<String> {
    let mut response = dispatch(request, service);
    for (name, value) in guard::HEADERS {
        response
            .headers_mut()
            .insert(HeaderName::from_static(name), HeaderValue::from_static(value));
    }
    response
}

fn dispatch<B>(request: &Request<B>, service: Option<&Service>) -> Response<String> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let refusal = text(
            StatusCode::METHOD_NOT_ALLOWED,
            "This port only reads. Send commands with a Redis client.",
        );
        return with_header(refusal, header::ALLOW, "GET, HEAD");
    }
    let path = request.uri().path();
    if path == "/healthz" {
        return text(StatusCode::OK, "ok");
    }
    let Some(service) = service else { return text(StatusCode::SERVICE_UNAVAILABLE, "starting") };
    match path {
        "/readyz" if service.is_ready() => return text(StatusCode::OK, "ready"),
        "/readyz" if service.stop.has_fired() => {
            return text(StatusCode::SERVICE_UNAVAILABLE, "stopping");
        }
        "/readyz" => return text(StatusCode::SERVICE_UNAVAILABLE, "warming up"),
        _ => {}
    }
    if let Some(refusal) = guard::refusal(request.headers(), service.password.as_ref()) {
        return refusal;
    }
    match path {
        "/metrics" => content(metrics::CONTENT_TYPE, metrics::render(Stats::of(service))),
        "/stats" => {
            content("application/json", format!("{}\n", serde_json::json!(Stats::of(service))))
        }
        _ => match PAGE.iter().find(|(file, ..)| *file == path) {
            Some((_, content_type, body)) => content(content_type, (*body).to_owned()),
            None => text(
                StatusCode::NOT_FOUND,
                "Not found. This port has /, /metrics, /stats, /healthz and /readyz.",
            ),
        },
    }
}

fn content(content_type: &'static str, body: String) -> Response<String> {
    with_header(Response::new(body), header::CONTENT_TYPE, content_type)
}

fn text(status: StatusCode, message: &str) -> Response<String> {
    let mut response = content(TEXT, format!("{message}\n"));
    *response.status_mut() = status;
    response
}

fn with_header(
    mut response: Response<String>,
    name: HeaderName,
    value: &'static str,
) -> Response<String> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
