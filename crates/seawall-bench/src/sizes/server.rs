//! A case through `seawall serve`, over PostgreSQL.

use std::ops::Range;
use std::sync::Mutex;

use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, cmd};
use seawall_testkit::Server;

use super::case::{Case, Instance, SPREAD, TASKS, Variant};
use crate::caches::TTL;
use crate::rig::client::connect;
use crate::rig::server;

pub struct Served {
    _server: Server,
    process: u32,
    /// One for each task, so that no call waits behind another's reply.
    idle: Mutex<Vec<MultiplexedConnection>>,
}

impl Served {
    async fn call<T: FromRedisValue>(&self, command: &Cmd) -> T {
        let mut connection = self.idle.lock().unwrap().pop().unwrap();
        let reply = command.query_async(&mut connection).await.unwrap();
        self.idle.lock().unwrap().push(connection);
        reply
    }
}

fn keys(route: u64, ids: Range<u64>) -> Vec<String> {
    ids.map(|id| format!("item{route}:{id}")).collect()
}

impl Instance for Served {
    async fn start(case: &Case) -> Self {
        let option = match case.variant {
            Variant::Plain => "",
            Variant::Tagged => "tags = ['items', 'own:{id}']",
            Variant::Strict => "consistency = 'strict'",
            Variant::Filtered => "filter = true",
            Variant::Spread => &format!("spread = {SPREAD}"),
        };
        let size = case.local_size.map(|bytes| format!("local_size = '{}MiB'", bytes >> 20));
        let database = case.database.as_ref().unwrap();
        let mut config = server::head(case.store.as_deref(), &size.unwrap_or_default(), database);
        for route in 0..case.routes {
            let options = format!("table = 'items'\ncolumns = ['body']\n{option}");
            config += &server::route(&format!("item{route}"), TTL, &options);
        }
        let mut server = server::start(&config).await;
        if case.variant == Variant::Filtered {
            server::await_filter(&server).await;
        }
        let url = server.url();
        let idle = Mutex::new(join_all((0..TASKS).map(|_| connect(&url))).await);
        Self { process: server.process().id(), _server: server, idle }
    }

    fn process(&self) -> u32 {
        self.process
    }

    async fn get(&self, route: u64, ids: Range<u64>) -> usize {
        let keys = keys(route, ids);
        if let [key] = &keys[..] {
            return self.call::<String>(cmd("GET").arg(key)).await.len();
        }
        let values: Vec<String> = self.call(cmd("MGET").arg(keys)).await;
        values.iter().map(String::len).min().unwrap()
    }

    async fn invalidate(&self, route: u64, ids: Range<u64>) {
        self.call(cmd("DEL").arg(keys(route, ids))).await
    }

    async fn lease_and_fill(&self, route: u64, id: u64, len: usize) {
        let key = keys(route, id..id + 1);
        let (_, token): (Option<String>, String) = self.call(cmd("SW.LEASE").arg(&key)).await;
        assert!(self.call::<bool>(cmd("SW.FILL").arg(key).arg(token).arg("x".repeat(len))).await);
    }
}
