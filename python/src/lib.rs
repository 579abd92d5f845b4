//! The native half of the `seawall` Python package. `seawall/_native.pyi` is its typed reference.
//!
//! Two rules shape it:
//!
//! - The engine's thread never takes the GIL, so leases are renewed whatever Python is doing.
//!   It reaches Python only by ringing a [`bell::Bell`].
//! - A forked child never touches its parent's engine. See [`process`].

mod bell;
mod cache;
mod errors;
mod hit;
mod inbox;
mod key;
mod lease;
mod operation;
mod options;
mod process;
mod value;
mod wall;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::bell::Bell;
    #[pymodule_export]
    use crate::cache::Cache;
    #[pymodule_export]
    use crate::errors::{SetupError, StoreUnavailable, Unavailable, Undecodable};
    #[pymodule_export]
    use crate::hit::{Caution, Function};
    #[pymodule_export]
    use crate::inbox::{Scan, open_inbox, take_messages};
    #[pymodule_export]
    use crate::key::join_key;
    #[pymodule_export]
    use crate::lease::Lease;
    #[pymodule_export]
    use crate::operation::{Finished, Operation, gather};
    #[pymodule_export]
    use crate::process::forks;
    #[pymodule_export]
    use crate::wall::{Origin, Wall, shut_down_all};

    #[pymodule_export]
    const MAX_KEY_LEN: usize = seawall::MAX_KEY_LEN;
    #[pymodule_export]
    const MAX_VALUE_LEN: usize = seawall::MAX_VALUE_LEN;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::process::count_forks()?;
        module.add("MISSING", crate::value::missing(module.py()))
    }
}
