//! Reads what MySQL or MariaDB says of its settings, the user's grants and the followed tables.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::cascade::ForeignKey;
use super::{Flavor, one_row};
use crate::Failure;
use crate::follow::Subject;
use crate::follow::source::answer_in_time;
use crate::follow::subject::split_name;
use crate::sql::Dialect;
use crate::sql::mysql::Primary;

pub(super) struct Catalog {
    pub flavor: Flavor,
    /// As `GRANT` takes it.
    pub user: String,
    database: String,
    pub settings: BTreeMap<String, String>,
    pub may_read_log: bool,
    pub may_see_position: bool,
    /// The schemas that alone are logged, and those that aren't.
    log_filters: [String; 2],
    /// The followed tables, and all that cascade to them. The error is why one can't be read.
    tables: BTreeMap<TableName, Result<Table, String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TableName {
    pub schema: String,
    pub table: String,
}

#[derive(Debug, Default)]
pub(super) struct Table {
    pub is_view: bool,
    pub columns: Vec<TableColumn>,
    pub primary_key: Vec<String>,
    /// Only those that change this table's rows when their parent changes.
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Debug)]
pub(super) struct TableColumn {
    pub name: String,
    /// Such as `int`.
    pub data_type: String,
    /// Such as `int(10) unsigned`.
    pub full_type: String,
    pub character_set: String,
    pub octets: usize,
}

impl TableName {
    /// A plan's name for it. Case is ignored, as some servers do.
    pub fn in_log(&self) -> String {
        format!("{}.{}", self.schema, self.table).to_lowercase()
    }

    pub fn quoted(&self) -> String {
        [&self.schema, &self.table].map(|part| Dialect::MySql.quote(part)).join(".")
    }
}

impl Catalog {
    /// The table that a config means by `name`.
    pub fn resolve(&self, name: &str) -> TableName {
        let mut parts = split_name(name);
        let table = parts.pop().unwrap_or_default();
        TableName { schema: parts.pop().unwrap_or_else(|| self.database.clone()), table }
    }

    pub fn table(&self, name: &TableName) -> Result<&Table, String> {
        let [only, ignored] = &self.log_filters;
        let lists = |list: &str| list.split(',').any(|schema| schema == name.schema);
        if lists(ignored) || !(only.is_empty() || lists(only)) {
            let schema = &name.schema;
            return Err(format!(
                "`binlog_do_db` or `binlog_ignore_db` keeps `{schema}` out of the log"
            ));
        }
        self.tables[name].as_ref().map_err(String::clone)
    }
}

pub(super) async fn read(
    primary: &mut Primary,
    flavor: Flavor,
    show_end: &str,
    subjects: &[Subject],
) -> Result<Catalog, Failure> {
    let [user, database] = one_row(primary, "SELECT CURRENT_USER(), DATABASE()").await?;
    let (name, host) = user.rsplit_once('@').unwrap_or((&user, "%"));
    let end = unless_refused(answer_in_time(primary.rows(show_end)).await)?;
    let log_filters = match end.as_deref() {
        Ok([row]) if row.len() >= 4 => [row[2].clone(), row[3].clone()],
        _ => Default::default(),
    };
    // With roles, this shows what the active ones allow.
    let grants = answer_in_time(primary.rows("SHOW GRANTS")).await?.concat();
    let allows_log = |grant: &String| {
        let privileges = ["REPLICATION SLAVE", "REPLICATION REPLICA", "ALL PRIVILEGES"];
        grant
            .split_once(" ON *.* ")
            .is_some_and(|(it, _)| privileges.iter().any(|p| it.contains(p)))
    };
    let mut catalog = Catalog {
        flavor,
        user: [name, host].map(|part| Dialect::MySql.quote(part)).join("@"),
        database,
        settings: settings(primary, flavor).await?,
        may_read_log: grants.iter().any(allows_log),
        may_see_position: end.is_ok(),
        log_filters,
        tables: BTreeMap::new(),
    };
    let followed = subjects.iter().flat_map(|subject| &subject.tables);
    let mut unread = Vec::from_iter(followed.map(|table| catalog.resolve(&table.name)));
    while let Some(name) = unread.pop() {
        if let Entry::Vacant(entry) = catalog.tables.entry(name) {
            let table = unless_refused(answer_in_time(read_table(primary, entry.key())).await)?;
            let foreign_keys = table.iter().flat_map(|table| &table.foreign_keys);
            unread.extend(foreign_keys.map(|key| key.parent.clone()));
            entry.insert(table);
        }
    }
    Ok(catalog)
}

/// The server's settings that following depends on.
pub(super) async fn settings(
    primary: &mut Primary,
    flavor: Flavor,
) -> Result<BTreeMap<String, String>, Failure> {
    let own = match flavor {
        Flavor::MySql => "gtid_mode",
        Flavor::MariaDb => "log_bin_compress",
    };
    let names = ["log_bin", "binlog_format", "binlog_row_image", "binlog_row_metadata", own];
    let sql = format!("SELECT {}", names.map(|name| format!("@@global.{name}")).join(", "));
    let values = one_row::<5>(primary, &sql).await.map_err(|failure| {
        failure.in_connecting("following needs MySQL 8.0 or MariaDB 10.5, or later")
    })?;
    let plain = |value: String| match value.as_str() {
        "0" => "OFF".to_owned(),
        "1" => "ON".to_owned(),
        _ => value,
    };
    Ok(names.map(str::to_owned).into_iter().zip(values.map(plain)).collect())
}

async fn read_table(primary: &mut Primary, name: &TableName) -> Result<Table, Failure> {
    let (schema, table) = (literal(&name.schema), literal(&name.table));
    let this = format!("table_schema = {schema} AND table_name = {table}");
    let sql = format!("SELECT table_type FROM information_schema.tables WHERE {this}");
    match primary.rows(&sql).await?.concat().pop() {
        Some(kind) if kind.ends_with("VIEW") => {
            return Ok(Table { is_view: true, ..Table::default() });
        }
        Some(_) => {}
        None => {
            let name = name.quoted();
            return Err(Failure::Mistake(format!(
                "there is no table {name} that the user may read"
            )));
        }
    }
    let sql = format!(
        "SELECT column_name, data_type, column_type, character_set_name, character_octet_length
         FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"
    );
    let columns = primary.rows(&sql).await?.into_iter().filter_map(|row| {
        let [name, data_type, full_type, character_set, octets] = row.try_into().ok()?;
        Some(TableColumn {
            name,
            data_type,
            full_type,
            character_set,
            octets: octets.parse().unwrap_or(0),
        })
    });
    let columns = columns.collect();
    let sql = format!(
        "SELECT column_name FROM information_schema.statistics
         WHERE {this} AND index_name = 'PRIMARY' ORDER BY seq_in_index"
    );
    let primary_key = primary.rows(&sql).await?.concat();
    // MariaDB's `information_schema` hides foreign keys from a user who may only read.
    let definition = primary.rows(&format!("SHOW CREATE TABLE {}", name.quoted())).await?;
    let definition = definition.concat().pop().unwrap_or_default();
    let foreign_keys = definition.lines().filter_map(|line| ForeignKey::parse(line, &name.schema));
    Ok(Table { is_view: false, columns, primary_key, foreign_keys: foreign_keys.collect() })
}

/// Sets the server's refusal apart from a failure to reach it.
fn unless_refused<T>(answer: Result<T, Failure>) -> Result<Result<T, String>, Failure> {
    match answer {
        Err(failure) if failure.is_passing() => Err(failure),
        answer => Ok(answer.map_err(|failure| failure.to_string())),
    }
}

/// `text` as a string in SQL. The session's `sql_mode` is empty.
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}
