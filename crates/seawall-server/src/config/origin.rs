//! The settings of one `[origin.NAME]`.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use seawall_origins::Address;

use super::error::{ConfigError, Place};
use super::section::Section;

pub(super) const KEYS: &[&str] = &[
    "url",
    "same_as",
    "max_concurrency",
    "headers",
    "tls_ca",
    "breaker_min_failures",
    "breaker_failure_ratio",
    "breaker_cooldown",
];

/// Each query takes a connection, so this is under the library's default.
const DATABASE_CONCURRENCY: usize = 8;

#[derive(Clone, PartialEq)]
pub(crate) struct OriginSettings {
    pub name: String,
    pub address: Address,
    /// Where the same data is or was. It names the entries, and is never contacted.
    pub same_as: Option<Address>,
    pub headers: HeaderMap,
    pub max_concurrency: Option<usize>,
    pub breaker_min_failures: Option<u32>,
    pub breaker_failure_ratio: Option<f64>,
    pub breaker_cooldown: Option<Duration>,
    pub place: Place,
}

impl OriginSettings {
    pub(super) fn read(name: &str, section: &Section) -> Result<Self, ConfigError> {
        section.allow_only(KEYS)?;
        let url = section
            .url("url")?
            .ok_or_else(|| section.missing("url", "postgres://localhost/shop"))?;
        let address = Address::parse(&url, section.place.folder(), section.path("tls_ca")?)
            .map_err(|problem| section.error("url", problem))?;
        let names_authority = if section.place.has("tls_ca") { "tls_ca" } else { "url" };
        let address =
            address.read_authority().map_err(|problem| section.error(names_authority, problem))?;
        let is_database = address.dialect().is_some();
        if is_database && section.place.has("headers") {
            return Err(section.error("headers", "only an HTTP origin has headers; remove them"));
        }
        let same_as = section.url("same_as")?.map(|url| {
            match Address::parse(&url, section.place.folder(), None)? {
                other if other.dialect() == address.dialect() => Ok(other),
                _ => {
                    Err("it is another kind of origin than `url`; correct or remove it".to_owned())
                }
            }
        });
        Ok(Self {
            name: name.to_owned(),
            same_as: same_as.transpose().map_err(|problem| section.error("same_as", problem))?,
            address,
            headers: section
                .table("headers")?
                .as_ref()
                .map(headers)
                .transpose()?
                .unwrap_or_default(),
            max_concurrency: section
                .count("max_concurrency")?
                .or(is_database.then_some(DATABASE_CONCURRENCY)),
            breaker_min_failures: section.count("breaker_min_failures")?,
            breaker_failure_ratio: section.share("breaker_failure_ratio")?,
            breaker_cooldown: section.duration("breaker_cooldown")?,
            place: section.place.clone(),
        })
    }
}

fn headers(section: &Section) -> Result<HeaderMap, ConfigError> {
    let header = |key| {
        let name = HeaderName::try_from(key).map_err(|_| {
            section.error(
                "",
                "a header's name is wrong; write each like `Accept = \"application/json\"`",
            )
        })?;
        let value = section.parsed(key, |text| {
            HeaderValue::try_from(text.trim())
                .map_err(|_| "a header can't hold a line break or control character; remove it")
        })?;
        Ok(value.map(|value| (name, value)))
    };
    section.keys().into_iter().filter_map(|key| header(key).transpose()).collect()
}
