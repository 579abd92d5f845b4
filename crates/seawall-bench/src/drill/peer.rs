//! A peer as a process that answers `GET` and `DEL`, so that drills drive it as they do Seawall.

use std::sync::Arc;

use amalgam::EntryOptions;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::Guard;
use crate::caches::by_hand::ByHand;
use crate::caches::tiered::amalgam;
use crate::rig::database::Items;

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub guard: Guard,
    pub port: u16,
    pub store: String,
    pub origin: String,
}

#[derive(Clone)]
enum Origin {
    Http(reqwest::Client, String),
    Database(Items),
}

impl Origin {
    async fn load(self, id: u64) -> Result<Option<String>> {
        match self {
            Self::Database(items) => items.one(id).await,
            Self::Http(client, url) => {
                let response = client.get(format!("{url}/{id}")).send().await?;
                Ok(Some(response.error_for_status()?.text().await?))
            }
        }
    }
}

enum Cache {
    Aside(ByHand),
    Recipe(ByHand),
    Amalgam(amalgam::Cache<Option<String>>),
}

struct Peer {
    cache: Cache,
    origin: Origin,
}

pub async fn serve(Order { guard, port, store, origin }: Order) -> Result<()> {
    let cache = match guard {
        Guard::CacheAside => Cache::Aside(ByHand::connect(&store).await),
        Guard::Recipe => Cache::Recipe(ByHand::connect(&store).await),
        Guard::Amalgam => Cache::Amalgam(amalgam(&store, EntryOptions::default()).await),
        Guard::Seawall | Guard::Leases => unreachable!("Seawall has a server of its own"),
    };
    let origin = match origin.starts_with("http") {
        true => Origin::Http(reqwest::Client::builder().no_proxy().build()?, origin),
        false => Origin::Database(Items::at(&origin)),
    };
    let peer = Arc::new(Peer { cache, origin });
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    loop {
        tokio::spawn(peer.clone().converse(listener.accept().await?.0));
    }
}

impl Peer {
    async fn converse(self: Arc<Self>, mut stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let (reader, mut writer) = stream.split();
        // The drills' words hold no line ends, so their lengths can be skipped.
        let mut lines = BufReader::new(reader).lines();
        while let Some(count) = lines.next_line().await? {
            let mut words = Vec::new();
            for _ in 0..count.trim_start_matches('*').parse()? {
                lines.next_line().await?;
                words.extend(lines.next_line().await?);
            }
            let reply = match &words[..] {
                [name, key] if name == "GET" => self.get(key).await.map(|value| match value {
                    Some(value) => format!("${}\r\n{value}", value.len()),
                    None => "$-1".to_owned(),
                }),
                [name, key] if name == "DEL" => self.delete(key).await.map(|()| ":1".to_owned()),
                _ => Ok("+OK".to_owned()),
            };
            let reply = reply.unwrap_or_else(|_| "-UNAVAILABLE failed".to_owned());
            writer.write_all((reply + "\r\n").as_bytes()).await?;
        }
        Ok(())
    }

    async fn get(&self, key: &str) -> Result<Option<String>> {
        let id = key.strip_prefix("item:").context("not an item")?.parse()?;
        let load = self.origin.clone().load(id);
        match &self.cache {
            Cache::Aside(redis) => redis.cache_aside(key, load).await,
            Cache::Recipe(redis) => redis.recipe(key, load).await,
            Cache::Amalgam(cache) => {
                let load = |_| async { load.await.map_err(std::io::Error::other) };
                Ok(cache.get_or_set(key, load).await?)
            }
        }
    }

    async fn delete(&self, key: &str) -> Result<()> {
        match &self.cache {
            Cache::Aside(redis) | Cache::Recipe(redis) => redis.delete(key).await,
            Cache::Amalgam(cache) => Ok(cache.remove(key).await?),
        }
    }
}
