//! Loads that the application runs.
//!
//! | Module | Job |
//! |---|---|
//! | `terms`, `request` | `SW.LEASE` and `SW.MLEASE`: their options, and their answer |
//! | `held` | Keeps a connection's leases alive, and notices a client that will never end them |
//! | `finish` | The four commands that end a lease |

mod finish;
mod held;
mod request;
mod terms;

pub(super) use self::finish::Finish;
pub(super) use self::held::Leases;
pub(super) use self::request::{Form, Key, LeaseRequest, SharedPlace, find_key};
pub(super) use self::terms::Terms;
