//! Tags. Each is one unique token in the store; deleting it outdates every entry that saw it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::clock::{AtomicTime, LONGEST, Time};
use crate::record::{self, Kind, unique};
use crate::store::{Context, Store, StoreError, Watch};
use crate::sync::Mutex;

/// A token in use is read at least this often, or a store that evicts by recency would
/// drop it, and all its entries with it.
const REREAD_AFTER: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 4;

/// A key's tags begin with its cache's `clear` and then, if it has more, that of all tagged entries.
pub(crate) const CLEAR_TAGS: usize = 2;

/// One for each of a key's tags. Most keys have only the one that stands for `clear`.
pub(crate) type PerTag<T> = SmallVec<[Arc<T>; 2]>;

type Registry = Mutex<HashMap<Arc<str>, Weak<Tag>>>;

/// The tags that some read or local copy in this process depends on.
#[derive(Default)]
pub(crate) struct Tags(Arc<Registry>);

impl Tags {
    pub fn named(&self, key: &str) -> Arc<Tag> {
        let mut registry = self.0.lock();
        registry.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let tag = Tag { key: key.into(), registry: self.0.clone(), state: Mutex::default() };
            let tag = Arc::new(tag);
            registry.insert(tag.key.clone(), Arc::downgrade(&tag));
            tag
        })
    }

    /// The tag may have changed. Its copies are usable again if a read shows that it hasn't.
    pub fn disturb(&self, key: &str) {
        let tag = self.0.lock().get(key).and_then(Weak::upgrade);
        if let Some(tag) = tag {
            let mut state = tag.state.lock();
            state.disturbances += 1;
            distrust(&state.stored);
            distrust(&std::mem::take(&mut state.offline));
        }
    }
}

pub(crate) struct Tag {
    pub key: Arc<str>,
    registry: Arc<Registry>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    disturbances: u64,
    stored: Weak<Token>,
    read_at: Time,
    expires: Time,
    offline: Weak<Token>,
}

impl Drop for Tag {
    fn drop(&mut self) {
        let mut registry = self.registry.lock();
        if registry.get(&self.key).is_some_and(|tag| tag.strong_count() == 0) {
            registry.remove(&self.key);
        }
    }
}

/// One value of a tag, and how long this process may believe that it is current.
pub(crate) struct Token {
    until: AtomicTime,
    watch: Option<Arc<Watch>>,
    value: u64,
    pub tag: Arc<Tag>,
}

impl Token {
    #[inline]
    pub fn holds_at(&self, time: Time) -> bool {
        time < self.until.get() && self.watch.as_ref().is_none_or(|watch| watch.holds_at(time))
    }

    /// Whether there was word of a change, as opposed to no word at all.
    pub fn is_disturbed(&self) -> bool {
        self.until.get() == Time::ZERO || self.watch.as_deref().is_some_and(Watch::is_revoked)
    }
}

fn distrust(token: &Weak<Token>) {
    if let Some(token) = token.upgrade() {
        token.until.set(Time::ZERO);
    }
}

pub(crate) fn digest(tokens: &[Arc<Token>]) -> u64 {
    tokens.iter().fold(0, |digest, token| xxh3_64_with_seed(&token.value.to_le_bytes(), digest))
}

impl Tag {
    fn token(self: &Arc<Self>, value: u64, watch: Option<Arc<Watch>>, until: Time) -> Arc<Token> {
        Arc::new(Token { until: AtomicTime::new(until), watch, value, tag: self.clone() })
    }

    /// The token, if it is trusted now and will stay in the store for `life`.
    pub fn known(&self, now: Time, life: Duration) -> Option<Arc<Token>> {
        let state = self.state.lock();
        let good = now < state.read_at + REREAD_AFTER && now + needed(life) <= state.expires;
        state.stored.upgrade().filter(|token| good && token.holds_at(now))
    }

    /// A token for loads that bypass the store. Only this process's invalidations end it.
    pub fn offline(self: &Arc<Self>) -> Arc<Token> {
        let mut state = self.state.lock();
        state.offline.upgrade().unwrap_or_else(|| {
            let token = self.token(0, None, Time::NEVER);
            state.offline = Arc::downgrade(&token);
            token
        })
    }

    /// Reads the token, first creating it or making it last for `life` if need be.
    pub async fn read(
        self: &Arc<Self>,
        store: &dyn Store,
        context: &Context,
        life: Duration,
    ) -> Result<Arc<Token>, StoreError> {
        let mut touched = false;
        for _ in 0..ATTEMPTS {
            let (disturbances, asked) = (self.state.lock().disturbances, context.clock.now());
            let read = store.read(&self.key).await?;
            let put = |bytes| record::put(store, bytes, 2 * needed(life));
            let Some(found) = read.record else {
                let bytes = record::begin(Kind::Token, unique(), 0).into();
                store.swap(&self.key, None, put(bytes)).await?;
                continue;
            };
            if found.left < needed(life) + store.tick() && !touched {
                touched = true;
                // A store that refuses writes can still serve its entries.
                let _ = store.swap(&self.key, Some(&found.version), put(found.bytes)).await;
                continue;
            }
            let expires = asked + found.left.min(LONGEST) - store.tick();
            let until = if read.watch.is_some() { expires } else { asked + context.max_lag };
            let value = xxh3_64(&found.bytes);

            let mut state = self.state.lock();
            if state.disturbances != disturbances {
                return Ok(self.token(value, None, Time::ZERO));
            }
            let same = |known: &Arc<Token>| {
                known.value == value && Watch::same(known.watch.as_ref(), read.watch.as_ref())
            };
            let token = state.stored.upgrade().filter(same).unwrap_or_else(|| {
                distrust(&state.stored);
                self.token(value, read.watch, until)
            });
            token.until.set(until);
            (state.stored, state.read_at, state.expires) = (Arc::downgrade(&token), asked, expires);
            return Ok(token);
        }
        Err(StoreError::Refused("a tag's token vanishes as soon as it is written".into()))
    }
}

/// A token is written to last twice this, so that it is touched once in each such span.
fn needed(life: Duration) -> Duration {
    life.clamp(Duration::from_secs(30), LONGEST / 2)
}
