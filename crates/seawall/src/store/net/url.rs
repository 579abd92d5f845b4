//! What the URLs of all network stores have in common.

use std::fmt::Display;

use super::Address;
use crate::store::StoreError;
use crate::url::{Host, Url, UrlError};

/// `complaint` continues a sentence that begins "the store's URL". It must not quote the URL.
pub fn url_mistake(complaint: impl Display) -> StoreError {
    StoreError::Misconfigured(format!("the store's URL {complaint}").into())
}

/// The servers that `url` lists. There is at least one.
pub fn addresses(url: &Url, default_port: u16) -> Result<Vec<Address>, StoreError> {
    if url.hosts.is_empty() || url.hosts.iter().any(|host| host.name.is_empty()) {
        return Err(url_mistake(UrlError::Host));
    }
    let mut addresses = Vec::new();
    for Host { name, port } in &url.hosts {
        let address = Address { host: name.to_lowercase(), port: port.unwrap_or(default_port) };
        if addresses.contains(&address) {
            return Err(url_mistake("lists a server twice; remove one"));
        }
        addresses.push(address);
    }
    Ok(addresses)
}
