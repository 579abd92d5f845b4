//! Tags. Each is one unique token in the store; deleting it outdates every entry that saw it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::clock::{AtomicTime, Time};
use crate::store::Watch;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A token in use is read at least this often, or a store that evicts by recency would
/// drop it, and all its entries with it.
const REREAD_AFTER: Duration = Duration::from_secs(1);
const MISSING: u64 = 0;

/// One for each of a key's tags. Most keys have only the one that stands for `clear`.
pub(crate) type PerTag<T> = SmallVec<[Arc<T>; 2]>;

#[derive(Default)]
struct Registry {
    tags: Mutex<HashMap<Arc<str>, Weak<Tag>>>,
    /// Grows after any token stops being trusted.
    distrusts: AtomicU64,
}

/// The tags that some read or local copy in this process depends on.
#[derive(Default)]
pub(crate) struct Tags(Arc<Registry>);

/// What a tag stands for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Role {
    /// It stands for `clear`, and so is shared by many entries.
    pub is_clear: bool,
    /// Set values have tokens of their own, which no resend or rollback touches.
    pub is_for_set_values: bool,
}

impl Role {
    pub const TAG: Self = Self { is_clear: false, is_for_set_values: false };
    pub const CLEAR: Self = Self { is_clear: true, ..Self::TAG };
}

impl Tags {
    pub fn named(&self, key: &str, role: Role) -> Arc<Tag> {
        let mut tags = self.0.tags.lock();
        tags.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let tag =
                Tag { key: key.into(), role, registry: self.0.clone(), state: Mutex::default() };
            let tag = Arc::new(tag);
            tags.insert(tag.key.clone(), Arc::downgrade(&tag));
            tag
        })
    }

    /// The tag may have changed. Its copies are usable again if a read shows that it hasn't.
    pub fn distrust(&self, key: &str) {
        let tag = self.0.tags.lock().get(key).and_then(Weak::upgrade);
        tag.inspect(|tag| tag.distrust());
    }

    /// The same for every tag whose key `which` names.
    pub fn distrust_all(&self, which: impl Fn(&str) -> bool) {
        let tags = Vec::from_iter(self.0.tags.lock().values().filter_map(Weak::upgrade));
        tags.iter().filter(|tag| which(&tag.key)).for_each(|tag| tag.distrust());
    }
}

pub(crate) struct Tag {
    pub key: Arc<str>,
    pub role: Role,
    registry: Arc<Registry>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How often the token may have changed.
    changes: u64,
    stored: Weak<Token>,
    read_at: Time,
    offline: Weak<Token>,
}

impl Drop for Tag {
    fn drop(&mut self) {
        let mut registry = self.registry.tags.lock();
        if registry.get(&self.key).is_some_and(|tag| tag.strong_count() == 0) {
            registry.remove(&self.key);
        }
    }
}

/// One value of a tag, and how long this process may believe that it is current.
pub(crate) struct Token {
    pub until: AtomicTime,
    /// When the store drops it.
    expires: AtomicTime,
    pub watch: Option<Arc<Watch>>,
    /// A hash of its record, or [`MISSING`].
    pub value: u64,
    pub tag: Arc<Tag>,
}

impl Token {
    #[inline]
    pub fn holds_at(&self, time: Time) -> bool {
        time < self.until.get() && self.watch.as_ref().is_none_or(|watch| watch.holds_at(time))
    }

    /// What stands in for it once the store is lost, unless there was word of a change before that.
    pub fn without_store(self: &Arc<Self>) -> Arc<Self> {
        // Taken first, so that a change is noted in one of the two.
        let offline = self.tag.offline();
        if self.until.get() == Time::ZERO { self.clone() } else { offline }
    }

    pub fn is_missing(&self) -> bool {
        self.value == MISSING
    }

    pub fn lasts_until(&self, time: Time) -> bool {
        time <= self.expires.get()
    }

    /// Whether there was word of a change, as opposed to no word at all.
    pub fn is_distrusted(&self) -> bool {
        self.until.get() == Time::ZERO || self.watch.as_deref().is_some_and(Watch::is_revoked)
    }
}

pub(crate) fn digest(tokens: &[Arc<Token>]) -> u64 {
    tokens.iter().fold(0, |digest, token| xxh3_64_with_seed(&token.value.to_le_bytes(), digest))
}

impl Tag {
    fn token(self: &Arc<Self>, value: u64, watch: Option<Arc<Watch>>, until: Time) -> Arc<Token> {
        let (until, expires) = (AtomicTime::new(until), AtomicTime::default());
        Arc::new(Token { until, expires, watch, value, tag: self.clone() })
    }

    fn distrust(&self) {
        let mut state = self.state.lock();
        state.changes += 1;
        self.distrust_token(&state.stored);
        self.distrust_token(&std::mem::take(&mut state.offline));
    }

    fn distrust_token(&self, token: &Weak<Token>) {
        if let Some(token) = token.upgrade() {
            token.until.set(Time::ZERO);
            self.registry.distrusts.fetch_add(1, SeqCst);
        }
    }

    /// While this stays the same, no token of any tag has stopped being trusted before its time.
    #[inline]
    pub fn distrusts(&self) -> u64 {
        self.registry.distrusts.load(SeqCst)
    }

    /// Take this before reading the token, for [`note_read`](Self::note_read).
    pub fn changes(&self) -> u64 {
        self.state.lock().changes
    }

    /// The token, if it was read lately and is still trusted.
    pub fn known(&self, now: Time) -> Option<Arc<Token>> {
        let state = self.state.lock();
        state
            .stored
            .upgrade()
            .filter(|token| now < state.read_at + REREAD_AFTER && token.holds_at(now))
    }

    /// Stands for a token that isn't in the store. No entry matches it.
    pub fn missing(self: &Arc<Self>) -> Arc<Token> {
        self.distrust_token(&self.state.lock().stored);
        self.token(MISSING, None, Time::ZERO)
    }

    /// A token for loads that bypass the store. Only this process's invalidations end it.
    pub fn offline(self: &Arc<Self>) -> Arc<Token> {
        let mut state = self.state.lock();
        state.offline.upgrade().unwrap_or_else(|| {
            let token = self.token(MISSING, None, Time::NEVER);
            state.offline = Arc::downgrade(&token);
            token
        })
    }

    /// The token that a read has found. It is trusted `until` then, unless word of a change
    /// has overtaken the read.
    pub fn note_read(
        self: &Arc<Self>,
        changes: u64,
        value: u64,
        watch: Option<Arc<Watch>>,
        [asked, until, expires]: [Time; 3],
    ) -> Arc<Token> {
        let mut state = self.state.lock();
        let token = if state.changes == changes {
            let is_same = |known: &Arc<Token>| {
                known.value == value && Watch::same(known.watch.as_ref(), watch.as_ref())
            };
            let token = state.stored.upgrade().filter(is_same).unwrap_or_else(|| {
                self.distrust_token(&state.stored);
                self.token(value, watch, until)
            });
            token.until.set(until);
            (state.stored, state.read_at) = (Arc::downgrade(&token), asked);
            token
        } else {
            self.token(value, None, Time::ZERO)
        };
        token.expires.set(expires);
        token
    }
}
