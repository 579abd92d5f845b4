//! Store URLs. The `url` crate can't read them, as they may list several hosts.
//!
//! Any part of a mistyped URL may be a password, so no error quotes one.

use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

use super::Address;
use crate::store::StoreError;

/// What follows the scheme: `[[USER:]PASSWORD@]HOST[:PORT],…[/PATH][?NAME=VALUE&…]`.
pub struct Url {
    pub user: Option<String>,
    pub password: Option<String>,
    pub addresses: Vec<Address>,
    pub path: Vec<String>,
    pub options: Vec<(String, String)>,
}

impl Url {
    pub fn parse(text: &str, default_port: u16) -> Result<Self, StoreError> {
        // The last `@`, so that a password works whether or not it was escaped.
        let (login, rest) = text.rsplit_once('@').unwrap_or(("", text));
        if login.split_once('?').is_some_and(|(_, options)| options.contains("password=")) {
            return Err(Self::mistake("has an @ in an option; write it as %40"));
        }
        let (user, password) = login.split_once(':').unwrap_or(("", login));
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));

        let mut addresses = Vec::new();
        for host in hosts.split(',') {
            let address = parse_address(host.trim(), default_port).ok_or_else(|| {
                Self::mistake("needs HOST or HOST:PORT, such as 127.0.0.1:6379 or [::1]:6379")
            })?;
            if addresses.contains(&address) {
                return Err(Self::mistake("lists a server twice; remove one"));
            }
            addresses.push(address);
        }
        let option = |text: &str| {
            let (name, value) = text.split_once('=').unwrap_or((text, ""));
            Ok((decode(name)?, decode(value)?))
        };
        Ok(Self {
            user: Some(decode(user)?).filter(|user| !user.is_empty()),
            password: Some(decode(password)?).filter(|password| !password.is_empty()),
            addresses,
            path: parts(path, '/').map(decode).collect::<Result<_, _>>()?,
            options: parts(options, '&').map(option).collect::<Result<_, _>>()?,
        })
    }

    pub fn mistake(complaint: &str) -> StoreError {
        StoreError::Misconfigured(format!("the store's URL {complaint}").into())
    }
}

fn parts(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).filter(|part| !part.is_empty())
}

fn decode(text: &str) -> Result<String, StoreError> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| Url::mistake("has a % that escapes no text; write it as %25"))?.into())
}

fn parse_address(text: &str, default_port: u16) -> Option<Address> {
    let (host, port) = match text.strip_prefix('[') {
        Some(rest) => rest.split_once(']').filter(|(host, _)| host.parse::<Ipv6Addr>().is_ok())?,
        None => {
            let (host, port) = text.split_at(text.find(':').unwrap_or(text.len()));
            let in_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            (!host.is_empty() && host.chars().all(in_name)).then_some((host, port))?
        }
    };
    let port = match port {
        "" => default_port,
        _ => port.strip_prefix(':')?.parse().ok().filter(|&port| port != 0)?,
    };
    Some(Address { host: host.to_ascii_lowercase(), port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_read() {
        let url = Url::parse("app:p%40ss@A.example, [::1]:7000/main/2?x=a%26b", 1).unwrap();
        let addresses: Vec<_> = url.addresses.iter().map(Address::to_string).collect();
        assert_eq!(addresses, ["a.example:1", "[::1]:7000"]);
        assert_eq!((url.user.as_deref(), url.password.as_deref()), (Some("app"), Some("p@ss")));
        assert_eq!(url.path, ["main", "2"]);
        assert_eq!(url.options, [("x".to_owned(), "a&b".to_owned())]);
    }

    #[test]
    fn a_password_need_not_be_escaped() {
        let url = Url::parse(":a/b@c#d?e:f=@host", 1).unwrap();
        assert_eq!((url.user, url.password.as_deref()), (None, Some("a/b@c#d?e:f=")));
        assert_eq!(Url::parse("alone@host", 1).unwrap().password.as_deref(), Some("alone"));
    }
}
