//! Word of a change, racing with the threads that keep and trust what was read before it.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::flight::{EntryKey, Handle, Want};
use super::local_state::LocalState;
use super::request::{Job, Reply, Source};
use super::waiters::Mark;
use crate::Error;
use crate::clock::Time;
use crate::entry::Label;
use crate::key::Spelling;
use crate::local::{Bases, IfBusy, LocalCopy, Trust};
use crate::origin::Priority;
use crate::sync::atomic::{AtomicU64, Ordering::SeqCst};
use crate::sync::{model, spawn};
use crate::tags::Role;

const KEY: &str = "sw:item:1";
const SPELLING: Spelling = Spelling::Number(1);

fn local_state() -> Arc<LocalState> {
    Arc::new(LocalState::new("sw", 1 << 20))
}

fn flight(local: &LocalState) -> Handle {
    let (hash, label) = (local.keys.hash(KEY), Label { version: 0, tags: 0 });
    local.flights.get(EntryKey {
        cache: 0,
        hash,
        name: KEY.to_owned(),
        tags: Default::default(),
        label,
    })
}

/// Gives where the reply will come, and whether the caller must start driving.
fn wait(flight: &Handle) -> (oneshot::Receiver<Result<Reply, Error>>, bool) {
    let want = Want {
        job: Some(Job::Lease),
        priority: Priority::Caller,
        is_nested: false,
        loads_at: Time::NEVER,
        deadline: Time::NEVER,
    };
    flight.join(want, flight.waiters.arrive(Time::ZERO))
}

fn serve(local: &LocalState, flight: &Handle, mark: Mark) {
    let trust = Trust { watch: None, tokens: Default::default() };
    let (never, basis) = (Time::NEVER, Bases::default().get(0, false, &trust, None));
    let copy = LocalCopy { value: None, basis, until: never, fallback_until: never };
    let keep = || local.tier.insert(flight.key.hash, SPELLING, copy, 0);
    for waiter in flight.waiters.take_to_serve(mark, |_| true, keep).0 {
        waiter.answer(Ok(Reply::without_value(Source::Store)));
    }
}

fn has_copy(local: &LocalState) -> bool {
    local.tier.inspect(0, local.keys.hash(KEY), SPELLING, IfBusy::Wait, |_| Some(())).is_some()
}

#[test]
fn no_copy_and_no_later_caller_gets_what_was_read_before_an_invalidation() {
    model(|| {
        let local = local_state();
        let (reader, first) = (local.clone(), flight(&local));
        let mark = first.waiters.mark(Time::ZERO);
        let reading = spawn(move || serve(&reader, &first, mark));
        local.note_change(KEY);
        assert!(!has_copy(&local));
        let later = flight(&local);
        let (mut reply, _) = wait(&later);
        reading.join().unwrap();
        assert!(!has_copy(&local));
        assert!(reply.try_recv().is_err());
    });
}

#[test]
fn a_caller_who_comes_as_the_driver_stops_has_exactly_one_driver() {
    model(|| {
        let local = local_state();
        let first = flight(&local);
        let (_reply, mark) = (wait(&first), first.waiters.mark(Time::ZERO));
        let driver = spawn(move || {
            first.fail(&Error::NotCached, |waiter| mark.is_after(waiter.arrival));
            // A driver that goes on keeps its flight listed.
            first.waiters.keep_driving().then_some(first)
        });
        let later = flight(&local);
        let (_reply, must_drive) = wait(&later);
        assert_eq!(driver.join().unwrap().is_none(), must_drive);
    });
}

#[test]
fn a_token_read_before_its_tag_is_invalidated_is_not_trusted_afterwards() {
    model(|| {
        let (local, stored) = (local_state(), Arc::new(AtomicU64::new(1)));
        let (tag, store) = (local.tags.named("sw::tag:shop", Role::TAG), stored.clone());
        let read = move || {
            let (changes, value) = (tag.changes(), store.load(SeqCst));
            (value, tag.note_read(changes, value, None, [Time::ZERO, Time::NEVER, Time::NEVER]))
        };
        let ((_, old), reading) = (read(), spawn(read.clone()));
        stored.store(2, SeqCst);
        local.note_change("sw::tag:shop");
        assert!(!old.holds_at(Time::ZERO));

        let (value, raced) = reading.join().unwrap();
        assert!(value == 2 || !raced.holds_at(Time::ZERO));
    });
}
