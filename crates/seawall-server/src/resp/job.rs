//! What a command hands to the pipeline: its reply, or the work that will make one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::order::Footprint;
use super::reply::Reply;
use super::reply_space::ReplySpace;
use crate::routes::Route;

/// How a command is answered.
pub(super) enum Answer {
    /// Its reply is already at the end of the pipeline.
    Written,
    Now(Reply),
    Later(Job),
}

pub(super) type Work = BoxFuture<'static, Output>;

/// What a job's work ends with.
pub(super) enum Output {
    /// The reply, or its last piece.
    Done(Reply),
    /// A piece of the reply, and the work to run once that has been sent.
    Partial(Reply, Work),
    /// A reply that has begun can't be finished, so the connection must close.
    Aborted,
}

/// A command that can't be answered at once.
pub(super) struct Job {
    pub footprint: Footprint,
    pub work: Work,
    /// For a read: the route whose window says how many keys may be fetched at a time.
    pub route: Option<Arc<Route>>,
    /// For a read whose reply holds values.
    pub space: Option<Arc<ReplySpace>>,
    /// The bytes that the work holds beyond those of its request.
    pub extra_size: usize,
    /// How often the client wants a sign of life until the reply begins.
    pub heartbeat: Option<Duration>,
}

impl Job {
    pub fn new(footprint: Footprint, work: impl Future<Output = Reply> + Send + 'static) -> Self {
        Self::in_pieces(footprint, work.map(Output::Done))
    }

    /// A job that may send its reply a piece at a time.
    pub fn in_pieces(
        footprint: Footprint,
        work: impl Future<Output = Output> + Send + 'static,
    ) -> Self {
        let work = work.boxed();
        Self { footprint, work, route: None, space: None, extra_size: 0, heartbeat: None }
    }
}
