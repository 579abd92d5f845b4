//! The record through which a fleet shares an origin's places and its breaker.
//! Nothing here does I/O or reads a clock.

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::breaker::Breaker;
use super::queue::Places;
use super::shares::{self, Share};
use crate::record::{self, Kind};

const CLAIM_LEN: usize = 20;

/// The places of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Claim {
    pub process: u64,
    /// Changes with each renewal. A claim whose beat stands still lapses.
    pub beat: u32,
    pub all: Share,
    /// A slow cache's load needs one of these too.
    pub slow: Share,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Budget {
    /// In the order in which they get free places.
    pub claims: Vec<Claim>,
    pub breaker: Breaker,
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
        let mut bytes = record::begin(Kind::Budget, stamp, 20 + CLAIM_LEN * self.claims.len());
        bytes.put_u64_le(ttl.as_millis() as u64);
        self.breaker.encode(&mut bytes);
        for Claim { process, beat, all, slow } in &self.claims {
            bytes.put_u64_le(*process);
            bytes.put_u32_le(*beat);
            for count in [all.held, all.wanted, slow.held, slow.wanted] {
                bytes.put_u16_le(count.try_into().unwrap_or(u16::MAX));
            }
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<(Self, Duration)> {
        let (_, mut bytes) = record::open(Kind::Budget, bytes)?;
        let ttl = Duration::from_millis(bytes.try_get_u64_le().ok()?);
        let breaker = Breaker::decode(&mut bytes)?;
        let claim = |bytes: &[u8; CLAIM_LEN]| {
            let mut bytes = &bytes[..];
            let (process, beat) = (bytes.get_u64_le(), bytes.get_u32_le());
            let mut share =
                || Share { held: bytes.get_u16_le().into(), wanted: bytes.get_u16_le().into() };
            Claim { process, beat, all: share(), slow: share() }
        };
        Some((Self { claims: bytes.as_chunks().0.iter().map(claim).collect(), breaker }, ttl))
    }

    pub fn claim(&self, process: u64) -> Claim {
        self.claims.iter().find(|claim| claim.process == process).copied().unwrap_or_default()
    }

    pub fn held(&self) -> usize {
        self.claims.iter().map(|claim| claim.all.held).sum()
    }

    fn shares(&self) -> [Vec<Share>; 2] {
        [
            self.claims.iter().map(|it| it.all).collect(),
            self.claims.iter().map(|it| it.slow).collect(),
        ]
    }

    /// What each process can expect while all want what they do now.
    pub fn fair_share(&self, places: usize) -> usize {
        shares::fair_share(&self.shares()[0], places).max(1)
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
        let ([all, slow], me) =
            (self.shares(), self.claims.iter().position(|it| it.process == process));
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
        let ([all, slow], in_turn) = (self.shares(), usize::from(turn == Turn::Running));
        let kept = Places {
            all: shares::kept(&all, me, limits.all, in_turn),
            slow: shares::kept(&slow, me, limits.slow, in_turn),
        };
        let mine = &mut self.claims[me];
        let gives_way = mine.all.held > 0 && kept.all == 0 || mine.slow.held > 0 && kept.slow == 0;
        (mine.all.held, mine.slow.held) = (kept.all.max(in_use.all), kept.slow.max(in_use.slow));
        let before = *mine;
        if gives_way {
            self.claims[me..].rotate_left(1);
            me = self.claims.len() - 1;
        }

        let [mut all, mut slow] = self.shares();
        shares::give_out(&mut all, limits.all);
        shares::give_out(&mut slow, limits.slow);
        for (claim, shares) in self.claims.iter_mut().zip(all.into_iter().zip(slow)) {
            // One that was only waiting has been renewing less often, and needs time to notice.
            let is_first_place = claim.all.held == 0 && shares.0.held > 0;
            claim.beat = claim.beat.wrapping_add(is_first_place.into());
            (claim.all, claim.slow) = shares;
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
            steps in prop::collection::vec((0..6usize, 0..9usize, 0..9usize, any::<bool>()), 0..200),
        ) {
            let (mut budget, mut running, limits) = (Budget::default(), [0; 6], Places::of(4));
            for (process, wanted, ending, is_over) in steps {
                running[process] -= ending.min(running[process]);
                let in_use = Places { all: running[process], slow: 0 };
                let wanted = Places { all: wanted.max(in_use.all), slow: 0 };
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
