//! The verbs of the `seawall` binary, one to a module.

pub mod check;
pub mod demo;
pub mod init;
pub mod serve;
pub mod warm;
