//! `seawall serve`, and its config files.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use seawall_testkit::{Server, eventually};

/// The option of a route whose origin is HTTP.
pub const FROM_HTTP: &str = "path = '/{id}'";

/// The `seawall` binary, which `scripts/bench` builds beside this one.
pub fn binary() -> anyhow::Result<PathBuf> {
    let path = env::current_exe()?.with_file_name("seawall");
    ensure!(path.exists(), "{path:?} is missing; scripts/bench builds it");
    Ok(path)
}

pub async fn start(config: &str) -> Server {
    Server::start(binary().unwrap(), config).await
}

/// Waits until the first route's filter rejects.
pub async fn await_filter(server: &Server) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let url = format!("http://127.0.0.1:{}/stats", server.http_port());
    let rejects = async || {
        let stats = client.get(&url).send().await.unwrap().bytes().await.unwrap();
        let stats: serde_json::Value = serde_json::from_slice(&stats).unwrap();
        stats["routes"][0]["filter_bytes"].is_number()
    };
    eventually("the filter is built", rejects).await;
}

/// A file with one origin, so far without routes.
pub fn head(store: Option<&str>, settings: &str, origin_url: &str) -> String {
    let store = store.map(|url| format!("store = {url:?}")).unwrap_or_default();
    format!("{store}\n{settings}\n[origin.source]\nurl = {origin_url:?}\n")
}

/// A route for the keys `NAME:ID`. `options` say at least where values come from.
pub fn route(name: &str, ttl: Duration, options: &str) -> String {
    let ttl = ttl.as_secs();
    format!(
        "[route.{name}]\nkey = '{name}:{{id:int}}'\norigin = 'source'\nttl = '{ttl}s'\n{options}\n"
    )
}
