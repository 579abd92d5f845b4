//! The SQL that Seawall writes for MySQL and MariaDB.

use std::sync::Arc;

use super::values::Family;
use crate::Failure;
use crate::sql::dialect::{list, nested, null_row};
use crate::sql::plan::Plan;
use crate::sql::statement::{Parameter, Shape, Statement, cell};
use crate::sql::{Class, Collation, Column, Database, Dialect};
use crate::template::lower;

/// The most digits of a `DECIMAL`.
const MAX_PRECISION: usize = 65;

/// No schema, the table, and each column of its primary key.
pub(in crate::sql) const TABLES: &str = "
    SELECT '', name, part FROM (
        SELECT table_name AS name, NULL AS part, 0 AS place
        FROM information_schema.tables WHERE table_schema = DATABASE()
        UNION ALL
        SELECT table_name, column_name, seq_in_index
        FROM information_schema.statistics WHERE table_schema = DATABASE() AND index_name = 'PRIMARY'
    ) parts
    ORDER BY CAST(name AS BINARY), place";

/// Starts a SELECT that can ask for any date that a table may hold, such as `0000-00-00`. Each
/// server reads one of these comments, and ignores the other.
const SELECT_ANY_DATE: &str = "/*M! SET STATEMENT sql_mode = 'ALLOW_INVALID_DATES' FOR */ \
    SELECT /*+ SET_VAR(sql_mode = 'ALLOW_INVALID_DATES') */";

pub(in crate::sql) fn batch(plan: &Plan, lookups: &[Vec<Parameter>]) -> (String, Vec<Parameter>) {
    let Plan { table, output, order, .. } = plan;
    // Rounding the number up leaves few statements to prepare. NULL fills the list, and the last
    // lookup fills IN.
    let count = lookups.len().next_power_of_two();
    let last = lookups.last().cloned().unwrap_or_default();
    let mut parameters = lookups.concat();
    parameters.resize(count * plan.keys.len(), Parameter::Null);
    let filled: Vec<_> = lookups.iter().chain(std::iter::repeat(&last)).take(count).collect();

    let parts = plan.keys.iter().zip(plan.list_columns());
    let parts = list(parts.map(|(column, name)| format!("{} AS {name}", column.cast)), ", ");
    let rows = (0..count).map(|number| format!("SELECT {number} AS seawall_n, {parts}"));
    let rows = list(rows, " UNION ALL ");
    let among = if plan.is_view || plan.keys.len() == 1 {
        // With several columns this asks for every combination of the keys' parts, but MySQL takes
        // no other form inside a GROUP BY.
        for part in 0..plan.keys.len() {
            parameters.extend(filled.iter().map(|values| values[part].clone()));
        }
        let columns = plan.key_columns().zip(&plan.keys);
        list(columns.map(|(name, column)| is_among(&name, column, count)), " AND ")
    } else {
        parameters.extend(filled.into_iter().flatten().cloned());
        let tuple = format!("({})", Vec::from_iter(plan.keys.iter().map(marker)).join(", "));
        format!("({}) IN ({})", list(plan.key_columns(), ", "), vec![tuple; count].join(", "))
    };
    let has_date = plan.keys.iter().any(|column| column.class == Class::Date);
    let select = if has_date { SELECT_ANY_DATE } else { "SELECT" };
    let sql = format!(
        "{select} k.seawall_n, {}{output} FROM ({rows}) k JOIN {table} t ON {} WHERE {among} {order}",
        plan.own_key_cells(),
        plan.condition()
    );
    (sql, parameters)
}

/// The condition that `column`, which SQL calls `name`, has one of `count` parameters.
fn is_among(name: &str, column: &Column, count: usize) -> String {
    if column.class == Class::Time {
        // MySQL's IN compares times as text, in which 10:00:00 isn't 10:00:00.0.
        format!("({})", vec![format!("{name} = {}", marker(column)); count].join(" OR "))
    } else {
        format!("{name} IN ({})", vec![marker(column); count].join(", "))
    }
}

/// One parameter to compare with `column`.
fn marker(column: &Column) -> &str {
    match column.class {
        Class::Integer { .. } | Class::Decimal { .. } => "?",
        // Without the cast, MySQL refuses a key that the cast would bend to fit the character set.
        Class::Text(_) => "?",
        _ => &column.cast,
    }
}

/// Those of `capitals` that `column` can hold, and tells from their lower case.
pub(in crate::sql) async fn unfolded_capitals(
    database: &Arc<Database>,
    column: &Column,
    capitals: impl Iterator<Item = char>,
) -> Result<Vec<char>, Failure> {
    let pairs =
        capitals.map(|capital| format!("SELECT '{capital}' AS big, '{}' AS small", lower(capital)));
    let [big, small] = ["big", "small"].map(|letter| column.cast.replace('?', letter));
    let sql = format!(
        "SELECT big FROM ({}) letters \
         WHERE NOT ({big} <=> {small}) AND HEX(CONVERT({big} USING utf8mb4)) = HEX(big)",
        list(pairs, " UNION ALL ")
    );
    let rows = database.all(Statement::new(sql, Shape::Text)).await?;
    Ok(rows.into_iter().filter_map(|mut row| cell(&mut row, 0).pop()).collect())
}

/// `table` is quoted. A view with a dot or backtick in its name passes for a table, at a cost in
/// speed alone.
pub(in crate::sql) async fn is_view(
    database: &Arc<Database>,
    table: &str,
) -> Result<bool, Failure> {
    let sql = "SELECT 'view' FROM information_schema.tables
        WHERE table_name = ? AND table_schema = coalesce(?, DATABASE()) AND table_type = 'VIEW'";
    let names = table.rsplit('.').map(|name| Parameter::Text(name.replace('`', "")));
    let parameters = names.chain([Parameter::Null]).take(2).collect();
    let statement = Statement { sql: sql.into(), parameters, shape: Shape::Text };
    Ok(!database.all(statement).await?.is_empty())
}

pub(in crate::sql) async fn describe(
    database: &Arc<Database>,
    select: &str,
) -> Result<Vec<Column>, Failure> {
    let quote = |name: &str| Dialect::MySql.quote(name);
    let sql = format!("SELECT * FROM {} q LIMIT 0", nested(select));
    let mut columns = database.all(Statement::new(sql, Shape::Columns)).await?;
    let names: Vec<_> = columns.iter_mut().map(|column| cell(column, 0)).collect();

    let questions =
        names.iter().map(|name| format!("CHARSET(q.{0}), COLLATION(q.{0})", quote(name)));
    let sql = format!("SELECT {} FROM {}", list(questions, ", "), null_row(select));
    let mut answers = database.all(Statement::new(sql, Shape::Text)).await?.concat();

    let columns =
        names.into_iter().zip(columns).enumerate().map(|(position, (name, mut column))| {
            let (characters, collation) =
                (cell(&mut answers, 2 * position), cell(&mut answers, 2 * position + 1));
            let family = Family::named(&cell(&mut column, 1));
            let cast_as = |sql_type: &str| format!("CAST(? AS {sql_type})");
            let (class, cast) = match family {
                Family::Integer => (Class::Integer { unsigned: false }, cast_as("SIGNED")),
                Family::Unsigned => (Class::Integer { unsigned: true }, cast_as("UNSIGNED")),
                Family::Decimal => {
                    let scale = cell(&mut column, 2).parse().unwrap_or(0).min(MAX_PRECISION);
                    let digits = Some((MAX_PRECISION - scale, scale));
                    (
                        Class::Decimal { digits },
                        cast_as(&format!("DECIMAL({MAX_PRECISION}, {scale})")),
                    )
                }
                Family::Float => (Class::Float, "? + 0e0".into()),
                Family::Double => (Class::Double, "? + 0e0".into()),
                Family::Date | Family::DateTime => (Class::Date, cast_as("DATETIME(6)")),
                // MySQL would read a bare parameter as a date with a time of day.
                Family::Time => (Class::Time, "CAST(CONCAT(?) AS TIME(6))".into()),
                Family::Uuid => (Class::Uuid, cast_as("UUID")),
                Family::Inet4 => (Class::Other, cast_as("INET4")),
                Family::Inet6 => (Class::Other, cast_as("INET6")),
                Family::Bytes => (Class::Bytes, "UNHEX(?)".into()),
                Family::Text => (
                    Class::Text(classify(&collation)),
                    format!(
                        "CONVERT(? USING {}) COLLATE {}",
                        quote(&characters),
                        quote(&collation)
                    ),
                ),
                Family::Compound => (Class::Compound, "?".into()),
            };
            let always_has_colons =
                matches!(family, Family::DateTime | Family::Time | Family::Inet6);
            Column { name, class, always_has_colons, cast }
        });
    Ok(columns.collect())
}

/// Even `utf8mb4_bin` ignores trailing spaces.
fn classify(collation: &str) -> Collation {
    if collation.ends_with("_nopad_bin") || collation.ends_with("_0900_bin") {
        Collation::Exact
    } else if !collation.ends_with("_ci") {
        Collation::Loose
    } else if collation.contains("_turkish_") || collation.contains("_tr_") {
        Collation::Turkish
    } else {
        Collation::Caseless
    }
}
