//! Logs in to a server, and finds out what it can do.

use std::future::poll_fn;

use super::replies::Replies;
use super::resp::{Complaint, Reply, command};
use super::settings::{Login, Mode};
use super::transport::Transport;
use crate::store::StoreError;
use crate::store::link::Pushes;
use crate::store::net::{Address, Socket, is_older};

/// Any user may send this, and its reply has the server's mode and role.
pub const HELLO: &[&[u8]] = &[b"HELLO", b"3"];
/// Redis 6.0 can track, but lacks the `GETEX` that a swap then needs.
const OLDEST_TRACKED: &str = "6.2.0";

/// A connection that no task runs yet. It makes progress only inside [`ask`](Self::ask).
pub struct Handshake {
    pub socket: Socket,
    pub replies: Replies,
    pub abilities: Abilities,
    /// The connection is plain, and the server has yet to reply.
    may_want_tls: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Abilities {
    /// A server that doesn't know `HELLO 3` is taken for a proxy.
    pub resp3: bool,
    pub tracking: bool,
}

impl Handshake {
    /// With `pushes`, asks the server to track our reads.
    pub async fn perform(
        address: &Address,
        login: &Login,
        pushes: Option<&Pushes>,
    ) -> Result<Self, StoreError> {
        let mut this = match Self::modern(address, login, pushes).await? {
            Some(this) => this,
            None => {
                let plain = Self::plain(address, login).await?;
                // Now that the server is known to be up, make sure that it wasn't just starting.
                Self::modern(address, login, pushes).await?.unwrap_or(plain)
            }
        };
        if login.database != 0 {
            let database = login.database.to_string();
            let selected = this.ask(&[b"SELECT", database.as_bytes()]).await;
            if selected.as_ref().is_ok_and(|reply| !reply.is_ok())
                || selected.is_err() && !this.abilities.resp3
            {
                let complaint = format!("it refuses database {database}; choose another, or none");
                return Err(address.misconfigured(complaint));
            }
            selected?;
        }
        Ok(this)
    }

    /// Gives `None` if the server objects, which twemproxy does by hanging up.
    async fn modern(
        address: &Address,
        login: &Login,
        pushes: Option<&Pushes>,
    ) -> Result<Option<Self>, StoreError> {
        let mut this = Self::open(address, login, pushes).await?;
        let mut hello = HELLO.to_vec();
        if let Some(password) = login.secret() {
            let user = login.user.as_deref().unwrap_or("default");
            hello.extend([b"AUTH", user.as_bytes(), password.as_bytes()]);
        }
        let Ok(greeting @ Reply::List(_)) = this.ask(&hello).await else { return Ok(None) };
        this.abilities.resp3 = true;
        check_mode(address, login.mode, &greeting)?;
        let is_old = greeting.field("version").is_some_and(|it| is_older(it, OLDEST_TRACKED));
        if pushes.is_some() && !is_old {
            let Ok(reply) = this.ask(&[b"CLIENT", b"TRACKING", b"ON"]).await else {
                return Ok(None);
            };
            this.abilities.tracking = reply.is_ok();
        }
        this.ping(login).await?;
        Ok(Some(this))
    }

    async fn plain(address: &Address, login: &Login) -> Result<Self, StoreError> {
        let mut this = Self::open(address, login, None).await?;
        if let Some(password) = login.secret() {
            let words = [Some("AUTH"), login.user.as_deref(), Some(password)];
            let words: Vec<_> = words.into_iter().flatten().map(str::as_bytes).collect();
            if let Reply::Error(error) = this.ask(&words).await? {
                return Err(login_error(address, login, &error));
            }
        }
        this.ping(login).await?;
        Ok(this)
    }

    /// Fails if the server still wants a password, or is loading its data.
    async fn ping(&mut self, login: &Login) -> Result<(), StoreError> {
        match self.ask(&[b"PING"]).await? {
            Reply::Error(error) if error.code() != "NOPERM" => {
                Err(login_error(&self.socket.address, login, &error))
            }
            _ => Ok(()),
        }
    }

    async fn open(
        address: &Address,
        login: &Login,
        pushes: Option<&Pushes>,
    ) -> Result<Self, StoreError> {
        let socket = login.transport.open(address).await?;
        let replies = Replies::new(address.clone(), pushes.cloned());
        let may_want_tls = matches!(login.transport, Transport::Plain);
        Ok(Self { socket, replies, abilities: Abilities::default(), may_want_tls })
    }

    /// After an error the connection must be dropped.
    pub async fn ask(&mut self, words: &[&[u8]]) -> Result<Reply, StoreError> {
        let may_want_tls = std::mem::take(&mut self.may_want_tls);
        self.exchange(words).await.map_err(|error| match error {
            // It stays an outage: a balancer with no server behind it hangs up in the same way.
            StoreError::Unreachable(cause) if may_want_tls => StoreError::Unreachable(
                format!("{cause}; if this port uses TLS, write rediss://").into(),
            ),
            error => error,
        })
    }

    async fn exchange(&mut self, words: &[&[u8]]) -> Result<Reply, StoreError> {
        self.socket.output.extend(command(words));
        if let Err(broken) = poll_fn(|cx| self.socket.poll_send(cx)).await {
            // The server may have said why it hung up, in a TLS alert.
            poll_fn(|cx| self.socket.poll_receive(cx)).await?;
            return Err(broken);
        }
        loop {
            if let Some(reply) = self.replies.next(&mut self.socket.input)? {
                return Ok(reply);
            }
            poll_fn(|cx| self.socket.poll_receive(cx)).await?;
        }
    }
}

fn check_mode(address: &Address, wanted: Mode, greeting: &Reply) -> Result<(), StoreError> {
    let (mode, what) = match greeting.field("mode") {
        Some("standalone") => (Mode::Standalone, "a single Redis server"),
        Some("cluster") => (Mode::Cluster, "a node of a cluster"),
        Some("sentinel") => (Mode::Sentinel, "a sentinel"),
        _ => return Ok(()),
    };
    if mode == wanted {
        return Ok(());
    }
    Err(address.misconfigured(format_args!("it is {what}; write the URL as {}", mode.url_form())))
}

/// Doesn't quote the server, since an "unknown command" error repeats the password.
fn login_error(address: &Address, login: &Login, error: &Complaint) -> StoreError {
    let place = match login.mode {
        Mode::Sentinel => "?sentinel_password=PASSWORD after the store's URL",
        _ => ":PASSWORD@ or USER:PASSWORD@ before the host in the store's URL",
    };
    let details = error.details();
    match error.code() {
        "NOAUTH" => address.misconfigured(format_args!("it needs a password; write {place}")),
        "DENIED" => address.misconfigured("it is in protected mode; give it a password"),
        "ERR" if details.starts_with("max number of clients") => address.unreachable(details),
        "WRONGPASS" | "ERR" if login.secret().is_some() => address
            .misconfigured(format_args!("it rejects the user or the password; check {place}")),
        code => address.unreachable(format_args!("it answers {code}")),
    }
}
