//! What a follower keeps fresh, and how it invalidates that.

use seawall::{Cache, Error, MAX_KEY_LEN, Proof, Seawall};

use crate::sql::{Column, row_keys};
use crate::template::{Pattern, Template};

/// A route or a table's row tags, with the tables that it depends on.
#[derive(Debug, Clone, PartialEq)]
pub struct Subject {
    /// The route's name, or the table's.
    pub name: String,
    /// `None` for row tags.
    pub(super) key: Option<Template>,
    pub(super) reads: Reads,
    pub(super) tables: Vec<FollowedTable>,
}

/// What a route's loads read. PostgreSQL can tell which tables that comes to.
#[derive(Debug, Clone, PartialEq)]
pub enum Reads {
    /// A table or a view.
    Table(String),
    Query(Pattern),
    /// The application loads.
    Unknown,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FollowedTable {
    pub name: String,
    pub columns: KeyColumns,
}

/// The columns of a row that give its key.
#[derive(Debug, Clone, PartialEq)]
pub enum KeyColumns {
    /// In the order of the key's placeholders.
    Named(Vec<String>),
    PrimaryKey,
    /// Any change clears the subject.
    None,
}

impl Subject {
    pub fn route(name: &str, key: &Template, reads: Reads, tables: Vec<FollowedTable>) -> Self {
        Self { name: name.to_owned(), key: Some(key.clone()), reads, tables }
    }

    /// A `table` route, whose placeholders are named after its columns.
    pub fn table_route(name: &str, key: &Template, table: &str) -> Self {
        let columns = key.placeholders().map(|placeholder| placeholder.name.clone()).collect();
        let followed = FollowedTable { name: table.into(), columns: KeyColumns::Named(columns) };
        Self::route(name, key, Reads::Table(table.into()), vec![followed])
    }

    pub fn row_tags(table: &str) -> Self {
        let followed = FollowedTable { name: table.into(), columns: KeyColumns::PrimaryKey };
        let name = split_name(table).pop().unwrap_or_default();
        Self { name, key: None, reads: Reads::Unknown, tables: vec![followed] }
    }

    pub fn is_route(&self) -> bool {
        self.key.is_some()
    }

    /// Such as "the route `product`".
    pub fn label(&self) -> String {
        let what = if self.is_route() { "the route" } else { "the row tags of" };
        format!("{what} `{}`", self.name)
    }

    /// The keys or the tag of a row whose key columns have `cells`, as its JSON spells them.
    pub(super) fn keys(&self, columns: &[Column], cells: Vec<Option<String>>) -> Vec<String> {
        let mut keys = match &self.key {
            Some(key) => row_keys(key, columns, &cells),
            None => {
                let parts = Vec::from_iter(cells.into_iter().flatten());
                vec![format!("{}:{}", self.name, parts.join(":"))]
            }
        };
        // Nothing is cached under a longer one, and it would fail the keys that go with it.
        keys.retain(|key| key.len() <= MAX_KEY_LEN);
        keys
    }
}

/// A subject, with the means to invalidate it.
pub struct Target {
    pub(super) subject: Subject,
    /// The same on every server that follows the same entries in the same way.
    pub(super) identity: String,
    pub(super) proof: Proof,
    /// `None` for row tags.
    cache: Option<Cache<String, Vec<u8>>>,
}

impl Target {
    /// `entries` says which entries the cache has, and `proof` is the one that it was built with.
    pub fn route(
        subject: Subject,
        entries: &str,
        cache: Cache<String, Vec<u8>>,
        proof: Proof,
    ) -> Self {
        let key = subject.key.as_ref().map(Template::to_string).unwrap_or_default();
        let identity = format!("route {entries} {key} {:?}", subject.tables);
        Self { subject, identity, proof, cache: Some(cache) }
    }

    pub fn row_tags(subject: Subject, proof: Proof) -> Self {
        Self { identity: format!("tags {:?}", subject.tables), subject, proof, cache: None }
    }

    pub(super) async fn invalidate(
        &self,
        wall: &Seawall,
        mut keys: Vec<String>,
    ) -> Result<(), Error> {
        match &self.cache {
            Some(cache) => cache.invalidate_many(&keys).await,
            None => {
                keys.push(self.subject.name.clone());
                wall.invalidate_tags(keys).await
            }
        }
    }

    pub(super) async fn clear(&self, wall: &Seawall) -> Result<(), Error> {
        match &self.cache {
            Some(cache) => cache.clear().await,
            None => self.invalidate(wall, vec![format!("{}:*", self.subject.name)]).await,
        }
    }
}

/// The parts of `table` or `schema.table`, without the quotes that they may stand in.
pub(super) fn split_name(name: &str) -> Vec<String> {
    let (mut parts, mut part, mut open) = (Vec::new(), String::new(), None);
    let mut letters = name.chars().peekable();
    while let Some(letter) = letters.next() {
        match (letter, open) {
            ('.', None) => parts.push(std::mem::take(&mut part)),
            ('"' | '`', None) => open = Some(letter),
            // A quote that is doubled stands for itself.
            _ if open == Some(letter) && letters.next_if_eq(&letter).is_none() => open = None,
            _ => part.push(letter),
        }
    }
    parts.push(part);
    parts
}
