//! SQL databases as origins.
//!
//! A `Table`, a `Query` or a `KeyList` makes a `Statement`; the `Database` runs it on a pooled
//! connection of its driver, and streams the rows. Each driver's folder holds what is particular to
//! that database.
//!
//! `table.rs` tells how a key finds its row, and `spelling.rs` how keys and values map to each other.

mod capitals;
mod column;
mod database;
mod dialect;
mod json;
mod key_list;
mod memo;
pub(crate) mod mysql;
mod operand;
mod order;
mod plan;
mod pool;
pub(crate) mod postgres;
mod query;
mod sample;
mod scan;
mod spelling;
mod spool;
mod sqlite;
mod statement;
mod table;
mod token;

pub use column::{Class, Collation, Column};
pub use database::{Database, TableName};
pub use dialect::Dialect;
pub use json::RowsPerKey;
pub use key_list::{KeyList, ListPurpose};
pub use order::check_order;
pub use plan::Blamed;
pub(crate) use pool::Driver;
pub use query::Query;
pub use scan::parse;
pub(crate) use spelling::keys as row_keys;
pub(crate) use sqlite::Watcher as SqliteWatcher;
pub use table::{Found, Table, TableSettings};
