//! A local copy, and the rule for trusting it.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use crate::Proof;
use crate::clock::{AtomicTime, Time};
use crate::store::Watch;
use crate::tags::{PerTag, Token};

/// A decoded value. The typed cache knows what it is.
pub(crate) type Value = Arc<dyn Any + Send + Sync>;

#[derive(Clone)]
pub(crate) struct LocalCopy {
    /// `None` is absence.
    pub value: Option<Value>,
    pub basis: Arc<Basis>,
    /// When the store must be asked again, even if nothing has changed.
    pub until: Time,
    /// Until when it may be served if neither store nor origin can be reached.
    pub fallback_until: Time,
}

impl LocalCopy {
    #[inline]
    pub fn holds_at(&self, time: Time) -> bool {
        time < self.until && self.basis.holds_at(time)
    }
}

/// What says that a value is still current.
pub(crate) struct Trust {
    /// Without one, nothing will tell of a change to the key, so it is trusted for `max_lag`.
    pub watch: Option<Arc<Watch>>,
    pub tokens: PerTag<Token>,
}

/// A copy's [`Trust`], and what else is the same for many copies. Sharing it keeps each one small.
pub(crate) struct Basis {
    pub cache: u64,
    pub stale: bool,
    watch: Option<Arc<Watch>>,
    proof: Option<Proof>,
    pub tokens: Box<[Arc<Token>]>,
    summary: Option<Box<Summary>>,
}

/// What was last found of many tokens, which spares a hit a look at each.
struct Summary {
    /// Every watch that any of them rests on.
    watches: Vec<Arc<Watch>>,
    /// [`Tag::distrusts`](crate::tags::Tag::distrusts) before the last look that trusted them all.
    distrusts: AtomicU64,
    /// The earliest of their times then.
    until: AtomicTime,
}

impl Summary {
    /// For no more tokens than this, looking at each is as quick.
    const FEW: usize = 3;

    fn new(tokens: &[Arc<Token>]) -> Box<Self> {
        let mut watches = Vec::from_iter(tokens.iter().filter_map(|token| token.watch.clone()));
        watches.sort_unstable_by_key(Arc::as_ptr);
        watches.dedup_by_key(|watch| Arc::as_ptr(watch));
        watches.shrink_to_fit();
        Box::new(Self { watches, distrusts: AtomicU64::default(), until: AtomicTime::default() })
    }

    #[inline]
    fn holds_at(&self, tokens: &[Arc<Token>], time: Time) -> bool {
        let distrusts = tokens[0].tag.distrusts();
        if self.distrusts.load(SeqCst) != distrusts || time >= self.until.get() {
            let until =
                tokens.iter().fold(Time::NEVER, |until, token| until.min(token.until.get()));
            if time >= until {
                return false;
            }
            self.until.set(until);
            self.distrusts.store(distrusts, SeqCst);
        }
        self.watches.iter().all(|watch| watch.holds_at(time))
    }
}

impl Basis {
    #[inline]
    fn holds_at(&self, time: Time) -> bool {
        self.watch.as_ref().is_none_or(|watch| watch.holds_at(time))
            && self.proof.as_ref().is_none_or(|proof| proof.holds_at(time))
            && match &self.summary {
                None => self.tokens.iter().all(|token| token.holds_at(time)),
                Some(summary) => summary.holds_at(&self.tokens, time),
            }
    }

    /// Whether there was word of a change, as opposed to no word at all.
    pub fn is_distrusted(&self) -> bool {
        self.watch.as_deref().is_some_and(Watch::is_revoked)
            || self.tokens.iter().any(|token| token.is_distrusted())
    }

    /// The memory to charge a copy. It pays in full for a tag that only it uses, and a part of
    /// one that it shares.
    pub(super) fn size(self: &Arc<Self>) -> usize {
        const PER_TAG: usize = 400;
        // The read or load that makes the copy holds each of these up to twice more.
        const IN_PASSING: usize = 2;
        let users = |holders: usize| holders.saturating_sub(IN_PASSING).max(1);
        let tags = self.tokens.iter().filter(|token| !token.tag.role.is_clear);
        let size = |token: &Arc<Token>| {
            size_of_val(token) + (PER_TAG + token.tag.key.len()) / users(Arc::strong_count(token))
        };
        tags.map(size).sum::<usize>() / users(Arc::strong_count(self))
    }
}

/// The bases that a cache used last.
#[derive(Default)]
pub(crate) struct Bases(Mutex<VecDeque<Arc<Basis>>>);

impl Bases {
    const KEPT: usize = 16;

    pub fn get(
        &self,
        cache: u64,
        stale: bool,
        Trust { watch, tokens }: &Trust,
        proof: Option<&Proof>,
    ) -> Arc<Basis> {
        let same = |basis: &&Arc<Basis>| {
            basis.stale == stale
                && basis.proof.is_some() == proof.is_some()
                && Watch::same(basis.watch.as_ref(), watch.as_ref())
                && basis.tokens.iter().map(Arc::as_ptr).eq(tokens.iter().map(Arc::as_ptr))
        };
        let mut recent = self.0.lock();
        if let Some(basis) = recent.iter().find(same) {
            return basis.clone();
        }
        let summary = (tokens.len() > Summary::FEW).then(|| Summary::new(tokens));
        let basis = Arc::new(Basis {
            cache,
            stale,
            watch: watch.clone(),
            tokens: tokens[..].into(),
            proof: proof.cloned(),
            summary,
        });
        recent.truncate(Self::KEPT - 1);
        recent.push_front(basis.clone());
        basis
    }
}
