//! One step of a sweep, which puts the library and the server through the same calls.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::library::Library;
use super::server::Served;
use crate::rig::keys::VALUE_LEN;
use crate::rig::pace::{Work, on_tasks};
use crate::rig::process::resident_bytes;

pub const TASKS: usize = 32;
/// After the load, only this many keys are timed, in batches spread over all of them.
const MOST_TIMED: u64 = 20_000;
pub const SPREAD: usize = 3;

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Face {
    Library,
    Server,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Variant {
    Plain,
    /// Each key has a tag of its own, and one that all share.
    Tagged,
    Strict,
    Filtered,
    Spread,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Case {
    pub store: Option<String>,
    /// The server's origin. The library's is a loader that answers at once.
    pub database: Option<String>,
    pub local_size: Option<usize>,
    pub value_len: usize,
    pub keys: u64,
    /// The keys in each call.
    pub batch: u64,
    pub routes: u64,
    pub variant: Variant,
}

impl Default for Case {
    fn default() -> Self {
        Self {
            store: None,
            database: None,
            local_size: None,
            value_len: VALUE_LEN,
            keys: 4_000,
            batch: 1,
            routes: 1,
            variant: Variant::Plain,
        }
    }
}

/// In the order of the table's columns.
pub type Costs = [Option<f64>; 7];

/// A running library or server. Each call is for some ids of one route.
pub trait Instance: Send + Sync + Sized + 'static {
    fn start(case: &Case) -> impl Future<Output = Self>;
    fn process(&self) -> u32;
    /// Gives the shortest value's length.
    fn get(&self, route: u64, ids: Range<u64>) -> impl Future<Output = usize> + Send;
    fn invalidate(&self, route: u64, ids: Range<u64>) -> impl Future<Output = ()> + Send;
    fn lease_and_fill(&self, route: u64, id: u64, len: usize) -> impl Future<Output = ()> + Send;
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Get,
    /// `Get`, round and round, because one pass of local hits is too short to time.
    Repeat,
    Invalidate,
    LeaseAndFill,
}

struct Calls<I> {
    instance: Arc<I>,
    case: Arc<Case>,
    call: Call,
    /// One batch in this many is taken.
    stride: u64,
}

impl<I> Clone for Calls<I> {
    fn clone(&self) -> Self {
        Self { instance: self.instance.clone(), case: self.case.clone(), ..*self }
    }
}

impl<I: Instance> Work for Calls<I> {
    async fn step(&mut self, step: u64) {
        let Case { keys, batch, routes, value_len, .. } = *self.case;
        let number = step * self.stride % (keys / batch);
        let (route, ids) = (number % routes, number * batch..(number + 1) * batch);
        match self.call {
            Call::Get | Call::Repeat => assert!(self.instance.get(route, ids).await >= value_len),
            Call::Invalidate => self.instance.invalidate(route, ids).await,
            Call::LeaseAndFill => self.instance.lease_and_fill(route, ids.start, value_len).await,
        }
    }
}

pub async fn measure(face: Face, case: Case) -> Costs {
    match face {
        Face::Library => costs::<Library>(case.into()).await,
        Face::Server => costs::<Served>(case.into()).await,
    }
}

async fn costs<I: Instance>(case: Arc<Case>) -> Costs {
    // Microseconds of wall-clock time for each key.
    let time = async |instance: &Arc<I>, call, stride: u64| {
        let calls = Calls { instance: instance.clone(), case: case.clone(), call, stride };
        let tasks = TASKS.min((10_000 / case.batch) as usize);
        let (steps, limit) = match call {
            Call::Repeat => (u64::MAX, Duration::from_millis(100)),
            _ => (case.keys / case.batch / stride, Duration::MAX),
        };
        let done = on_tasks(tasks, 0..steps, limit, &calls).await;
        Some(1e6 * done.seconds / (done.steps * case.batch) as f64)
    };
    let stride = case.keys.div_ceil(MOST_TIMED);

    let began = Instant::now();
    let first = Arc::new(I::start(&case).await);
    let start_up = Some(1e3 * began.elapsed().as_secs_f64());
    let load = time(&first, Call::Get, 1).await;
    let memory = Some(resident_bytes(first.process()) / 1e6);
    let repeat = time(&first, Call::Repeat, stride).await;
    let store_hit = match case.store {
        Some(_) => time(&Arc::new(I::start(&case).await), Call::Get, stride).await,
        None => None,
    };
    let invalidate = time(&first, Call::Invalidate, stride).await;
    let lease = if case.batch == 1 { time(&first, Call::LeaseAndFill, stride).await } else { None };
    [start_up, load, repeat, store_hit, invalidate, lease, memory]
}
