//! The SQL that Seawall writes for MySQL and MariaDB.

use std::sync::Arc;

use crate::Failure;
use crate::sql::dialect::{list, nested, null_row};
use crate::sql::plan::Plan;
use crate::sql::statement::{Parameter, Shape, Statement, cell};
use crate::sql::{Class, Collation, Column, Database, Dialect};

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

pub(in crate::sql) fn batch(plan: &Plan, keys: &[Vec<Parameter>]) -> Statement {
    let Plan { table, output, order, .. } = plan;
    // Rounding the number up leaves few statements to prepare. NULL fills the list, and the last
    // key fills IN.
    let count = keys.len().next_power_of_two();
    let last = keys.last().cloned().unwrap_or_default();
    let mut parameters = keys.concat();
    parameters.resize(count * plan.keys.len(), Parameter::Null);
    let filled: Vec<_> = keys.iter().chain(std::iter::repeat(&last)).take(count).collect();

    let parts = list(
        plan.keys
            .iter()
            .zip(plan.list_columns())
            .map(|(column, name)| format!("{} AS {name}", column.cast)),
        ", ",
    );
    let rows = list(
        (0..count).map(|number| format!("SELECT {number} AS seawall_n, {parts}")),
        " UNION ALL ",
    );
    // IN refuses a key that the cast would have bent to fit the column's character set.
    let markers = |count| format!("({})", vec!["?"; count].join(", "));
    let among = if plan.is_view {
        // This asks for every combination of the keys' parts, but MySQL takes no other form inside
        // a GROUP BY.
        for part in 0..plan.keys.len() {
            parameters.extend(filled.iter().map(|key| key[part].clone()));
        }
        list(plan.key_columns().map(|column| format!("{column} IN {}", markers(count))), " AND ")
    } else {
        parameters.extend(filled.into_iter().flatten().cloned());
        let tuples = vec![markers(plan.keys.len()); count].join(", ");
        format!("({}) IN ({tuples})", list(plan.key_columns(), ", "))
    };
    let sql = format!(
        "SELECT k.seawall_n, {output} FROM ({rows}) k JOIN {table} t ON {} WHERE {among} {order}",
        plan.condition()
    );
    Statement { sql, parameters, shape: Shape::NumberedObject }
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
            let (class, cast) = match cell(&mut column, 1).as_str() {
                "integer" => (Class::Integer { unsigned: false }, "CAST(? AS SIGNED)".into()),
                "unsigned" => (Class::Integer { unsigned: true }, "CAST(? AS UNSIGNED)".into()),
                "decimal" => {
                    let scale = cell(&mut column, 2).parse().unwrap_or(0).min(MAX_PRECISION);
                    let digits = Some((MAX_PRECISION - scale, scale));
                    (
                        Class::Decimal { digits },
                        format!("CAST(? AS DECIMAL({MAX_PRECISION}, {scale}))"),
                    )
                }
                "uuid" => (Class::Uuid, "CAST(? AS UUID)".into()),
                "bytes" => (Class::Bytes, "?".into()),
                "varbinary" => (Class::Text(Collation::Exact), "CAST(? AS BINARY)".into()),
                "text" => {
                    let cast = format!(
                        "CONVERT(? USING {}) COLLATE {}",
                        quote(&characters),
                        quote(&collation)
                    );
                    (Class::Text(classify(&collation)), cast)
                }
                _ => (Class::Other, "?".into()),
            };
            Column { name, class, cast }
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
