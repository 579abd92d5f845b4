//! Keeps strangers, and other pages in the operator's browser, from reading this port.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Response, StatusCode, header};

use super::{text, with_header};
use crate::service::Password;

/// Sent with every response. No CORS header is, so a script from another origin can read none.
pub(super) const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// The response that turns a request away, or `None` if it may go on.
pub(super) fn refusal(
    headers: &HeaderMap,
    password: Option<&Password>,
) -> Option<Response<String>> {
    match password {
        Some(password)
            if offered_password(headers).is_some_and(|offered| password.matches(&offered)) =>
        {
            None
        }
        Some(_) => {
            let advice = "Give the server's password, with any user name, or as a bearer token.";
            let challenge = r#"Basic realm="Seawall", charset="UTF-8""#;
            Some(with_header(
                text(StatusCode::UNAUTHORIZED, advice),
                header::WWW_AUTHENTICATE,
                challenge,
            ))
        }
        None if names_this_machine(headers) => None,
        None => {
            let advice =
                "Use localhost or an IP address. To use another host name, set `password`.";
            Some(text(StatusCode::FORBIDDEN, advice))
        }
    }
}

fn offered_password(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, credentials) =
        str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        Some(credentials.into())
    } else if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(credentials).ok()?;
        pair.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from)
    } else {
        None
    }
}

/// A site can point its own name at 127.0.0.1 (DNS rebinding), and its pages then share this port's origin.
/// They can't hide that name from the `Host` header.
fn names_this_machine(headers: &HeaderMap) -> bool {
    // Every browser sends the header, so a request without it is from no web page.
    let Some(host) = headers.get(header::HOST) else { return true };
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
