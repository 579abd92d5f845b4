//! The simulated store as a process sees it: ordered connections that can be slow, stall,
//! go silent or be reset, under the same `Link` that the real stores use.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::FutureExt;
use seawall::store::link::{Dial, Link, Pushes};
use seawall::store::{
    CALL_TIMEOUT, Call, Context, Identity, Read, Store, StoreError, StoreStatus, Version, Watch,
    Write, Written,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::ms;
use crate::node::Node;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub nodes: usize,
    pub pushes: bool,
    /// Whether a node says which run of which server it is.
    pub shows_identity: bool,
    pub tick: Duration,
    /// The longest that a healthy message takes, in milliseconds.
    pub delay: u64,
}

impl Shape {
    pub const REDIS: Self =
        Self { nodes: 1, pushes: true, shows_identity: true, tick: Duration::ZERO, delay: 1 };
    pub const MEMCACHED: Self = Self { tick: Duration::from_secs(1), ..Self::PROXY };
    pub const PROXY: Self = Self { pushes: false, shows_identity: false, ..Self::REDIS };

    pub fn node_of(&self, key: &str) -> usize {
        // Only the start of these keys is the same in every run.
        let key =
            ["sw::filter", "sw::process"].into_iter().find(|it| key.starts_with(it)).unwrap_or(key);
        let key = if key.starts_with("sw::marker") { key.split('}').next().unwrap() } else { key };
        xxhash_rust::xxh3::xxh3_64(key.as_bytes()) as usize % self.nodes
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Everything is held up, and then delivered.
    Stall,
    /// Commands arrive, but no reply or push ever does again on these connections.
    Deaf,
    /// Connections are reset, and new ones refused.
    Down,
}

/// Which connections a trouble concerns: `None` is any.
#[derive(Clone, Copy)]
pub struct Between {
    pub process: Option<usize>,
    pub node: Option<usize>,
}

impl Between {
    pub const ALL: Self = Self { process: None, node: None };

    pub fn process(process: usize) -> Self {
        Self { process: Some(process), node: None }
    }

    fn covers(self, process: usize, node: usize) -> bool {
        self.process.is_none_or(|it| it == process) && self.node.is_none_or(|it| it == node)
    }
}

type Message = (Instant, Box<dyn FnOnce() + Send>);

struct Wire {
    process: usize,
    node: usize,
    pushes: Pushes,
    to_client: mpsc::UnboundedSender<Message>,
    deaf: bool,
    reset: bool,
}

pub struct State {
    pub nodes: Vec<Node>,
    wires: Vec<Wire>,
    troubles: Vec<(Between, Trouble, Instant)>,
}

#[derive(Clone)]
pub struct Network {
    pub shape: Shape,
    state: Arc<Mutex<State>>,
}

impl Network {
    pub fn new(shape: Shape) -> Self {
        let nodes = (0..shape.nodes).map(|_| Node::new(shape.tick)).collect();
        let state = State { nodes, wires: Vec::new(), troubles: Vec::new() };
        Self { shape, state: Arc::new(Mutex::new(state)) }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn store(&self, process: usize, context: Context) -> Arc<dyn Store> {
        let open = |node| {
            Link::open(Dialer { network: self.clone(), process, node }, node, context.clone()).0
        };
        Arc::new(Client { shape: self.shape, links: (0..self.shape.nodes).map(open).collect() })
    }

    pub fn trouble(&self, between: Between, trouble: Trouble, lasts: Duration) {
        let mut state = self.state();
        state.troubles.push((between, trouble, Instant::now() + lasts));
        for wire in state.wires.iter_mut().filter(|it| between.covers(it.process, it.node)) {
            wire.deaf |= trouble == Trouble::Deaf;
            if trouble == Trouble::Down && !std::mem::replace(&mut wire.reset, true) && !wire.deaf {
                wire.pushes.closed(StoreError::Unreachable("connection reset".into()));
            }
        }
    }

    /// Acts on a node, and sends the pushes that this causes.
    pub fn on_node<T>(&self, node: usize, act: impl FnOnce(&mut Node) -> T) -> T {
        let mut state = self.state();
        let result = act(&mut state.nodes[node]);
        for (wire, key) in std::mem::take(&mut state.nodes[node].outbox) {
            let pushes = state.wires[wire].pushes.clone();
            self.send(&state.wires[wire].to_client, move || pushes.changed(key.as_bytes()));
        }
        result
    }

    pub fn flush(&self, node: usize) {
        self.on_node(node, Node::flush);
        for wire in self.state().wires.iter().filter(|it| it.node == node && self.shape.pushes) {
            let pushes = wire.pushes.clone();
            self.send(&wire.to_client, move || pushes.flushed());
        }
    }

    fn send(&self, to: &mpsc::UnboundedSender<Message>, deliver: impl FnOnce() + Send + 'static) {
        let arrives = Instant::now() + ms(fastrand::u64(0..=self.shape.delay));
        let _ = to.send((arrives, Box::new(deliver)));
    }

    fn troubled_until(&self, process: usize, node: usize, kind: Trouble) -> Option<Instant> {
        let state = self.state();
        let troubles =
            state.troubles.iter().filter(|it| it.0.covers(process, node) && it.1 == kind);
        troubles.map(|it| it.2).max().filter(|&until| Instant::now() < until)
    }

    /// One direction of a connection. What was sent still arrives after its sender has gone.
    fn pipe(&self, wire: usize, to_client: bool) -> mpsc::UnboundedSender<Message> {
        let ((sender, mut messages), network) =
            (mpsc::unbounded_channel::<Message>(), self.clone());
        tokio::spawn(async move {
            while let Some((arrives, deliver)) = messages.recv().await {
                if Instant::now() < arrives {
                    sleep_until(arrives).await;
                }
                let Wire { process, node, .. } = network.state().wires[wire];
                while let Some(until) = network.troubled_until(process, node, Trouble::Stall) {
                    sleep_until(until).await;
                }
                let Wire { reset, deaf, .. } = network.state().wires[wire];
                if !(reset || deaf && to_client) {
                    deliver();
                }
            }
        });
        sender
    }
}

struct Dialer {
    network: Network,
    process: usize,
    node: usize,
}

struct Connection {
    network: Network,
    node: usize,
    wire: usize,
    identity: (Identity, Duration),
    to_node: mpsc::UnboundedSender<Message>,
}

impl Connection {
    /// With a call's deadline. A call that fails ends the session.
    async fn ask<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Node, usize) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let pushes = self.network.state().wires[self.wire].pushes.clone();
        let Ok(result) = timeout(CALL_TIMEOUT, self.exchange(command)).await else {
            let cause = StoreError::Unreachable("no answer".into());
            pushes.silent(cause.clone());
            return Err(cause);
        };
        if let Err(cause @ StoreError::Unreachable(_)) = &result {
            pushes.closed(cause.clone());
        }
        result
    }

    async fn exchange<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Node, usize) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reply, replied) = oneshot::channel();
        let (network, node, wire) = (self.network.clone(), self.node, self.wire);
        self.network.send(&self.to_node, move || {
            let result = network.on_node(node, |node| {
                node.commands += 1;
                command(node, wire)
            });
            network.send(&network.state().wires[wire].to_client, || drop(reply.send(result)));
        });
        let Ok(result) = replied.await else {
            let Wire { reset, deaf, .. } = self.network.state().wires[wire];
            if deaf || !reset {
                std::future::pending::<()>().await;
            }
            return Err(StoreError::Unreachable("connection reset".into()));
        };
        // The caller's task may run late, so that pushes from after its reply overtake it.
        if fastrand::u8(..4) == 0 {
            sleep(ms(fastrand::u64(0..=4 * self.network.shape.delay))).await;
        }
        result
    }
}

impl Dial for Dialer {
    type Connection = Connection;

    async fn dial(&self, pushes: Pushes) -> Result<Connection, StoreError> {
        let Self { network, process, node } = self;
        let has = |trouble| network.troubled_until(*process, *node, trouble).is_some();
        if has(Trouble::Down) {
            return Err(StoreError::Unreachable("connection refused".into()));
        }
        let deaf = has(Trouble::Deaf);
        let wire = network.state().wires.len();
        let (to_client, to_node) = (network.pipe(wire, true), network.pipe(wire, false));
        let new = Wire { process: *process, node: *node, pushes, to_client, deaf, reset: false };
        network.state().wires.push(new);
        let identity = Default::default();
        let connection =
            Connection { network: network.clone(), node: *node, wire, identity, to_node };
        let shown =
            connection.exchange(|node, _| Ok((node.identity, node.run_began.elapsed()))).await?;
        Ok(Connection {
            identity: if network.shape.shows_identity { shown } else { identity },
            ..connection
        })
    }

    async fn heartbeat(&self, connection: &Connection) -> Result<(), StoreError> {
        connection.ask(|_, _| Ok(())).await
    }

    fn identity(connection: &Connection) -> (Identity, Duration) {
        connection.identity
    }

    fn can_push(connection: &Connection) -> bool {
        connection.network.shape.pushes
    }
}

struct Client {
    shape: Shape,
    links: Vec<Link<Dialer>>,
}

impl Client {
    /// With `watch`, the key is watched after the command, if the store can push.
    async fn call<T: Send + 'static>(
        &self,
        key: &str,
        watch: bool,
        command: impl FnOnce(&mut Node, &str) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<(T, Option<Arc<Watch>>), StoreError> {
        let session = self.links[self.node_of(key)].session().await?;
        let (watch, key) = (session.watch().filter(|_| watch), key.to_owned());
        let watches = watch.is_some();
        let asking = session.connection.ask(move |node, wire| {
            let is_for_entry = ["sw::tag", "sw::clear"].iter().any(|it| key.starts_with(it));
            node.entry_commands += usize::from(is_for_entry || !key.starts_with("sw::"));
            let result = command(node, &key)?;
            if watches {
                node.watch(&key, wire);
            }
            Ok(result)
        });
        Ok((asking.await?, watch))
    }
}

impl Store for Client {
    fn keeps_order(&self) -> bool {
        self.shape.nodes == 1 && self.shape.pushes
    }

    fn read<'a>(&'a self, key: &'a str) -> Call<'a, Read> {
        let read = self.call(key, true, |node, key| Ok(node.read(key)));
        read.map(|read| read.map(|(record, watch)| Read { record, watch })).boxed()
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a Version>,
        write: Write,
    ) -> Call<'a, Option<Written>> {
        let (watch, expected) =
            (matches!(write, Write::Put { watch: true, .. }), expected.cloned());
        async move {
            let swap = move |node: &mut Node, key: &str| node.swap(key, expected.as_ref(), write);
            let (version, watch) = self.call(key, watch, swap).await?;
            Ok(version.map(|version| Written { version, watch }))
        }
        .boxed()
    }

    fn delete<'a>(&'a self, key: &'a str) -> Call<'a, ()> {
        let delete = |node: &mut Node, key: &str| {
            node.delete(key);
            Ok(())
        };
        self.call(key, false, delete).map(|deleted| deleted.map(drop)).boxed()
    }

    fn node_of(&self, key: &str) -> usize {
        self.shape.node_of(key)
    }

    fn tick(&self) -> Duration {
        self.shape.tick
    }

    fn status(&self) -> StoreStatus {
        let mut status = StoreStatus::default();
        (status.kind, status.pushes) = ("simulated", self.shape.pushes);
        status.nodes = self.shape.nodes;
        status.nodes_up = self.links.iter().filter_map(Link::current).count();
        status
    }
}
