//! What a look at the database's catalog gives: the tables to watch, and what is not set up.

use std::collections::HashMap;
use std::fmt::Display;

use super::Subject;
use crate::sql::{Class, Column};

#[derive(Default)]
pub(super) struct Plan {
    /// By the name that the log has for a table.
    pub watches: HashMap<String, Vec<Watch>>,
    /// For each subject, a text that changes whenever its values may have changed with no row in the
    /// log to show it, as after `ALTER TABLE`.
    pub shapes: Vec<String>,
    /// For each subject, the lower-case names by which a logged statement would show that it touches
    /// the subject: its tables, and `SCHEMA.*` for their schemas. Only a binlog has statements.
    pub names: Vec<Vec<String>>,
    pub readiness: Readiness,
}

/// What the changes to one table mean for one subject.
#[derive(Debug, Clone)]
pub(super) struct Watch {
    pub subject: usize,
    /// `None` if a change clears the subject.
    pub key: Option<Key>,
    pub heeds: Heeds,
}

/// The columns that give a row's key.
#[derive(Debug, Clone)]
pub(super) struct Key {
    pub columns: Vec<Column>,
    /// One for each column.
    pub formats: Vec<Format>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Heeds {
    Everything,
    /// These two are for the parent of a foreign key, whose cascades a binlog leaves out.
    Deletes,
    UpdatesOf(Vec<String>),
}

/// How the log gives a column's values, where that differs from how a row's JSON spells them.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Format {
    Text,
    Number,
    Bytes {
        /// The length that a binlog's value must be filled up to, with zeros.
        padded_to: usize,
    },
    Bool,
    Date,
    Timestamp,
    /// The rest are a binlog's alone.
    Integer {
        bits: u32,
        unsigned: bool,
    },
    Latin1,
    /// Some other character set, of which only the ASCII letters are understood.
    Ascii,
    Uuid,
    Enum(Vec<String>),
}

impl Key {
    pub fn new(parts: impl IntoIterator<Item = (String, Format)>) -> Self {
        let column = |(name, format): (String, Format)| {
            let class = match format {
                Format::Number => Class::Decimal { digits: None },
                Format::Bytes { .. } => Class::Bytes,
                _ => Class::Text(crate::sql::Collation::Exact),
            };
            (Column::named(name, class), format)
        };
        let (columns, formats) = parts.into_iter().map(column).unzip();
        Self { columns, formats }
    }
}

/// What keeps a database from being followed, and how to mend it.
#[derive(Debug, Clone, Default)]
pub struct Readiness {
    pub problems: Vec<Problem>,
    /// Statements for an administrator to run, in this order.
    pub sql: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    /// The position of the subject that can't be followed. `None` if none can.
    pub subject: Option<usize>,
    pub text: String,
    /// The route reads a table that its `follow` leaves out, which no SQL mends.
    pub is_omission: bool,
}

impl Readiness {
    pub(super) fn block_all(&mut self, text: impl Display) {
        self.add(Problem { subject: None, text: text.to_string(), is_omission: false });
    }

    pub(super) fn block(&mut self, subject: usize, text: impl Display) {
        self.add(Problem { subject: Some(subject), text: text.to_string(), is_omission: false });
    }

    pub(super) fn add(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub(super) fn mend_with(&mut self, sql: impl Display) {
        let sql = format!("{sql};");
        if !self.sql.contains(&sql) {
            self.sql.push(sql);
        }
    }

    pub fn blocks(&self, subject: usize) -> bool {
        self.problems.iter().any(|problem| problem.subject.is_none_or(|other| other == subject))
    }

    /// The problems that keep every subject from being followed, as one text.
    pub(super) fn blocker_of_all(&self) -> Option<String> {
        let blockers = self.problems.iter().filter(|problem| problem.subject.is_none());
        let texts = Vec::from_iter(blockers.map(|problem| problem.text.as_str()));
        (!texts.is_empty()).then(|| texts.join("; "))
    }
}

impl Problem {
    /// The text, after the name of its subject.
    pub fn describe(&self, subjects: &[Subject]) -> String {
        match self.subject {
            Some(subject) => format!("for {}, {}", subjects[subject].label(), self.text),
            None => self.text.clone(),
        }
    }
}

/// The position of the column that `name` means, as a route's placeholder would find it.
pub(super) fn find_column<'a>(
    columns: impl Iterator<Item = &'a String>,
    table: &str,
    name: &str,
) -> Result<usize, String> {
    let columns = Vec::from_iter(columns.map(|name| Column::named(name.clone(), Class::Other)));
    let found = Column::find(&columns, name).map_err(|problem| format!("in {table}, {problem}"))?;
    Ok(columns.iter().position(|column| column.name == found.name).unwrap_or_default())
}
