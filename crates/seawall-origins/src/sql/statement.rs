//! What goes to a driver, and what comes back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::mpsc;

/// One query, with its parameters.
#[derive(Debug, Clone)]
pub(super) struct Statement {
    pub sql: String,
    pub parameters: Vec<Parameter>,
    pub shape: Shape,
}

impl Statement {
    pub(super) fn new(sql: impl Into<String>, shape: Shape) -> Self {
        Self { sql: sql.into(), parameters: Vec::new(), shape }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Parameter {
    Null,
    Int(i128),
    /// Sent as text to a database that reads a number from that.
    Decimal(String),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Parameter {
    /// As PostgreSQL reads it.
    pub(super) fn text(&self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Int(number) => Some(number.to_string()),
            Self::Float(number) => Some(number.to_string()),
            Self::Decimal(text) | Self::Text(text) => Some(text.clone()),
            Self::Bytes(bytes) => Some(format!("\\x{}", hex::encode(bytes))),
        }
    }
}

/// What a driver makes of a statement's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    /// Each column as text.
    Text,
    /// One cell: the row as a JSON object. This is the shape of SQL that a user wrote.
    Object,
    /// So many columns as text, and then one cell with the others as a JSON object.
    TextThenObject { text_cells: usize },
    /// The statement is checked but not run. SQLite and MySQL give the name and type of each
    /// column, and MySQL its scale.
    Columns,
    /// As `Columns`, but of its parameters. Only MySQL has this.
    Parameters,
}

pub(super) type Row = Vec<Option<String>>;

/// Takes the text out of a row's cell. NULL is empty.
pub(super) fn cell(row: &mut Row, position: usize) -> String {
    row.get_mut(position).and_then(Option::take).unwrap_or_default()
}

/// Where a driver sends rows. It waits while the reader is behind, which bounds a scan's memory.
#[derive(Clone)]
pub(super) struct Rows {
    sender: mpsc::Sender<Row>,
    begun: Arc<AtomicBool>,
}

impl Rows {
    pub(super) fn channel() -> (Self, mpsc::Receiver<Row>) {
        let (sender, receiver) = mpsc::channel(64);
        (Self { sender, begun: Arc::default() }, receiver)
    }

    pub(super) async fn send(&self, row: Row) {
        self.begun.store(true, Ordering::Relaxed);
        // A reader that leaves drops the driver's future too.
        let _ = self.sender.send(row).await;
    }

    pub(super) fn has_begun(&self) -> bool {
        self.begun.load(Ordering::Relaxed)
    }
}
