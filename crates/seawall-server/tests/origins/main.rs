//! The config, origins and routes, and the commands `check`, `init` and `warm`.

mod commands;
mod config;
mod databases;
mod filters;
mod http;
mod manual;
mod mysql;
mod postgres;
mod routes;
mod sqlite;
mod support;
