//! Logs in to a server, and finds out what it can do.

use std::convert::Infallible;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, ProtocolVersion, PushInfo, PushKind,
    RedisConnectionInfo, RedisError, ServerError, Value, cmd,
};

use super::settings::{Login, Mode};
use crate::store::StoreError;
use crate::store::link::Pushes;
use crate::store::net::{Address, Meter};

/// A connection that no task runs yet. It makes progress only inside [`ask`](Self::ask).
pub struct Handshake {
    pub address: Address,
    pub connection: MultiplexedConnection,
    pub driver: BoxFuture<'static, ()>,
    pub meter: Meter,
    pub abilities: Abilities,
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
            let selected = this.ask(cmd("SELECT").arg(login.database)).await;
            if selected.as_ref().is_ok_and(|reply| reply != &Value::Okay)
                || selected.is_err() && !this.abilities.resp3
            {
                let database = login.database;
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
        let mut info = RedisConnectionInfo::default().set_protocol(ProtocolVersion::RESP3);
        if let Some(user) = &login.user {
            info = info.set_username(user);
        }
        if let Some(password) = login.secret() {
            info = info.set_password(password);
        }
        let Ok(mut this) = Self::open(address, login, info, pushes).await? else { return Ok(None) };
        this.abilities.resp3 = true;
        let greeting = this.ask(&hello()).await?;
        check_mode(address, login.mode, &greeting)?;
        if pushes.is_some() {
            let reply = this.ask(cmd("CLIENT").arg("TRACKING").arg("ON")).await;
            let Ok(reply) = reply else { return Ok(None) };
            this.abilities.tracking = reply == Value::Okay;
        }
        this.ping(login).await?;
        Ok(Some(this))
    }

    async fn plain(address: &Address, login: &Login) -> Result<Self, StoreError> {
        let opened = Self::open(address, login, RedisConnectionInfo::default(), None).await?;
        let mut this = opened.map_err(|error| address.unreachable(error))?;
        if let Some(password) = login.secret()
            && let Value::ServerError(error) =
                this.ask(cmd("AUTH").arg(&login.user).arg(password)).await?
        {
            return Err(login_error(address, login, &error));
        }
        this.ping(login).await?;
        Ok(this)
    }

    /// Fails if the server still wants a password, or is loading its data.
    async fn ping(&mut self, login: &Login) -> Result<(), StoreError> {
        match self.ask(&cmd("PING")).await? {
            Value::ServerError(error) if error.code() != "NOPERM" => {
                Err(login_error(&self.address, login, &error))
            }
            _ => Ok(()),
        }
    }

    /// The outer error is the network's, and the inner one the server's.
    async fn open(
        address: &Address,
        login: &Login,
        info: RedisConnectionInfo,
        pushes: Option<&Pushes>,
    ) -> Result<Result<Self, RedisError>, StoreError> {
        let meter = Meter::default();
        let stream = login.transport.open(address, &meter).await?;
        let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
        if let Some(pushes) = pushes.cloned() {
            config = config.set_push_sender(move |push| forward(&pushes, push));
        }
        let info = info.set_skip_set_lib_name();
        let opened = MultiplexedConnection::new_with_config(&info, stream, config).await;
        Ok(opened.map(|(connection, driver)| Self {
            address: address.clone(),
            connection,
            driver: driver.boxed(),
            meter,
            abilities: Abilities::default(),
        }))
    }

    /// After an error the connection must be dropped.
    pub async fn ask(&mut self, command: &Cmd) -> Result<Value, StoreError> {
        let mut reply = std::pin::pin!(self.connection.send_packed_command(command));
        let reply = tokio::select! {
            reply = &mut reply => reply,
            () = &mut self.driver => {
                self.driver = std::future::ready(()).boxed();
                reply.await
            }
        };
        reply.map_err(|error| match error.kind() {
            ErrorKind::Parse => {
                self.address.misconfigured("it doesn't speak Redis; check the port and the scheme")
            }
            _ => self.address.unreachable(error),
        })
    }
}

/// Runs in the connection's task, so a push is heard before any reply that follows it.
fn forward(pushes: &Pushes, push: PushInfo) -> Result<(), Infallible> {
    match (push.kind, push.data.first()) {
        (PushKind::Invalidate, Some(Value::Array(keys))) => keys.iter().for_each(|key| match key {
            Value::BulkString(key) => pushes.changed(key),
            _ => pushes.flushed(),
        }),
        (PushKind::Invalidate, _) => pushes.flushed(),
        _ => {}
    }
    Ok(())
}

/// Any user may send this, and its reply has the server's mode and role.
pub fn hello() -> Cmd {
    cmd("HELLO").arg(3).take()
}

/// One field of the reply to [`hello`].
pub fn field(greeting: &Value, name: &str) -> Option<String> {
    let text = |value| String::from_redis_value_ref(value).ok();
    text(greeting.as_map_iter()?.find(|(key, _)| text(key).as_deref() == Some(name))?.1)
}

fn check_mode(address: &Address, wanted: Mode, greeting: &Value) -> Result<(), StoreError> {
    let (mode, what) = match field(greeting, "mode").as_deref() {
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
fn login_error(address: &Address, login: &Login, error: &ServerError) -> StoreError {
    let place = match login.mode {
        Mode::Sentinel => "?sentinel_password=PASSWORD after the store's URL",
        _ => ":PASSWORD@ or USER:PASSWORD@ before the host in the store's URL",
    };
    let details = error.details().unwrap_or_default();
    match error.code() {
        "NOAUTH" => address.misconfigured(format_args!("it needs a password; write {place}")),
        "DENIED" => address.misconfigured("it is in protected mode; give it a password"),
        "ERR" if details.starts_with("max number of clients") => address.unreachable(details),
        "WRONGPASS" | "ERR" if login.secret().is_some() => address
            .misconfigured(format_args!("it rejects the user or the password; check {place}")),
        code => address.unreachable(format_args!("it answers {code}")),
    }
}
