//! Runs a connection's slow commands side by side, and writes all replies in the order of the requests.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::budget::{Budget, Share};
use super::buffer::Buffer;
use super::order::{Access, Claim, Order, Start};
use super::reply::{Protocol, Reply};
use crate::routes::Route;

/// Nothing more is encoded while this much waits for the client to read it.
pub(super) const MAX_UNSENT: usize = 64 << 10;
/// No request is taken while the unanswered ones hold this much. It is generous, since the fill that a
/// waiting read needs can be far behind it.
const MAX_QUEUED: usize = 32 << 20;
/// Past this, a hit waits its turn as a job instead of being copied.
const MAX_QUEUED_WITH_COPIES: usize = 4 << 20;
/// Roughly what a job holds, and what it holds for each key, beyond the bytes of its request.
const JOB_OVERHEAD: usize = 1024;
const KEY_OVERHEAD: usize = 128;

/// How a command is answered.
pub(super) enum Answer {
    /// Its reply is already at the end of the pipeline.
    Written,
    Now(Reply),
    Later(Job),
}

/// A command that can't be answered at once.
pub(super) struct Job {
    claim: Claim,
    work: BoxFuture<'static, Reply>,
    share: Option<Arc<Share>>,
    reads: Option<Arc<Route>>,
    size: usize,
}

impl Job {
    pub fn new(claim: Claim, work: impl Future<Output = Reply> + Send + 'static) -> Self {
        Self { claim, work: work.boxed(), share: None, reads: None, size: 0 }
    }

    /// Declares the bytes that the work holds beyond those of its request.
    pub fn holding(self, size: usize) -> Self {
        Self { size, ..self }
    }

    /// Makes the work wait for a place in the window of `route`.
    pub fn reading(self, route: Option<Arc<Route>>) -> Self {
        Self { reads: route, ..self }
    }

    /// Tells `share` when every earlier command has been answered.
    pub fn charging(self, share: Arc<Share>) -> Self {
        Self { share: Some(share), ..self }
    }
}

#[derive(Default)]
pub(super) struct Pipeline {
    pub output: Buffer,
    pub protocol: Protocol,
    pub budget: Budget,
    /// Whether no reply can reach the client.
    is_broken: bool,
    /// Exists only while a job does.
    queue: Option<Box<Queue>>,
}

impl Pipeline {
    /// Where the reply to the current request goes, if it is written at once.
    #[inline]
    pub fn end(&mut self) -> &mut Vec<u8> {
        match self.queue.as_mut().and_then(|queue| queue.slots.back_mut()) {
            Some(slot) => &mut slot.following,
            None => self.output.end(),
        }
    }

    pub fn reply(&mut self, reply: Reply) {
        let protocol = self.protocol;
        reply.write(self.end(), protocol);
    }

    /// Queues the reply to the current request.
    pub fn push(&mut self, job: Job, request_len: usize) {
        if !(self.is_broken && job.claim.access == Access::Read) {
            self.queue.get_or_insert_default().push(job, request_len, self.protocol);
        }
    }

    /// Drops every read, now and from now on. Invalidations and fills still run to their end.
    pub fn break_off(&mut self) {
        self.is_broken = true;
        if let Some(queue) = &mut self.queue {
            queue.drop_reads();
        }
    }

    #[inline]
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Whether the current request may be answered from the local tier, ahead of the jobs.
    #[inline]
    pub fn may_read_now(&self) -> bool {
        !self.is_broken
            && self.queue.as_ref().is_none_or(|queue| {
                !queue.order.has_writes() && queue.size() < MAX_QUEUED_WITH_COPIES
            })
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.output.len() < MAX_UNSENT
            && self.queue.as_ref().is_none_or(|queue| queue.size() < MAX_QUEUED)
    }

    pub fn is_empty(&self) -> bool {
        self.output.is_empty() && self.queue.is_none()
    }

    /// Drives the jobs, and moves the replies that are due to `output`. Tells whether any moved.
    pub fn advance(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(queue) = &mut self.queue else { return false };
        queue.start_due();
        queue.collect(cx);
        let moved = queue.write_due(&mut self.output);
        if queue.slots.is_empty() {
            self.queue = None;
        }
        moved
    }
}

/// One job's place in the order of replies.
struct Slot {
    claim: Claim,
    start: Start,
    unstarted: Option<BoxFuture<'static, Reply>>,
    share: Option<Arc<Share>>,
    reads: Option<Arc<Route>>,
    /// Once the job has ended: the parts of its reply that are yet to be written, last first.
    parts: Option<Vec<Reply>>,
    protocol: Protocol,
    /// The replies to the requests between this job and the next.
    following: Vec<u8>,
    size: usize,
}

impl Slot {
    fn window(&self) -> usize {
        self.reads.as_ref().map_or(usize::MAX, |route| route.window.size())
    }
}

#[derive(Default)]
struct Queue {
    slots: VecDeque<Slot>,
    /// The number of the front slot.
    first: usize,
    running: FuturesUnordered<Numbered>,
    order: Order,
    /// How many slots, from the front, are in the window; and their keys.
    admitted: usize,
    admitted_keys: usize,
    /// The bytes that the slots hold, without what follows the last one.
    sealed_size: usize,
}

impl Queue {
    fn size(&self) -> usize {
        self.sealed_size + self.slots.back().map_or(0, |slot| slot.following.len())
    }

    fn push(
        &mut self,
        Job { claim, work, share, reads, size }: Job,
        request_len: usize,
        protocol: Protocol,
    ) {
        let size = size + request_len + JOB_OVERHEAD + KEY_OVERHEAD * claim.weight();
        self.sealed_size = self.size() + size;
        let (start, work) = self.order.admit(&claim, work);
        let (unstarted, following) = (Some(work), Vec::new());
        self.slots.push_back(Slot {
            claim,
            start,
            unstarted,
            share,
            reads,
            parts: None,
            protocol,
            following,
            size,
        });
        if start == Start::Now {
            self.start(self.slots.len() - 1);
        }
    }

    fn start(&mut self, index: usize) {
        if let Some(work) = self.slots[index].unstarted.take() {
            self.running.push(Numbered { number: self.first + index, work });
        }
    }

    fn start_due(&mut self) {
        if let Some(share) = self.slots[0].share.take() {
            share.reach_front();
        }
        self.start(0);
        while let Some(slot) = self.slots.get(self.admitted)
            && self.admitted_keys < slot.window()
        {
            self.admitted_keys += slot.claim.weight();
            if slot.start == Start::InWindow {
                self.start(self.admitted);
            }
            self.admitted += 1;
        }
    }

    fn collect(&mut self, cx: &mut Context<'_>) {
        while let Poll::Ready(Some((number, reply))) = self.running.poll_next_unpin(cx) {
            self.slots[number - self.first].parts = Some(vec![reply]);
        }
    }

    fn drop_reads(&mut self) {
        let running = std::mem::take(&mut self.running).into_iter();
        self.running = running
            .filter(|job| self.slots[job.number - self.first].claim.access != Access::Read)
            .collect();
        for slot in self.slots.iter_mut().filter(|slot| slot.claim.access == Access::Read) {
            (slot.unstarted, slot.parts) = (None, Some(Vec::new()));
        }
    }

    fn write_due(&mut self, output: &mut Buffer) -> bool {
        let mut moved = false;
        while output.len() < MAX_UNSENT
            && let Some(Slot { parts: Some(parts), protocol, .. }) = self.slots.front_mut()
        {
            moved = true;
            match parts.pop() {
                Some(part) => {
                    parts.extend(part.write_head(output.end(), *protocol).into_iter().rev())
                }
                None => self.retire_front(output),
            }
        }
        moved
    }

    fn retire_front(&mut self, output: &mut Buffer) {
        let Some(slot) = self.slots.pop_front() else { return };
        output.end().extend_from_slice(&slot.following);
        self.order.retire(&slot.claim);
        self.first += 1;
        self.sealed_size -=
            slot.size + if self.slots.is_empty() { 0 } else { slot.following.len() };
        if self.admitted > 0 {
            self.admitted -= 1;
            self.admitted_keys -= slot.claim.weight();
        }
    }
}

/// A job's work, which tells its slot's number when it ends.
struct Numbered {
    number: usize,
    work: BoxFuture<'static, Reply>,
}

impl Future for Numbered {
    type Output = (usize, Reply);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.work.poll_unpin(cx).map(|reply| (self.number, reply))
    }
}
