//! The commands between `MULTI` and `EXEC`.

use super::command::Command;
use super::errors::{invalid, usage};
use super::leases::{Form, Key, LeaseRequest, Leases, SharedPlace, Terms};
use super::parser::Limits;
use super::pipeline::Pipeline;
use super::reply::Reply;

/// A transaction that is being queued.
#[derive(Default)]
pub(super) struct Transaction {
    pub frames: Vec<u8>,
    pub commands: usize,
    pub failed: bool,
}

impl Transaction {
    pub fn add(&mut self, command: Result<Command<'_>, Reply>, frame: &[u8]) -> Reply {
        let max_len = Limits::AFTER_AUTH.request_len;
        let refusal = match command {
            Ok(Command::Multi) => return usage("MULTI calls can not be nested"),
            Ok(Command::Heartbeat(..) | Command::Continue) => usage("a MULTI has no heartbeats"),
            Ok(_) if self.frames.len() + frame.len() <= max_len => {
                self.frames.extend_from_slice(frame);
                self.commands += 1;
                return Reply::Status("QUEUED");
            }
            Ok(_) => invalid(format_args!(
                "the commands of a MULTI add up to over {max_len} bytes; split it"
            )),
            Err(refusal) => refusal,
        };
        *self = Self { failed: true, ..Self::default() };
        refusal
    }
}

/// A transaction whose commands are being run. Its client sees no token until it sees all of them,
/// so its leases share one place. Those that stand together become one request.
#[derive(Default)]
pub(super) struct Execution {
    pub commands_left: usize,
    pub place: SharedPlace,
    keys: Vec<Key>,
    terms: Terms,
    /// The bytes of the commands that gave `keys`.
    request_len: usize,
}

impl Execution {
    pub fn of(transaction: &Transaction) -> Option<Box<Self>> {
        let commands_left = transaction.commands;
        (commands_left > 0).then(|| Box::new(Self { commands_left, ..Self::default() }))
    }

    /// Whether a `SW.LEASE` on these terms can join those that have been gathered.
    pub fn takes(&self, terms: &Terms) -> bool {
        self.terms == *terms
    }

    pub fn gather(&mut self, key: Key, terms: Terms, request_len: usize) {
        self.keys.push(key);
        (self.terms, self.request_len) = (terms, self.request_len + request_len);
    }

    /// Asks for the leases that have been gathered.
    pub fn flush(&mut self, leases: &Leases, pipeline: &mut Pipeline) {
        if !self.keys.is_empty() {
            let (keys, place) = (std::mem::take(&mut self.keys), Some(self.place.clone()));
            let request = LeaseRequest { keys, terms: self.terms, form: Form::Separate, place };
            pipeline
                .push(request.into_job(leases, pipeline), std::mem::take(&mut self.request_len));
        }
    }
}
