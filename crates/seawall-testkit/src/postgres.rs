//! PostgreSQL, in a directory of its own.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::{Certificates, Daemon, Process, eventually, free_port, unprivileged};

/// A server whose superuser is `postgres`, with the password [`Postgres::PASSWORD`].
pub struct Postgres {
    daemon: Daemon,
    directory: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "sesame";

    pub async fn start() -> Self {
        Self::launch(None).await
    }

    /// Accepts connections with TLS and without.
    pub async fn with_tls(certificates: &Certificates) -> Self {
        Self::launch(Some(certificates)).await
    }

    /// With `wal_level = logical`, which following needs.
    pub async fn with_logical_wal() -> Self {
        let mut server = Self::start().await;
        server.run("ALTER SYSTEM SET wal_level = logical").await;
        server.restart().await;
        server
    }

    /// A standby that streams from this server, and that it knows as `standby`.
    pub async fn standby(&self) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let folder = directory.path();
        let mut copy = Command::new(program("pg_basebackup"));
        copy.args(["-D", "data", "-R", "--checkpoint=fast", "--no-sync", "-d"]);
        copy.arg(format!("{}?application_name=standby", self.url()));
        Process::spawn(unprivileged(&mut copy, folder)).succeed().await;
        let mut command = Command::new(program("postgres"));
        command.args(["-D", "data", "-p", &port.to_string(), "-k"]).arg(folder);
        unprivileged(&mut command, folder);
        let server = Self { daemon: Daemon::start(command, port).await, directory };
        server.await_ready().await;
        server
    }

    async fn launch(certificates: Option<&Certificates>) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let folder = directory.path();
        fs::write(folder.join("password"), Self::PASSWORD).unwrap();
        let mut settings = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{}'\n",
            folder.display()
        );
        // Memory that is mapped, not named, doesn't outlive a killed server.
        settings += "fsync = off\ndynamic_shared_memory_type = mmap\nmax_connections = 200\n";
        if let Some(certificates) = certificates {
            fs::copy(&certificates.cert, folder.join("cert.pem")).unwrap();
            fs::copy(&certificates.key, folder.join("key.pem")).unwrap();
            fs::set_permissions(folder.join("key.pem"), fs::Permissions::from_mode(0o600)).unwrap();
            settings += "ssl = on\nssl_cert_file = '../cert.pem'\nssl_key_file = '../key.pem'\n";
        }
        let mut initdb = Command::new(program("initdb"));
        initdb.args(["-D", "data", "-U", "postgres", "--pwfile=password", "-A", "scram-sha-256"]);
        initdb.args(["-E", "UTF8", "--locale=C", "--no-sync"]).env("TZ", "UTC");
        Process::spawn(unprivileged(&mut initdb, folder)).succeed().await;
        fs::write(folder.join("data/postgresql.auto.conf"), settings).unwrap();

        let mut command = Command::new(program("postgres"));
        unprivileged(command.args(["-D", "data"]), folder);
        let server = Self { daemon: Daemon::start(command, port).await, directory };
        server.await_ready().await;
        server
    }

    pub fn port(&self) -> u16 {
        self.daemon.port()
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres:{}@127.0.0.1:{}/postgres", Self::PASSWORD, self.port())
    }

    pub fn socket_folder(&self) -> &Path {
        self.directory.path()
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.daemon.process
    }

    /// A new connection, as the superuser.
    pub async fn client(&self) -> Client {
        let (client, socket) = tokio_postgres::connect(&self.url(), NoTls).await.unwrap();
        tokio::spawn(socket);
        client
    }

    /// Runs statements, and gives the first column of their rows. NULL is empty.
    pub async fn run(&self, sql: &str) -> Vec<String> {
        let messages = self
            .client()
            .await
            .simple_query(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        messages.into_iter().filter_map(first).collect()
    }

    /// Ends every connection and stops, keeping the data.
    pub async fn stop(&mut self) {
        self.daemon.stop("INT").await;
    }

    /// Stops as in a crash, with no checkpoint and no goodbye to its standbys.
    pub async fn crash(&mut self) {
        self.daemon.stop("QUIT").await;
    }

    /// Sends a signal, such as `STOP`, to the server and to each of its children.
    pub fn signal_all(&mut self, name: &str) {
        self.process().signal(name);
        let id = self.process().id();
        let script = format!("kill -s {name} $(ps -o pid= --ppid {id})");
        // A child may have ended meanwhile.
        Command::new("sh").args(["-c", &script]).output().unwrap();
    }

    /// Starts again on the same port and data, stopping first if it runs.
    pub async fn restart(&mut self) {
        self.stop().await;
        self.daemon.restart().await;
        self.await_ready().await;
    }

    /// Starts again as a read-only standby, which follows no primary.
    pub async fn become_standby(&mut self) {
        let signal = self.directory.path().join("data/standby.signal");
        fs::write(&signal, "").unwrap();
        chown(signal, Some(self.directory.path().metadata().unwrap().uid()), None).unwrap();
        self.restart().await;
    }

    async fn await_ready(&self) {
        eventually("PostgreSQL lets us in", async || {
            tokio_postgres::connect(&self.url(), NoTls).await.is_ok()
        })
        .await;
    }
}

impl Drop for Postgres {
    /// Its children leave the process group, and a kill would leak its shared memory; so it is
    /// asked to quit.
    fn drop(&mut self) {
        let process = self.process();
        if process.exit_status().is_none() {
            process.thaw();
            process.signal("QUIT");
            for _ in 0..200 {
                if process.exit_status().is_some() {
                    break;
                }
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        }
    }
}

/// Debian keeps the server's programs off the path, in a folder for each version.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap_or(name.into())
}
