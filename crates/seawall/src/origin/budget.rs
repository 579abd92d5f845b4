//! The record through which a fleet shares an origin's places and its breaker.
//! Nothing here does I/O or reads a clock.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::breaker::Breaker;
use super::queue::Places;
use super::shares::{self, Share};
use crate::record::{self, Kind};

const CLAIM_LEN: usize = 24;

/// The places of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Claim {
    pub process: u64,
    /// Changes with each renewal. A claim whose beat stands still lapses.
    pub beat: u32,
    pub all: Share,
    /// A slow cache's load needs one of these too.
    pub slow: Share,
    /// The hash of the slow cache that has most of those, or 0.
    pub slow_cache: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Budget {
    /// In the order in which they get free places.
    pub claims: Vec<Claim>,
    pub breaker: Breaker,
    /// Whether some process has several caches on this origin.
    pub is_shared: bool,
}

/// How the places of each kind stand, apart from those that hung loads have.
struct Sharing {
    all: Vec<Share>,
    slow: Vec<Share>,
    limits: Places,
    /// For each claim, the places that are left out.
    hung: Vec<usize>,
}

/// Where a process is in its turn, when there are more processes than places.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    Running,
    Over,
}

impl Budget {
    /// `ttl` is written too, so that a reader can tell the record's age.
    pub fn encode(&self, stamp: u64, ttl: Duration) -> Vec<u8> {
        let mut bytes = record::begin(Kind::Budget, stamp, 21 + CLAIM_LEN * self.claims.len());
        bytes.put_u64_le(ttl.as_millis() as u64);
        bytes.put_u8(self.is_shared.into());
        self.breaker.encode(&mut bytes);
        for Claim { process, beat, all, slow, slow_cache } in &self.claims {
            bytes.put_u64_le(*process);
            bytes.put_u32_le(*beat);
            bytes.put_u32_le(*slow_cache);
            for count in [all.held, all.wanted, slow.held, slow.wanted] {
                bytes.put_u16_le(count.try_into().unwrap_or(u16::MAX));
            }
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<(Self, Duration)> {
        let (_, mut bytes) = record::open(Kind::Budget, bytes)?;
        let ttl = Duration::from_millis(bytes.try_get_u64_le().ok()?);
        let is_shared = bytes.try_get_u8().ok()? != 0;
        let breaker = Breaker::decode(&mut bytes)?;
        let claim = |bytes: &[u8; CLAIM_LEN]| {
            let mut bytes = &bytes[..];
            let (process, beat, slow_cache) =
                (bytes.get_u64_le(), bytes.get_u32_le(), bytes.get_u32_le());
            let mut share =
                || Share { held: bytes.get_u16_le().into(), wanted: bytes.get_u16_le().into() };
            Claim { process, beat, all: share(), slow: share(), slow_cache }
        };
        Some((
            Self { claims: bytes.as_chunks().0.iter().map(claim).collect(), breaker, is_shared },
            ttl,
        ))
    }

    pub fn claim(&self, process: u64) -> Claim {
        self.claims.iter().find(|claim| claim.process == process).copied().unwrap_or_default()
    }

    pub fn held(&self) -> usize {
        self.claims.iter().map(|claim| claim.all.held).sum()
    }

    fn is_overrun(&self, limits: Places) -> bool {
        self.claims.iter().map(|claim| claim.slow.held).sum::<usize>() > limits.slow
    }

    /// While slow caches are over their limit, those caches. A process that has had no place for
    /// one can't tell that it is slow, and would spend the last places on it.
    pub fn hung_caches(&self, limits: Places) -> Vec<u32> {
        let named = self.claims.iter().map(|claim| claim.slow_cache).filter(|&cache| cache != 0);
        if self.is_overrun(limits) { named.collect() } else { Vec::new() }
    }

    /// Whether `process` holds a place that no hung load has, and so is having its turn.
    pub fn has_turn(&self, process: u64, limits: Places) -> bool {
        let Claim { all, slow, .. } = self.claim(process);
        all.held > if self.is_overrun(limits) { slow.held } else { 0 }
    }

    pub fn name_slow_cache(&mut self, process: u64, cache: u32) {
        for claim in self.claims.iter_mut().filter(|claim| claim.process == process) {
            claim.slow_cache = cache;
        }
    }

    /// Slow caches have a limit of their own, but it can come too late:
    ///
    /// 1. A table is locked, and its cache's loads take every place before any is known to be slow.
    /// 2. The other caches get none until those loads time out.
    ///
    /// So a sixteenth of the places is held back, until slow caches are over their limit. Their loads
    /// can't be asked to give way, so only the other places are then shared out.
    fn sharing(&self, mut limits: Places) -> Sharing {
        let slow = Vec::from_iter(self.claims.iter().map(|it| it.slow));
        let is_overrun = self.is_overrun(limits);
        let hung = |claim: &Claim| if is_overrun { claim.slow.held.min(claim.all.held) } else { 0 };
        let all = self.claims.iter().map(|claim| Share {
            held: claim.all.held - hung(claim),
            wanted: claim.all.wanted.saturating_sub(hung(claim)),
        });
        let (all, hung) = (all.collect(), Vec::from_iter(self.claims.iter().map(hung)));
        let held_back = if self.is_shared && !is_overrun { limits.all / 16 } else { 0 };
        limits.all = limits.all.saturating_sub(held_back + hung.iter().sum::<usize>());
        Sharing { all, slow, limits, hung }
    }

    /// What each process can expect while all want what they do now.
    pub fn fair_share(&self, limits: Places) -> usize {
        let Sharing { all, limits, .. } = self.sharing(limits);
        shares::fair_share(&all, limits.all).max(1)
    }

    /// How many processes that hold nothing are ahead of `process`.
    pub fn position(&self, process: u64) -> usize {
        self.claims
            .iter()
            .take_while(|it| it.process != process)
            .filter(|it| it.all.held == 0)
            .count()
    }

    pub fn is_another_short(&self, process: u64, limits: Places) -> bool {
        let Sharing { all, slow, limits, .. } = self.sharing(limits);
        let me = self.claims.iter().position(|it| it.process == process);
        let me = me.unwrap_or(usize::MAX);
        shares::is_another_short(&all, me, limits.all)
            || shares::is_another_short(&slow, me, limits.slow)
    }

    /// Brings the claim of `process` up to date, and gives out the free places. Gives what that
    /// process may use once this is stored. It holds more while it has more `in_use`.
    pub fn settle(
        &mut self,
        process: u64,
        [in_use, wanted]: [Places; 2],
        limits: Places,
        turn: Turn,
    ) -> Places {
        let mut me = self.claims.iter().position(|it| it.process == process).unwrap_or_else(|| {
            self.claims.push(Claim { process, ..Claim::default() });
            self.claims.len() - 1
        });
        let mine = &mut self.claims[me];
        (mine.all.wanted, mine.slow.wanted) = (wanted.all, wanted.slow);
        let (sharing, in_turn) = (self.sharing(limits), usize::from(turn == Turn::Running));
        let unhung = shares::kept(&sharing.all, me, sharing.limits.all, in_turn);
        let kept = Places {
            all: unhung + sharing.hung[me].min(wanted.all),
            slow: shares::kept(&sharing.slow, me, limits.slow, in_turn),
        };
        let mine = &mut self.claims[me];
        let gives_way = sharing.all[me].held > 0 && unhung == 0
            || sharing.hung[me] == 0 && mine.slow.held > 0 && kept.slow == 0;
        (mine.all.held, mine.slow.held) = (kept.all.max(in_use.all), kept.slow.max(in_use.slow));
        let before = *mine;
        if gives_way {
            self.claims[me..].rotate_left(1);
            me = self.claims.len() - 1;
        }

        let Sharing { mut all, mut slow, limits, hung } = self.sharing(limits);
        shares::give_out(&mut all, limits.all);
        shares::give_out(&mut slow, limits.slow);
        for (index, claim) in self.claims.iter_mut().enumerate() {
            let held = all[index].held + hung[index];
            // One that was only waiting has been renewing less often, and needs time to notice.
            let is_first_place = claim.all.held == 0 && held > 0;
            claim.beat = claim.beat.wrapping_add(is_first_place.into());
            (claim.all.held, claim.slow) = (held, slow[index]);
        }
        let after = self.claims[me];
        if after.all == Share::default() && after.slow == Share::default() {
            self.claims.remove(me);
        }
        let allowed = |kept, before: Share, after: Share| {
            if after.held > before.held { after.held } else { kept }
        };
        Places {
            all: allowed(kept.all, before.all, after.all),
            slow: allowed(kept.slow, before.slow, after.slow),
        }
    }

    /// `beat` must be random. If each claim counted up from zero:
    ///
    /// 1. Another process reads this one's claim, and both then rest.
    /// 2. This process makes a new claim, which comes to have the old one's beat.
    /// 3. The other takes that beat to have stood still, and gives away places that are in use.
    pub fn renew(&mut self, process: u64, beat: u32) {
        for claim in self.claims.iter_mut().filter(|claim| claim.process == process) {
            claim.beat = beat;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn processes_that_keep_to_what_they_are_allowed_never_pass_the_limit(
            steps in prop::collection::vec((0..6usize, 0..9usize, 0..9usize, any::<bool>(), 0..9usize), 0..200),
        ) {
            let (mut budget, mut running, limits) = (Budget::default(), [0; 6], Places::of(4));
            for (process, wanted, ending, is_over, slow) in steps {
                running[process] -= ending.min(running[process]);
                let in_use = Places { all: running[process], slow: slow.min(running[process]) };
                let wanted = Places { all: wanted.max(in_use.all), slow: in_use.slow };
                let turn = if is_over { Turn::Over } else { Turn::Running };
                let allowed = budget.settle(process as u64, [in_use, wanted], limits, turn);
                running[process] = running[process].max(allowed.all);
                prop_assert!(running.iter().sum::<usize>() <= 4 && budget.held() <= 4);
                let ttl = Duration::from_secs(5);
                prop_assert_eq!(Budget::decode(&budget.encode(1, ttl)), Some((budget.clone(), ttl)));
            }
        }

        #[test]
        fn any_bytes_are_a_budget_or_are_refused(bytes: Vec<u8>) {
            let bytes = [&b"SW\x01B12345678"[..], &bytes].concat();
            if let Some((mut budget, _)) = Budget::decode(&bytes) {
                let wanted = [Places::default(), Places::of(9)];
                prop_assert!(budget.settle(0, wanted, Places::of(4), Turn::Running).all <= 4);
            }
        }
    }
}
