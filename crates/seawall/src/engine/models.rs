//! Word of a change, racing with the threads that keep and trust what was read before it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::flight::{Flight, Job, Mark, Served, Source, Subject, Waiter};
use super::site::Process;
use crate::clock::{Clock, Time};
use crate::entry::{Label, class_of};
use crate::key::Spelling;
use crate::local::{Bases, IfBusy, LocalCopy};
use crate::origin::Priority;
use crate::store::memory::MemoryStore;
use crate::store::{Context, Store};
use crate::sync::{model, spawn};

const KEY: &str = "sw:item:1";
const SPELLING: Spelling = Spelling::Number(1);

fn process() -> Arc<Process> {
    Arc::new(Process::new("sw", 1 << 20, Clock::pausable()))
}

fn board(process: &Process) -> (Arc<Flight>, u64) {
    let (hash, label) = (process.keys.hash(KEY), Label { version: 0, tags: 0 });
    let (key, tags) = (KEY.to_owned(), Default::default());
    process.flights.board(Subject { cache: 0, hash, key, tags, label, probe: false })
}

/// Gives the answer's receiver, and whether the caller must start the flight's task.
fn wait(process: &Process) -> (oneshot::Receiver<Result<Served, crate::Error>>, bool) {
    let (flight, ticket) = board(process);
    let (waiter, answer) =
        Waiter::new(Job::Peek, Priority::Caller, ticket, Time::ZERO, Time::NEVER);
    let is_first = flight.join(waiter);
    process.flights.vacate(&flight);
    (answer, is_first)
}

fn serve(process: &Process, flight: &Flight, mark: Mark) {
    let (never, basis) = (Time::NEVER, Bases::default().get(0, false, None, &[]));
    let copy = LocalCopy { value: None, basis, until: never, fallback_until: never };
    let keep = |copy| process.local.insert(flight.hash, SPELLING, copy, 0);
    flight.serve(mark, &Served::new(None, Source::Store, false, never), Some(copy), keep);
}

fn has_copy(process: &Process) -> bool {
    process.local.inspect(0, process.keys.hash(KEY), SPELLING, IfBusy::Wait, |_| Some(())).is_some()
}

#[test]
fn no_copy_and_no_later_caller_gets_what_was_read_before_an_invalidation() {
    model(|| {
        let process = process();
        let (flight, _) = board(&process);
        let (reader, mark) = (process.clone(), flight.mark(Time::ZERO));
        let reading = spawn(move || {
            serve(&reader, &flight, mark);
            reader.flights.vacate(&flight);
        });
        process.disturb(KEY);
        assert!(!has_copy(&process));
        let (mut answer, _) = wait(&process);
        reading.join().unwrap();
        assert!(!has_copy(&process));
        assert!(answer.try_recv().is_err());
    });
}

#[test]
fn a_caller_who_comes_as_the_flight_lands_has_exactly_one_task() {
    model(|| {
        let process = process();
        let (flight, _) = board(&process);
        let _first = wait(&process);
        process.flights.vacate(&flight);
        let (task, mark) = (process.clone(), flight.mark(Time::ZERO));
        let landing = spawn(move || {
            flight.fail(&crate::Error::NotCached, |waiter| waiter.is_before(mark));
            task.flights.land(&flight)
        });
        let (_answer, starts_a_task) = wait(&process);
        assert_eq!(landing.join().unwrap(), starts_a_task);
    });
}

#[test]
fn a_token_read_before_its_tag_is_invalidated_is_not_trusted_afterwards() {
    model(|| {
        let (process, clock) = (process(), Clock::pausable());
        let context = Context::unheard(clock, Duration::from_secs(60));
        let store = Arc::new(MemoryStore::new(1 << 20, class_of, context.clone()));
        let (tag, shared) = (process.tags.named("sw::tag:shop"), store.clone());
        let read =
            move || tag.read(&*shared, &context, Duration::ZERO).now_or_never().unwrap().unwrap();
        let (old, reading) = (read(), spawn(read.clone()));
        store.delete("sw::tag:shop").now_or_never().unwrap().unwrap();
        process.disturb("sw::tag:shop");
        assert!(!old.holds_at(clock.now()));

        let raced = reading.join().unwrap();
        let is_old =
            crate::tags::digest(std::slice::from_ref(&raced)) == crate::tags::digest(&[old]);
        assert!(!is_old || !raced.holds_at(clock.now()));
    });
}
