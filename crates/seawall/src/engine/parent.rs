//! The load that a read is nested in. An application names its own; a Rust loader's is found here.

use std::sync::Arc;

use super::active_load::ActiveLoad;
use super::dependency::Dependencies;
use crate::Key;

tokio::task_local!(static CURRENT: Parent);

#[derive(Clone)]
pub(crate) struct Parent {
    pub load: Arc<ActiveLoad>,
    /// Whether it takes on the tags and dependencies of what it reads.
    pub inherits: bool,
    /// The one key of its batch that it is working on, if not all.
    pub key: Option<Arc<str>>,
}

impl Parent {
    pub fn new(load: Arc<ActiveLoad>) -> Self {
        Self { load, inherits: true, key: None }
    }

    /// The load whose loader is calling.
    pub fn current() -> Option<Self> {
        CURRENT.try_get().ok()
    }

    #[inline]
    pub fn exists() -> bool {
        CURRENT.try_with(|_| ()).is_ok()
    }

    pub(super) fn scope<F: Future>(self, loader: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, loader)
    }

    /// `wall` is the `Seawall` that they come from. Another's tokens mean nothing in the load's own.
    pub(super) fn inherit(&self, dependencies: Option<&Dependencies>, wall: u64) {
        for (tag, token) in
            dependencies.into_iter().filter(|_| self.inherits).flat_map(Dependencies::iter)
        {
            self.load.with_dependencies(self.key.as_ref(), |own| {
                own.add(tag, token.filter(|_| wall == self.load.wall))
            });
        }
    }
}

/// Ties the value that is being loaded to `tag`, for
/// [`Seawall::invalidate_tag`](crate::Seawall::invalidate_tag). Call it in a loader, before or after
/// reading the data: either way, the value isn't stored if the tag is invalidated during the load.
/// Invalidating `NAME:*` also invalidates every dependency `NAME:…`.
///
/// In a batch loader it ties every key of the batch. Outside a loader it does nothing.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), seawall::BoxError> {
/// # let wall = seawall::Seawall::in_process();
/// let pages = wall.cache("page").ttl(std::time::Duration::from_secs(60)).loader(async |id: u64| {
///     let artist = id + 6; // from the page's row
///     seawall::depends_on(format!("artists:{artist}"));
///     seawall::found(format!("A page about artist {artist}"))
/// });
/// let pages = pages.build()?;
/// pages.get(&1).await?;
/// wall.invalidate_tag("artists:7").await?;
/// assert_eq!(pages.read(&1).await?.source, seawall::Source::Origin);
/// # Ok(())
/// # }
/// ```
pub fn depends_on(tag: impl AsRef<str>) {
    if let Some(Parent { load, key, .. }) = Parent::current() {
        load.with_dependencies(key.as_ref(), |own| own.add(tag.as_ref(), None));
    }
}

/// [`depends_on`], for one key of a batch.
pub fn depends_on_for<K: Key + ?Sized>(key: &K, tag: impl AsRef<str>) {
    if let Some(Parent { load, .. }) = Parent::current() {
        load.with_dependencies(Some(&spelled(key)), |own| own.add(tag.as_ref(), None));
    }
}

/// Runs the part of a batch loader that is for one key. What it names or inherits is that key's alone.
pub fn loading_key<K: Key + ?Sized, F: Future>(
    key: &K,
    part: F,
) -> impl Future<Output = F::Output> + use<K, F> {
    let key = Some(spelled(key));
    within(|parent| Parent { key, ..parent }, part)
}

/// Runs a part of a loader whose reads pass no tags or dependencies on to the value being loaded.
pub async fn without_inheriting<F: Future>(part: F) -> F::Output {
    within(|parent| Parent { inherits: false, ..parent }, part).await
}

async fn within<F: Future>(change: impl FnOnce(Parent) -> Parent, part: F) -> F::Output {
    match Parent::current() {
        Some(parent) => change(parent).scope(part).await,
        None => part.await,
    }
}

fn spelled<K: Key + ?Sized>(key: &K) -> Arc<str> {
    key.spell(|key| key.to_string().into())
}
