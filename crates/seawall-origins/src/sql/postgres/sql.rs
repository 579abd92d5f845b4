//! PostgreSQL's query for a batch of keys.

use crate::sql::dialect::list;
use crate::sql::plan::Plan;
use crate::sql::statement::Parameter;

/// Each part of the keys goes as one array, so the text is the same for any number of keys.
pub(in crate::sql) fn batch(plan: &Plan, lookups: &[Vec<Parameter>]) -> (String, Vec<Parameter>) {
    let Plan { table, input, output, order, .. } = plan;
    let arrays =
        plan.keys.iter().zip(1..).map(|(key, number)| format!("${number}::{}[]", key.cast));
    let (arrays, condition) = (list(arrays, ", "), plan.condition());
    // A table is narrowed when a subquery picks the keys' rows before they are joined with the keys.
    let is_narrowed = plan.keys.len() == 1 || plan.is_view;
    // That subquery gives only the columns in `input`, since the user may be granted no others. The
    // order may use more, so the subquery ranks the rows.
    let is_ranked = is_narrowed && !order.is_empty() && input != "t.*";
    let (rank, order) = if is_ranked {
        (format!(", row_number() OVER ({order}\n) AS seawall_rank"), "ORDER BY t.seawall_rank")
    } else {
        (String::new(), order.as_str())
    };
    // PostgreSQL pushes a WHERE into a view with a GROUP BY, but not a join's condition. OFFSET
    // stops it from merging the subquery into the join.
    let narrowed = |to: &str| format!("(SELECT {input}{rank} FROM {table} t WHERE {to} OFFSET 0)");
    let rows = match &plan.key_columns().collect::<Vec<_>>()[..] {
        // One pass over the index.
        [column] => narrowed(&format!("{column} = ANY ({arrays})")),
        // ANY on each column would fetch every combination of the keys' parts.
        _ if plan.is_view => format!("LATERAL {}", narrowed(&condition)),
        // LATERAL would scan a table without an index once for each key.
        _ => table.clone(),
    };
    let object = if output == "t.*" || (output == input && is_narrowed && !is_ranked) {
        "row_to_json(t.*)".to_owned()
    } else {
        format!("(SELECT row_to_json(r.*) FROM (SELECT {output}) r)")
    };
    let (names, own_key) = (list(plan.list_columns(), ", "), plan.own_key_cells());
    let sql = format!(
        "SELECT (k.seawall_n - 1)::text AS seawall_n, {own_key}{object}::text AS seawall_row \
         FROM unnest({arrays}) WITH ORDINALITY k({names}, seawall_n) JOIN {rows} t ON \
         {condition} {order}"
    );
    let parameters = (0..plan.keys.len())
        .map(|part| array(lookups.iter().map(|values| &values[part])))
        .collect();
    (sql, parameters)
}

fn array<'a>(items: impl Iterator<Item = &'a Parameter>) -> Parameter {
    let items = items.map(|item| match (item, item.text()) {
        (_, None) => "NULL".to_owned(),
        (Parameter::Int(_), Some(number)) => number,
        (_, Some(text)) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
    });
    Parameter::Text(format!("{{{}}}", list(items, ",")))
}
