//! The config, origins and routes, and the commands `check`, `init` and `warm`.

mod aliases;
mod broken_routes;
mod commands;
mod config;
mod databases;
mod failover;
mod filters;
mod following;
mod http;
mod init;
mod key_types;
mod logins;
mod manual;
mod mysql;
mod neighbors;
mod postgres;
mod queries;
mod routes;
mod samples;
mod sqlite;
mod support;
