use seawall::{Error, MAX_VALUE_LEN};
use seawall_testkit::{Certificates, HttpOrigin, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::{Served, assert_has, config, refusal, serve};

const PAGES: &str = "key = 'page:{name:rest}'\npath = '/pages/{name}'";

fn with_origin_keys(origin: &HttpOrigin, keys: &str) -> String {
    config(origin.url(), &[PAGES]).replace("[route", &format!("{keys}\n[route"))
}

#[tokio::test]
async fn only_200_is_a_value_and_only_404_and_410_are_absence() {
    let origin = HttpOrigin::start().await;
    let served = serve(origin.url(), &[PAGES]).await;
    origin.set("/pages/a", "text");
    origin.set("/pages/empty", "");
    assert_eq!(
        served.get_together(&["page:a", "page:empty", "page:b"]).await,
        ["text", "", "absent"]
    );
    origin.set_status(Some(410));
    assert_eq!(served.get("page:gone").await, "absent");
    for status in [201, 204, 302, 400, 403, 500] {
        origin.set_status(Some(status));
        assert_has(&served.failure(&format!("page:{status}")).await, &[&status.to_string()]);
    }
    assert_eq!(origin.requests_for("/moved"), 0);
}

#[tokio::test]
async fn a_key_stays_in_its_place_in_the_url() {
    let origin = HttpOrigin::start().await;
    origin.set_fallback("any");
    let url = format!("{}/v1/?lang=en", origin.url());
    let served = serve(&url, &[PAGES, "key = 'find:{text}'\npath = '/find?q={text}'"]).await;
    for key in ["page:.", "page:..", "page:", "page:../admin", "page:a\\..\\b"] {
        assert_eq!(served.get(key).await, "absent", "{key}");
    }
    assert_eq!(origin.requests(), 0);

    let expected = [
        ("page:a/b?c#d é\r\n", "/v1/pages/a%2Fb%3Fc%23d%20%C3%A9%0D%0A?lang=en"),
        ("page:%2e%2e", "/v1/pages/%252e%252e?lang=en"),
        ("find:a&b=c+d", "/v1/find?q=a%26b%3Dc%2Bd&lang=en"),
        ("find:", "/v1/find?q=&lang=en"),
    ];
    for (key, path) in expected {
        assert_eq!(served.get(key).await, "any");
        assert_eq!(origin.requests_for(path), 1, "{}", origin.last_request());
    }
}

#[tokio::test]
async fn headers_and_credentials_are_sent_but_never_shown() {
    let origin = HttpOrigin::start().await;
    let config = with_origin_keys(&origin, "headers = { X-Api-Key = 'k3y', X-Version = 2 }")
        .replace("http://", "http://me:hunter2@");
    let served = Served::start(&config).await;
    served.get("page:a").await;
    assert_has(
        &origin.last_request(),
        &["x-api-key: k3y", "x-version: 2", "authorization: Basic bWU6aHVudGVyMg=="],
    );

    drop(origin);
    tokio::task::yield_now().await;
    let message = served.failure("page:b").await;
    assert!(!message.contains("hunter2") && !message.contains("k3y"), "{message}");
}

#[tokio::test]
async fn a_body_may_be_as_large_as_a_value_and_no_larger() {
    let origin = HttpOrigin::start().await;
    origin.set("/pages/fits", vec![b'x'; MAX_VALUE_LEN]);
    origin.set("/pages/huge", vec![b'x'; MAX_VALUE_LEN + 1]);
    let served = serve(origin.url(), &[PAGES]).await;
    assert_eq!(served.get("page:fits").await.len(), MAX_VALUE_LEN);
    assert_has(&served.failure("page:huge").await, &["larger than 16 MiB"]);
}

#[tokio::test]
async fn a_time_out_hangs_up() {
    let origin = HttpOrigin::start().await;
    origin.close_gate();
    let served = serve(origin.url(), &[&format!("{PAGES}\ntimeout = '1s'")]).await;
    tokio::join!(
        served.failure("page:a"),
        eventually("the request arrives", async || origin.requests() == 1)
    );
    eventually("the request is given up", async || origin.running() == 0).await;
}

#[tokio::test]
async fn only_the_origin_s_own_failures_open_the_breaker() {
    let origin = HttpOrigin::start().await;
    let keys = "breaker_min_failures = 3\nbreaker_failure_ratio = 0.05\nbreaker_cooldown = '1h'";
    let served = Served::start(&with_origin_keys(&origin, keys)).await;
    origin.set_status(Some(400));
    for number in 0..20 {
        assert_has(&served.failure(&format!("page:bad{number}")).await, &["400"]);
    }
    origin.set_status(Some(503));
    for number in 0..3 {
        assert_has(&served.failure(&format!("page:{number}")).await, &["503"]);
    }
    assert!(matches!(served.try_get("page:next").await, Err(Error::BreakerOpen)));
}

#[tokio::test]
async fn no_more_requests_run_than_max_concurrency() {
    let origin = HttpOrigin::start().await;
    origin.set_delay(std::time::Duration::from_millis(20));
    let served = Served::start(&with_origin_keys(&origin, "max_concurrency = 2")).await;
    assert_eq!(
        served.get_together(&["page:1", "page:2", "page:3", "page:4", "page:5"]).await,
        ["absent"; 5]
    );
    assert!(origin.most_running() <= 2);
}

#[tokio::test]
async fn https_trusts_the_named_authority_and_no_stranger() {
    let certificates = Certificates::generate();
    let origin = HttpOrigin::with_tls(&certificates).await;
    origin.set("/pages/a", "text");
    let served = Served::start(&with_origin_keys(
        &origin,
        &format!("tls_ca = '{}'", certificates.ca.display()),
    ))
    .await;
    assert_eq!(served.get("page:a").await, "text");
    assert_has(
        &refusal(&with_origin_keys(&origin, "")).await,
        &["origin.db.url", "certificate", "tls_ca"],
    );
}

#[tokio::test]
async fn an_at_sign_in_a_parameter_names_no_host() {
    let (origin, other) = (HttpOrigin::start().await, HttpOrigin::start().await);
    let parameter = format!("?contact=me@127.0.0.1:{}", other.port());
    serve(&format!("{}{parameter}", origin.url()), &[PAGES]).await.get("page:a").await;
    assert_eq!((origin.requests_for(&format!("/pages/a{parameter}")), other.requests()), (1, 0));
}

#[tokio::test]
async fn a_compressed_body_is_not_asked_for_and_is_no_value() {
    let origin = HttpOrigin::start().await;
    serve(origin.url(), &[PAGES]).await.get("page:a").await;
    assert_has(&origin.last_request(), &["accept-encoding: identity"]);
    let own = with_origin_keys(&origin, "headers = { Accept-Encoding = 'none' }");
    Served::start(&own).await.get("page:a").await;
    assert!(!origin.last_request().contains("identity"));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let served = serve(&format!("http://{}", listener.local_addr().unwrap()), &[PAGES]).await;
    let answer = async {
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        let answer = "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 1\r\n\r\nx";
        stream.write_all(answer.as_bytes()).await.unwrap();
        stream
    };
    assert_has(&tokio::join!(served.failure("page:a"), answer).0, &["Content-Encoding", "gzip"]);
}

#[tokio::test]
async fn a_reload_reads_the_authority_again() {
    let (old, new) = (Certificates::generate(), Certificates::generate());
    let origin = HttpOrigin::with_tls(&old).await;
    let config = with_origin_keys(&origin, &format!("tls_ca = '{}'", old.ca.display()));
    let first = Served::start(&config).await;
    let is_kept = async || {
        let second = first.reload(&config).await;
        std::ptr::eq(first.route(0), second.route(0))
    };
    assert!(is_kept().await);
    let both = [&old.ca, &new.ca].map(|path| std::fs::read(path).unwrap()).concat();
    std::fs::write(&old.ca, both).unwrap();
    assert!(!is_kept().await);
}

#[tokio::test]
async fn a_chunked_404_leaves_its_connection_open() {
    let origin = HttpOrigin::start().await;
    let chunks = format!("400\r\n{}\r\n", "x".repeat(0x400)).repeat(100);
    let answer = format!("HTTP/1.1 404 No\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n");
    origin.set_raw_answer(Some(&answer));
    let served = serve(origin.url(), &[PAGES]).await;
    for number in 0..50 {
        assert_eq!(served.get(&format!("page:{number}")).await, "absent");
    }
    assert!(origin.connections() < 10, "{}", origin.connections());

    // A body that never ends doesn't hold the answer back.
    origin.set_raw_answer(answer.strip_suffix("0\r\n\r\n"));
    assert_eq!(served.get("page:endless").await, "absent");
}

#[tokio::test]
async fn an_answer_may_have_many_headers() {
    let origin = HttpOrigin::start().await;
    let headers: String = (0..500).map(|number| format!("X-{number}: a\r\n")).collect();
    origin.set_raw_answer(Some(&format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: 1\r\n\r\nx")));
    assert_eq!(serve(origin.url(), &[PAGES]).await.get("page:a").await, "x");
}

#[tokio::test]
async fn no_request_is_sent_until_retry_after_has_passed() {
    let origin = HttpOrigin::start().await;
    let refuse = async |head: &str| {
        origin.set_raw_answer(Some(&format!("HTTP/1.1 {head}\r\nContent-Length: 0\r\n\r\n")));
        let served = serve(origin.url(), &[PAGES]).await;
        served.failure("page:a").await;
        origin.set_raw_answer(None);
        served
    };
    // The service's clock is far behind.
    let dates = "Date: Sun, 06 Nov 1994 08:49:00 GMT\r\nRetry-After: Sun, 06 Nov 1994 08:50:00 GMT";
    for head in ["429 Slow\r\nRetry-After: 99999999999999999", &format!("503 Down\r\n{dates}")] {
        assert_has(&refuse(head).await.failure("page:b").await, &["Retry-After"]);
    }
    assert_eq!(origin.requests_for("/pages/b"), 0);

    let served = refuse("429 Slow\r\nRetry-After: 1").await;
    eventually("the pause is over", async || served.try_get("page:b").await.is_ok()).await;
}

#[tokio::test]
async fn https_may_have_a_self_signed_certificate() {
    let certificates = Certificates::self_signed();
    let origin = HttpOrigin::with_tls(&certificates).await;
    let text = with_origin_keys(&origin, &format!("tls_ca = '{}'", certificates.ca.display()));
    assert_has(&refusal(&text).await, &["only valid for localhost"]);
    assert_eq!(
        Served::start(&text.replace("127.0.0.1", "localhost")).await.get("page:a").await,
        "absent"
    );
}
