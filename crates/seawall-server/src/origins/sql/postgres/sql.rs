//! The SQL that Seawall writes for PostgreSQL.

use std::sync::Arc;

use crate::origins::Failure;
use crate::origins::sql::dialect::{list, null_row};
use crate::origins::sql::plan::Plan;
use crate::origins::sql::statement::{Parameter, Shape, Statement, cell};
use crate::origins::sql::{Class, Collation, Column, Database, Dialect};

/// The schema unless it is on the search path, the table, and each column of its primary key.
pub(in crate::origins::sql) const TABLES: &str = "
    SELECT CASE WHEN pg_table_is_visible(c.oid) THEN '' ELSE n.nspname::text END,
        c.relname::text, a.attname::text
    FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_constraint p ON p.conrelid = c.oid AND p.contype = 'p'
    LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = ANY (p.conkey)
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
      AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ORDER BY 1, 2, array_position(p.conkey, a.attnum)";

/// Each part of the keys goes as one array, so the text is the same for any number of keys.
pub(in crate::origins::sql) fn batch(plan: &Plan, keys: &[Vec<Parameter>]) -> Statement {
    let Plan { table, input, output, order, .. } = plan;
    let arrays = list(
        plan.keys.iter().zip(1..).map(|(column, number)| format!("${number}::{}[]", column.cast)),
        ", ",
    );
    let rows = match &plan.key_columns().collect::<Vec<_>>()[..] {
        // One pass over the index, and a condition that reaches inside a view. OFFSET keeps it
        // apart from the join.
        [column] => {
            format!("(SELECT {input} FROM {table} t WHERE {column} = ANY ({arrays}) OFFSET 0)")
        }
        _ => table.clone(),
    };
    let object = if output == input && (output == "t.*" || plan.keys.len() == 1) {
        "row_to_json(t.*)".to_owned()
    } else {
        format!("(SELECT row_to_json(r.*) FROM (SELECT {output}) r)")
    };
    let (names, condition) = (list(plan.list_columns(), ", "), plan.condition());
    let sql = format!(
        "SELECT (k.seawall_n - 1)::text AS seawall_n, {object}::text AS seawall_row \
         FROM unnest({arrays}) WITH ORDINALITY k({names}, seawall_n) JOIN {rows} t ON \
         {condition} {order}"
    );
    let parameters =
        (0..plan.keys.len()).map(|part| array(keys.iter().map(|key| &key[part]))).collect();
    Statement { sql, parameters, shape: Shape::NumberedObject }
}

fn array<'a>(items: impl Iterator<Item = &'a Parameter>) -> Parameter {
    let items = items.map(|item| match item {
        Parameter::Null => "NULL".to_owned(),
        Parameter::Int(number) => number.to_string(),
        Parameter::Text(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
    });
    Parameter::Text(format!("{{{}}}", list(items, ",")))
}

pub(in crate::origins::sql) async fn describe(
    database: &Arc<Database>,
    select: &str,
) -> Result<Vec<Column>, Failure> {
    let row = null_row(select);
    let sql = format!("SELECT json_object_keys(row_to_json(r.*)) FROM (SELECT q.* FROM {row}) r");
    let names = database.all(Statement::new(sql, Shape::Text)).await?;
    let names: Vec<_> = names.into_iter().map(|mut row| cell(&mut row, 0)).collect();
    let facts = names.iter().enumerate().map(|(position, name)| {
        let column = format!("q.{}", Dialect::Postgres.quote(name));
        format!("({position}, pg_typeof({column})::oid, pg_collation_for({column}::text))")
    });
    let facts = list(facts, ", ");
    // A domain compares as the type beneath it.
    let sql = format!(
        "WITH RECURSIVE facts(place, kind, collated) AS (
             SELECT v.* FROM {row}, LATERAL (VALUES {facts}) v
             UNION ALL
             SELECT place, typbasetype, collated
             FROM facts JOIN pg_type ON oid = kind WHERE typtype = 'd'
         )
         SELECT format_type(t.oid, -1), t.typname::text, t.typtype::text, c.collisdeterministic::text
         FROM facts JOIN pg_type t ON t.oid = kind
         LEFT JOIN pg_collation c ON c.oid = collated::regcollation
         WHERE t.typtype <> 'd' ORDER BY place"
    );
    let facts = database.all(Statement::new(sql, Shape::Text)).await?;
    let columns = names.into_iter().zip(facts).map(|(name, mut facts)| {
        let [cast, kind, family, deterministic] =
            std::array::from_fn(|position| cell(&mut facts, position));
        let class = match kind.as_str() {
            "int2" | "int4" | "int8" => Class::Integer { unsigned: false },
            "numeric" => Class::Decimal,
            "uuid" => Class::Uuid,
            "text" | "varchar" if deterministic == "true" => Class::Text(Collation::Exact),
            "text" | "varchar" | "bpchar" => Class::Text(Collation::Loose),
            "citext" => Class::Text(Collation::Caseless),
            "bytea" => Class::Bytes,
            _ if family == "e" => Class::Text(Collation::Exact),
            _ => Class::Other,
        };
        // The widest integer compares with them all, and stays right when the column is widened.
        let cast = if matches!(class, Class::Integer { .. }) { "bigint".to_owned() } else { cast };
        Column { name, class, cast }
    });
    Ok(columns.collect())
}
