//! The verbs of the `seawall` binary, one to a module.
