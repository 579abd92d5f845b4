//! Takes the URL of a store or a database apart.
//!
//! The `url` crate can't, since these may list several hosts, and people paste passwords into them
//! without escapes. Any part of a mistyped URL may be a password, so no error quotes one.
//!
//! This module is public for Seawall's other crates only, and changes without notice.

use std::net::Ipv6Addr;
use std::ops::Range;

use percent_encoding::percent_decode_str;

/// `SCHEME://[USER[:PASSWORD]@][HOST[:PORT],…][/PATH][?NAME=VALUE&…]`, with its escapes decoded.
#[derive(Clone, PartialEq)]
pub struct Url {
    /// In lower case.
    pub scheme: String,
    pub user: Option<String>,
    /// Empty if a `:` follows the user and nothing follows that.
    pub password: Option<String>,
    pub hosts: Vec<Host>,
    /// What stands between the slashes.
    pub path: Vec<String>,
    pub options: Vec<(String, String)>,
}

#[derive(Clone, PartialEq)]
pub struct Host {
    /// A name, an IP address without brackets, or the path of a socket.
    pub name: String,
    pub port: Option<u16>,
}

/// Each message continues a sentence that begins "the URL".
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error("needs HOST or HOST:PORT, with a number as the port and an IPv6 address in brackets")]
    Host,
    #[error("has a % that escapes no text; write it as %25")]
    Escape,
    #[error(
        "has a `?` that could be part of a password, or begin the options; \
         write `?` as %3F in a password, and `@` as %40 in an option"
    )]
    Ambiguous,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, UrlError> {
        let (scheme, after_scheme) = text.split_once("://").ok_or(UrlError::Host)?;
        let (login, rest) = match credentials(text)? {
            Some(range) => (&text[range.clone()], &text[range.end + "@".len()..]),
            None => ("", after_scheme),
        };
        let (user, password) = match login.split_once(':') {
            Some((user, password)) => (user, Some(password)),
            None => (login, None),
        };
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let option = |text: &str| {
            let (name, value) = text.split_once('=').unwrap_or((text, ""));
            Ok((decode(name)?, decode(value)?))
        };
        Ok(Self {
            scheme: scheme.to_ascii_lowercase(),
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: password.map(decode).transpose()?,
            hosts: split(hosts, ',').map(Host::parse).collect::<Result<_, _>>()?,
            path: split(path, '/').map(decode).collect::<Result<_, _>>()?,
            options: split(options, '&').map(option).collect::<Result<_, _>>()?,
        })
    }
}

impl Host {
    fn parse(text: &str) -> Result<Self, UrlError> {
        let text = text.trim();
        let (name, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']').filter(|(name, _)| name.parse::<Ipv6Addr>().is_ok()),
            None => {
                Some(text.split_at(text.find(':').unwrap_or(text.len()))).filter(|(name, _)| {
                    name.chars().all(|letter| letter.is_alphanumeric() || "-._%".contains(letter))
                })
            }
        }
        .ok_or(UrlError::Host)?;
        let port = match port {
            "" | ":" => None,
            _ => {
                let number = port.strip_prefix(':').and_then(|digits| digits.parse().ok());
                Some(number.filter(|&number| number != 0).ok_or(UrlError::Host)?)
            }
        };
        Ok(Self { name: decode(name)?, port })
    }
}

fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).filter(|part| !part.is_empty())
}

fn decode(text: &str) -> Result<String, UrlError> {
    percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| UrlError::Escape)
}

/// Where `USER:PASSWORD` stands in `url`, which may still hold `${VARIABLES}`.
///
/// It ends at the last `@` before the options, so a password may hold `@`, `/` and `#`.
pub fn credentials(url: &str) -> Result<Option<Range<usize>>, UrlError> {
    let Some((scheme, mut rest)) = url.split_once("://") else { return Ok(None) };
    let is_web = scheme.starts_with("http");
    for (at, _) in rest.match_indices('?') {
        match QuestionMark::between(&rest[..at], &rest[at + 1..]) {
            QuestionMark::BeginsOptions => {
                rest = &rest[..at];
                break;
            }
            QuestionMark::InPassword => {}
            QuestionMark::LikelyInPassword if !is_web => {}
            // A wrong guess would send the password to another host.
            QuestionMark::LikelyInPassword | QuestionMark::Either => {
                return Err(UrlError::Ambiguous);
            }
        }
    }
    // The path of a web address or of a socket may hold an `@` too.
    let end = rest.find('/').filter(|&slash| is_web || slash == 0).unwrap_or(rest.len());
    let start = scheme.len() + "://".len();
    Ok(rest[..end].rfind('@').map(|at| start..start + at))
}

/// What a `?` means. Only one that an `@` follows is in doubt.
enum QuestionMark {
    /// As in `host/shop?user=me@example`.
    BeginsOptions,
    /// As in `app:what?@host`, where no host stands before it.
    InPassword,
    /// As in `app:2024?x=1@host/shop`.
    LikelyInPassword,
    /// As in `host:5432?a=1&b=me@example/x`.
    Either,
}

impl QuestionMark {
    fn between(before: &str, after: &str) -> Self {
        let Some((option, after_at)) = after.split_once('@') else { return Self::BeginsOptions };
        let address = before.rsplit('@').next().unwrap_or_default();
        let hosts = address.split('/').next().unwrap_or_default();
        if !split(hosts, ',').all(could_be_host) {
            return Self::InPassword;
        }
        let has_value = option.contains('=');
        if address.contains('/') {
            return if has_value { Self::BeginsOptions } else { Self::InPassword };
        }
        let could_be_login = before.contains(':') && !before.starts_with('[');
        let has_later_address = after_at
            .split('@')
            .any(|address| address.split_once('/').is_some_and(|(host, _)| could_be_host(host)));
        if has_value && !(could_be_login && has_later_address) {
            Self::BeginsOptions
        } else if before.contains("${") || (has_value && option.contains('&')) {
            Self::Either
        } else {
            Self::LikelyInPassword
        }
    }
}

fn could_be_host(text: &str) -> bool {
    text.contains("${") || Host::parse(text).is_ok_and(|host| !host.name.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read() {
        let url = Url::parse("X://app:p%40ss@a.example, [::1]:7000/main/2?x=a%26b@c").unwrap();
        let hosts: Vec<_> = url.hosts.iter().map(|host| (&*host.name, host.port)).collect();
        assert_eq!((&*url.scheme, hosts), ("x", vec![("a.example", None), ("::1", Some(7000))]));
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("app"), Some("p@ss")));
        assert_eq!(url.path, ["main", "2"]);
        assert_eq!(url.options, [("x".to_owned(), "a&b@c".to_owned())]);
    }

    #[test]
    fn a_password_need_not_be_escaped() {
        for password in ["a/b@c#d?e:f=", "a/b?c=d", "1?x=y", "what?", "a,b@"] {
            let url = Url::parse(&format!("redis://:{password}@host")).unwrap();
            assert_eq!((url.password.as_deref(), &*url.hosts[0].name), (Some(password), "host"));
        }
    }

    #[test]
    fn a_socket_s_path_may_hold_an_at_sign() {
        let url = Url::parse("unix:///run/redis@cache/socket").unwrap();
        assert_eq!((url.user, url.path.join("/")), (None, "run/redis@cache/socket".into()));
    }
}
