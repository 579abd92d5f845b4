//! One connection's replies, in the order of its requests.
//!
//! A reply goes straight to the output unless a job is ahead of it. Then it waits in the `queue`.

use std::sync::Arc;
use std::task::Context;

use super::buffer::Buffer;
use super::job::Job;
use super::order::Access;
use super::queue::{JOB_OVERHEAD, MAX_UNSENT, Queue};
use super::reply::{Protocol, Reply};
use crate::service::Account;

/// No request is taken while the unanswered ones hold this much. It is generous, since the fill that a
/// waiting read needs can be far behind it.
const MAX_QUEUED: usize = 32 << 20;
/// While the queue holds this much, a local hit becomes a job, so that its value isn't copied yet.
const MAX_QUEUED_WITH_COPIES: usize = 4 << 20;

pub(super) struct Pipeline {
    pub output: Buffer,
    pub protocol: Protocol,
    pub account: Arc<Account>,
    /// What the memory budget lets [`size`](Self::size) grow to in the current batch of requests.
    max_size: usize,
    /// Whether no reply can reach the client any more.
    is_disconnected: bool,
    /// Exists only while a job does.
    queue: Option<Box<Queue>>,
}

impl Pipeline {
    pub fn new(account: Arc<Account>) -> Self {
        Self {
            output: Buffer::default(),
            protocol: Protocol::default(),
            account,
            max_size: 0,
            is_disconnected: false,
            queue: None,
        }
    }

    /// Where the reply to the current request goes, if it is written at once.
    #[inline]
    pub fn end(&mut self) -> &mut Vec<u8> {
        match self.queue.as_mut().and_then(|queue| queue.end()) {
            Some(end) => end,
            None => self.output.end(),
        }
    }

    pub fn reply(&mut self, reply: Reply) {
        let protocol = self.protocol;
        reply.write(self.end(), protocol);
    }

    /// Queues the job that will answer the current request.
    pub fn push(&mut self, job: Job, request_len: usize) {
        if !(self.is_disconnected && job.footprint.access == Access::Read) {
            self.queue.get_or_insert_default().push(job, request_len, self.protocol);
        }
    }

    /// Drops every read, now and from now on. Invalidations and fills still run to their end.
    pub fn disconnect(&mut self) {
        self.is_disconnected = true;
        if let Some(queue) = &mut self.queue {
            queue.drop_reads();
        }
    }

    #[inline]
    pub fn is_disconnected(&self) -> bool {
        self.is_disconnected
    }

    /// Whether a reply has begun that can't be finished.
    #[inline]
    pub fn is_aborted(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.is_aborted())
    }

    /// Asks the memory budget how much the next batch of requests may add.
    #[inline]
    pub fn begin_batch(&mut self) {
        self.update_account();
        self.max_size = self.size() + self.account.room_for_replies_ahead();
    }

    #[inline]
    pub fn update_account(&self) {
        self.account.set_reply_buffers(self.size());
    }

    /// Whether another request may be taken. Jobs leave as much room as they take, for their values.
    #[inline]
    pub fn has_room(&self) -> bool {
        let queued = self.queued_size();
        self.output.len() < MAX_UNSENT
            && queued < MAX_QUEUED
            && self.size() + queued < self.max_size
    }

    /// The bytes of local hits that the current request may copy at once, ahead of the jobs.
    /// `None` if it must become a job, as when it has to see a write that is queued.
    #[inline]
    pub fn room_for_hits(&self) -> Option<usize> {
        let must_wait =
            |queue: &Queue| queue.has_writes() || queue.size() >= MAX_QUEUED_WITH_COPIES;
        if self.is_disconnected || self.queue.as_deref().is_some_and(must_wait) {
            return None;
        }
        // A value that is smaller than a job is always better copied.
        Some(self.max_size.saturating_sub(self.size()).max(JOB_OVERHEAD))
    }

    pub fn is_empty(&self) -> bool {
        self.output.is_empty() && self.queue.is_none()
    }

    /// Drives the jobs, and moves the replies that are due to `output`. Tells whether any moved.
    #[inline]
    pub fn advance(&mut self, cx: &mut Context<'_>) -> bool {
        self.update_account();
        let Some(queue) = &mut self.queue else { return false };
        let moved = queue.advance(cx, &mut self.output);
        if queue.is_empty() {
            self.queue = None;
        }
        moved
    }

    /// The bytes of the output and the queue. Values that jobs hold are in their own reservations.
    #[inline]
    fn size(&self) -> usize {
        self.output.size() + self.queued_size()
    }

    #[inline]
    fn queued_size(&self) -> usize {
        self.queue.as_ref().map_or(0, |queue| queue.size())
    }
}
