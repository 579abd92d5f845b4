//! PostgreSQL, directly or through a pooler. It makes the JSON itself.
//!
//! Each statement goes out together with its own read-only transaction, in one round trip. Nothing
//! is prepared under a name or set for the session, so any server connection of a pooler will do.

mod cancel;
mod catalog;
mod connect;
mod password;
mod primary;
mod replication;
mod row_security;
mod settings;
mod sql;

use std::error::Error;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
pub(super) use catalog::{TABLES, describe, is_view};
use futures_util::future::{BoxFuture, MaybeDone};
use futures_util::{FutureExt, TryStreamExt};
pub(crate) use primary::{Primary, literal};
pub(crate) use replication::Replication;
pub(super) use row_security::{check_emptiness, check_row_security};
use seawall::url::Url;
pub(super) use sql::batch;
use tokio_postgres::Client;
use tokio_postgres::error::{DbError, Severity, SqlState};
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_util::task::AbortOnDropHandle;

use self::cancel::cancel;
use self::connect::{Connector, Peer, Session};
use super::dialect::nested;
use super::statement::{Parameter, Rows, Shape, Statement};
use crate::Failure;
use crate::address::Remote;

/// The settings keep floats and bytes exact, whatever the server's defaults are.
const BEGIN: &str =
    "BEGIN READ ONLY; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex";

#[derive(Clone)]
pub struct Driver {
    connector: Arc<Connector>,
    /// [`BEGIN`], and the URL's search path.
    begin: Arc<str>,
}

impl Driver {
    pub(super) fn new(remote: &Remote<Url>) -> Result<Self, String> {
        let connector = Connector::new(remote)?;
        let begin = match &connector.settings.search_path {
            Some(path) => {
                format!("{BEGIN}; SELECT set_config('search_path', {}, true)", literal(path))
            }
            None => BEGIN.to_owned(),
        };
        Ok(Self { connector: Arc::new(connector), begin: begin.into() })
    }

    pub(super) async fn connect(&self) -> Result<Connection, Failure> {
        let Session { client, task, peer, .. } = self.connector.connect().await?;
        let (client, driver) = (Arc::new(client), self.clone());
        Ok(Connection { client, task, peer, driver, begun: MaybeDone::Gone })
    }
}

pub(super) struct Connection {
    client: Arc<Client>,
    task: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
    peer: Peer,
    driver: Driver,
    /// The answer to the latest `BEGIN`, kept here so that it outlives a load that is dropped.
    begun: MaybeDone<BoxFuture<'static, Result<(), tokio_postgres::Error>>>,
}

impl Connection {
    pub(super) async fn run(&mut self, statement: &Statement, rows: &Rows) -> Result<(), Failure> {
        let (client, begin) = (self.client.clone(), self.driver.begin.clone());
        self.begun = MaybeDone::Future(async move { client.batch_execute(&begin).await }.boxed());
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
            (Err(error), Err(_)) | (Ok(()), Err(error)) => Err(failure(&error).into_unreachable()),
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
            Shape::Object | Shape::Columns | Shape::Parameters => {
                &format!("SELECT row_to_json(q.*)::text FROM {} q", nested(&statement.sql))
            }
            Shape::Text | Shape::TextThenObject { .. } => &statement.sql,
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

    pub(super) async fn answers_ping(&mut self) -> bool {
        self.client.check_connection().await.is_ok()
    }

    pub(super) async fn close(self) {
        drop(self.client);
        let _ = self.task.await;
    }

    /// Cancels until the connection answers again, since a cancellation between statements does
    /// nothing. The connection stays open meanwhile: a pooler finds the query through it.
    pub(super) async fn stop(mut self) {
        let mut answered = pin!(self.client.check_connection());
        loop {
            let _ =
                cancel(&self.client.cancel_token(), &self.peer, &self.driver.connector.tls).await;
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
