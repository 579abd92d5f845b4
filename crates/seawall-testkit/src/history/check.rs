//! Each promise, with the limits that the manual gives it, as a check of a history.

use std::ops::Range;
use std::time::Duration;

use super::{Fault, FaultKind, History, Invalidation, Load, Moment, Read, Seen};

/// After a fault: a call's deadline, a probe's interval and its dial, and a retry.
const RECOVERY: Duration = Duration::from_secs(3);
const CALL: Duration = Duration::from_millis(500);

/// The settings that the promises depend on.
#[derive(Clone, Debug)]
pub struct Promises {
    pub strict: bool,
    pub max_lag: Duration,
    pub ttl: Duration,
    /// The least time after a load before a refresh may be due.
    pub fresh_for: Duration,
    pub stale_while_refresh: Duration,
    pub stale_if_error: Duration,
    pub wait: Duration,
    pub cap: usize,
    pub fleet_cap: usize,
    /// What a healthy machine and network may add to a duration. Order is never given slack.
    pub slack: Duration,
}

type Verdict = Result<(), String>;

fn overlap(a: &Range<Moment>, b: &Range<Moment>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Fault {
    fn cuts_off(&self, process: usize) -> bool {
        match self.kind {
            FaultKind::Process(it) => it == process,
            FaultKind::Store | FaultKind::Failover(_) | FaultKind::Restart(_) => true,
            FaultKind::Eviction | FaultKind::Swap(_) | FaultKind::Origin => false,
        }
    }

    fn with_recovery(&self) -> Range<Moment> {
        self.during.start..self.during.end.saturating_add(RECOVERY)
    }
}

/// From when, and for whom, an invalidation must be honoured.
struct Binding<'a> {
    invalidation: &'a Invalidation,
    elsewhere_from: Moment,
    /// A rollback undid it, and it had yet to be sent again.
    undone: Vec<Range<Moment>>,
    /// Its own process couldn't know of that yet either.
    unnoticed: Vec<Range<Moment>>,
}

impl History {
    /// Gives the first broken promise.
    pub fn check(&self, promises: &Promises) -> Verdict {
        self.check_invalidations(promises)?;
        self.check_one_load(promises)?;
        self.check_cap(promises)?;
        self.check_fleet_cap(promises)?;
        self.reads.iter().try_for_each(|read| self.check_read(read, promises))
    }

    fn any_fault(&self, during: Range<Moment>, concerns: impl Fn(&Fault) -> bool) -> bool {
        self.faults.iter().any(|fault| overlap(&fault.with_recovery(), &during) && concerns(fault))
    }

    /// The first moment from `from` on by which `process` has recovered from every fault.
    fn recovered(&self, process: usize, mut from: Moment) -> Moment {
        // Faults are listed in the order that they began.
        for fault in self.faults.iter().filter(|fault| fault.cuts_off(process)) {
            if fault.during.start <= from {
                from = from.max(fault.with_recovery().end);
            }
        }
        from
    }

    fn binding<'a>(&self, invalidation: &'a Invalidation, promises: &Promises) -> Binding<'a> {
        let Invalidation { process, during, ok, .. } = invalidation;
        let lag = if promises.strict { Duration::ZERO } else { promises.max_lag };
        let landed = if *ok { during.end } else { self.recovered(*process, during.end + RECOVERY) };
        let (mut undone, mut unnoticed, mut safe) = (Vec::new(), Vec::new(), landed);
        for fault in &self.faults {
            let (FaultKind::Failover(lost) | FaultKind::Restart(lost) | FaultKind::Swap(lost)) =
                fault.kind
            else {
                continue;
            };
            let began = fault.during.start;
            if !(during.start..safe.saturating_add(lost)).contains(&began) {
                continue;
            }
            safe = self.recovered(*process, began);
            if let FaultKind::Swap(_) = fault.kind {
                // It is found out at the next heartbeat.
                safe = self.recovered(
                    *process,
                    safe.saturating_add(promises.max_lag / 4 + promises.slack),
                );
                unnoticed.push(began..safe);
            }
            if !self.is_judged_by_the_fleet(fault, invalidation, promises) {
                undone.push(began..safe.saturating_add(promises.max_lag));
            }
        }
        Binding { invalidation, elsewhere_from: landed.saturating_add(lag), undone, unnoticed }
    }

    /// Whether this is a restart, and every process can tell that it may have lost `invalidation`,
    /// even if the sender is dead. Another fault can hide that, or destroy the evidence.
    fn is_judged_by_the_fleet(
        &self,
        restart: &Fault,
        invalidation: &Invalidation,
        promises: &Promises,
    ) -> bool {
        let hides = |other: &Fault| match other.kind {
            FaultKind::Origin => false,
            FaultKind::Process(process) if process == invalidation.process => false,
            _ => other != restart,
        };
        matches!(restart.kind, FaultKind::Restart(_))
            && invalidation.ok
            && invalidation.during.end + promises.slack < restart.during.start
            && !self.faults.iter().any(hides)
    }

    /// Promises 2, 3, 4 and 8: what is read is a version that no invalidation had ruled out.
    fn check_invalidations(&self, promises: &Promises) -> Verdict {
        let mut bindings: Vec<Vec<_>> = self.writes.iter().map(|_| Vec::new()).collect();
        for invalidation in &self.invalidations {
            bindings[invalidation.key].push(self.binding(invalidation, promises));
        }
        bindings.iter_mut().for_each(|all| all.sort_by_key(|it| it.invalidation.version));
        for read in &self.reads {
            let written = &self.writes[read.key];
            let written =
                &written[..written.partition_point(|write| write.began < read.during.end)];
            let (version, last_resort) = match read.seen {
                Seen::Error(_) => continue,
                Seen::Absent => (written.iter().rposition(|write| !write.exists), false),
                Seen::Value { version, last_resort, .. } => (
                    written.get(version).is_some_and(|it| it.exists).then_some(version),
                    last_resort,
                ),
            };
            let version = version.ok_or_else(|| format!("promise 4: never true: {read:?}"))?;
            let cut_off = last_resort
                && !promises.stale_if_error.is_zero()
                && self.any_fault(read.during.clone(), |fault| fault.cuts_off(read.process));
            let binds = |binding: &&Binding| match binding.invalidation {
                own if own.process == read.process => {
                    own.during.end < read.during.start
                        && !binding
                            .unnoticed
                            .iter()
                            .any(|unnoticed| overlap(unnoticed, &read.during))
                }
                _ => {
                    binding.elsewhere_from < read.during.start
                        && !cut_off
                        && !binding.undone.iter().any(|undone| overlap(undone, &read.during))
                }
            };
            let all = &bindings[read.key];
            let newer = all[all.partition_point(|it| it.invalidation.version <= version)..].iter();
            let made = newer.take_while(|it| it.invalidation.version < written.len());
            if let Some(Binding { invalidation, .. }) = { made }.find(binds) {
                let promise = if invalidation.ok { 2 } else { 3 };
                return Err(format!("promise {promise}: {read:?} follows {invalidation:?}"));
            }
        }
        Ok(())
    }

    /// Promise 1: a key isn't loaded again while a load of it runs, or its result is fresh.
    fn check_one_load(&self, promises: &Promises) -> Verdict {
        // The store's clock is too coarse for the TTL, so no process can use another's load.
        if promises.fresh_for.is_zero() {
            return Ok(());
        }
        let mut loads: Vec<_> = self.loads.iter().collect();
        loads.sort_by_key(|load| load.during.start);
        let mut latest: Vec<Option<&Load>> = vec![None; self.writes.len()];
        let mut invalidated: Vec<Vec<_>> = vec![Vec::new(); self.writes.len()];
        self.invalidations.iter().for_each(|it| invalidated[it.key].push(it));
        for load in loads {
            for &key in &load.keys {
                let Some(earlier) = latest[key].replace(load) else { continue };
                let fresh_for = if earlier.ok { promises.fresh_for } else { Duration::ZERO };
                // Its lease was taken before it queued, and its callers came before that.
                let span = earlier.during.start.saturating_sub(promises.wait)..load.during.start;
                let disturbs = |it: &&Invalidation| {
                    let landed = if it.ok { it.during.end } else { it.during.end + RECOVERY };
                    overlap(&(it.during.start..landed), &span)
                };

                if load.during.start < earlier.during.end + fresh_for
                    && !self.any_fault(span.clone(), |fault| fault.kind != FaultKind::Origin)
                    && !invalidated[key].iter().any(disturbs)
                    && !self.has_waited_out_two_leases(key, &span)
                {
                    return Err(format!("promise 1: key {key}: {load:?} repeats {earlier:?}"));
                }
            }
        }
        Ok(())
    }

    /// A process that meets a third lease loads for itself. With no fault and no invalidation,
    /// that takes a lease which was given up unused, as that of a shed load is.
    fn has_waited_out_two_leases(&self, key: usize, span: &Range<Moment>) -> bool {
        let leases = self.leases.iter().filter(|&&(of, taken)| of == key && taken < span.end);
        let leases = Vec::from_iter(leases.map(|&(_, taken)| taken));
        let met = &leases[leases.partition_point(|&taken| taken < span.start).saturating_sub(1)..];
        let was_used = |held: &[Moment]| {
            let is_within = |load: &Load| (held[0]..held[1]).contains(&load.during.start);
            self.loads.iter().any(|load| load.keys.contains(&key) && is_within(load))
        };
        met.len() >= 3 && !met.windows(2).all(was_used)
    }

    /// Promise 6: no process has more calls at the origin than its cap.
    fn check_cap(&self, promises: &Promises) -> Verdict {
        let edges = |it: &Load| [(it.process, it.during.start, 1), (it.process, it.during.end, -1)];
        let mut edges: Vec<_> = self.loads.iter().flat_map(edges).collect();
        edges.sort_unstable();
        let mut running = 0isize;
        for (process, moment, change) in edges {
            running += change;
            if running > promises.cap as isize {
                return Err(format!(
                    "promise 6: process {process} runs {running} loads at {moment:?}"
                ));
            }
        }
        Ok(())
    }

    /// Promise 6: nor has the fleet, while the store answers. A process that is cut off from the
    /// store keeps to a share of its own, which comes on top.
    fn check_fleet_cap(&self, promises: &Promises) -> Verdict {
        let is_counted = |load: &&Load| {
            // Loads that began without a place in the store may run on for that long.
            let span = load.during.start.saturating_sub(promises.wait)..load.during.end;
            !self.any_fault(span, |fault| match fault.kind {
                FaultKind::Process(process) => process == load.process,
                _ => fault.kind != FaultKind::Origin,
            })
        };
        let edges = |it: &Load| [(it.during.start, 1), (it.during.end, -1)];
        let mut edges: Vec<_> = self.loads.iter().filter(is_counted).flat_map(edges).collect();
        edges.sort_unstable();
        let mut running = 0isize;
        for (moment, change) in edges {
            running += change;
            if running > promises.fleet_cap as isize {
                return Err(format!("promise 6: the fleet runs {running} loads at {moment:?}"));
            }
        }
        Ok(())
    }

    /// Promises 5, 6 and 7: a value is within its TTL, no caller waits too long, and only
    /// the origin's troubles are errors.
    fn check_read(&self, read: &Read, promises: &Promises) -> Verdict {
        // A write that the store applies late, or a paused reader, is late by the fault's length.
        let held_up = |span: Range<Moment>, only: Option<usize>| -> Duration {
            let faults = self.faults.iter().filter(|fault| overlap(&fault.during, &span));
            let delays = faults.filter(|it| match it.kind {
                FaultKind::Process(process) => only.is_none_or(|only| only == process),
                _ => it.kind == FaultKind::Store,
            });
            delays
                .map(|it| {
                    it.during.end.min(span.end).saturating_sub(it.during.start.max(span.start))
                })
                .sum()
        };
        let Range { start, end } = read.during;
        if end - start
            > promises.wait + 2 * CALL + promises.slack + held_up(start..end, Some(read.process))
        {
            return Err(format!("promise 6: waited too long: {read:?}"));
        }
        match read.seen {
            Seen::Value { loaded: Some(loaded), .. } => {
                let life = promises.ttl + promises.stale_while_refresh.max(promises.stale_if_error);
                if start > loaded + life + promises.slack + held_up(loaded..start, None) {
                    return Err(format!("promise 5: past its TTL: {read:?}"));
                }
            }
            Seen::Error(_) => {
                let span = start.saturating_sub(promises.wait)..end;
                let excuses = |fault: &Fault| match fault.kind {
                    FaultKind::Origin => true,
                    _ => fault.cuts_off(read.process) && end - start >= promises.wait,
                };
                if !self.any_fault(span, excuses) {
                    return Err(format!("promise 7: an error, with the origin healthy: {read:?}"));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
