//! A cache that protects its database.

mod clock;
#[doc(hidden)]
pub mod store;
