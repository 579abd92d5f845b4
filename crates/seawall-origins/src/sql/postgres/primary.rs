//! A connection of its own to the primary, for following its changes.

use std::sync::Arc;

use tokio_postgres::SimpleQueryMessage;

use super::connect::Session;
use super::replication::Replication;
use super::{Driver, failure};
use crate::Failure;

pub(crate) struct Primary {
    session: Session,
    driver: Driver,
    /// What goes before each statement.
    preamble: Arc<str>,
}

impl Driver {
    pub(crate) async fn connect_to_primary(&self) -> Result<Primary, Failure> {
        // Statements that are sent together share a transaction, which ends with them.
        let mut preamble =
            "SET LOCAL transaction_read_only = on; SET LOCAL lock_timeout = 100;".to_owned();
        if let Some(path) = &self.connector.settings.search_path {
            preamble += &format!("SELECT set_config('search_path', {}, true);", literal(path));
        }
        let session = self.connector.connect_to_primary().await?;
        Ok(Primary { session, driver: self.clone(), preamble: preamble.into() })
    }
}

impl Primary {
    /// The rows of the last statement in `sql`. NULL is empty.
    pub(crate) async fn rows(&self, sql: &str) -> Result<Vec<Vec<String>>, Failure> {
        let answer = self.session.client.simple_query(&format!("{}{sql}", self.preamble)).await;
        let mut rows = Vec::new();
        for message in answer.map_err(|error| failure(&error))? {
            match message {
                SimpleQueryMessage::RowDescription(_) => rows.clear(),
                SimpleQueryMessage::Row(row) => rows
                    .push((0..row.len()).map(|at| row.get(at).unwrap_or("").to_owned()).collect()),
                _ => {}
            }
        }
        Ok(rows)
    }

    /// A second connection to the same address, which the server lists as `name`.
    pub(crate) async fn replication(&self, user: &str, name: &str) -> Result<Replication, Failure> {
        Replication::connect(&self.session, &self.driver.connector.plain_tls, user, name).await
    }

    pub(crate) async fn close(self) {
        drop(self.session.client);
        let _ = self.session.task.await;
    }
}

/// `text` as a string in SQL.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
