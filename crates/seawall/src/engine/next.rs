//! What a flight does next. Nothing here does I/O or reads a clock.

use std::time::Duration;

use super::waiters::{Arrival, Mark};
use crate::clock::Time;
use crate::entry::{Entry, State};
use crate::policy::{Policy, Serving, Step};

/// After waiting out this many leases, a process loads for itself, so that it can't starve.
const MOST_LEASES_AWAITED: usize = 2;
/// A key that is never seen to be leased, yet can't be leased either, is loaded without a lease.
const MOST_LOST_RACES: usize = 8;
const FIRST_POLL: Duration = Duration::from_millis(4);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

/// What a read of the store has shown.
#[derive(Clone, Copy)]
pub(super) enum Found<'a> {
    /// `is_watched` if the store will push its next change.
    Entry { entry: &'a Entry, is_watched: bool },
    /// An entry that this cache can't read, in a key where it has replaced such an entry before.
    /// Two versions of a program would otherwise replace each other's entries without end.
    Contested,
    /// The store can't be used, so this process's own copies and failures stand in for the fleet's.
    NoStore { has_copy: bool, failed_lately: bool },
}

/// What the callers who are still waiting have been through.
#[derive(Default)]
pub(super) struct History {
    /// The stamps of the last few leases that they have met, and when each was first seen.
    leases: Vec<(u64, Mark)>,
    /// When the last read was asked for, and the stamp that it found.
    pub last_read: (Time, Option<u64>),
    pub polls: u32,
    pub lost_races: usize,
    /// The first of them who could load the key, and isn't a warm-up.
    pub first_caller: Option<Arrival>,
    /// Whether this process is loading the key in the background.
    pub is_loading_here: bool,
    /// When one of them has waited long enough, in a cache where it then loads for itself.
    pub loads_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Serve(Serving),
    ServeLocalCopy,
    /// The last load failed, too recently to try again.
    Fail,
    /// Wait for word of a change, but no longer than this.
    Wait {
        until: Time,
    },
    Load(Scope),
}

/// Whom a load is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scope {
    /// It takes the lease, and fills the store.
    Fleet,
    /// It leaves only a local copy.
    Process,
    /// It answers the callers who are already waiting, and leaves nothing.
    Waiters,
}

impl History {
    /// The callers have been answered, and any who are left start afresh.
    pub fn forget_waits(&mut self) {
        *self = Self { last_read: self.last_read, ..Self::default() };
    }

    pub fn note(&mut self, entry: &Entry, mark: Mark, now: Time) {
        let is_leased = matches!(entry.state, State::Leased { until } if now < until);
        if is_leased && self.leases.last().is_none_or(|&(last, _)| last != entry.stamp) {
            self.leases.drain(..self.leases.len().saturating_sub(MOST_LEASES_AWAITED));
            self.leases.push((entry.stamp, mark));
        }
    }

    /// A warm-up never starves, since a load that stores nothing is of no use to it.
    fn has_starving_caller(&self) -> bool {
        self.leases.len() > MOST_LEASES_AWAITED
            && self.first_caller.is_some_and(|arrival| self.leases[1].1.is_after(arrival))
    }
}

pub(super) fn next(policy: &Policy, found: Found<'_>, history: &History, now: Time) -> Action {
    match (with_patience(policy, found, history, now), history.loads_at) {
        (Action::Wait { .. }, Some(at)) if now >= at => Action::Load(Scope::Waiters),
        (Action::Wait { until }, Some(at)) => Action::Wait { until: until.min(at) },
        (action, _) => action,
    }
}

fn with_patience(policy: &Policy, found: Found<'_>, history: &History, now: Time) -> Action {
    // Without a lease to keep them apart, two loads in one process would both run.
    let load_without_lease = match history.is_loading_here {
        true => Action::Wait { until: now + SLOWEST_POLL },
        false => Action::Load(Scope::Process),
    };
    let (entry, is_watched) = match found {
        Found::Entry { entry, is_watched } => (entry, is_watched),
        Found::NoStore { has_copy: true, .. } => return Action::ServeLocalCopy,
        Found::NoStore { failed_lately: true, .. } => return Action::Fail,
        Found::NoStore { .. } | Found::Contested => return load_without_lease,
    };
    let step = match history.leases.is_empty() {
        true => policy.next_step(entry, now),
        false => policy.step_after_waiting(entry, now),
    };
    match step {
        Step::Serve(serving) => Action::Serve(serving),
        Step::Fail => Action::Fail,
        Step::Wait { .. } if history.has_starving_caller() && !history.is_loading_here => {
            Action::Load(Scope::Waiters)
        }
        Step::Wait { until } => {
            let poll = (FIRST_POLL * (history.polls + 1)).min(SLOWEST_POLL);
            let lapsed = until + Duration::from_millis(1);
            Action::Wait { until: if is_watched { lapsed } else { lapsed.min(now + poll) } }
        }
        Step::Load if history.lost_races >= MOST_LOST_RACES => load_without_lease,
        Step::Load => Action::Load(Scope::Fleet),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::waiters::Waiters;
    use crate::entry::{Content, Label};

    fn at(millis: u64) -> Time {
        Time::ZERO + Duration::from_millis(millis)
    }

    fn entry(state: State, expires: Option<u64>) -> Entry {
        let body = Some("1".into());
        let content = expires.map(|end| Content {
            body,
            refresh_at: at(end - 200),
            expires: at(end),
            extras: None,
        });
        Entry { state, content, ..Entry::empty(Label { version: 0, tags: 0 }, 0) }
    }

    /// A caller has seen this many leases come.
    fn after_leases(count: u64) -> History {
        let waiters = Waiters::<(), ()>::default();
        let mut history =
            History { first_caller: Some(waiters.arrive(at(0))), ..History::default() };
        for stamp in 0..count {
            let leased = Entry { stamp, ..entry(State::Leased { until: at(1) }, None) };
            history.note(&leased, waiters.mark(at(0)), at(0));
        }
        history
    }

    #[test]
    fn each_situation_has_its_action() {
        let serve =
            |refresh, until| Action::Serve(Serving { stale: false, refresh, until: at(until) });
        let wait = |until| Action::Wait { until: at(until) };
        let [fresh, due, expired] = [2000, 1100, 900].map(|end| entry(State::Idle, Some(end)));
        let [leased, lapsed] = [1500, 900].map(|end| entry(State::Leased { until: at(end) }, None));
        let [failed, rested] = [1500, 900].map(|end| entry(State::Failed { until: at(end) }, None));
        let watched = |entry| Found::Entry { entry, is_watched: true };
        let no_store = |has_copy, failed_lately| Found::NoStore { has_copy, failed_lately };
        let (new, loading) = (History::default, |it| History { is_loading_here: true, ..it });
        let table = [
            (watched(&fresh), new(), serve(false, 1800)),
            (watched(&due), new(), serve(true, 1100)),
            (watched(&expired), new(), Action::Load(Scope::Fleet)),
            (watched(&expired), History { lost_races: 8, ..new() }, Action::Load(Scope::Process)),
            (watched(&leased), after_leases(2), wait(1501)),
            (Found::Entry { entry: &leased, is_watched: false }, after_leases(1), wait(1004)),
            (watched(&leased), after_leases(3), Action::Load(Scope::Waiters)),
            (watched(&leased), loading(after_leases(3)), wait(1501)),
            (watched(&leased), History { loads_at: Some(at(1200)), ..new() }, wait(1200)),
            (
                watched(&leased),
                History { loads_at: Some(at(1000)), ..new() },
                Action::Load(Scope::Waiters),
            ),
            (watched(&lapsed), after_leases(1), Action::Load(Scope::Fleet)),
            (watched(&failed), new(), Action::Fail),
            (watched(&rested), new(), Action::Load(Scope::Fleet)),
            (watched(&rested), after_leases(1), Action::Fail),
            (Found::Contested, new(), Action::Load(Scope::Process)),
            (no_store(true, true), new(), Action::ServeLocalCopy),
            (no_store(false, true), new(), Action::Fail),
            (no_store(false, false), new(), Action::Load(Scope::Process)),
            (no_store(false, false), loading(new()), wait(1100)),
        ];
        for (row, (found, history, expected)) in table.into_iter().enumerate() {
            assert_eq!(next(&Policy::default(), found, &history, at(1000)), expected, "row {row}");
        }
    }
}
