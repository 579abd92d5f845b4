//! The processes of a drill, and their callers.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use seawall_testkit::{HttpOrigin, Process, Server, free_port};
use tokio::time::{sleep, timeout};

use super::Guard;
use super::application::Application;
use super::peer::Order;
use crate::caches::TTL;
use crate::rig::client::connect;
use crate::rig::process::myself;
use crate::rig::server::{self, FROM_HTTP};
use crate::rig::store::{Store, StoreKind};

pub const PROCESSES: usize = 4;
pub const CALLERS: usize = 50;
/// A read that takes longer has failed. It outlasts every peer's lock.
pub const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy)]
pub struct Stage {
    pub guard: Guard,
    pub store: StoreKind,
}

impl Stage {
    /// The usual fleet, before an origin that has the value `old` for every key.
    pub async fn over_http(self, ttl: Duration, options: &str) -> (Store, HttpOrigin, Fleet) {
        let (store, origin) = (Store::start(self.store).await, old_origin().await);
        let route = server::route("item", ttl, &format!("{FROM_HTTP}\n{options}"));
        let fleet = self.fleet(&vec![store.url(); PROCESSES], origin.url(), &route).await;
        (store, origin, fleet)
    }

    /// A process for each URL in `stores`. `rest` is Seawall's config after its origin's `url`.
    pub async fn fleet(self, stores: &[String], origin: &str, rest: &str) -> Fleet {
        let callers = vec![PROCESSES * CALLERS / stores.len(); stores.len()];
        self.fleet_with(&callers, stores, origin, rest).await
    }

    /// [`fleet`](Self::fleet), with this many callers for each process.
    pub async fn fleet_with(
        self,
        counts: &[usize],
        stores: &[String],
        origin: &str,
        rest: &str,
    ) -> Fleet {
        let mut members = Vec::new();
        for store in stores {
            members.push(self.member(store, origin, rest).await);
        }
        let mut callers = Vec::new();
        let application = self.application(origin);
        for (member, &count) in members.iter().zip(counts) {
            let connect = async |_| Caller::connect(member.url()).await.with(application.clone());
            callers.push(join_all((0..count).map(connect)).await);
        }
        Fleet { members, callers }
    }

    /// The callers' own way to the origin, if they are the ones who load.
    pub fn application(self, origin: &str) -> Option<Application> {
        (self.guard == Guard::Leases).then(|| Application::at(origin))
    }

    /// A route whose values come as `lookup` says, unless the callers load them.
    pub fn route(self, name: &str, lookup: &str) -> String {
        server::route(name, TTL, if self.guard == Guard::Leases { "" } else { lookup })
    }

    async fn member(self, store: &str, origin: &str, rest: &str) -> Member {
        if self.guard.is_seawall() {
            let config = server::head(Some(store), "", origin) + rest;
            return Member::Seawall(server::start(&config).await.into());
        }
        let port = free_port();
        let order = Order { guard: self.guard, port, store: store.into(), origin: origin.into() };
        let mut process = Process::spawn(&mut myself("peer", &order));
        process.await_port(port).await;
        Member::Peer(process, port)
    }
}

pub async fn old_origin() -> HttpOrigin {
    let origin = HttpOrigin::start().await;
    origin.set_fallback("old");
    origin
}

pub fn http_route() -> String {
    server::route("item", TTL, FROM_HTTP)
}

pub enum Member {
    Seawall(Box<Server>),
    Peer(Process, u16),
}

impl Member {
    pub fn url(&self) -> String {
        match self {
            Self::Seawall(server) => server.url(),
            Self::Peer(_, port) => format!("redis://127.0.0.1:{port}"),
        }
    }

    pub fn process(&mut self) -> &mut Process {
        match self {
            Self::Seawall(server) => server.process(),
            Self::Peer(process, _) => process,
        }
    }
}

pub struct Fleet {
    pub members: Vec<Member>,
    /// By process.
    pub callers: Vec<Vec<Caller>>,
}

impl Fleet {
    /// One caller from each process in turn, so that a short list of keys is shared evenly.
    fn everyone(&self) -> impl Iterator<Item = &Caller> {
        let each = self.callers[0].len();
        (0..each).flat_map(|index| self.callers.iter().map(move |callers| &callers[index]))
    }

    pub fn set_patience(&mut self, patience: Duration) {
        self.callers.iter_mut().flatten().for_each(|caller| caller.patience = patience);
    }

    /// Every caller reads the key once.
    pub async fn all_read(&self, id: u64) -> Reads {
        Reads(join_all(self.everyone().map(|caller| caller.read(id))).await)
    }

    /// One caller in each process reads the key.
    pub async fn each_reads(&self, id: u64) -> Reads {
        Reads(join_all(self.callers.iter().map(|callers| callers[0].read(id))).await)
    }

    /// The callers share `ids` out, and rest for `pause` after each.
    pub async fn share(&self, ids: impl Iterator<Item = u64>, pause: Duration) -> Reads {
        let ids = RefCell::new(ids);
        let next = || ids.borrow_mut().next();
        let work = async |caller: &Caller| {
            let mut reads = Vec::new();
            while let Some(id) = next() {
                reads.push(caller.read(id).await);
                if !pause.is_zero() {
                    sleep(pause).await;
                }
            }
            reads
        };
        Reads(join_all(self.everyone().map(work)).await.into_iter().flatten().collect())
    }

    /// The callers read random ids below `keys` for a while. Their pauses leave the servers
    /// some of the CPU, so that a slow read is the cache's doing.
    pub async fn keep_reading(&self, keys: u64, span: Duration) -> Reads {
        let (began, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
        let ids = std::iter::from_fn(|| (began.elapsed() < span).then(|| random.u64(..keys)));
        self.share(ids, Duration::from_millis(20)).await
    }
}

/// One connection.
pub struct Caller {
    connection: MultiplexedConnection,
    patience: Duration,
    /// With this, it reads through `SW.LEASE`.
    application: Option<Application>,
}

impl Caller {
    pub async fn connect(url: String) -> Self {
        Self { connection: connect(&url).await, patience: PATIENCE, application: None }
    }

    pub fn with(self, application: Option<Application>) -> Self {
        Self { application, ..self }
    }

    pub async fn read(&self, id: u64) -> Read {
        self.read_from("item", id).await
    }

    pub async fn read_from(&self, route: &str, id: u64) -> Read {
        let (began, mut connection) = (Instant::now(), self.connection.clone());
        let read = async {
            match &self.application {
                Some(application) => application.remember(&mut connection, route, id).await,
                None => connection.get(format!("{route}:{id}")).await,
            }
        };
        let reply = timeout(self.patience, read).await;
        Read { began, ended: Instant::now(), reply: reply.ok().and_then(Result::ok) }
    }

    /// When the invalidation returned, if it succeeded.
    pub async fn invalidate(&self, id: u64) -> Option<Instant> {
        self.connection
            .clone()
            .del::<_, ()>(format!("item:{id}"))
            .await
            .ok()
            .map(|()| Instant::now())
    }

    pub async fn send(&self, name: &str, argument: &str) {
        redis::cmd(name).arg(argument).exec_async(&mut self.connection.clone()).await.unwrap();
    }

    /// Milliseconds from `since` to the start of the first read that gives `new`.
    pub async fn lag(&self, id: u64, since: Instant) -> f64 {
        while since.elapsed() < PATIENCE {
            let read = self.read(id).await;
            if read.value() == Some("new") {
                return millis(read.began - since);
            }
        }
        f64::INFINITY
    }
}

pub struct Read {
    pub began: Instant,
    pub ended: Instant,
    /// `None` is an error, or no answer in time.
    reply: Option<Option<String>>,
}

impl Read {
    pub fn value(&self) -> Option<&str> {
        self.reply.as_ref()?.as_deref()
    }

    pub fn millis(&self) -> f64 {
        millis(self.ended - self.began)
    }
}

pub struct Reads(pub Vec<Read>);

impl Reads {
    pub fn count(&self, such: impl Fn(&Read) -> bool) -> f64 {
        self.0.iter().filter(|read| such(read)).count() as f64
    }

    pub fn errors(&self) -> f64 {
        self.count(|read| read.reply.is_none())
    }

    pub fn longest_millis(&self) -> f64 {
        self.0.iter().map(Read::millis).fold(0.0, f64::max)
    }

    /// Milliseconds from `since` until the last caller had its answer.
    pub fn last_after(&self, since: Instant) -> f64 {
        self.0.iter().map(|read| millis(read.ended - since)).fold(0.0, f64::max)
    }
}

pub fn millis(span: Duration) -> f64 {
    1e3 * span.as_secs_f64()
}
