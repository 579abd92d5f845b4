//! MariaDB or MySQL, in a directory of its own.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};
use tempfile::TempDir;

use crate::setup::system_program;
use crate::{Certificates, Daemon, Process, eventually, free_port, unprivileged};

/// Where `scripts/test` installs MySQL. The server runs as `nobody`, who may not be let into a
/// checkout or a home folder.
const INSTALLED_MYSQLD: &str = "/opt/seawall-mysql-8.4/bin/mysqld";

/// The two servers that speak MySQL's protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavor {
    MariaDb,
    /// MySQL 8.4, or the `mysqld` that `SEAWALL_TEST_MYSQL` names.
    MySql,
}

/// What differs in starting the two servers.
struct Setup {
    server: PathBuf,
    installer: PathBuf,
    install_flags: &'static [&'static str],
    settings: &'static str,
    without_tls: &'static str,
}

impl Flavor {
    fn setup(self) -> Setup {
        match self {
            Self::MariaDb => Setup {
                server: system_program("mariadbd"),
                installer: "mariadb-install-db".into(),
                install_flags: &["--skip-test-db", "--skip-name-resolve"],
                settings: "debug-no-sync",
                without_tls: "skip-ssl\n",
            },
            Self::MySql => {
                let mysqld = env::var_os("SEAWALL_TEST_MYSQL").unwrap_or(INSTALLED_MYSQLD.into());
                Setup {
                    server: mysqld.clone().into(),
                    installer: mysqld.into(),
                    install_flags: &["--initialize-insecure"],
                    settings: "mysqlx = 0\nskip-log-bin\ninnodb-doublewrite = 0",
                    without_tls: "tls-version = ''\n",
                }
            }
        }
    }
}

/// A server with the database `shop`. The user `app` may do anything, with the password
/// [`MySql::PASSWORD`].
pub struct MySql {
    flavor: Flavor,
    daemon: Daemon,
    directory: TempDir,
}

impl MySql {
    pub const PASSWORD: &str = "sesame";

    pub async fn start(flavor: Flavor) -> Self {
        Self::launch(flavor, None, flavor.setup().without_tls).await
    }

    /// With a binlog, and otherwise the default settings. Each has an id of its own.
    pub async fn with_binlog(flavor: Flavor) -> Self {
        let (without_tls, id) = (flavor.setup().without_tls, free_port());
        let settings =
            format!("{without_tls}log-bin = binlog\nserver-id = {id}\nsync-binlog = 0\n");
        Self::launch(flavor, None, &(settings + "log-slave-updates\nrelay-log = relay\n")).await
    }

    /// Adds to the config file, for the next start.
    pub fn configure(&self, settings: &str) {
        let file = self.directory.path().join("my.cnf");
        fs::write(&file, fs::read_to_string(&file).unwrap() + settings + "\n").unwrap();
    }

    /// Accepts connections with TLS and without.
    pub async fn with_tls(flavor: Flavor, certificates: &Certificates) -> Self {
        Self::launch(flavor, Some(certificates), "").await
    }

    /// MySQL with the certificates that it makes for itself, in `data` beside its socket.
    pub async fn with_generated_certificates() -> Self {
        Self::launch(Flavor::MySql, None, "").await
    }

    async fn launch(flavor: Flavor, certificates: Option<&Certificates>, more: &str) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let (folder, path) = (directory.path(), directory.path().display());
        let setup = flavor.setup();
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
             {}\n",
            setup.settings
        );
        if let Some(certificates) = certificates {
            fs::copy(&certificates.cert, folder.join("cert.pem")).unwrap();
            fs::copy(&certificates.key, folder.join("key.pem")).unwrap();
            settings += &format!("ssl-cert = {path}/cert.pem\nssl-key = {path}/key.pem\n");
        }
        settings += more;
        fs::write(folder.join("my.cnf"), settings).unwrap();
        let accounts = format!(
            "CREATE DATABASE IF NOT EXISTS shop CHARACTER SET utf8mb4;
             CREATE USER IF NOT EXISTS app IDENTIFIED BY '{}';
             GRANT ALL ON *.* TO app WITH GRANT OPTION;\n",
            Self::PASSWORD
        );
        fs::write(folder.join("accounts.sql"), accounts).unwrap();
        let mut install = Command::new(setup.installer);
        install.arg(format!("--defaults-file={path}/my.cnf")).args(setup.install_flags);
        Process::spawn(unprivileged(&mut install, folder)).succeed().await;

        let mut command = Command::new(setup.server);
        command.arg(format!("--defaults-file={path}/my.cnf"));
        unprivileged(command.arg(format!("--init-file={path}/accounts.sql")), folder);
        let server = Self { flavor, daemon: Daemon::start(command, port).await, directory };
        server.await_ready().await;
        server
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn port(&self) -> u16 {
        self.daemon.port()
    }

    pub fn url(&self) -> String {
        format!("mysql://app:{}@127.0.0.1:{}/shop", Self::PASSWORD, self.port())
    }

    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("socket")
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.daemon.process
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
        self.daemon.stop("TERM").await;
    }

    /// Starts again on the same port and data, stopping first if it runs.
    pub async fn restart(&mut self) {
        self.stop().await;
        self.daemon.restart().await;
        self.await_ready().await;
    }

    async fn connect(&self) -> mysql_async::Result<Conn> {
        Conn::from_url(format!("{}?prefer_socket=false", self.url())).await
    }

    async fn await_ready(&self) {
        eventually("the database lets us in", async || self.connect().await.is_ok()).await;
    }
}
