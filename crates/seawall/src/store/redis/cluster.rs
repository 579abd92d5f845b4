//! Redis Cluster: sends each call to its slot's primary, and follows the slots as they move.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::commands::{Failure, Path, Target};
use super::handshake::Handshake;
use super::node::Shared;
use super::shards::{Routes, Shard, Shards};
use super::slots::{SLOTS, SlotMap, SlotRange, parse_redirection};
use crate::store::link::DIAL_TIMEOUT;
use crate::store::net::{Address, FirstAttempt, first_attempts};
use crate::store::{CALL_TIMEOUT, Context, StoreError};

const REFRESH_EVERY: Duration = Duration::from_secs(1);
/// The pause while nodes disagree about a slot.
const RETRY_AFTER: Duration = Duration::from_millis(20);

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
        let shards = Shards::new(shared.clone(), context).into();
        let (routes, view) = Default::default();
        let cluster = Arc::new(Self { routes, shared, seeds, shards, view });
        let map = match cluster.discover(&SlotMap::default()).await {
            Err(mistake @ StoreError::Misconfigured(_)) => return Err(mistake),
            Ok(map) => map,
            // Until there is a real map, the first seed stands for the whole cluster.
            Err(_) => {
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
        loop {
            sleep(REFRESH_EVERY).await;
            let Some(cluster) = cluster.upgrade() else { return };
            cluster.refresh().await;
        }
    }

    async fn refresh(&self) {
        let mut view = self.view.lock().await;
        let mut others = self.routes.load().primaries.clone();
        fastrand::shuffle(&mut others);
        for shard in view.source.upgrade().into_iter().chain(others) {
            if self.refresh_from(&shard, &mut view).await.is_some() {
                return;
            }
        }
        if let Ok(map) = self.discover(&view.map).await {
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

    /// With no link up, takes the map of whichever seed or known node answers first.
    async fn discover(&self, known: &SlotMap) -> Result<SlotMap, StoreError> {
        let mut nodes: foldhash::HashSet<_> = self.seeds.iter().collect();
        for range in &known.ranges {
            nodes.extend(range.replicas.iter().chain([&range.primary]));
        }
        let mistake = parking_lot::Mutex::new(None);
        let mut questions = Vec::new();
        for address in nodes {
            let question = self.ask_directly(address).inspect(|answer| {
                if let Err(error @ StoreError::Misconfigured(_)) = answer {
                    *mistake.lock() = Some(error.clone());
                }
            });
            questions.push(Box::pin(question));
        }
        let answer = timeout(DIAL_TIMEOUT, select_ok(questions)).await.ok().and_then(Result::ok);
        let silence = || StoreError::Unreachable("no node of the cluster answers".into());
        answer.map(|(map, _)| map).ok_or_else(|| mistake.lock().take().unwrap_or_else(silence))
    }

    async fn ask_directly(&self, address: &Address) -> Result<SlotMap, StoreError> {
        let mut node = Handshake::perform(address, &self.shared.login, None).await?;
        SlotMap::parse(node.ask(SlotMap::REQUEST).await?, address)
    }
}
