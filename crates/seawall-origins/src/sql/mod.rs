//! SQL databases as origins.
//!
//! A `Table`, a `Query` or a `KeyList` makes a `Statement`; the `Database` runs it on a pooled
//! connection of its driver, and streams the rows. Each driver's folder holds what is particular to
//! that database.

mod column;
mod database;
mod dialect;
mod json;
mod key_list;
mod mysql;
mod order;
mod plan;
mod pool;
mod postgres;
mod query;
mod scan;
mod spool;
mod sqlite;
mod statement;
mod table;

pub use column::{Class, Collation, Column};
pub use database::{Database, TableName};
pub use dialect::Dialect;
pub use key_list::KeyList;
pub use order::check_order;
pub(crate) use pool::Driver;
pub use query::Query;
pub use scan::parse;
pub use table::{Table, TableSettings};
