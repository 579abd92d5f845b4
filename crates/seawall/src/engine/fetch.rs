//! A caller's side of a read: its own look at the store, and then its wait in the flight.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::Engine;
use super::flight::{Flight, Job, Served, Subject, Waiter};
use super::load::Running;
use super::look::Earlier;
use super::read::Looked;
use crate::Error;
use crate::clock::Time;
use crate::origin::Priority;
use crate::store::CALL_TIMEOUT;

/// A caller's place in a flight, which keeps the flight listed until the caller waits or leaves.
struct Seat<'a> {
    engine: &'a Engine,
    flight: Arc<Flight>,
    ticket: u64,
    arrived: Time,
}

impl<'a> Seat<'a> {
    fn take(engine: &'a Engine, subject: Subject) -> Self {
        let (flight, ticket) = engine.site.process.flights.board(subject);
        engine.notes.reading.fetch_add(1, Relaxed);
        Self { engine, flight, ticket, arrived: engine.site.now() }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.engine.notes.reading.fetch_sub(1, Relaxed);
        self.engine.site.process.flights.vacate(&self.flight);
    }
}

impl Engine {
    /// A key's first caller looks at the store itself, which spares a hit the cost of a task.
    /// Nobody depends on that look: callers who come meanwhile start the flight's task.
    pub async fn fetch(
        self: &Arc<Self>,
        subject: Subject,
        job: impl FnOnce() -> Job,
        priority: Priority,
        wait: Duration,
    ) -> Result<Served, Error> {
        let seat = Seat::take(self, subject);
        let (flight, mut first) = (&seat.flight, None);
        if seat.ticket == 0 && !self.is_spread(flight) {
            let (mark, mut earlier) = (flight.mark(seat.arrived), Earlier::default());
            let sighting = self.look(flight, &flight.key, &mut earlier).await;
            if let Ok(sighting) = &sighting
                && let Some(served) = self.serve_if_settled(flight, mark, sighting)
            {
                return Ok(served);
            }
            first = Some(Box::new(Looked { mark, sighting, earlier }));
        }
        Box::pin(self.wait_in_flight(seat, first, job(), priority, wait)).await
    }

    async fn wait_in_flight(
        self: &Arc<Self>,
        seat: Seat<'_>,
        first: Option<Box<Looked>>,
        job: Job,
        priority: Priority,
        wait: Duration,
    ) -> Result<Served, Error> {
        let (flight, nested, now) = (seat.flight.clone(), Running::current(), self.site.now());
        let priority = if nested.is_some() { Priority::Nested } else { priority };
        let (wants_lease, ticket) = (matches!(job, Job::Lease), seat.ticket);
        let (waiter, answer) = Waiter::new(job, priority, ticket, seat.arrived, now + wait);
        if flight.join(waiter) {
            tokio::spawn(Flying::new(self, &flight).fly(first).in_current_span());
        }
        drop(seat);
        let expiry = async {
            sleep(wait).await;
            // However short the wait, a caller gets a lease that is free: a look and a write.
            if wants_lease {
                let rest = now + 2 * CALL_TIMEOUT - self.site.now();
                let _ = Box::pin(timeout(rest, flight.held_up_by_a_load())).await;
            }
        };
        let answer = async {
            tokio::select! {
                biased;
                answer = answer => answer.unwrap_or_else(|_| Err(Error::load("the read panicked"))),
                () = expiry => Box::pin(self.time_out(&flight, ticket)).await,
            }
        };
        match nested {
            None => answer.await,
            Some(running) => Box::pin(running.wait_for(&flight, answer)).await,
        }
    }
}

/// A flight's task. It frees the flight if it panics, or is dropped with its runtime.
struct Flying {
    engine: Arc<Engine>,
    flight: Arc<Flight>,
    landed: bool,
}

impl Flying {
    fn new(engine: &Arc<Engine>, flight: &Arc<Flight>) -> Self {
        engine.notes.reading.fetch_add(1, Relaxed);
        Self { engine: engine.clone(), flight: flight.clone(), landed: false }
    }

    async fn fly(mut self, first: Option<Box<Looked>>) {
        self.engine.fly(&self.flight, first).await;
        self.landed = true;
    }
}

impl Drop for Flying {
    fn drop(&mut self) {
        self.engine.notes.reading.fetch_sub(1, Relaxed);
        if !self.landed {
            self.engine.site.process.flights.crash(&self.flight);
        }
    }
}
