//! Read, swap and delete, as Redis commands to one node.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrayvec::ArrayVec;
use bytes::Bytes;
use futures_util::TryFutureExt;
use futures_util::future::Either::{Left, Right};

use super::connection::Asked;
use super::node::Node;
use super::resp::{Complaint, Reply};
use crate::store::edit::KIND_LEN;
use crate::store::link::Session;
use crate::store::{
    Change, Edit, Edited, Read, Record, STAMP_LEN, StoreError, Version, Write, Written,
};

/// Redis refuses an expiry that overflows.
const LONGEST_TTL: Duration = Duration::from_secs(u32::MAX as u64);

struct Script {
    source: String,
    sha: String,
}

impl Script {
    fn new(source: &str, read_with: &str) -> Self {
        let lines = source.lines().filter(|it| !it.trim().starts_with("--"));
        let source = lines.collect::<Vec<_>>().join("\n");
        let source =
            source.replace("$GET", read_with).replace("$STAMP_LEN", &STAMP_LEN.to_string());
        let source = source.replace("$KIND_LEN", &KIND_LEN.to_string());
        Self { sha: sha1_smol::Sha1::from(&source).digest().to_string(), source }
    }

    /// `send` takes the command's name, and the script's hash or source.
    async fn run<F: Asked<Reply>>(
        &self,
        send: impl Fn(&str, &str) -> F,
    ) -> Result<Reply, StoreError> {
        match send("EVALSHA", &self.sha).await? {
            // This also loads it, on whichever server holds the key; proxies lack `SCRIPT LOAD`.
            Reply::Error(error) if error.code() == "NOSCRIPT" => send("EVAL", &self.source).await,
            reply => Ok(reply),
        }
    }
}

fn millis(ttl: Duration) -> u64 {
    ttl.min(LONGEST_TTL).as_millis().max(1) as u64
}

/// Redis takes `GETEX` for a write and doesn't track it, so our own swap pushes nothing to us.
static TRACKED_SWAP: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("swap.lua"), "GETEX"));
/// What stands behind a proxy may be too old for `GETEX`.
static PLAIN_SWAP: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("swap.lua"), "GET"));
static EDIT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("edit.lua"), "GET"));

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
        let (watch, connection) = (self.session.watch(), &self.session.connection);
        // Behind a proxy, one dead server would fail the whole `MGET`.
        let merged = match self.path == Path::Whole && connection.abilities.tracking {
            true => connection.read_merged(key).await?,
            false => Default::default(),
        };
        let (pttl, bytes) = match merged {
            [Reply::Integer(pttl), Reply::Text(bytes)] => (pttl, Some(bytes)),
            [Reply::Integer(-2), Reply::Nil] => (-2, None),
            // The `MGET` can't be used, or leaves the answer in doubt.
            _ => Box::pin(self.read_alone(key)).await?,
        };
        let record = bytes.map(|bytes| {
            // -2: written between the two commands. -1: someone removed its expiry.
            let life = (pttl != -2).then_some(pttl.max(0) as u64);
            let version = Version::of(&bytes, life.map(|life| (life, 0)));
            let left = life.map_or(Duration::MAX, Duration::from_millis);
            Record { bytes, left, version }
        });
        if record.is_none()
            && connection.abilities.tracking
            && let Some(overflow) = connection.misses.add(key)
        {
            let session = self.session.clone();
            tokio::spawn(async move { session.connection.untrack(overflow).await });
        }
        // No push comes for an absent key that is created where its slot is moving to.
        let watch = watch.filter(|_| record.is_some() || self.path == Path::Whole);
        Ok(Read { record, watch })
    }

    async fn read_alone(&self, key: &str) -> Result<(i64, Option<Bytes>), Failure> {
        let (pttl, get) = (&[b"PTTL", key.as_bytes()], &[b"GET", key.as_bytes()]);
        let replies = match self.path {
            // `ASKING` covers one command only.
            Path::Asked => [self.send(pttl).await?, self.send(get).await?],
            _ => self.session.connection.ask_both([pttl, get]).await?,
        };
        match replies {
            [Reply::Integer(pttl), Reply::Text(bytes)] => Ok((pttl, Some(bytes))),
            [Reply::Integer(pttl), Reply::Nil] => Ok((pttl, None)),
            [Reply::Integer(pttl), Reply::Error(error)] if error.code() == "WRONGTYPE" => {
                Ok((pttl, Some(Bytes::new())))
            }
            [Reply::Integer(_), other] | [other, _] => Err(self.failure(other)),
        }
    }

    pub async fn swap(
        self,
        key: &str,
        expected: Option<&Version>,
        write: &Write,
    ) -> Result<Option<Written>, Failure> {
        let (bytes, ttl, watch) = match write {
            Write::Put { bytes, ttl, watch } => {
                let millis = millis(*ttl);
                (&bytes[..], Some(millis), watch.then(|| self.session.watch()).flatten())
            }
            Write::Remove => (&[][..], None, None),
        };
        let tracking = self.session.connection.abilities.tracking;
        let script: &Script = if tracking { &TRACKED_SWAP } else { &PLAIN_SWAP };
        let send = |verb: &str, script: &str| {
            let mut digits = [itoa::Buffer::new(); 2];
            let ([life_digits, ttl_digits], key) = (&mut digits, key.as_bytes());
            let ttl = ttl.map_or("", |ttl| ttl_digits.format(ttl)).as_bytes();
            if expected.is_none() && !ttl.is_empty() && watch.is_none() {
                return self.send(&[b"SET", key, bytes, b"NX", b"PX", ttl]);
            }
            let stamp = expected.into_iter().flat_map(|version| b"=".iter().chain(&version.stamp));
            let stamp: ArrayVec<u8, { 1 + STAMP_LEN }> = stamp.copied().collect();
            let life = expected.and_then(|version| version.hint);
            let life = life.map_or("", |(life, _)| life_digits.format(life)).as_bytes();
            let watch = if watch.is_some() { b"1" } else { b"0" };
            let (verb, script) = (verb.as_bytes(), script.as_bytes());
            self.send(&[verb, script, b"1", key, &stamp, life, ttl, watch, bytes])
        };
        let reply = script.run(send).await?;
        match reply {
            _ if reply == Reply::Integer(1) || reply.is_ok() => {
                if expected.is_none() && ttl.is_some() {
                    self.session.connection.misses.remove(key);
                }
                Ok(Some(Written { version: Version::of(bytes, None), watch }))
            }
            Reply::Nil | Reply::Integer(0) => Ok(None),
            other => Err(self.failure(other)),
        }
    }

    pub async fn put(self, key: &str, bytes: &[u8], ttl: Duration) -> Result<(), Failure> {
        let ttl = millis(ttl).to_string();
        match self.send(&[b"SET", key.as_bytes(), bytes, b"PX", ttl.as_bytes()]).await? {
            reply if reply.is_ok() => Ok(()),
            other => Err(self.failure(other)),
        }
    }

    /// Gives `None` for a sum that the script can't do.
    pub async fn edit(self, key: &str, edit: &Edit) -> Result<Option<Edited>, Failure> {
        let (amount, ttl) = match edit.change {
            Change::Add(amount) => (amount.to_string(), String::new()),
            Change::Expire(ttl) => (String::new(), millis(ttl).to_string()),
        };
        let send = |verb: &str, script: &str| {
            let [verb, script, key, amount, ttl] =
                [verb, script, key, &amount, &ttl].map(str::as_bytes);
            self.send(&[verb, script, b"1", key, &edit.stamp, &edit.header, amount, ttl])
        };
        match EDIT.run(send).await? {
            Reply::Integer(sum) => Ok(Some(Edited::Done(sum))),
            Reply::Nil => Ok(Some(Edited::Mismatch)),
            Reply::Text(_) => Ok(None),
            other => Err(self.failure(other)),
        }
    }

    pub async fn delete(self, key: &str) -> Result<(), Failure> {
        match self.send(&[b"DEL", key.as_bytes()]).await? {
            Reply::Integer(_) => Ok(()),
            other => Err(self.failure(other)),
        }
    }

    fn send<'a>(&'a self, command: &[&[u8]]) -> impl Asked<Reply> + use<'a> {
        let connection = &self.session.connection;
        match self.path {
            Path::Asked => Left(connection.ask_both([&[b"ASKING"], command]).map_ok(|[_, it]| it)),
            _ => Right(connection.ask(command)),
        }
    }

    fn failure(&self, reply: Reply) -> Failure {
        let connection = &self.session.connection;
        let address = &connection.address;
        let Reply::Error(error) = reply else {
            return address.refused("its reply is not one that Redis gives").into();
        };
        match error.code() {
            "MOVED" => Failure::Moved,
            "ASK" => {
                Failure::Ask(error.details().rsplit(' ').next().unwrap_or_default().to_owned())
            }
            "TRYAGAIN" => Failure::TryAgain,
            "NOPERM" => address.misconfigured(format_args!("{error}; widen the user's ACL")).into(),
            // Through a proxy, such an error speaks for only one of its servers.
            _ if has_lost_role(&error) && connection.abilities.resp3 => {
                let cause = address.unreachable(error);
                self.session.pushes.closed(cause.clone());
                cause.into()
            }
            _ => address.refused(error).into(),
        }
    }
}

fn has_lost_role(error: &Complaint) -> bool {
    match error.code() {
        "READONLY" | "LOADING" | "MASTERDOWN" | "NOAUTH" => true,
        // Redis 6 wraps an error that a script meets.
        _ => error.details().contains(": -READONLY "),
    }
}
