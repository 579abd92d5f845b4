//! Chooses a table's key and columns, and tries them as `seawall check` would.

use std::sync::Arc;

use seawall_origins::Failure;
use seawall_origins::sql::{
    Class, Column, Database, KeyList, ListPurpose, RowsPerKey, Table, TableName, TableSettings,
};
use seawall_origins::template::{Kind, Template};

use super::secrets::looks_secret;

pub(super) struct Route {
    pub key: Template,
    pub columns: Vec<String>,
    /// The columns that are left out.
    pub secret_columns: Vec<String>,
    /// Whether its keys are compared exactly enough for a filter.
    pub can_filter: bool,
}

pub(super) enum NoRoute {
    /// The end of a sentence about the table.
    Because(String),
    Unreachable(Failure),
}

impl From<&str> for NoRoute {
    fn from(reason: &str) -> Self {
        Self::Because(reason.to_owned())
    }
}

impl From<Failure> for NoRoute {
    fn from(failure: Failure) -> Self {
        if failure.is_passing() {
            Self::Unreachable(failure)
        } else {
            Self::Because(failure.to_string())
        }
    }
}

impl Route {
    /// The first key under which the table's rows are found. Each begins with `name`.
    pub(super) async fn choose(
        database: &Arc<Database>,
        name: &str,
        table: &TableName,
    ) -> Result<Self, NoRoute> {
        if table.key.is_empty() {
            return Err("it has no primary key".into());
        }
        let all = database.columns(&table.name).await?;
        let key_columns =
            table.key.iter().map(|part| all.iter().find(|column| column.name == *part));
        let key_columns: Vec<_> =
            key_columns.collect::<Option<_>>().ok_or("its primary key can't be read")?;
        if key_columns.iter().filter(|column| column.always_has_colons).count() > 1 {
            return Err(
                "two columns of its primary key hold `:`, so no key tells them apart".into()
            );
        }
        let names = all.iter().map(|column| column.name.clone());
        let (secret_columns, columns): (_, Vec<_>) = names.partition(|name| looks_secret(name));
        if columns.is_empty() {
            return Err("each of its columns looks like a secret".into());
        }
        let settings = TableSettings {
            name: table.name.clone(),
            columns: Some(columns.clone()),
            order_by: None,
        };

        for kinds in candidates(&key_columns) {
            let key = template(name, &table.key, &kinds)
                .ok_or("the name of its primary key can't be a placeholder")?;
            let trial = Table::new(database.clone(), &key, &settings, RowsPerKey::One);
            trial.check().await.map_err(|(_, failure)| failure)?;
            match trial.check_sample().await {
                Ok(_) => {
                    let table = Some(Arc::new(trial));
                    let keys =
                        KeyList::new(database.clone(), &key, None, table, ListPurpose::Filter);
                    let can_filter = keys.check().await.is_ok();
                    return Ok(Self { key, columns, secret_columns, can_filter });
                }
                // This message would quote a row, which has no place in a config.
                Err((_, Failure::Data(_))) => {}
                Err((_, failure)) => return Err(failure.into()),
            }
        }
        Err("some of its rows can't be read through any key".into())
    }
}

/// The placeholders' types to try, best first.
///
/// Only one placeholder can take `:`, so each column that may hold one gets a turn. Then the same is
/// tried with text for numbers, since SQLite lets any column hold text, and PostgreSQL has `NaN`.
fn candidates(columns: &[&Column]) -> Vec<Vec<Kind>> {
    let typed = Vec::from_iter(columns.iter().map(|column| match column.class {
        Class::Integer { .. } => Kind::Int,
        Class::Decimal { .. } => Kind::Decimal,
        Class::Uuid => Kind::Uuid,
        _ => Kind::Text,
    }));
    let mut candidates = Vec::new();
    for kinds in [typed, vec![Kind::Text; columns.len()]] {
        let mut turns =
            Vec::from_iter((0..kinds.len()).rev().filter(|at| kinds[*at] == Kind::Text));
        if let Some(only) = columns.iter().position(|column| column.always_has_colons) {
            turns = vec![only];
        }
        // An address or a time is likelier to hold one than text is.
        turns.sort_by_key(|at| columns[*at].class != Class::Other);
        if turns.is_empty() {
            candidates.push(kinds.clone());
        }
        for at in turns {
            let mut kinds = kinds.clone();
            kinds[at] = Kind::Rest;
            candidates.push(kinds);
        }
    }
    candidates
}

/// `None` if a column's name doesn't survive as a placeholder's.
fn template(head: &str, columns: &[String], kinds: &[Kind]) -> Option<Template> {
    let parts =
        columns.iter().zip(kinds).map(|(name, kind)| format!(":{}", kind.placeholder(name)));
    let key = Template::parse(&format!("{head}{}", String::from_iter(parts))).ok()?;
    let is_faithful = key.placeholders().map(|placeholder| &placeholder.name).eq(columns);
    is_faithful.then_some(key)
}
