//! What one client has said so far, and who answers its next command.

use std::sync::Arc;

use seawall::store::redis::resp::write_array_header;

use super::command::{Client, Command, Credentials};
use super::errors::{coded, usage};
use super::job::Answer;
use super::leases::{Form, LeaseRequest, Leases, Terms, find_key};
use super::parser::{Limits, Request};
use super::pipeline::Pipeline;
use super::reply::{Protocol, Reply};
use super::transaction::{Execution, Transaction};
use super::{handshake, inspect, invalidations, reads, set_values};
use crate::routes::Routes;
use crate::service::Service;

const MAX_WRONG_PASSWORDS: u8 = 5;

/// What the connection does after a request.
pub(super) enum Next {
    Continue,
    /// Take these requests first: they are a transaction's.
    Run(Vec<u8>),
    Close,
}

pub(super) struct Session {
    pub service: Arc<Service>,
    pub leases: Leases,
    id: u64,
    name: Option<String>,
    authenticated: bool,
    wrong_passwords: u8,
    transaction: Option<Transaction>,
    execution: Option<Box<Execution>>,
}

impl Session {
    pub fn new(service: Arc<Service>) -> Self {
        let (id, authenticated) = (service.clients.next_id(), service.password.is_none());
        Self {
            service,
            leases: Leases::default(),
            id,
            name: None,
            authenticated,
            wrong_passwords: 0,
            transaction: None,
            execution: None,
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// The bytes of the commands that wait for `EXEC`.
    pub fn transaction_size(&self) -> usize {
        self.transaction.as_ref().map_or(0, |transaction| transaction.frames.len())
    }

    pub fn is_authenticated(&self) -> bool {
        self.authenticated
    }

    pub fn limits(&self) -> Limits {
        if self.authenticated { Limits::AFTER_AUTH } else { Limits::BEFORE_AUTH }
    }

    /// Gives `request` exactly one reply, unless it is blank or `SW.CONTINUE`.
    #[inline]
    pub fn handle(
        &mut self,
        request: Request<'_>,
        routes: &Routes,
        pipeline: &mut Pipeline,
    ) -> Next {
        let Request { frame, mut arguments } = request;
        let Some(name) = arguments.next() else { return Next::Continue };
        let command = Command::parse(name, arguments);
        let quits = matches!(command, Ok(Command::Quit));
        let is_never_queued = quits || matches!(command, Ok(Command::Reset));
        if !is_never_queued && let Some(transaction) = self.transaction.take() {
            return self.handle_in_transaction(transaction, command, frame, pipeline);
        }
        if self.execution.is_some() {
            return self.execute(command, frame.len(), routes, pipeline);
        }
        self.run(command, frame.len(), routes, pipeline);
        if quits || self.wrong_passwords >= MAX_WRONG_PASSWORDS {
            Next::Close
        } else {
            Next::Continue
        }
    }

    #[inline]
    fn run(
        &mut self,
        command: Result<Command<'_>, Reply>,
        request_len: usize,
        routes: &Routes,
        pipeline: &mut Pipeline,
    ) {
        match command.and_then(|command| self.answer(command, routes, pipeline)) {
            Ok(Answer::Written) => {}
            Ok(Answer::Now(reply)) | Err(reply) => self.reply(reply, pipeline),
            Ok(Answer::Later(job)) => pipeline.push(job, request_len),
        }
    }

    #[inline]
    fn answer(
        &mut self,
        command: Command<'_>,
        routes: &Routes,
        pipeline: &mut Pipeline,
    ) -> Result<Answer, Reply> {
        let service = &self.service;
        let reply = match command {
            Command::Quit => Reply::OK,
            Command::Reset => {
                (self.transaction, self.name, pipeline.protocol) = (None, None, Protocol::Resp2);
                self.authenticated = service.password.is_none();
                Reply::Status("RESET")
            }
            Command::Auth(Credentials { user: None, .. }) if service.password.is_none() => {
                usage("AUTH <password> called without any password configured for the default user")
            }
            Command::Auth(credentials) => self.authenticate(&credentials).map(|()| Reply::OK)?,
            Command::Hello { protocol, credentials, name }
                if credentials.is_some() || self.authenticated =>
            {
                credentials.map_or(Ok(()), |credentials| self.authenticate(&credentials))?;
                if let Some(name) = name {
                    self.set_name(name);
                }
                pipeline.protocol = protocol.unwrap_or(pipeline.protocol);
                handshake::hello(self.id, pipeline.protocol)
            }
            Command::Hello { .. } => no_auth(),
            _ if !self.authenticated => no_auth(),

            Command::Get(key) => return reads::get(routes, key, pipeline),
            Command::Mget(keys) => return reads::mget(routes, keys, pipeline),
            Command::Exists(keys) => return reads::exists(routes, keys, pipeline),
            Command::Del(keys, remove) => return invalidations::del(routes, keys, remove),
            Command::DelTag(tags) => return invalidations::del_tag(&service.wall, routes, tags),
            Command::Clear(route) => return invalidations::clear(routes, route),
            Command::Lease(key, terms) => {
                return self.lease(routes, &[key], (terms, Form::Separate), pipeline);
            }
            Command::Mlease(keys, terms) => {
                return self.lease(routes, &keys, (terms, Form::Array), pipeline);
            }
            Command::NestedGet(key, terms) => {
                return reads::nested_get(routes, key, terms, pipeline);
            }
            Command::Finish(finish) => return finish.answer(routes, &self.leases),
            Command::Write(key, write) => return set_values::write(routes, key, write),
            Command::Mset(words) => return set_values::mset(routes, words),
            Command::Ttl(key, unit) => return set_values::ttl(routes, key, unit),
            Command::Heartbeat(period, command) => {
                let mut answer = self.answer(*command, routes, pipeline)?;
                if let Answer::Later(job) = &mut answer {
                    job.heartbeat = Some(period);
                }
                return Ok(answer);
            }
            Command::Continue => return Ok(Answer::Written),
            Command::Explain(key) => return inspect::explain(routes, key),
            Command::HotKeys(count) => inspect::hot_keys(&service.wall, count),

            Command::Ping(None) => Reply::Status("PONG"),
            Command::Ping(Some(message)) | Command::Echo(message) => {
                Reply::Value(message.to_vec().into())
            }
            Command::Client(verb) => self.client(verb),
            Command::Info => handshake::info(service, routes),
            Command::ConfigGet(names) => handshake::config_get(names),
            Command::Describe(form) => handshake::describe(form),
            Command::Select | Command::Unwatch => Reply::OK,
            Command::Multi => {
                self.transaction = Some(Transaction::default());
                Reply::OK
            }
            Command::Exec => usage("EXEC without MULTI"),
            Command::Discard => usage("DISCARD without MULTI"),
        };
        Ok(Answer::Now(reply))
    }

    fn lease(
        &self,
        routes: &Routes,
        keys: &[&[u8]],
        (terms, form): (Terms, Form),
        pipeline: &Pipeline,
    ) -> Result<Answer, Reply> {
        let keys =
            keys.iter().map(|key| find_key(routes, key).map(Ok)).collect::<Result<_, _>>()?;
        let place = self.execution.as_ref().map(|execution| execution.place.clone());
        Ok(Answer::Later(
            LeaseRequest { keys, terms, form, place }.into_job(&self.leases, pipeline),
        ))
    }

    /// Runs one command of a transaction.
    fn execute(
        &mut self,
        command: Result<Command<'_>, Reply>,
        request_len: usize,
        routes: &Routes,
        pipeline: &mut Pipeline,
    ) -> Next {
        let execution = self.execution.as_mut().expect("a transaction is running");
        execution.commands_left -= 1;
        if !matches!(&command, Ok(Command::Lease(_, terms)) if execution.takes(terms)) {
            execution.flush(&self.leases, pipeline);
        }
        match command {
            Ok(Command::Lease(key, terms)) => {
                execution.gather(find_key(routes, key), terms, request_len)
            }
            command => self.run(command, request_len, routes, pipeline),
        }
        if let Some(mut ended) = self.execution.take_if(|it| it.commands_left == 0) {
            ended.flush(&self.leases, pipeline);
        }
        Next::Continue
    }

    fn handle_in_transaction(
        &mut self,
        mut transaction: Transaction,
        command: Result<Command<'_>, Reply>,
        frame: &[u8],
        pipeline: &mut Pipeline,
    ) -> Next {
        let reply = match command {
            Ok(Command::Exec) if !transaction.failed => {
                // Each command gives one reply, so running them after this header makes the array.
                write_array_header(pipeline.end(), transaction.commands);
                self.execution = Execution::of(&transaction);
                return Next::Run(transaction.frames);
            }
            Ok(Command::Exec) => {
                coded("EXECABORT", "Transaction discarded because of previous errors.")
            }
            Ok(Command::Discard) => Reply::OK,
            command => {
                let reply = transaction.add(command, frame);
                self.transaction = Some(transaction);
                reply
            }
        };
        self.reply(reply, pipeline);
        Next::Continue
    }

    fn reply(&self, reply: Reply, pipeline: &mut Pipeline) {
        match &reply {
            Reply::Unsupported(_) if !self.authenticated => return pipeline.reply(no_auth()),
            Reply::Unsupported(message) => self.service.alerts.report_unsupported(message),
            _ => {}
        }
        pipeline.reply(reply);
    }

    fn authenticate(&mut self, credentials: &Credentials<'_>) -> Result<(), Reply> {
        let is_right = self
            .service
            .password
            .as_ref()
            .is_none_or(|password| password.matches(credentials.password));
        if is_right && credentials.user.is_none_or(|user| user == b"default") {
            self.authenticated = true;
            return Ok(());
        }
        self.wrong_passwords += 1;
        Err(coded("WRONGPASS", "invalid username-password pair; the only user is 'default'"))
    }

    fn client(&mut self, verb: Client<'_>) -> Reply {
        match verb {
            Client::Id => Reply::count(self.id),
            Client::Info => Reply::Text(format!(
                "id={} name={} db=0\n",
                self.id,
                self.name.as_deref().unwrap_or("")
            )),
            Client::GetName => self.name.as_ref().map_or(Reply::Nil, Reply::text),
            Client::SetName(name) => {
                self.set_name(name);
                Reply::OK
            }
            Client::Accepted => Reply::OK,
        }
    }

    fn set_name(&mut self, name: &[u8]) {
        self.name = (!name.is_empty()).then(|| String::from_utf8_lossy(name).into_owned());
    }
}

fn no_auth() -> Reply {
    coded("NOAUTH", "Authentication required.")
}
