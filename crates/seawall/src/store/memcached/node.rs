//! One Memcached server, and the commands on single items.

use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::reply::{Item, Reply};
use super::wire::{Meta, OLDEST_VERSION};
use crate::store::StoreError;
use crate::store::link::{Dial, Pushes};
use crate::store::net::{Address, Pipeline, Socket, is_older};

/// Memcached reads a longer TTL as a date.
const LONGEST_RELATIVE_TTL: u64 = 30 * 24 * 3600;
const LAST_DATE: u64 = i32::MAX as u64;
/// How long our clock may stand in for the server's.
const DATE_TRUSTED_FOR: Duration = Duration::from_secs(60);
/// An item's header and its key count towards the server's limit.
const ITEM_OVERHEAD: usize = 512;

pub struct Node(pub Address);

pub struct Connection {
    pub address: Address,
    /// Unique to this connection. CAS numbers start again when the server does.
    pub generation: u64,
    /// The most bytes that fit in one item. Sending more would delete the item.
    pub item_size: usize,
    /// The server's Unix time, and when we heard it.
    date: Mutex<Option<(u64, Instant)>>,
    pipeline: Pipeline<Meta>,
}

impl Dial for Node {
    type Connection = Connection;

    async fn dial(&self, pushes: Pushes) -> Result<Connection, StoreError> {
        static GENERATIONS: AtomicU64 = AtomicU64::new(0);
        let address = &self.0;
        let socket = Socket::new(address.connect().await?, address.clone());
        let mut connection = Connection {
            address: address.clone(),
            generation: GENERATIONS.fetch_add(1, Ordering::Relaxed),
            item_size: 0,
            date: Mutex::new(None),
            pipeline: Pipeline::start(Meta::new(address.clone()), socket, pushes),
        };
        // If this breaks the connection, the heartbeat gives the cause.
        if let Ok(version) = connection.stat::<String>("stats", "version").await
            && is_older(&version, OLDEST_VERSION)
        {
            return Err(address.misconfigured(format_args!(
                "it is Memcached {version}, and Seawall needs {OLDEST_VERSION} or later"
            )));
        }
        self.heartbeat(&connection).await?;
        if connection.stat::<String>("stats settings", "cas_enabled").await? != "yes" {
            return Err(address.misconfigured("Seawall needs CAS; start Memcached without -C"));
        }
        let limit: usize = connection.stat("stats settings", "item_size_max").await?;
        connection.item_size = limit.saturating_sub(ITEM_OVERHEAD).max(ITEM_OVERHEAD);
        Ok(connection)
    }

    async fn heartbeat(&self, connection: &Connection) -> Result<(), StoreError> {
        connection.send(b"mn\r\n".into()).await.map(drop)
    }

    fn can_push(_: &Connection) -> bool {
        false
    }

    fn address(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

/// What a write requires of the item that it replaces.
#[derive(Clone, Copy)]
pub enum Condition {
    Any,
    Missing,
    Cas(u64),
}

impl Condition {
    fn flag(self) -> String {
        match self {
            Self::Any => String::new(),
            Self::Missing => " ME".to_owned(),
            Self::Cas(cas) => format!(" C{cas}"),
        }
    }
}

impl Connection {
    async fn send(&self, command: Vec<u8>) -> Result<Reply, StoreError> {
        match self.pipeline.call(command).await? {
            Reply::Refused(said) => Err(self.address.refused(said)),
            reply => Ok(reply),
        }
    }

    /// Gives `None` if the item is missing, or the command's condition isn't met.
    async fn send_meta(&self, command: Vec<u8>) -> Result<Option<Item>, StoreError> {
        match self.send(command).await? {
            Reply::Done(item) => Ok(Some(item)),
            Reply::Missing | Reply::Conflict => Ok(None),
            _ => Err(self.address.refused("its reply doesn't fit the command")),
        }
    }

    async fn stat<T: FromStr>(&self, command: &str, name: &str) -> Result<T, StoreError> {
        let value = match self.send(format!("{command}\r\n").into()).await? {
            Reply::Stats(stats) => stats.iter().find(|it| it.0 == name).map(|it| it.1.parse()),
            _ => None,
        };
        let lack = || self.address.misconfigured(format_args!("its {command:?} lacks {name}"));
        value.and_then(Result::ok).ok_or_else(lack)
    }

    pub async fn get(&self, key: &str) -> Result<Option<Item>, StoreError> {
        self.send_meta(["mg ", key, " v f c t\r\n"].concat().into()).await
    }

    /// The seconds that an item has left, without its bytes.
    pub async fn ttl(&self, key: &str) -> Result<Option<i64>, StoreError> {
        Ok(self.send_meta(format!("mg {key} t\r\n").into()).await?.map(|item| item.ttl))
    }

    /// Gives the new item's CAS number, if `condition` was met.
    pub async fn set(
        &self,
        key: &str,
        condition: Condition,
        flags: u32,
        bytes: &[u8],
        seconds: u64,
    ) -> Result<Option<u64>, StoreError> {
        self.set_until(key, condition, flags, bytes, self.expiry(seconds).await?).await
    }

    /// The date in this many seconds, by the server's clock.
    pub async fn date_in(&self, seconds: u64) -> Result<u32, StoreError> {
        Ok(self.stat::<u64>("stats", "time").await?.saturating_add(seconds).min(LAST_DATE) as u32)
    }

    /// [`set`](Self::set), with its TTL as Memcached takes it.
    pub async fn set_until(
        &self,
        key: &str,
        condition: Condition,
        flags: u32,
        bytes: &[u8],
        expiry: u64,
    ) -> Result<Option<u64>, StoreError> {
        let len = bytes.len();
        let line = format!("ms {key} {len} c F{flags} T{expiry}{}\r\n", condition.flag());
        Ok(self.send_meta([line.as_bytes(), bytes, b"\r\n"].concat()).await?.map(|item| item.cas))
    }

    /// Gives whether there was an item that met `condition`.
    pub async fn remove(&self, key: &str, condition: Condition) -> Result<bool, StoreError> {
        Ok(self.send_meta(format!("md {key}{}\r\n", condition.flag()).into()).await?.is_some())
    }

    /// How to write a TTL of `seconds`.
    async fn expiry(&self, seconds: u64) -> Result<u64, StoreError> {
        if seconds <= LONGEST_RELATIVE_TTL {
            // Zero would mean for ever.
            return Ok(seconds.max(1));
        }
        let known = self.date.lock().filter(|(_, heard)| heard.elapsed() < DATE_TRUSTED_FOR);
        let (date, heard) = match known {
            Some(known) => known,
            None => (self.stat("stats", "time").await?, Instant::now()),
        };
        *self.date.lock() = Some((date, heard));
        let now = date.saturating_add(heard.elapsed().as_secs());
        if now >= LAST_DATE - LONGEST_RELATIVE_TTL {
            return Ok(LONGEST_RELATIVE_TTL);
        }
        Ok(now.saturating_add(seconds).min(LAST_DATE))
    }
}
