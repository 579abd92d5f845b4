//! The config, origins and routes, and the commands `check`, `init` and `warm`.

mod commands;
mod config;
mod databases;
mod failover;
mod filters;
mod http;
mod logins;
mod manual;
mod mysql;
mod neighbors;
mod postgres;
mod routes;
mod sqlite;
mod support;
