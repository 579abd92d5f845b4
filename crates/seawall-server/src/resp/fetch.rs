//! Gets values from the routes' caches, no more at a time than a connection has room for.

use std::ops::Range;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt, stream};
use seawall::Error;

use super::order::{Access, Footprint};
use super::target::{OwnedTarget, Target};
use crate::routes::Route;
use crate::service::{Account, Reservation};

pub(super) type Value = Option<Arc<Vec<u8>>>;

/// Reads one key. Where the application loads for itself, a miss is nil.
pub(super) async fn fetch(OwnedTarget { route, key }: &OwnedTarget) -> Result<Value, Error> {
    let value = match route.get(key).await {
        Err(Error::NotCached) => None,
        result => result?,
    };
    route.window.observe(value.as_deref());
    Ok(value)
}

/// The keys of one command. `None` stands for a key that fails its type, and so can't exist.
pub(super) struct Keys(Vec<Option<OwnedTarget>>);

impl Keys {
    pub fn new<'a>(targets: impl IntoIterator<Item = Option<Target<'a>>>) -> Self {
        Self(targets.into_iter().map(|target| target.map(Target::into_owned)).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The bytes that the list holds beyond those of the keys.
    pub fn size(&self) -> usize {
        size_of_val(self.0.as_slice())
    }

    pub fn footprint(&self) -> Footprint {
        Footprint::new(Access::Read, self.0.iter().flatten().map(|target| target.key.as_str()))
    }

    pub fn route_with_smallest_window(&self) -> Option<Arc<Route>> {
        let routes = self.0.iter().flatten().map(|target| &target.route);
        routes.min_by_key(|route| route.window.size()).cloned()
    }

    /// The position and value of each key in `positions`, as they arrive.
    ///
    /// They are fetched in rounds. A round has one key, and as many more as fit in both their route's
    /// window and the room that `account` has.
    pub fn fetch<'a>(
        &'a self,
        positions: Range<usize>,
        account: &'a Arc<Account>,
    ) -> impl Stream<Item = (usize, Result<Value, Error>)> + Send + 'a {
        let targets = positions.filter_map(|position| Some((position, self.0[position].as_ref()?)));
        let mut targets = Vec::from_iter(targets).into_iter().peekable();
        let rounds = std::iter::from_fn(move || {
            let round = FuturesUnordered::new();
            while let Some(&(position, target)) = targets.peek() {
                let window = &target.route.window;
                let len = if round.is_empty() { 0 } else { window.expected_len() };
                if round.len() >= window.size() || len > account.room_for_replies_ahead() {
                    break;
                }
                let reservation = Reservation::new(account, len);
                round.push(async move {
                    let _until_it_arrives = reservation;
                    (position, fetch(target).await)
                });
                targets.next();
            }
            (!round.is_empty()).then_some(round)
        });
        stream::iter(rounds).flatten()
    }
}
