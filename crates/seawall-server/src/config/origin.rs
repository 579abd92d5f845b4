//! The settings of one `[origin.NAME]`.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use seawall_origins::Address;
use seawall_origins::sql::Dialect;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

use super::error::{ConfigError, Place};
use super::follow::Following;
use super::section::Section;
use super::values::{count, duration, names, parsed, ratio, text};

/// Each query takes a connection, so this is under the library's default.
const DATABASE_CONCURRENCY: usize = 8;
/// A web service takes more calls at once than a database has connections.
const HTTP_FLEET_CONCURRENCY: usize = 256;

/// The keys of an origin. What is `None` has the library's default.
#[derive(Clone, PartialEq, Deserialize)]
pub(crate) struct OriginOptions {
    #[serde(default, deserialize_with = "text")]
    url: Option<String>,
    #[serde(default, deserialize_with = "text")]
    same_as: Option<String>,
    #[serde(default, deserialize_with = "text")]
    pub(super) tls_ca: Option<String>,
    /// A section of its own, which [`read_headers`] reads.
    headers: Option<IgnoredAny>,
    #[serde(default, deserialize_with = "count")]
    pub max_concurrency: Option<usize>,
    #[serde(default, deserialize_with = "count")]
    pub fleet_concurrency: Option<usize>,
    #[serde(default, deserialize_with = "count")]
    pub breaker_min_failures: Option<u32>,
    #[serde(default, deserialize_with = "ratio")]
    pub breaker_failure_ratio: Option<f64>,
    #[serde(default, deserialize_with = "duration")]
    pub breaker_cooldown: Option<Duration>,
    /// `true`, `false` or a URL.
    #[serde(default, deserialize_with = "flag_or_url")]
    pub(super) follow: Option<String>,
    #[serde(default, deserialize_with = "duration")]
    pub(super) follow_lag: Option<Duration>,
    #[serde(default, deserialize_with = "names")]
    pub(super) follow_tags: Vec<String>,
}

/// An origin's keys, and what is worked out from them.
#[derive(Clone, PartialEq)]
pub(crate) struct OriginSettings {
    pub name: String,
    pub options: OriginOptions,
    /// `None` if the origin only names a budget and a breaker.
    pub address: Option<Address>,
    /// Where the same data is or was. It names the entries, and is never contacted.
    pub same_as: Option<Address>,
    pub headers: HeaderMap,
    pub following: Option<Following>,
    pub place: Place,
}

impl OriginSettings {
    pub(super) fn read(name: &str, section: &Section) -> Result<Self, ConfigError> {
        let mut origin = Self {
            name: name.to_owned(),
            options: section.read(&["url", "same_as", "follow"])?,
            address: None,
            same_as: None,
            headers: HeaderMap::new(),
            following: None,
            place: section.place.clone(),
        };
        if let Some(url) = origin.options.url.clone() {
            origin.read_address(&url, section)?;
        } else if let Some(key) =
            ["same_as", "tls_ca", "headers", "follow", "follow_lag", "follow_tags"]
                .into_iter()
                .find(|key| section.place.has(key))
        {
            return Err(section.error(key, "it goes with `url`; add that, or remove it"));
        }
        Ok(origin)
    }

    /// `None` unless it is a database.
    pub fn dialect(&self) -> Option<Dialect> {
        self.address.as_ref()?.dialect()
    }

    pub fn is_plain_http(&self) -> bool {
        self.address.as_ref().is_some_and(Address::is_plain_http)
    }

    /// Reads `url`, and all that depends on its kind.
    fn read_address(&mut self, url: &str, section: &Section) -> Result<(), ConfigError> {
        let (options, folder) = (&mut self.options, section.place.folder());
        let tls_ca = options.tls_ca.as_ref().map(|path| folder.join(path));
        let authority_key = if tls_ca.is_some() { "tls_ca" } else { "url" };
        let address =
            Address::parse(url, folder, tls_ca).map_err(|problem| section.error("url", problem))?;
        let address =
            address.read_authority().map_err(|problem| section.error(authority_key, problem))?;
        if address.dialect().is_some() {
            if options.headers.is_some() {
                return Err(
                    section.error("headers", "only an HTTP origin has headers; remove them")
                );
            }
            options.max_concurrency.get_or_insert(DATABASE_CONCURRENCY);
        } else if options.max_concurrency.is_none_or(|calls| calls < HTTP_FLEET_CONCURRENCY) {
            options.fleet_concurrency.get_or_insert(HTTP_FLEET_CONCURRENCY);
        }
        let same_as =
            options.same_as.as_ref().map(|url| match Address::parse(url, folder, None)? {
                other if other.dialect() == address.dialect() => Ok(other),
                _ => {
                    Err("it is another kind of origin than `url`; correct or remove it".to_owned())
                }
            });
        self.same_as = same_as.transpose().map_err(|problem| section.error("same_as", problem))?;
        self.following = Following::read(options, &address, section)?;
        (self.address, self.headers) = (Some(address), read_headers(section)?);
        Ok(())
    }
}

fn flag_or_url<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    parsed(value, |text| text.trim().parse()).map(Some)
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
