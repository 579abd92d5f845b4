//! PgBouncer in transaction mode.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::setup::system_program;
use crate::{Postgres, Process, free_port, unprivileged};

/// A pooler that never resets a server connection, so state that a client leaves there shows.
pub struct PgBouncer {
    _process: Process,
    port: u16,
    _directory: TempDir,
}

impl PgBouncer {
    /// Shares `pool_size` connections to `postgres` among all its clients.
    pub async fn start(postgres: &Postgres, pool_size: usize) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = {pool_size}\n",
            postgres.port()
        );
        fs::write(directory.path().join("pgbouncer.ini"), settings).unwrap();
        fs::write(
            directory.path().join("users"),
            format!("\"postgres\" \"{}\"\n", Postgres::PASSWORD),
        )
        .unwrap();
        let mut command = Command::new(system_program("pgbouncer"));
        let mut process =
            Process::spawn(unprivileged(command.arg("pgbouncer.ini"), directory.path()));
        process.await_port(port).await;
        Self { _process: process, port, _directory: directory }
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/postgres", Postgres::PASSWORD, self.port)
    }
}
