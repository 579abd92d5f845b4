//! Runs a connection's jobs side by side, and writes their replies in the order of the requests.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::buffer::Buffer;
use super::heartbeat::Heartbeat;
use super::job::{Job, Output, Work};
use super::order::{Access, Footprint, Order, Start};
use super::reply::{Protocol, Reply};
use super::reply_space::ReplySpace;
use crate::routes::Route;

/// Nothing more is encoded while this much waits for the client to read it.
pub(super) const MAX_UNSENT: usize = 64 << 10;
/// Roughly what a job holds, and what it holds for each key, beyond the bytes of its request.
pub(super) const JOB_OVERHEAD: usize = 1024;
const KEY_OVERHEAD: usize = 128;

/// One job's place in the order of replies.
struct Slot {
    footprint: Footprint,
    start: Start,
    /// The work that has yet to start: the job itself, or the next piece of its reply.
    work: Option<Work>,
    route: Option<Arc<Route>>,
    space: Option<Arc<ReplySpace>>,
    /// Once the work has ended: the parts of its reply that are yet to be written, last first.
    parts: Option<Vec<Reply>>,
    /// Ends with the work, so that none is sent in the middle of a reply.
    heartbeat: Option<Heartbeat>,
    protocol: Protocol,
    /// The replies to the requests between this job and the next.
    following: Vec<u8>,
    size: usize,
}

impl Slot {
    fn window_size(&self) -> usize {
        self.route.as_ref().map_or(usize::MAX, |route| route.window.size())
    }

    /// Everything ahead has been sent, so the next piece of this slot's reply may be read.
    fn mark_as_next(&mut self) {
        self.space.iter().for_each(|space| space.mark_as_next());
        if self.work.is_some() {
            self.parts.take_if(|parts| parts.is_empty());
        }
    }

    /// Sets aside what its value is likely to need, so that no more is fetched than can be kept.
    fn try_reserve(&self) -> bool {
        let (Some(route), Some(space)) = (&self.route, &self.space) else { return true };
        space.try_resize(route.window.expected_len())
    }
}

#[derive(Default)]
pub(super) struct Queue {
    slots: VecDeque<Slot>,
    /// Slots are numbered as they are pushed. This is the number of the one at the front.
    front_number: usize,
    running: FuturesUnordered<Numbered>,
    order: Order,
    /// The window is the slots, from the front, that may run. These count them and their keys.
    window_slots: usize,
    window_keys: usize,
    /// The bytes that the slots hold, without the last one's `following`, which can still grow.
    fixed_size: usize,
    is_aborted: bool,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    pub fn has_writes(&self) -> bool {
        self.order.has_writes()
    }

    pub fn size(&self) -> usize {
        self.fixed_size + self.slots.back().map_or(0, |slot| slot.following.len())
    }

    /// Where to write a reply that follows the last job's.
    pub fn end(&mut self) -> Option<&mut Vec<u8>> {
        self.slots.back_mut().map(|slot| &mut slot.following)
    }

    pub fn push(&mut self, job: Job, request_len: usize, protocol: Protocol) {
        let Job { footprint, work, route, space, extra_size, heartbeat } = job;
        let size = extra_size + request_len + JOB_OVERHEAD + KEY_OVERHEAD * footprint.key_count();
        self.fixed_size = self.size() + size;
        let (start, work) = self.order.add(&footprint, work);
        self.slots.push_back(Slot {
            footprint,
            start,
            work: Some(work),
            route,
            space,
            parts: None,
            heartbeat: heartbeat.map(Heartbeat::every),
            protocol,
            following: Vec::new(),
            size,
        });
        if start == Start::Now {
            self.start(self.slots.len() - 1);
        }
    }

    /// Drives the jobs, and moves the replies that are due to `output`. Tells whether any moved.
    pub fn advance(&mut self, cx: &mut Context<'_>, output: &mut Buffer) -> bool {
        if output.is_empty() {
            self.slots[0].mark_as_next();
        }
        self.start(0);
        self.widen_window();
        self.collect(cx);
        if output.is_empty()
            && let Some(heartbeat) = &mut self.slots[0].heartbeat
        {
            return heartbeat.write_if_due(cx, output.end());
        }
        self.write_due(output)
    }

    pub fn drop_reads(&mut self) {
        let is_read = |slot: &Slot| slot.footprint.access == Access::Read;
        let running = std::mem::take(&mut self.running).into_iter();
        self.running =
            running.filter(|job| !is_read(&self.slots[job.number - self.front_number])).collect();
        for slot in self.slots.iter_mut().filter(|slot| is_read(slot)) {
            (slot.work, slot.space, slot.parts) = (None, None, Some(Vec::new()));
            slot.heartbeat = None;
        }
        self.is_aborted = false;
    }

    /// Starts a slot's work, unless an earlier piece of its reply is still being written.
    fn start(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if slot.parts.is_none()
            && let Some(work) = slot.work.take()
        {
            self.running.push(Numbered { number: self.front_number + index, work });
        }
    }

    /// The front job reserves nothing. It may be one of thousands that wait for a single load, and
    /// together they would take the memory that the fill of that load needs.
    fn widen_window(&mut self) {
        while let Some(slot) = self.slots.get(self.window_slots)
            && self.window_keys < slot.window_size()
            && (self.window_slots == 0 || slot.try_reserve())
        {
            self.window_keys += slot.footprint.key_count();
            if slot.start == Start::InWindow {
                self.start(self.window_slots);
            }
            self.window_slots += 1;
        }
    }

    fn collect(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(Some((number, output))) = self.running.poll_next_unpin(cx) {
            let slot = &mut self.slots[number - self.front_number];
            slot.heartbeat = None;
            match output {
                Output::Done(reply) => slot.parts = Some(vec![reply]),
                Output::Partial(reply, rest) => {
                    (slot.parts, slot.work) = (Some(vec![reply]), Some(rest));
                }
                Output::Aborted => self.is_aborted = true,
            }
        }
    }

    fn write_due(&mut self, output: &mut Buffer) -> bool {
        let mut moved = false;
        while output.len() < MAX_UNSENT
            && let Some(slot) = self.slots.front_mut()
            && let Some(parts) = &mut slot.parts
        {
            if let Some(part) = parts.pop() {
                moved = true;
                parts.extend(part.write_header(output.end(), slot.protocol).into_iter().rev());
            }
            if parts.is_empty() {
                // The values are in the output now, and are counted there.
                slot.space.iter().for_each(|space| space.release());
                if slot.work.is_some() {
                    break;
                }
                self.remove_front(output);
                moved = true;
            }
        }
        moved
    }

    fn remove_front(&mut self, output: &mut Buffer) {
        let Some(slot) = self.slots.pop_front() else { return };
        output.end().extend_from_slice(&slot.following);
        self.order.remove(&slot.footprint);
        self.front_number += 1;
        self.fixed_size -= slot.size + if self.slots.is_empty() { 0 } else { slot.following.len() };
        if self.window_slots > 0 {
            self.window_slots -= 1;
            self.window_keys -= slot.footprint.key_count();
        }
    }
}

/// A job's work, which tells its slot's number when it ends.
struct Numbered {
    number: usize,
    work: Work,
}

impl Future for Numbered {
    type Output = (usize, Output);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.work.poll_unpin(cx).map(|output| (self.number, output))
    }
}
