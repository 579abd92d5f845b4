//! PostgreSQL, directly or through a pooler. It makes the JSON itself.
//!
//! Each statement goes out together with its own read-only transaction, in one round trip. Nothing
//! is prepared under a name or set for the session, so any server connection of a pooler will do.

mod cancel;
mod catalog;
mod sql;

use std::error::Error;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
pub(super) use catalog::{TABLES, describe, is_view};
use futures_util::future::{BoxFuture, MaybeDone};
use futures_util::{FutureExt, TryStreamExt};
pub(super) use sql::batch;
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use url::Position;

use super::dialect::nested;
use super::statement::{Parameter, Rows, Shape, Statement};
use crate::address::Remote;
use crate::failure::with_causes;
use crate::tls::Mode;
use crate::{Failure, KEEPALIVE};

/// The settings keep floats and bytes exact, whatever the server's defaults are.
const BEGIN: &str =
    "BEGIN READ ONLY; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex";

#[derive(Clone)]
pub struct Driver {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Driver {
    pub(super) fn new(remote: &Remote) -> Result<Self, String> {
        // The driver ends the credentials at the first `@`, wherever that is.
        let (address, rest) =
            (&remote.url[..Position::BeforePath], &remote.url[Position::BeforePath..]);
        let url = format!("{address}{}", rest.replace('@', "%40"));
        let mut config: Config = url.parse().map_err(|error| {
            format!(
                "{}; write it like \"postgres://user:${{PASSWORD}}@host:5432/name\"",
                with_causes(&error)
            )
        })?;
        config.keepalives_idle(KEEPALIVE).ssl_mode(match remote.tls.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::NoVerify | Mode::Verify => SslMode::Require,
        });
        if config.get_application_name().is_none() {
            config.application_name("seawall");
        }
        Ok(Self { config, tls: MakeRustlsConnect::new(remote.tls.client_config()?) })
    }

    pub(super) async fn connect(&self) -> Result<Connection, Failure> {
        let (client, socket) =
            self.config.connect(self.tls.clone()).await.map_err(|error| connect_failure(&error))?;
        Ok(Connection {
            client: Arc::new(client),
            socket: tokio::spawn(socket),
            driver: self.clone(),
            begun: MaybeDone::Gone,
        })
    }
}

pub(super) struct Connection {
    client: Arc<Client>,
    socket: JoinHandle<Result<(), tokio_postgres::Error>>,
    driver: Driver,
    /// The answer to the latest `BEGIN`, kept here so that it outlives a load that is dropped.
    begun: MaybeDone<BoxFuture<'static, Result<(), tokio_postgres::Error>>>,
}

impl Connection {
    pub(super) async fn run(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let client = self.client.clone();
        self.begun = MaybeDone::Future(async move { client.batch_execute(BEGIN).await }.boxed());
        // The first poll of each sends it, in this order.
        let ((), read, ended) = tokio::join!(
            biased;
            &mut self.begun,
            Self::read(&self.client, statement, rows),
            self.client.batch_execute("ROLLBACK"),
        );
        let begun = Pin::new(&mut self.begun).take_output().unwrap_or(Ok(()));
        match (begun.and(read), ended) {
            (outcome, Ok(())) => outcome.map_err(|error| failure(&error)),
            (Err(error), Err(_)) | (Ok(()), Err(error)) => {
                Err(Failure::Unreachable(failure(&error).to_string()))
            }
        }
    }

    async fn read(
        client: &Client,
        statement: &Statement,
        rows: &Rows,
    ) -> Result<(), tokio_postgres::Error> {
        // Every result is text, because another type could make the client prepare a named
        // statement to look it up.
        let sql = match statement.shape {
            Shape::Object | Shape::Columns => {
                &format!("SELECT row_to_json(q.*)::text FROM {} q", nested(&statement.sql))
            }
            Shape::Text | Shape::NumberedObject => &statement.sql,
        };
        let inferred = Type::new(String::new(), 0, Kind::Pseudo, String::new());
        let parameters = statement.parameters.iter().map(|parameter| (parameter, inferred.clone()));
        let mut result = pin!(client.query_typed_raw(sql, parameters).await?);
        while let Some(row) = result.try_next().await? {
            rows.send(
                (0..row.len()).map(|position| row.try_get(position)).collect::<Result<_, _>>()?,
            )
            .await;
        }
        Ok(())
    }

    /// Cancels until the connection answers again, since a cancellation between statements does
    /// nothing. The connection stays open meanwhile: a pooler finds the query through it.
    pub(super) async fn stop(mut self) {
        let Driver { config, tls } = &self.driver;
        let mut answered = pin!(self.client.check_connection());
        loop {
            cancel::cancel(&self.client.cancel_token(), config, tls).await;
            let has_stopped =
                tokio::time::timeout(Duration::from_millis(200), &mut answered).await.is_ok();
            // No cancellation reaches a query that is queued in a pooler, but hanging up withdraws
            // it.
            let is_queued = (&mut self.begun).now_or_never().is_none();
            if has_stopped || is_queued {
                return;
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

/// Sent as text, which the server reads as whatever type the query needs there.
impl ToSql for Parameter {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        Ok(self.text().map_or(IsNull::Yes, |text| {
            out.extend_from_slice(text.as_bytes());
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

fn connect_failure(error: &tokio_postgres::Error) -> Failure {
    let text =
        error.as_db_error().map_or_else(|| with_causes(error), |error| error.message().to_owned());
    // PgBouncer gives every refusal one code, so its words must tell.
    let refusals = [
        "authentication",
        "no such database",
        "no such user",
        "invalid configuration",
        "SSL required",
    ];
    let is_refusal =
        error.code().is_some_and(|code| matches!(&code.code()[..2], "28" | "3D" | "42"));
    if is_refusal || refusals.iter().any(|words| text.contains(words)) {
        Failure::Barred(format!("{text}; check the user, password and database in the URL"))
    } else if text.contains("does not support TLS") {
        Failure::Barred(format!("{text}; turn TLS on there, or remove `sslmode` and `tls_ca`"))
    } else if error.as_db_error().is_some() {
        Failure::Unreachable(text)
    } else {
        Failure::of_transport(error)
    }
}

fn failure(error: &tokio_postgres::Error) -> Failure {
    let Some(error) = error.as_db_error() else { return Failure::of_transport(error) };
    let text = error.message().to_owned();
    if matches!(error.parsed_severity(), Some(Severity::Fatal | Severity::Panic)) {
        return Failure::Unreachable(text);
    }
    match error.code().code().get(..2).unwrap_or_default() {
        "22" | "23" | "42" | "54" if is_about_a_parameter(error) => Failure::ImpossibleKey(text),
        "21" | "22" | "23" | "2F" | "38" | "39" | "54" | "P0" => Failure::Data(text),
        "08" => Failure::Unreachable(text),
        "25" if *error.code() != SqlState::READ_ONLY_SQL_TRANSACTION => Failure::Busy(text),
        // An unfilled materialized view, and the code that extensions give for any bad input.
        "55" | "XX" if matches!(error.code().code(), "55000" | "XX000") => Failure::Mistake(text),
        "40" | "53" | "55" | "57" | "58" | "XX" => Failure::Busy(text),
        _ => Failure::Mistake(text),
    }
}

/// Whether it arose in reading a parameter, before the query ran. Only the outermost context tells,
/// so on a server that doesn't speak English such a key fails instead of being absent.
fn is_about_a_parameter(error: &DbError) -> bool {
    let outermost = error.where_().and_then(|context| context.lines().next_back());
    outermost.is_some_and(|context| context.starts_with("unnamed portal parameter $"))
}
