//! The Redis store: one server, a proxy, a primary that sentinels watch, or a cluster.
//!
//! The client is our own, because local copies rest on two things that the general clients don't give:
//!
//! - Pushes stay in order with replies. A reply then proves that every earlier push has been heard.
//! - Tracking is set up again on each new connection, and the engine is told of the gap.

mod cluster;
mod commands;
mod connection;
mod handshake;
mod identity;
mod misses;
mod node;
mod replies;
pub mod resp;
mod sentinel;
mod settings;
mod shards;
mod slots;
mod transport;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;

use self::cluster::Cluster;
use self::commands::{Failure, Path, Target};
use self::node::{Locator, Node, Shared};
use self::sentinel::Sentinels;
pub use self::settings::Scheme;
use self::settings::{Layout, Mode, Settings};
use super::edit::edit_by_swapping;
use super::link::Link;
use super::net::first_attempts;
use super::{
    Call, Context, Edit, Edited, Read, Store, StoreError, StoreStatus, Version, Write, Written,
};

struct RedisStore {
    kind: &'static str,
    shared: Arc<Shared>,
    nodes: Nodes,
}

enum Nodes {
    One(Link<Node>),
    Cluster(Arc<Cluster>),
}

pub async fn connect(
    scheme: Scheme,
    url: &str,
    context: Context,
) -> Result<Arc<dyn Store>, StoreError> {
    let kind = match scheme.mode() {
        Mode::Cluster => "Redis Cluster",
        Mode::Sentinel => "Redis Sentinel",
        Mode::Standalone => "Redis",
    };
    let Settings { login, layout } = Settings::parse(scheme, url).await?;
    let shared = Arc::new(Shared { login, tracking: true.into() });
    let one = async |locator| {
        let node = Node { shared: shared.clone(), locator };
        let (link, attempt) = Link::open(node, 0, context.clone());
        first_attempts([attempt]).await.map(|()| Nodes::One(link))
    };
    let nodes = match layout {
        Layout::Standalone(address) => one(Locator::Known(Arc::new(address.into()))).await?,
        Layout::Sentinel { sentinels, login, name } => {
            let sentinels = Sentinels::connect(sentinels, login, name, &context).await?;
            one(Locator::Sentinels(sentinels)).await?
        }
        Layout::Cluster { seeds } => {
            Nodes::Cluster(Cluster::connect(seeds, shared.clone(), context.clone()).await?)
        }
    };
    Ok(Arc::new(RedisStore { kind, shared, nodes }))
}

impl RedisStore {
    async fn run<T, F>(&self, key: &str, call: impl Fn(Target) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let session = match &self.nodes {
            Nodes::One(link) => link.session().await?,
            Nodes::Cluster(cluster) => return Box::pin(cluster.run(key, call)).await,
        };
        call(Target { session, path: Path::Whole }).await.map_err(|failure| match failure {
            Failure::Store(error) => error,
            _ => StoreError::Misconfigured(
                "the store redirects as a cluster does; begin its URL with redis+cluster://".into(),
            ),
        })
    }
}

impl Store for RedisStore {
    fn read<'a>(&'a self, key: &'a str) -> Call<'a, Read> {
        self.run(key, move |target| target.read(key)).boxed()
    }

    fn swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a Version>,
        write: Write,
    ) -> Call<'a, Option<Written>> {
        async move { self.run(key, |target| target.swap(key, expected, &write)).await }.boxed()
    }

    fn delete<'a>(&'a self, key: &'a str) -> Call<'a, ()> {
        self.run(key, move |target| target.delete(key)).boxed()
    }

    fn put<'a>(&'a self, key: &'a str, bytes: Bytes, ttl: Duration) -> Call<'a, ()> {
        async move { self.run(key, |target| target.put(key, &bytes, ttl)).await }.boxed()
    }

    fn edit<'a>(&'a self, key: &'a str, edit: &'a Edit) -> Call<'a, Edited> {
        async move {
            match self.run(key, |target| target.edit(key, edit)).await? {
                Some(edited) => Ok(edited),
                None => Box::pin(edit_by_swapping(self, key, edit)).await,
            }
        }
        .boxed()
    }

    /// A proxy passes each command to its key's own server.
    fn keeps_order(&self) -> bool {
        matches!(&self.nodes, Nodes::One(link) if link.current().is_some_and(|it| it.connection.abilities.tracking))
    }

    fn node_of(&self, key: &str) -> usize {
        match &self.nodes {
            Nodes::One(_) => 0,
            Nodes::Cluster(cluster) => cluster.routes.load().owner(key).map_or(0, |it| it.number),
        }
    }

    fn status(&self) -> StoreStatus {
        let up = |link: &Link<Node>| usize::from(link.current().is_some());
        let (nodes, nodes_up) = match &self.nodes {
            Nodes::One(link) => (1, up(link)),
            Nodes::Cluster(cluster) => {
                let primaries = &cluster.routes.load().primaries;
                (primaries.len(), primaries.iter().map(|shard| up(&shard.link)).sum())
            }
        };
        let pushes = self.shared.tracking.load(Ordering::Relaxed);
        StoreStatus { kind: self.kind, pushes, nodes, nodes_up }
    }
}
