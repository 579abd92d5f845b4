//! The connection to one node: its deadline, heartbeat, bypass and probes.
//! Every network store is made of these.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::probes::{PROBE_EVERY, Probes};
use super::{CALL_TIMEOUT, Connected, Context, Identity, Listener, StoreError, Time, Watch};

/// A server that starts within this long of closing its connection was restarted at that moment.
const QUICK_RESTART: Duration = Duration::from_secs(10);

/// How to reach one node. The connection gives its calls, and heartbeats, their deadlines.
pub trait Dial: Send + Sync + 'static {
    type Connection: Send + Sync + 'static;

    /// Connects, and sends whatever the node pushes to `pushes`. Two dials may run at once.
    fn dial(
        &self,
        pushes: Pushes,
    ) -> impl Future<Output = Result<Self::Connection, StoreError>> + Send;

    /// Succeeds if the node still holds its keys, and every earlier push has been delivered.
    fn heartbeat(
        &self,
        connection: &Self::Connection,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Whether reads on this connection are watched.
    fn can_push(connection: &Self::Connection) -> bool;

    /// Which server this is, and how long it had been running when the connection was made.
    fn identity(_: &Self::Connection) -> (Identity, Duration) {
        Default::default()
    }

    /// Where a dial goes, for errors.
    fn address(&self) -> Option<String> {
        None
    }
}

/// Where one connection reports.
#[derive(Clone)]
pub struct Pushes {
    listener: Arc<dyn Listener>,
    watch: Arc<Mutex<Arc<Watch>>>,
    ended: watch::Sender<Option<Ended>>,
}

#[derive(Clone)]
struct Ended {
    cause: StoreError,
    /// A silent node is bypassed at once. After a reset, calls wait for one new attempt.
    silent: bool,
}

impl Pushes {
    pub fn changed(&self, key: &[u8]) {
        self.listener.changed(key);
    }

    pub fn flushed(&self) {
        {
            let mut watch = self.watch.lock();
            let next = Arc::new(watch.successor());
            std::mem::replace(&mut *watch, next).revoke();
        }
        self.listener.flushed();
    }

    /// The connection is broken, or its node no longer holds our keys.
    pub fn closed(&self, cause: StoreError) {
        self.end(Ended { cause, silent: false });
    }

    /// The node has stopped answering.
    pub fn silent(&self, cause: StoreError) {
        self.end(Ended { cause, silent: true });
    }

    /// Waits for the session to end.
    pub async fn ended(&self) {
        let _ = self.ended.subscribe().wait_for(Option::is_some).await;
    }

    /// Why the session ended.
    pub fn cause(&self) -> StoreError {
        let cause = self.ended.borrow().as_ref().map(|ended| ended.cause.clone());
        cause.unwrap_or_else(|| StoreError::Unreachable("the connection was dropped".into()))
    }

    fn end(&self, ended: Ended) {
        self.ended.send_if_modified(|first| {
            let is_first = first.is_none();
            first.get_or_insert(ended);
            is_first
        });
    }

    fn has_ended(&self) -> bool {
        self.ended.borrow().is_some()
    }
}

/// One live connection.
pub struct Session<D: Dial> {
    pub connection: D::Connection,
    pub pushes: Pushes,
}

impl<D: Dial> Session<D> {
    /// The watch for a command that is about to be sent.
    pub fn watch(&self) -> Option<Arc<Watch>> {
        D::can_push(&self.connection).then(|| self.pushes.watch.lock().clone())
    }
}

fn no_answer(dial: &impl Dial, limit: Duration) -> StoreError {
    let address = dial.address().map(|address| address + ": ").unwrap_or_default();
    StoreError::Unreachable(format!("{address}no answer within {limit:?}").into())
}

enum State<D: Dial> {
    Dialing,
    Up(Arc<Session<D>>),
    Down(StoreError),
}

/// Keeps one node connected until it is dropped.
pub struct Link<D: Dial> {
    dial: Arc<D>,
    state: watch::Receiver<State<D>>,
    /// Calls wait for a dial in turn. The channel would wake them in a random order,
    /// and a simulation wouldn't replay.
    turn: tokio::sync::Mutex<()>,
    task: AbortHandle,
}

impl<D: Dial> Link<D> {
    /// Starts to connect. The receiver tells how the first attempt went.
    pub fn open(
        dial: D,
        node: usize,
        context: Context,
    ) -> (Self, oneshot::Receiver<Result<(), StoreError>>) {
        let (publish, state) = watch::channel(State::Dialing);
        let (report, first) = oneshot::channel();
        let dial = Arc::new(dial);
        let task = tokio::spawn(supervise(dial.clone(), node, context, publish, report));
        (Self { dial, state, turn: Default::default(), task: task.abort_handle() }, first)
    }

    /// The live connection, or an error at once while the node is bypassed.
    pub async fn session(&self) -> Result<Arc<Session<D>>, StoreError> {
        let settled = |state: &State<D>| match state {
            State::Up(session) if !session.pushes.has_ended() => Some(Ok(session.clone())),
            State::Down(cause) => Some(Err(cause.clone())),
            _ => None,
        };
        if let Some(result) = settled(&self.state.borrow()) {
            return result;
        }
        let patience = CALL_TIMEOUT / 5;
        let dialed = async {
            let (_turn, mut state) = (self.turn.lock().await, self.state.clone());
            settled(&*state.wait_for(|state| settled(state).is_some()).await.ok()?)
        };
        let result = Box::pin(timeout(patience, dialed)).await.ok().flatten();
        result.unwrap_or_else(|| Err(no_answer(&*self.dial, patience)))
    }

    /// The live connection, if there is one now.
    pub fn current(&self) -> Option<Arc<Session<D>>> {
        match &*self.state.borrow() {
            State::Up(session) if !session.pushes.has_ended() => Some(session.clone()),
            _ => None,
        }
    }
}

impl<D: Dial> Drop for Link<D> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn supervise<D: Dial>(
    dial: Arc<D>,
    node: usize,
    context: Context,
    state: watch::Sender<State<D>>,
    report: oneshot::Sender<Result<(), StoreError>>,
) {
    let (dial, mut report, mut probes) = (&*dial, Some(report), Probes::default());
    let mut closed_at = None;
    loop {
        let began = context.clock.now();
        let limit = if report.is_some() { context.connect_timeout } else { PROBE_EVERY };
        let dialed = probes.run(connect(dial, &context, began), limit).await;
        let dialed = dialed.unwrap_or_else(|| Err(no_answer(dial, limit)));
        if let Ok(session) = &dialed {
            let (identity, uptime) = D::identity(&session.connection);
            let saw_it_stop = closed_at.is_some_and(|at| began - uptime < at + QUICK_RESTART);
            context.listener.connected(node, Connected { identity, saw_it_stop });
        }
        match &dialed {
            Ok(session) => state.send_replace(State::Up(session.clone())),
            Err(cause) => state.send_replace(State::Down(cause.clone())),
        };
        match (report.take(), &dialed) {
            (Some(report), Ok(_)) => drop(report.send(Ok(()))),
            (Some(report), Err(cause)) => {
                context.listener.lost(node, cause);
                drop(report.send(Err(cause.clone())));
            }
            (None, Ok(_)) => context.listener.restored(node),
            (None, Err(_)) => {}
        }
        if let Ok(session) = dialed {
            let ended = keep_alive(dial, &session, &context).await;
            context.listener.lost(node, &ended.cause);
            closed_at = (!ended.silent).then(|| context.clock.now());
            let lasted = context.clock.now() - began >= PROBE_EVERY;
            let redial = lasted && !ended.silent;
            state.send_replace(if redial { State::Dialing } else { State::Down(ended.cause) });
        }
        context.clock.sleep_until(began + PROBE_EVERY).await;
    }
}

async fn connect<D: Dial>(
    dial: &D,
    context: &Context,
    began: Time,
) -> Result<Arc<Session<D>>, StoreError> {
    let pushes = Pushes {
        listener: context.listener.clone(),
        watch: Arc::new(Mutex::new(Arc::new(Watch::new(began + context.max_lag)))),
        ended: watch::Sender::new(None),
    };
    let connection = dial.dial(pushes.clone()).await?;
    Ok(Arc::new(Session { connection, pushes }))
}

async fn keep_alive<D: Dial>(dial: &D, session: &Session<D>, context: &Context) -> Ended {
    let heartbeats = async {
        loop {
            sleep(context.heartbeat()).await;
            // The reply proves only that the pushes due when it was asked for have arrived.
            let asked = context.clock.now();
            match dial.heartbeat(&session.connection).await {
                Ok(()) => session.pushes.watch.lock().extend(asked + context.max_lag),
                Err(cause) => return session.pushes.closed(cause),
            }
        }
    };
    tokio::select! {
        biased;
        () = session.pushes.ended() => {}
        () = heartbeats => {}
    }
    let ended = session.pushes.ended.borrow().clone();
    ended.expect("both branches end the session")
}
