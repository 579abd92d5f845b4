//! Redis Cluster: sends each call to its slot's primary, and follows the slots as they move.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::{BoxFuture, select_ok};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::commands::{Failure, Path, Target};
use super::handshake::Handshake;
use super::node::Shared;
use super::shards::{Routes, Shard, Shards};
use super::slots::{SLOTS, SlotMap, SlotRange, parse_redirection};
use crate::store::net::{Address, FirstAttempt, first_attempts};
use crate::store::probes::{PROBE_EVERY, Probes};
use crate::store::{CALL_TIMEOUT, Context, StoreError};

const REFRESH_EVERY: Duration = Duration::from_secs(1);
/// The pause while nodes disagree about a slot.
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// A request for the slot map on a connection of its own. It doesn't keep the cluster alive.
type Question = BoxFuture<'static, Result<SlotMap, StoreError>>;

pub struct Cluster {
    pub routes: ArcSwap<Routes>,
    shared: Arc<Shared>,
    seeds: Vec<Address>,
    shards: parking_lot::Mutex<Shards>,
    /// Held during a refresh, so that many redirected calls share one.
    view: Mutex<View>,
}

#[derive(Default)]
struct View {
    map: SlotMap,
    /// The shard that gave the map. It is asked again, since others may lag behind it.
    source: Weak<Shard>,
}

impl Cluster {
    pub async fn connect(
        seeds: Vec<Address>,
        shared: Arc<Shared>,
        context: Context,
    ) -> Result<Arc<Self>, StoreError> {
        let connect_timeout = context.connect_timeout;
        let shards = Shards::new(shared.clone(), context).into();
        let (routes, view) = Default::default();
        let cluster = Arc::new(Self { routes, shared, seeds, shards, view });
        let map = match cluster.first_map(connect_timeout).await? {
            Some(map) => map,
            // Until there is a real map, the first seed stands for the whole cluster.
            None => {
                let (slots, primary) = (0..=SLOTS - 1, cluster.seeds[0].clone());
                SlotMap { ranges: vec![SlotRange { slots, primary, replicas: Vec::new() }] }
            }
        };
        let attempts = cluster.adopt(map, &mut *cluster.view.lock().await);
        first_attempts(attempts).await?;
        tokio::spawn(Self::keep_fresh(Arc::downgrade(&cluster)));
        Ok(cluster)
    }

    pub async fn run<T, F>(&self, key: &str, call: impl Fn(Target) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut importer = None;
        let mut deadline = None;
        loop {
            let routes = self.routes.load_full();
            let (shard, path) = match (importer.take(), routes.owner(key)) {
                (Some(importer), _) => (importer, Path::Asked),
                (None, Some(owner)) => (owner.clone(), Path::Slot),
                (None, None) => {
                    let cause = "no node of the cluster has this key's slot";
                    return Err(StoreError::Unreachable(cause.into()));
                }
            };
            let failure = match call(Target { session: shard.link.session().await?, path }).await {
                Ok(done) => return Ok(done),
                Err(Failure::Store(error)) => return Err(error),
                Err(redirection) => redirection,
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + CALL_TIMEOUT);
            if Instant::now() >= deadline {
                return Err(shard.address().unreachable("the nodes disagree on this key's slot"));
            }
            match failure {
                Failure::Ask(to) => {
                    let to = parse_redirection(&to, &shard.address());
                    importer = to.map(|to| self.shards.lock().importer(&to));
                }
                Failure::Moved => _ = timeout_at(deadline, self.catch_up(&routes, &shard)).await,
                _ => sleep(RETRY_AFTER).await,
            }
        }
    }

    /// Takes the map of a node that has just redirected a call that `stale` sent to it.
    async fn catch_up(&self, stale: &Arc<Routes>, source: &Arc<Shard>) {
        let is_current = || Arc::ptr_eq(&self.routes.load(), stale);
        let mut view = self.view.lock().await;
        if is_current() {
            self.refresh_from(source, &mut view).await;
        }
        drop(view);
        if is_current() {
            sleep(RETRY_AFTER).await;
        }
    }

    async fn keep_fresh(cluster: Weak<Self>) {
        let (mut probes, mut began) = (Probes::default(), Instant::now());
        loop {
            sleep_until(began + REFRESH_EVERY).await;
            began = Instant::now();
            let Some(cluster) = cluster.upgrade() else { return };
            cluster.refresh(&mut probes).await;
        }
    }

    async fn refresh(&self, probes: &mut Probes<Question>) {
        let mut view = self.view.lock().await;
        let mut others = self.routes.load().primaries.clone();
        fastrand::shuffle(&mut others);
        for shard in view.source.upgrade().into_iter().chain(others) {
            if self.refresh_from(&shard, &mut view).await.is_some() {
                *probes = Probes::default();
                return;
            }
        }
        // With no link up, whichever seed or known node answers first will do.
        let first = select_ok(self.ask_everyone(&view.map)).map_ok(|(map, _)| map);
        if let Some(Ok(map)) = probes.run(first.boxed(), PROBE_EVERY).await {
            self.adopt(map, &mut view);
        }
    }

    async fn refresh_from(&self, shard: &Arc<Shard>, view: &mut View) -> Option<()> {
        let connection = &shard.link.current()?.connection;
        let reply = connection.ask(SlotMap::REQUEST).await.ok()?;
        self.adopt(SlotMap::parse(reply, &connection.address).ok()?, view);
        view.source = Arc::downgrade(shard);
        Some(())
    }

    fn adopt(&self, map: SlotMap, view: &mut View) -> Vec<FirstAttempt> {
        let (mut shards, mut attempts) = (self.shards.lock(), Vec::new());
        if map != view.map {
            let routes;
            (routes, attempts) = shards.follow(&map, &self.routes.load());
            self.routes.store(Arc::new(routes));
            view.map = map;
        }
        shards.retire(&self.routes.load());
        attempts
    }

    /// The map of whichever seed answers first. Failing that, a mistake that any of them shows.
    async fn first_map(&self, limit: Duration) -> Result<Option<SlotMap>, StoreError> {
        let questions = self.ask_everyone(&SlotMap::default());
        let (mut answers, mut outcome) = (FuturesUnordered::from_iter(questions), Ok(None));
        let deadline = Instant::now() + limit;
        while let Ok(Some(answer)) = timeout_at(deadline, answers.next()).await {
            match answer {
                Ok(map) => return Ok(Some(map)),
                Err(mistake @ StoreError::Misconfigured(_)) => outcome = Err(mistake),
                Err(_) => {}
            }
        }
        outcome
    }

    /// A question for each seed, and each node in `known`.
    fn ask_everyone(&self, known: &SlotMap) -> Vec<Question> {
        let mut nodes: foldhash::HashSet<_> = self.seeds.iter().collect();
        for range in &known.ranges {
            nodes.extend(range.replicas.iter().chain([&range.primary]));
        }
        let ask = |address: &Address| ask_directly(address.clone(), self.shared.clone()).boxed();
        nodes.into_iter().map(ask).collect()
    }
}

async fn ask_directly(address: Address, shared: Arc<Shared>) -> Result<SlotMap, StoreError> {
    let mut node = Handshake::perform(&address, &shared.login, None).await?;
    SlotMap::parse(node.ask(SlotMap::REQUEST).await?, &address)
}
