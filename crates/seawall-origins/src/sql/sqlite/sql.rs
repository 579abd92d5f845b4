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

pub(in crate::sql) fn batch(plan: &Plan, keys: &[Vec<Parameter>]) -> Statement {
    let Plan { table, output, order, .. } = plan;
    // Rounding the number up leaves few statements to prepare. NULL matches no row.
    let (count, width) = (keys.len().next_power_of_two(), plan.keys.len());
    let mut parameters = keys.concat();
    parameters.resize(count * width, Parameter::Null);

    let marker = |number: usize, part: usize| format!("?{}", number * width + part + 1);
    let row =
        |number| format!("({number}, {})", list((0..width).map(|part| marker(number, part)), ", "));
    let mut keys = format!("VALUES {}", list((0..count).map(row), ", "));
    let (names, mut condition) = (list(plan.list_columns(), ", "), plan.condition());
    let mut narrowed = Vec::new();
    for (part, (column, name)) in plan.key_columns().zip(plan.list_columns()).enumerate() {
        let mut values: Vec<_> = (0..count).map(|number| marker(number, part)).collect();
        if matches!(plan.keys[part].class, Class::Untyped(_)) {
            // It may hold a number as text, so each key is listed in that form too.
            let others = plan
                .list_columns()
                .map(|other| if other == name { format!("{name} || ''") } else { other });
            keys = format!(
                "WITH k(seawall_n, {names}) AS ({keys}) \
                 SELECT * FROM k UNION SELECT seawall_n, {} FROM k",
                list(others, ", ")
            );
            values.extend((0..count).map(|number| format!("{} || ''", marker(number, part))));
            // A view's CAST converts the key, and then both forms would find one row.
            condition += &format!(" AND (typeof({column}) = 'text') = (typeof(k.{name}) = 'text')");
        }
        narrowed.push(format!("{column} IN ({})", values.join(", ")));
    }
    // The join implies the WHERE, but only in that form does it reach inside a view.
    let sql = format!(
        "WITH seawall_keys(seawall_n, {names}) AS ({keys}) \
         SELECT k.seawall_n, {output} FROM seawall_keys k JOIN {table} t ON {condition} \
         WHERE {} {order}",
        narrowed.join(" AND ")
    );
    Statement { sql, parameters, shape: Shape::NumberedObject }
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

    let columns =
        names.into_iter().zip(columns).enumerate().map(|(position, (name, mut column))| {
            let collation = match cell(&mut answers, position).as_str() {
                "00" => Collation::Exact,
                "10" => Collation::AsciiCaseless,
                _ => Collation::Loose,
            };
            Column {
                name,
                class: class(&cell(&mut column, 1).to_ascii_uppercase(), collation),
                cast: String::new(),
            }
        });
    Ok(columns.collect())
}

/// Follows SQLite's rules of affinity, in their order.
fn class(declared: &str, collation: Collation) -> Class {
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    if has(&["INT"]) {
        Class::Integer { unsigned: false }
    } else if has(&["CHAR", "CLOB", "TEXT", "UUID", "GUID"]) {
        Class::Text(collation)
    } else if has(&["BLOB"]) {
        Class::Bytes
    } else if matches!(declared, "" | "ANY") {
        Class::Untyped(collation)
    } else if has(&["NUM", "DEC"]) {
        Class::Decimal { digits: None }
    } else {
        Class::Other
    }
}
