//! A local copy, and the rule for trusting it.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Proof;
use crate::clock::Time;
use crate::store::Watch;
use crate::tags::{CLEAR_TAGS, PerTag, Token};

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
    tokens: Box<[Arc<Token>]>,
    proof: Option<Proof>,
}

impl Basis {
    #[inline]
    fn holds_at(&self, time: Time) -> bool {
        self.watch.as_ref().is_none_or(|watch| watch.holds_at(time))
            && self.tokens.iter().all(|token| token.holds_at(time))
            && self.proof.as_ref().is_none_or(|proof| proof.holds_at(time))
    }

    /// Whether there was word of a change, as opposed to no word at all.
    pub fn is_distrusted(&self) -> bool {
        self.watch.as_deref().is_some_and(Watch::is_revoked)
            || self.tokens.iter().any(|token| token.is_distrusted())
    }

    /// The memory to charge a copy: with tags, it may be the only user of this and of them.
    pub(super) fn size(&self) -> usize {
        const PER_TAG: usize = 400;
        // Many copies share the tokens for `clear`.
        self.tokens.iter().skip(CLEAR_TAGS).map(|token| PER_TAG + token.tag.key.len()).sum()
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
        let basis = Arc::new(Basis {
            cache,
            stale,
            watch: watch.clone(),
            tokens: tokens[..].into(),
            proof: proof.cloned(),
        });
        recent.truncate(Self::KEPT - 1);
        recent.push_front(basis.clone());
        basis
    }
}
