//! Read, swap and delete, as Redis commands to one node.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use redis::{Cmd, ServerError, Value, cmd};

use super::connection::command;
use super::node::Node;
use crate::store::link::Session;
use crate::store::{Read, Record, STAMP_LEN, StoreError, Version, Write, Written};

/// Redis refuses an expiry that overflows.
const LONGEST_TTL: Duration = Duration::from_secs(u32::MAX as u64);

struct Script {
    source: String,
    sha: String,
}

impl Script {
    fn swap(read_with: &str) -> Self {
        let lines = include_str!("swap.lua").lines().filter(|it| !it.trim().starts_with("--"));
        let source = lines.collect::<Vec<_>>().join("\n");
        let source =
            source.replace("$GET", read_with).replace("$STAMP_LEN", &STAMP_LEN.to_string());
        Self { sha: sha1_smol::Sha1::from(&source).digest().to_string(), source }
    }
}

/// Redis takes `GETEX` for a write and doesn't track it, so our own swap pushes nothing to us.
static TRACKED_SWAP: LazyLock<Script> = LazyLock::new(|| Script::swap("GETEX"));
/// What stands behind a proxy may be too old for `GETEX`.
static PLAIN_SWAP: LazyLock<Script> = LazyLock::new(|| Script::swap("GET"));

pub enum Failure {
    /// The cluster's slot map has changed.
    Moved,
    /// The key's slot is on its way to this `HOST:PORT`.
    Ask(String),
    TryAgain,
    Store(StoreError),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// Where one attempt at a call goes.
pub struct Target {
    pub session: Arc<Session<Node>>,
    pub path: Path,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    /// The node holds every key.
    Whole,
    /// It owns the key's slot.
    Slot,
    /// It is importing the key's slot.
    Asked,
}

impl Target {
    pub async fn read(self, key: &str) -> Result<Read, Failure> {
        let watch = self.session.watch();
        let (pttl, bytes) = match self.read_merged(key).await? {
            Some(found) => found,
            None => self.read_alone(key).await?,
        };
        let record = bytes.map(|bytes| {
            // -2: written between the two commands. -1: someone removed its expiry.
            let life = (pttl != -2).then_some(pttl.max(0) as u64);
            let version = Version::of(&bytes, life.map(|life| (life, 0)));
            let left = life.map_or(Duration::MAX, Duration::from_millis);
            Record { bytes: Bytes::from(bytes), left, version }
        });
        // No push comes for an absent key that is created where its slot is moving to.
        let watch = watch.filter(|_| record.is_some() || self.path == Path::Whole);
        Ok(Read { record, watch })
    }

    /// Gives `None` where `MGET` can't be used, or leaves the answer in doubt.
    async fn read_merged(&self, key: &str) -> Result<Option<(i64, Option<Vec<u8>>)>, Failure> {
        // Behind a proxy, one dead server would fail the whole `MGET`.
        if self.path != Path::Whole || !self.session.connection.abilities.tracking {
            return Ok(None);
        }
        Ok(match self.session.connection.read_merged(key).await? {
            [Value::Int(pttl), Value::BulkString(bytes)] => Some((pttl, Some(bytes))),
            [Value::Int(-2), Value::Nil] => Some((-2, None)),
            _ => None,
        })
    }

    async fn read_alone(&self, key: &str) -> Result<(i64, Option<Vec<u8>>), Failure> {
        let (pttl, get) = (command("PTTL", key), command("GET", key));
        let replies = match self.path {
            // `ASKING` covers one command only.
            Path::Asked => [self.send(pttl).await?, self.send(get).await?],
            _ => self.session.connection.send(vec![pttl, get]).await?,
        };
        match replies {
            [Value::Int(pttl), Value::BulkString(bytes)] => Ok((pttl, Some(bytes))),
            [Value::Int(pttl), Value::Nil] => Ok((pttl, None)),
            [Value::Int(pttl), Value::ServerError(error)] if error.code() == "WRONGTYPE" => {
                Ok((pttl, Some(Vec::new())))
            }
            [Value::Int(_), other] | [other, _] => Err(self.failure(other)),
        }
    }

    pub async fn swap(
        self,
        key: &str,
        expected: Option<&Version>,
        write: Write,
    ) -> Result<Option<Written>, Failure> {
        let (bytes, ttl, watch) = match &write {
            Write::Put { bytes, ttl, watch } => {
                let millis = (*ttl).min(LONGEST_TTL).as_millis().max(1) as u64;
                (&bytes[..], Some(millis), watch.then(|| self.session.watch()).flatten())
            }
            Write::Remove => (&[][..], None, None),
        };
        let reply = if let (None, Some(ttl), None) = (expected, ttl, &watch) {
            self.send(cmd("SET").arg(key).arg(bytes).arg("NX").arg("PX").arg(ttl).take()).await?
        } else {
            let text = |number: Option<u64>| number.map(|it| it.to_string()).unwrap_or_default();
            let stamp = expected.map(|version| [b"=", &version.stamp[..]].concat());
            let life = expected.and_then(|version| Some(version.hint?.0));
            let (stamp, life, ttl) = (stamp.unwrap_or_default(), text(life), text(ttl));
            let watch = if watch.is_some() { b"1" } else { b"0" };
            self.run_swap(key, [&stamp, life.as_bytes(), ttl.as_bytes(), watch, bytes]).await?
        };
        match reply {
            Value::Okay | Value::Int(1) => {
                Ok(Some(Written { version: Version::of(bytes, None), watch }))
            }
            Value::Nil | Value::Int(0) => Ok(None),
            other => Err(self.failure(other)),
        }
    }

    /// `EVAL` also loads the script, on whichever server holds the key; proxies lack `SCRIPT LOAD`.
    async fn run_swap(&self, key: &str, arguments: [&[u8]; 5]) -> Result<Value, StoreError> {
        let tracking = self.session.connection.abilities.tracking;
        let script: &Script = if tracking { &TRACKED_SWAP } else { &PLAIN_SWAP };
        let call = |name: &str, script: &str| {
            let size = arguments.iter().map(|it| it.len()).sum::<usize>() + key.len() + 64;
            Cmd::with_capacity(9, size).arg(name).arg(script).arg(1).arg(key).arg(&arguments).take()
        };
        match self.send(call("EVALSHA", &script.sha)).await? {
            Value::ServerError(error) if error.code() == "NOSCRIPT" => {
                self.send(call("EVAL", &script.source)).await
            }
            reply => Ok(reply),
        }
    }

    pub async fn delete(self, key: &str) -> Result<(), Failure> {
        match self.send(command("DEL", key)).await? {
            Value::Int(_) => Ok(()),
            other => Err(self.failure(other)),
        }
    }

    async fn send(&self, command: Cmd) -> Result<Value, StoreError> {
        let connection = &self.session.connection;
        match self.path {
            Path::Asked => connection.send(vec![cmd("ASKING"), command]).await.map(|[_, it]| it),
            _ => connection.ask(command).await,
        }
    }

    fn failure(&self, reply: Value) -> Failure {
        let connection = &self.session.connection;
        let address = &connection.address;
        let Value::ServerError(error) = reply else {
            return address.refused("its reply is not one that Redis gives").into();
        };
        let (code, details) = (error.code(), error.details().unwrap_or_default());
        let said = format!("{code} {details}");
        match code {
            "MOVED" => Failure::Moved,
            "ASK" => Failure::Ask(details.rsplit(' ').next().unwrap_or_default().to_owned()),
            "TRYAGAIN" => Failure::TryAgain,
            "NOPERM" => address.misconfigured(format_args!("{said}; widen the user's ACL")).into(),
            // Through a proxy, such an error speaks for only one of its servers.
            _ if has_lost_role(&error) && connection.abilities.resp3 => {
                let cause = address.unreachable(said);
                self.session.pushes.closed(cause.clone());
                cause.into()
            }
            _ => address.refused(said).into(),
        }
    }
}

fn has_lost_role(error: &ServerError) -> bool {
    match error.code() {
        "READONLY" | "LOADING" | "MASTERDOWN" | "NOAUTH" => true,
        // Redis 6 wraps an error that a script meets.
        _ => error.details().is_some_and(|details| details.contains(": -READONLY ")),
    }
}
