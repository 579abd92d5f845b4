//! Loading keys before anyone asks: warm-up, and `keep_warm`.

use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use tokio::time::sleep;

use super::{Cache, Typed};
use crate::clock::{AtomicTime, Time};
use crate::engine::{Engine, Job, Reply, Request};
use crate::origin::Priority;
use crate::{Error, Key};

const YIELD_FOR: Duration = Duration::from_millis(50);
const STORE_PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The bounds of the pause between looks at a key that stays due, before jitter.
const LEAST_BACKOFF: Duration = Duration::from_millis(400);
const MOST_BACKOFF: Duration = Duration::from_secs(30);

/// How [`Cache::warm`] went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Warmed {
    /// Keys that are now cached with a value.
    pub found: u64,
    /// Keys that don't exist.
    pub absent: u64,
    /// Keys that couldn't be loaded, or stored.
    pub failed: u64,
    /// Why the first of those couldn't.
    pub first_error: Option<Error>,
}

impl<K: Key + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    /// Loads those of `keys` that aren't cached, giving way to callers at the origin.
    /// Processes that warm the same keys together load each once. If the store refuses writes,
    /// or is down for over 10 s, keys fail with [`Error::Store`], and aren't loaded.
    pub async fn warm(&self, keys: impl Stream<Item = K>) -> Warmed {
        let (shared, down_since) = (&self.settings.shared, &AtomicTime::new(Time::NEVER));
        let is_brief_outage = move || {
            let (now, is_up) = (shared.clock.now(), shared.store.status().is_up());
            down_since.set(if is_up { Time::NEVER } else { down_since.get().min(now) });
            !is_up && now < down_since.get() + STORE_PATIENCE
        };
        let warm_one = |key| async move {
            loop {
                // An outage may end, or begin, during the read.
                let was_down = is_brief_outage();
                match self.read_in_background(&key).await {
                    Err(Error::Overloaded) => {}
                    Err(Error::Store(_)) if was_down || is_brief_outage() => {}
                    done => return done.map(|reply| reply.value.is_some()),
                }
                sleep(YIELD_FOR).await;
            }
        };
        let mut results = pin!(keys.map(warm_one).buffer_unordered(self.typed.warm_width));
        let mut warmed = Warmed::default();
        while let Some(result) = results.next().await {
            match result {
                Ok(true) => warmed.found += 1,
                Ok(false) => warmed.absent += 1,
                Err(error) => {
                    warmed.failed += 1;
                    warmed.first_error.get_or_insert(error);
                }
            }
        }
        warmed
    }

    /// The future holds only the engine, so it doesn't keep the cache from being dropped.
    fn read_in_background(
        &self,
        key: &K,
    ) -> impl Future<Output = Result<Reply, Error>> + use<K, V> {
        let taker = self.typed.background_leases.clone().map(|take| (take, key.clone()));
        let job = if taker.is_some() { Job::Lease } else { self.job(key) };
        let (engine, key) = (self.engine.clone(), self.entry_key(key));
        // `wait` is for callers. This waits for a whole load, and for one more if that is lost.
        let wait = 2 * self.settings.policy.timeout + 2 * RETRY_AFTER;
        let request = Request::new(Priority::Background, wait, None);
        async move {
            let mut reply = engine.get(key?, request, || job).await?;
            if let Some(((take, key), lease)) = taker.zip(reply.lease.take()) {
                take(key, lease);
            }
            Ok(reply)
        }
    }

    /// `due` is when the key's entry next needs a look.
    pub(super) fn keep_warm(&self, key: K, hash: u64, due: Time) {
        let Some(kept) = &self.typed.kept_warm else { return };
        let (shared, after_read) = (&self.settings.shared, kept.after_read);
        let now = shared.clock.now();
        if !kept.enrol(hash, now) {
            return;
        }
        let cache = (Arc::downgrade(&self.engine), Arc::downgrade(&self.typed));
        let (mut alive, mut has_shut_down) =
            (kept.alive.subscribe(), shared.has_shut_down.subscribe());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = alive.changed() => {}
                _ = has_shut_down.wait_for(|&it| it) => {}
                () = Self::keep_reading(cache, key, hash, due - now, after_read) => {}
            }
        });
    }

    /// A read at the right time starts the fleet's one refresh, as a caller's would.
    async fn keep_reading(
        (engine, typed): (Weak<Engine>, Weak<Typed<K, V>>),
        key: K,
        hash: u64,
        mut pause: Duration,
        after_read: Duration,
    ) {
        let (mut backoff, mut last_look) = (Duration::ZERO, Time::ZERO);
        loop {
            // No longer than `after_read`, so that a key that has cooled gives up its place.
            let nap = pause.min(after_read).max(Duration::from_millis(10));
            sleep(nap).await;
            let (Some(engine), Some(typed)) = (engine.upgrade(), typed.upgrade()) else { return };
            let (clock, settings) = (engine.settings.shared.clock, engine.settings.clone());
            let cache = Self { settings, engine, typed };
            if !cache.typed.kept_warm.as_ref().is_some_and(|kept| kept.renew(hash, clock.now())) {
                return;
            }
            pause = pause.saturating_sub(nap);
            if !pause.is_zero() {
                continue;
            }
            let reading = Box::pin(cache.read_in_background(&key));
            drop(cache);
            let (read, now) = (reading.await, clock.now());
            let (next_look, stays_due) = match read {
                Ok(reply) if reply.until > now => {
                    (reply.until - now, reply.refresh_at <= last_look)
                }
                _ => (RETRY_AFTER, true),
            };
            last_look = now;
            // While refreshes fail or are shed, looks that nobody waits for mustn't flood the store.
            (pause, backoff) = if stays_due {
                let jittered = backoff.mul_f64(1.0 - fastrand::f64() / 2.0);
                (next_look.max(jittered), (2 * backoff).clamp(LEAST_BACKOFF, MOST_BACKOFF))
            } else {
                (next_look, Duration::ZERO)
            };
        }
    }
}
