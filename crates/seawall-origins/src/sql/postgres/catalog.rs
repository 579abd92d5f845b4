//! What PostgreSQL tells of its tables and columns.

use std::sync::Arc;

use crate::Failure;
use crate::sql::dialect::{list, null_row};
use crate::sql::statement::{Parameter, Shape, Statement, cell};
use crate::sql::{Class, Collation, Column, Database, Dialect};

/// The schema unless it is on the search path, the table, and each column of its primary key.
pub(in crate::sql) const TABLES: &str = "
    SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname::text END,
        c.relname::text, a.attname::text
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_constraint p ON p.conrelid = c.oid AND p.contype = 'p'
    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (p.conkey)
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
      AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ORDER BY 1, 2, array_position(p.conkey, a.attnum)";

/// In `pg_type.typtype`.
const ENUM: &str = "e";

const TYPES_WITH_COLONS: &[&str] =
    &["time", "timetz", "timestamp", "timestamptz", "tsrange", "tstzrange", "macaddr", "macaddr8"];

/// `table` is quoted.
pub(in crate::sql) async fn is_view(
    database: &Arc<Database>,
    table: &str,
) -> Result<bool, Failure> {
    let sql = "SELECT 'view' FROM pg_class WHERE oid = to_regclass($1) AND relkind = 'v'".into();
    let parameters = vec![Parameter::Text(table.to_owned())];
    Ok(!database.all(Statement { sql, parameters, shape: Shape::Text }).await?.is_empty())
}

pub(in crate::sql) async fn describe(
    database: &Arc<Database>,
    select: &str,
) -> Result<Vec<Column>, Failure> {
    let row = null_row(select);
    let sql = format!("SELECT json_object_keys(row_to_json(r.*)) FROM (SELECT q.* FROM {row}) r");
    let names = database.all(Statement::new(sql, Shape::Text)).await?;
    let names: Vec<_> = names.into_iter().map(|mut row| cell(&mut row, 0)).collect();
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let facts = names.iter().enumerate().map(|(position, name)| {
        let column = format!("q.{}", Dialect::Postgres.quote(name));
        format!("({position}, pg_typeof({column})::oid, pg_collation_for({column}::text))")
    });
    let facts = list(facts, ", ");
    // A domain compares as the type beneath it. Arrays, records and shapes are compound, as is
    // whatever has a JSON form of its own.
    let sql = format!(
        "WITH RECURSIVE facts(place, kind, collated) AS (
             SELECT v.* FROM {row}, LATERAL (VALUES {facts}) v
             UNION ALL
             SELECT place, typbasetype, collated
             FROM facts JOIN pg_type ON oid = kind WHERE typtype = 'd'
         )
         SELECT format_type(t.oid, -1), t.typname::text, t.typtype::text, c.collisdeterministic::text,
             (t.typcategory IN ('A', 'C', 'G') OR t.typname IN ('json', 'jsonb') OR EXISTS (
                 SELECT FROM pg_cast WHERE castsource = t.oid AND casttarget = 'json'::regtype
             ))::text
         FROM facts JOIN pg_type t ON t.oid = kind
         LEFT JOIN pg_collation c ON c.oid = collated::regcollation
         WHERE t.typtype <> 'd' ORDER BY place"
    );
    let facts = database.all(Statement::new(sql, Shape::Text)).await?;
    let mut columns = Vec::new();
    for (name, mut facts) in names.into_iter().zip(facts) {
        let [cast, type_name, type_kind, deterministic, compound] =
            std::array::from_fn(|position| cell(&mut facts, position));
        let class = match type_name.as_str() {
            "int2" | "int4" | "int8" => Class::Integer { unsigned: false },
            "numeric" => Class::Decimal { digits: None },
            "uuid" => Class::Uuid,
            "text" | "varchar" if deterministic == "true" => Class::Text(Collation::Exact),
            "text" | "varchar" | "bpchar" => Class::Text(Collation::Loose),
            "citext" => Class::Text(citext_collation(database).await?),
            "bytea" => Class::Bytes,
            _ if compound == "true" => Class::Compound,
            _ if type_kind == ENUM => Class::Text(Collation::Exact),
            _ => Class::Other,
        };
        // The widest integer compares with them all, and stays right when the column is widened.
        let cast = if matches!(class, Class::Integer { .. }) { "bigint".to_owned() } else { cast };
        let always_has_colons = TYPES_WITH_COLONS.contains(&type_name.as_str());
        columns.push(Column { name, class, always_has_colons, cast });
    }
    Ok(columns)
}

/// `citext` ignores what `lower` changes in the database's locale.
async fn citext_collation(database: &Arc<Database>) -> Result<Collation, Failure> {
    let lowered = match database.all(Statement::new("SELECT lower('IÉ')", Shape::Text)).await {
        Ok(rows) => cell(&mut rows.concat(), 0),
        // The database's encoding lacks that letter.
        Err(Failure::Data(_)) => return Ok(Collation::Loose),
        Err(failure) => return Err(failure),
    };
    Ok(match lowered.as_str() {
        "iÉ" => Collation::AsciiCaseless,
        _ if lowered.starts_with('i') => Collation::Loose,
        _ => Collation::Turkish,
    })
}
