//! The settings of one `[origin.NAME]`.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use seawall_origins::Address;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::error::{ConfigError, Place};
use super::section::Section;
use super::values::{count, duration, ratio, text};

/// Each query takes a connection, so this is under the library's default.
const DATABASE_CONCURRENCY: usize = 8;

/// The keys of an origin. What is `None` has the library's default.
#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct OriginOptions {
    #[serde(deserialize_with = "text")]
    url: String,
    #[serde(default, deserialize_with = "text")]
    same_as: Option<String>,
    #[serde(default, deserialize_with = "text")]
    tls_ca: Option<String>,
    /// A section of its own, which [`read_headers`] reads.
    headers: Option<IgnoredAny>,
    #[serde(default, deserialize_with = "count")]
    pub max_concurrency: Option<usize>,
    #[serde(default, deserialize_with = "count")]
    pub breaker_min_failures: Option<u32>,
    #[serde(default, deserialize_with = "ratio")]
    pub breaker_failure_ratio: Option<f64>,
    #[serde(default, deserialize_with = "duration")]
    pub breaker_cooldown: Option<Duration>,
}

/// An origin's keys, and what is worked out from them.
#[derive(Clone, PartialEq)]
pub(crate) struct OriginSettings {
    pub name: String,
    pub options: OriginOptions,
    pub address: Address,
    /// Where the same data is or was. It names the entries, and is never contacted.
    pub same_as: Option<Address>,
    pub headers: HeaderMap,
    pub place: Place,
}

impl OriginSettings {
    pub(super) fn read(name: &str, section: &Section) -> Result<Self, ConfigError> {
        section.require("url", "postgres://localhost/shop")?;
        let mut options: OriginOptions = section.read(&["url", "same_as"])?;
        let folder = section.place.folder();
        let tls_ca = options.tls_ca.as_ref().map(|path| folder.join(path));
        let authority_key = if tls_ca.is_some() { "tls_ca" } else { "url" };
        let address = Address::parse(&options.url, folder, tls_ca)
            .map_err(|problem| section.error("url", problem))?;
        let address =
            address.read_authority().map_err(|problem| section.error(authority_key, problem))?;
        if address.dialect().is_some() {
            if options.headers.is_some() {
                return Err(
                    section.error("headers", "only an HTTP origin has headers; remove them")
                );
            }
            options.max_concurrency.get_or_insert(DATABASE_CONCURRENCY);
        }
        let same_as =
            options.same_as.as_ref().map(|url| match Address::parse(url, folder, None)? {
                other if other.dialect() == address.dialect() => Ok(other),
                _ => {
                    Err("it is another kind of origin than `url`; correct or remove it".to_owned())
                }
            });
        Ok(Self {
            name: name.to_owned(),
            same_as: same_as.transpose().map_err(|problem| section.error("same_as", problem))?,
            options,
            address,
            headers: read_headers(section)?,
            place: section.place.clone(),
        })
    }
}

fn read_headers(origin: &Section) -> Result<HeaderMap, ConfigError> {
    let Some(section) = origin.table("headers")? else { return Ok(HeaderMap::new()) };
    let header = |key| {
        let name = HeaderName::try_from(key).map_err(|_| {
            section.error(
                "",
                "a header's name is wrong; write each like `Accept = \"application/json\"`",
            )
        })?;
        let value = HeaderValue::try_from(section.text(key)?.trim()).map_err(|_| {
            section.error(key, "a header can't hold a line break or control character; remove it")
        })?;
        Ok((name, value))
    };
    section.keys().into_iter().map(header).collect()
}
