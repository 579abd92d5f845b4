//! The servers, and the clients' way in to each.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use seawall_testkit::{Server, eventually};

use super::SERVERS;
use super::store::Store;
use crate::support::{binary, connect, stats};

/// A connection to one process. A server that is started again is another process.
#[derive(Clone)]
pub struct Door {
    pub process: usize,
    pub connection: MultiplexedConnection,
}

/// The door of each server that is running.
#[derive(Clone, Default)]
pub struct Doors(Arc<Mutex<[Option<Door>; SERVERS]>>);

impl Doors {
    pub fn of(&self, server: usize) -> Option<Door> {
        self.0.lock()[server].clone()
    }

    pub fn any(&self) -> Door {
        let open = Vec::from_iter((0..SERVERS).filter_map(|server| self.of(server)));
        fastrand::choice(open).expect("only one server is down at a time")
    }

    pub fn was_killed(&self, process: usize) -> bool {
        self.0.lock().iter().flatten().all(|door| door.process != process)
    }
}

pub struct Fleet {
    servers: Vec<Server>,
    pub doors: Doors,
    /// The number of processes so far, and so the next one's id.
    pub started: usize,
}

impl Fleet {
    pub async fn start(store: &Store, config: &str) -> Self {
        let mut fleet = Self { servers: Vec::new(), doors: Doors::default(), started: 0 };
        for server in 0..SERVERS {
            let config = format!("store = {:?}\n{config}", store.url_for(server));
            fleet.servers.push(Server::start(binary(), &config).await);
            fleet.open_door(server).await;
        }
        fleet
    }

    async fn open_door(&mut self, server: usize) {
        let connection = connect(&self.servers[server].url()).await.unwrap();
        self.doors.0.lock()[server] = Some(Door { process: self.started, connection });
        self.started += 1;
    }

    pub fn process(&self, server: usize) -> usize {
        self.doors.of(server).expect("the server is running").process
    }

    pub fn kill(&mut self, server: usize) {
        assert_no_panic(&self.servers[server]);
        self.doors.0.lock()[server] = None;
        self.servers[server].process().kill();
    }

    pub async fn restart(&mut self, server: usize) {
        self.servers[server].restart().await;
        self.open_door(server).await;
    }

    pub fn freeze(&mut self, server: usize) {
        self.servers[server].process().freeze();
    }

    pub fn thaw(&mut self, server: usize) {
        self.servers[server].process().thaw();
    }

    /// The end of each running server's log.
    pub fn last_words(&self) -> String {
        let tail = |server: &Server| {
            let log = server.log();
            let lines = Vec::from_iter(log.lines());
            lines[lines.len().saturating_sub(20)..].join("\n")
        };
        Vec::from_iter(self.servers.iter().map(tail)).join("\n\n")
    }

    /// A server that bypassed the store for good would break no other check.
    pub async fn assert_healthy(&self) {
        for server in &self.servers {
            eventually(
                "a server has its store and its filter back, and owes nothing",
                async || {
                    let stats = stats(server).await;
                    let (store, routes) = (&stats["store"], stats["routes"].as_array().unwrap());
                    store["nodes_up"] == store["nodes"]
                        && store["pending_invalidations"] == 0
                        && routes.iter().any(|route| route["filter_bytes"].is_u64())
                },
            )
            .await;
            assert_no_panic(server);
        }
    }
}

fn assert_no_panic(server: &Server) {
    let log = server.log();
    assert!(!log.contains("panicked"), "{log}");
}
