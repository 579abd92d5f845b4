//! The verbs of the `seawall` binary, one to a module.

pub mod check;
pub mod init;
pub mod warm;
