//! The `seawall` binary as its users meet it: over loopback, through real clients, and by signals.

mod budget;
mod catch_all;
mod clients;
mod command_line;
mod databases;
mod dependencies;
mod heartbeats;
mod http;
mod leases;
mod lifecycle;
mod limits;
mod logs;
mod memory;
mod parser;
mod pipelines;
mod protocol;
mod security;
mod set_values;
mod support;
mod unix_socket;
