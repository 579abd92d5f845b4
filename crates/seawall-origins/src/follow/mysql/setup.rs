//! Judges a catalog: what to watch, what is missing, and the SQL that mends it. It does no I/O.

use super::Flavor;
use super::cascade::{Cascade, cascades};
use super::catalog::{Catalog, Table, TableName};
use super::values::format_of;
use crate::follow::plan::{Format, Heeds, Key, Plan, Problem, Readiness, Watch, find_column};
use crate::follow::{KeyColumns, Reads, Subject};

/// The modes that MySQL must pass through, one at a time, to turn GTIDs on while it runs.
const GTID_MODES: [&str; 4] = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];

pub(super) fn plan(catalog: &Catalog, subjects: &[Subject]) -> Plan {
    let mut plan = Plan::default();
    check_server(catalog, &mut plan.readiness);
    for (position, subject) in subjects.iter().enumerate() {
        let mut watches = Vec::new();
        for followed in &subject.tables {
            let name = catalog.resolve(&followed.name);
            if catalog.table(&name).is_ok_and(|table| table.is_view) {
                let text = "a view has no changes of its own; name the tables beneath it, \
                    like `follow = { products = \"id\" }`";
                let (subject, is_omission) = (Some(position), subject.is_route());
                plan.readiness.add(Problem { subject, text: text.into(), is_omission });
            } else if let Err(problem) =
                watch(catalog, position, &name, &followed.columns, &mut watches)
            {
                plan.readiness.block(position, problem);
            }
        }

        let mut names = Vec::from_iter(subject.tables.iter().map(|it| catalog.resolve(&it.name)));
        names.extend(watches.iter().map(|(name, _)| name.clone()));
        if let Reads::Table(view) = &subject.reads {
            names.push(catalog.resolve(view));
        }
        let words = names.iter().flat_map(|it| [it.table.clone(), format!("{}.*", it.schema)]);
        plan.names.push(words.map(|word| word.to_lowercase()).collect());
        plan.shapes.push(format!("{watches:?}"));
        for (name, watch) in watches {
            plan.watches.entry(name.in_log()).or_default().push(watch);
        }
    }
    plan
}

fn check_server(catalog: &Catalog, readiness: &mut Readiness) {
    let (set, lasting) = match catalog.flavor {
        Flavor::MySql => ("SET PERSIST", ""),
        Flavor::MariaDb => ("SET GLOBAL", ", and in the server's config file too"),
    };
    for (name, value) in &catalog.settings {
        let wanted = match name.as_str() {
            "binlog_format" => "ROW",
            "binlog_row_image" | "binlog_row_metadata" => "FULL",
            "log_bin_compress" => "OFF",
            _ => "ON",
        };
        if value == wanted {
            continue;
        } else if name == "log_bin" {
            readiness.block_all(
                "`log_bin` is off; put `log_bin` under [mysqld] in the server's config file, \
                 and restart it",
            );
            continue;
        }
        readiness.block_all(format_args!("`{name}` is {value}, and must be {wanted}{lasting}"));
        if name == "gtid_mode" {
            readiness.mend_with(format_args!("{set} enforce_gtid_consistency = ON"));
            for mode in GTID_MODES.iter().skip_while(|mode| *mode != value).skip(1) {
                readiness.mend_with(format_args!("{set} gtid_mode = {mode}"));
            }
        } else {
            readiness.mend_with(format_args!("{set} {name} = '{wanted}'"));
        }
    }
    for (is_granted, privilege) in [
        (catalog.may_read_log, "REPLICATION SLAVE"),
        (catalog.may_see_position, "REPLICATION CLIENT"),
    ] {
        if !is_granted {
            let user = &catalog.user;
            readiness.block_all(format_args!("the user {user} lacks {privilege}"));
            readiness.mend_with(format_args!("GRANT {privilege} ON *.* TO {user}"));
        }
    }
}

/// Adds the watches of one followed table: its own, and those of the parents that cascade to it.
fn watch(
    catalog: &Catalog,
    subject: usize,
    name: &TableName,
    columns: &KeyColumns,
    watches: &mut Vec<(TableName, Watch)>,
) -> Result<(), String> {
    let table = catalog.table(name)?;
    let key = match columns {
        KeyColumns::Named(columns) => Some(key(name, table, columns)?),
        KeyColumns::PrimaryKey if table.primary_key.is_empty() => None,
        KeyColumns::PrimaryKey => key(name, table, &table.primary_key).ok(),
        KeyColumns::None => None,
    };
    let cascades = cascades(catalog, name)
        .map_err(|problem| format!("a foreign key cascades to {}, but {problem}", name.quoted()));
    watches.push((name.clone(), Watch { subject, key: key.clone(), heeds: Heeds::Everything }));
    for cascade in cascades? {
        let key = key.as_ref().and_then(|key| key_in_parent(catalog, key, &cascade));
        watches.push((cascade.key.parent.clone(), Watch { subject, key, heeds: cascade.heeds }));
    }
    Ok(())
}

fn key(name: &TableName, table: &Table, columns: &[String]) -> Result<Key, String> {
    let mut parts = Vec::new();
    for wanted in columns {
        let all = table.columns.iter().map(|column| &column.name);
        let column = &table.columns[find_column(all, &name.quoted(), wanted)?];
        let format = format_of(column).ok_or_else(|| {
            format!(
                "Seawall can't read a key of the type {} from the binlog; \
                 write `follow = {{ {} = \"*\" }}` to clear the route at each change",
                column.data_type, name.table
            )
        })?;
        parts.push((column.name.clone(), format));
    }
    Ok(Key::new(parts))
}

/// The parent's columns that give the child's key, if the foreign key holds all of that. So deleting
/// a product invalidates its own reviews alone.
fn key_in_parent(catalog: &Catalog, child: &Key, cascade: &Cascade) -> Option<Key> {
    let Cascade { key: foreign, is_direct: true, .. } = cascade else { return None };
    // A child may spell its parent's text in another case.
    if child.formats.iter().any(|it| matches!(it, Format::Text | Format::Latin1 | Format::Ascii)) {
        return None;
    }
    let columns = child.columns.iter().map(|column| {
        let position = foreign.columns.iter().position(|name| *name == column.name)?;
        foreign.parent_columns.get(position).cloned()
    });
    let columns = columns.collect::<Option<Vec<_>>>()?;
    key(&foreign.parent, catalog.table(&foreign.parent).ok()?, &columns).ok()
}
