//! Copies of a hot key on other nodes, for reads that the local tier doesn't absorb.
//!
//! A copy is reserved before its entry is read, and filled only while the reservation lasts.
//! Each of the two lives for half of `max_lag`, so however late a fill arrives, the copy is
//! gone within `max_lag` of the moment that its entry was last known to be good.

use std::time::Duration;

use super::entries::{Entries, Reading, View};
use super::flight::{EntryKey, Flight};
use super::request::Reply;
use super::settings::Settings;
use super::shared::Shared;
use crate::entry::Entry;
use crate::store::{Version, Write};

pub(super) fn applies(Settings { policy, shared, .. }: &Settings, flight: &Flight) -> bool {
    policy.spread > 1
        && !policy.local
        && !copy_life(shared).is_zero()
        && shared.hot.is_hot(flight.key.hash, shared.clock.now())
        && !flight.has_nested_reader()
}

/// Reads one of the key's copies, and gives a fresh value to `serve`. `None` if it found none,
/// and the entry itself is needed.
pub(super) async fn read(
    settings: &Settings,
    entries: &Entries,
    key: &EntryKey,
    serve: impl Fn(&View) -> Option<Reply>,
) -> Option<Reply> {
    let Settings { shared, group, .. } = settings;
    let is_outdated = group.outdated_copies.get(key.hash, shared.clock.now()).is_some();
    if is_outdated || shared.invalidator.is_pending(&key.name) {
        return None;
    }
    let name = fastrand::choice(group.copy_keys(&*shared.store, &key.name))?;
    let write = async |expected: Option<&Version>, entry: Option<Entry>| {
        let (ttl, stamp) = (copy_life(shared), entries.new_stamp());
        let write = entry.map_or(Write::Remove, |entry| {
            let bytes = Entry { stamp, ..entry }.encode(shared.clock.now(), ttl);
            Write::Put { bytes, ttl, watch: false }
        });
        shared.store.swap(&name, expected, write).await.ok().flatten()
    };
    let copy = entries.read_at(key, &name, Reading::default()).await.ok()?;
    if copy.version.is_some() {
        return serve(&copy);
    }
    let reserved = write(None, Some(copy.entry)).await?;
    let original = entries.read(key, Reading::default()).await.ok()?;
    let reply = serve(&original);
    write(
        Some(&reserved.version),
        (reply.is_some() && original.set_for.is_none()).then_some(original.entry),
    )
    .await;
    reply
}

/// Rounded down to what the store can express.
fn copy_life(shared: &Shared) -> Duration {
    let step = shared.store.tick().as_millis().max(1);
    Duration::from_millis((shared.context.max_lag.as_millis() / 2 / step * step) as u64)
}
