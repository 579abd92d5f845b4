//! Reads some of a table's real rows through their own keys, which shows what its schema can't.

use std::collections::BTreeSet;
use std::time::Duration;

use seawall::MAX_KEY_LEN;

use super::dialect::list;
use super::json::RowsPerKey;
use super::plan::{Blamed, Plan};
use super::statement::{Row, Shape, Statement};
use super::{Dialect, Table, postgres, spelling};
use crate::Failure;
use crate::template::Kind;

const SAMPLE_SIZE: usize = 1000;

/// With `many`, each key may bring much of the table.
const SAMPLE_SIZE_WITH_MANY: usize = 100;

/// Bounds the memory that large rows take.
const KEYS_IN_BATCH: usize = 50;

const TIMEOUT: Duration = Duration::from_secs(10);

/// A view may take minutes to give any rows without a key, and still serve each key fast. So it is
/// no failure if time runs out, here or in the database.
pub(super) async fn check(table: &Table) -> Result<Option<usize>, Blamed> {
    match tokio::time::timeout(TIMEOUT, read_through_keys(table)).await {
        Err(_) | Ok(Err((_, Failure::Busy(_)))) => Ok(None),
        Ok(rows) => rows.map(Some),
    }
}

/// The number of rows whose keys were tried.
async fn read_through_keys(table: &Table) -> Result<usize, Blamed> {
    let plan = table.plan().await?;
    let size = match table.rows_per_key {
        RowsPerKey::One => SAMPLE_SIZE,
        RowsPerKey::Many => SAMPLE_SIZE_WITH_MANY,
    };
    let cells = list(plan.spelled_key_columns(), ", ");
    let select = format!("SELECT {cells} FROM {} t LIMIT {size}", plan.table);
    let select = Statement::new(select, Shape::Text);
    let in_table = |failure| ("table", failure);
    let mut rows = table.database.all(select.clone()).await.map_err(in_table)?;
    if rows.is_empty() && plan.dialect == Dialect::Postgres {
        postgres::check_emptiness(&table.database, &select).await.map_err(in_table)?;
    }
    // No key asks for NULL.
    rows.retain(|row| row.iter().all(Option::is_some));

    let in_key = |problem| ("key", Failure::Data(problem));
    let keys = rows.iter().map(|row| own_key(table, &plan, row).map_err(in_key));
    let keys = Vec::from_iter(keys.collect::<Result<BTreeSet<_>, _>>()?);
    for keys in keys.chunks(KEYS_IN_BATCH) {
        let loaded = table.load(keys).await.map_err(|failure| ("key", failure))?;
        for (key, found) in keys.iter().zip(loaded) {
            if !found.is_some_and(|found| found.own_keys.is_empty() || found.own_keys.contains(key))
            {
                return Err(in_key(format!(
                    "a row has the key {key:?}, and that key doesn't find it; \
                     take the type out of the placeholder, or use a `query`"
                )));
            }
        }
    }
    Ok(rows.len())
}

/// The key of a row with these cells, or the reason why it has none.
fn own_key(table: &Table, plan: &Plan, row: &Row) -> Result<String, String> {
    match spelling::keys(&table.key, &plan.keys, row).into_iter().next() {
        Some(key) if key.len() <= MAX_KEY_LEN => Ok(key),
        Some(_) => {
            Err(format!("a row's key is longer than {MAX_KEY_LEN} bytes; use other columns"))
        }
        None => {
            let mut parts = table.key.placeholders().zip(row.iter().flatten());
            let unfit =
                parts.find(|(placeholder, cell)| placeholder.kind.canonical(cell).is_none());
            Err(unfit.map_or_else(String::new, |(placeholder, cell)| {
                let wider = if cell.contains(':') { Kind::Rest } else { Kind::Text };
                format!(
                    "a row has {cell:?}, which `{}` doesn't take, so no key finds it; write `{}`",
                    placeholder.kind.placeholder(&placeholder.name),
                    wider.placeholder(&placeholder.name)
                )
            }))
        }
    }
}
