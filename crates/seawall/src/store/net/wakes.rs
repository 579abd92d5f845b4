//! Keeps a task's wake-ups of itself away from the scheduler.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::task::AtomicWaker;

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// Polls in a row, before other tasks get a turn.
const MAX_POLLS: usize = 8;

#[derive(Default)]
struct Absorber {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Absorber {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, Ordering::AcqRel) == IDLE {
            self.task.wake();
        }
    }
}

/// Polls `future` again at once if it is woken while being polled, as when its parts talk
/// through channels. Tokio would rouse another thread, which slows a lone call.
pub async fn absorb_own_wakes<F: Future>(future: F) -> F::Output {
    let absorber = Arc::new(Absorber::default());
    let waker = Waker::from(absorber.clone());
    let mut future = pin!(future);
    poll_fn(|cx| {
        absorber.task.register(cx.waker());
        for _ in 0..MAX_POLLS {
            absorber.state.swap(POLLING, Ordering::AcqRel);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            if poll.is_ready() || absorber.state.swap(IDLE, Ordering::AcqRel) == POLLING {
                return poll;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
