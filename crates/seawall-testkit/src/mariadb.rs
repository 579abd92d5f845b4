//! MariaDB, in a directory of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use tempfile::TempDir;

use crate::setup::system_program;
use crate::{Certificates, Process, eventually, free_port, unprivileged};

/// A server with the database `shop`. The user `app` may do anything, with the password
/// [`MariaDb::PASSWORD`].
pub struct MariaDb {
    process: Process,
    port: u16,
    directory: TempDir,
}

impl MariaDb {
    pub const PASSWORD: &str = "sesame";

    pub async fn start() -> Self {
        Self::launch(None).await
    }

    /// Accepts connections with TLS and without.
    pub async fn with_tls(certificates: &Certificates) -> Self {
        Self::launch(Some(certificates)).await
    }

    async fn launch(certificates: Option<&Certificates>) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let (folder, path) = (directory.path(), directory.path().display());
        let mut settings = format!(
            "[mysqld]
             datadir = {path}/data
             tmpdir = {path}
             socket = {path}/socket
             pid-file = {path}/pid
             port = {port}
             bind-address = 127.0.0.1
             skip-name-resolve
             character-set-server = utf8mb4
             innodb-log-file-size = 8M
             innodb-buffer-pool-size = 32M
             innodb-flush-method = nosync
             innodb-use-native-aio = 0
             debug-no-sync\n"
        );
        if let Some(certificates) = certificates {
            fs::copy(&certificates.cert, folder.join("cert.pem")).unwrap();
            fs::copy(&certificates.key, folder.join("key.pem")).unwrap();
            settings += &format!("ssl-cert = {path}/cert.pem\nssl-key = {path}/key.pem\n");
        } else {
            settings += "skip-ssl\n";
        }
        fs::write(folder.join("my.cnf"), settings).unwrap();
        let accounts = format!(
            "CREATE DATABASE IF NOT EXISTS shop;\nGRANT ALL ON *.* TO app IDENTIFIED BY '{}' \
             WITH GRANT OPTION;\n",
            Self::PASSWORD
        );
        fs::write(folder.join("accounts.sql"), accounts).unwrap();
        let mut install = Command::new("mariadb-install-db");
        install
            .arg(format!("--defaults-file={path}/my.cnf"))
            .args(["--skip-test-db", "--skip-name-resolve"]);
        Process::spawn(unprivileged(&mut install, folder)).succeed().await;

        let mut server = Self { process: spawn(folder), port, directory };
        server.await_ready().await;
        server
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("mysql://app:{}@127.0.0.1:{}/shop", Self::PASSWORD, self.port)
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// Runs statements, and gives the first column of the first one's rows. NULL is empty.
    pub async fn run(&self, sql: &str) -> Vec<String> {
        let run = async {
            let mut connection = self.connect().await?;
            let mut result = connection.query_iter(sql).await?;
            let rows: Vec<Row> = result.collect().await?;
            result.drop_result().await?;
            connection.disconnect().await.map(|()| rows)
        };
        let rows = run.await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        rows.iter()
            .map(|row| row.get::<Option<String>, _>(0).flatten().unwrap_or_default())
            .collect()
    }

    /// Ends every connection and stops, keeping the data.
    pub async fn stop(&mut self) {
        if self.process.exit_status().is_none() {
            self.process.signal("TERM");
            eventually("MariaDB stops", async || self.process.exit_status().is_some()).await;
        }
    }

    /// Starts again on the same port and data, stopping first if it runs.
    pub async fn restart(&mut self) {
        self.stop().await;
        self.process = spawn(self.directory.path());
        self.await_ready().await;
    }

    async fn connect(&self) -> mysql_async::Result<Conn> {
        Conn::from_url(format!("{}?prefer_socket=false", self.url())).await
    }

    async fn await_ready(&mut self) {
        self.process.await_port(self.port).await;
        eventually("MariaDB lets us in", async || self.connect().await.is_ok()).await;
    }
}

fn spawn(folder: &Path) -> Process {
    let mut command = Command::new(system_program("mariadbd"));
    command.arg(format!("--defaults-file={}/my.cnf", folder.display()));
    command.arg(format!("--init-file={}/accounts.sql", folder.display()));
    Process::spawn(unprivileged(&mut command, folder))
}
