//! The SQL that Seawall writes for SQLite.

use std::sync::Arc;

use crate::Failure;
use crate::sql::dialect::{list, nested};
use crate::sql::plan::Plan;
use crate::sql::statement::{Parameter, Shape, Statement, cell};
use crate::sql::{Class, Collation, Column, Database, Dialect};

/// No schema, the table, and each column of its primary key.
pub(in crate::sql) const TABLES: &str = "
    SELECT '', t.name, c.name
    FROM pragma_table_list t
    LEFT JOIN pragma_table_info(CASE t.type WHEN 'table' THEN t.name END) c ON c.pk > 0
    WHERE t.schema = 'main' AND t.type <> 'shadow' AND t.name NOT GLOB 'sqlite_*'
    ORDER BY t.name, c.pk";

pub(in crate::sql) fn batch(plan: &Plan, lookups: &[Vec<Parameter>]) -> (String, Vec<Parameter>) {
    let Plan { table, output, order, .. } = plan;
    // Rounding the number up leaves few statements to prepare. NULL matches no row.
    let (count, width) = (lookups.len().next_power_of_two(), plan.keys.len());
    let mut parameters = lookups.concat();
    parameters.resize(count * width, Parameter::Null);

    let marker = |number: usize, part: usize| format!("?{}", number * width + part + 1);
    let row =
        |number| format!("({number}, {})", list((0..width).map(|part| marker(number, part)), ", "));
    let rows = list((0..count).map(row), ", ");
    let (names, mut condition) = (list(plan.list_columns(), ", "), plan.condition());
    let mut narrowed = Vec::new();
    for (part, (column, name)) in plan.key_columns().zip(plan.list_columns()).enumerate() {
        // A key may be asked for as a number and as text. SQLite would convert one to the other,
        // and then both would find the same row.
        condition += &format!(" AND (typeof({column}) = 'text') = (typeof(k.{name}) = 'text')");
        let markers = list((0..count).map(|number| marker(number, part)), ", ");
        narrowed.push(format!("{column} IN ({markers})"));
    }
    // The join implies the WHERE, but only in that form does it reach inside a view.
    let sql = format!(
        "WITH seawall_keys(seawall_n, {names}) AS (VALUES {rows}) \
         SELECT k.seawall_n, {}{output} FROM seawall_keys k JOIN {table} t ON {condition} \
         WHERE {} {order}",
        plan.own_key_cells(),
        narrowed.join(" AND ")
    );
    (sql, parameters)
}

/// The columns of `table`, which is quoted.
///
/// A column may have a collation that only the application defines. SQLite reads such a column,
/// but not from a subquery, which [`describe`] needs. So then each column is described alone.
pub(in crate::sql) async fn describe_table(
    database: &Arc<Database>,
    table: &str,
) -> Result<Vec<Column>, Failure> {
    let all = format!("SELECT * FROM {table}");
    match describe(database, &all).await {
        Err(Failure::Mistake(_)) => {}
        outcome => return outcome,
    }
    let mut columns = Vec::new();
    for mut row in database.all(Statement::new(all, Shape::Columns)).await? {
        let name = cell(&mut row, 0);
        let alone = format!("SELECT t.{} FROM {table} t", Dialect::Sqlite.quote(&name));
        match describe(database, &alone).await {
            Err(Failure::Mistake(_)) => {
                columns.push(column(name, &cell(&mut row, 1), Collation::Loose))
            }
            described => columns.extend(described?),
        }
    }
    Ok(columns)
}

pub(in crate::sql) async fn describe(
    database: &Arc<Database>,
    select: &str,
) -> Result<Vec<Column>, Failure> {
    let select = format!("SELECT * FROM {} LIMIT 0", nested(select));
    let mut columns = database.all(Statement::new(&select, Shape::Columns)).await?;
    let names: Vec<_> = columns.iter_mut().map(|column| cell(column, 0)).collect();

    // SQLite doesn't tell a collation, so each column is given the value 'A' and asked what that
    // equals.
    let questions = names
        .iter()
        .map(|name| Dialect::Sqlite.quote(name))
        .map(|name| format!("({name} = 'a') || ({name} = 'A ')"));
    let values = vec!["'A'"; names.len()].join(", ");
    let sql = format!(
        "SELECT {} FROM (SELECT * FROM ({select}) UNION ALL SELECT {values})",
        list(questions, ", ")
    );
    let mut answers = database.all(Statement::new(sql, Shape::Text)).await?.concat();

    let columns = names.into_iter().zip(columns).enumerate().map(|(position, (name, mut row))| {
        let collation = match cell(&mut answers, position).as_str() {
            "00" => Collation::Exact,
            "10" => Collation::AsciiCaseless,
            _ => Collation::Loose,
        };
        column(name, &cell(&mut row, 1), collation)
    });
    Ok(columns.collect())
}

fn column(name: String, declared_type: &str, collation: Collation) -> Column {
    let class = class(&declared_type.to_ascii_uppercase(), collation);
    Column { name, class, always_has_colons: false, cast: String::new() }
}

/// Follows SQLite's rules of affinity, in their order.
fn class(declared: &str, collation: Collation) -> Class {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    if has(&["INT"]) {
        Class::Integer { unsigned: false }
    } else if has(&["CHAR", "CLOB", "TEXT"]) {
        Class::Text(collation)
    } else if matches!(declared, "" | "ANY") || has(&["BLOB", "UUID", "GUID"]) {
        Class::Untyped(collation)
    } else if has(&["NUM", "DEC"]) {
        Class::Decimal { digits: None }
    } else {
        Class::Other
    }
}
