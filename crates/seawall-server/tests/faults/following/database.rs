//! A primary that is ready to be followed, with a standby that can take its place.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use seawall_testkit::{Flavor, MySql, Postgres, eventually};
use tokio::time::sleep;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Postgres,
    /// Each commit waits for the standby, and is in the log but invisible meanwhile.
    SynchronousPostgres,
    MariaDb,
    MySql,
}

pub enum Database {
    Postgres(Postgres),
    MySql(MySql),
}

impl Database {
    /// The ids from 0 to `rows` have version 1.
    pub async fn start(kind: Kind, rows: usize) -> Self {
        let database = match kind {
            Kind::Postgres | Kind::SynchronousPostgres => {
                Self::Postgres(Postgres::with_logical_wal().await)
            }
            Kind::MariaDb => Self::mysql(Flavor::MariaDb).await,
            Kind::MySql => Self::mysql(Flavor::MySql).await,
        };
        let rows = Vec::from_iter((0..rows).map(|id| format!("({id}, 1)"))).join(", ");
        database.run("CREATE TABLE items (id bigint PRIMARY KEY, version bigint)").await;
        database.run(&format!("INSERT INTO items VALUES {rows}")).await;
        if let Self::Postgres(server) = &database {
            server.run("CREATE PUBLICATION seawall FOR TABLE items").await;
            // Unoptimized, SCRAM logins take so long that some time out.
            let file = server.run("SHOW hba_file").await.remove(0);
            let rules =
                "('host all all 127.0.0.1/32 trust'), ('host replication all 127.0.0.1/32 trust')";
            server
                .run(&format!("COPY (VALUES {rules}) TO '{file}'; SELECT pg_reload_conf()"))
                .await;
        }
        database
    }

    async fn mysql(flavor: Flavor) -> Self {
        let mut server = MySql::with_binlog(flavor).await;
        server.configure("binlog-format = ROW\nbinlog-row-metadata = FULL");
        server
            .run(match flavor {
                Flavor::MariaDb => "RESET MASTER",
                Flavor::MySql => "RESET BINARY LOGS AND GTIDS",
            })
            .await;
        if flavor == Flavor::MySql {
            server.configure("gtid-mode = ON\nenforce-gtid-consistency = ON");
        }
        server.restart().await;
        Self::MySql(server)
    }

    pub async fn run(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Postgres(server) => server.run(sql).await,
            Self::MySql(server) => server.run(sql).await,
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Postgres(server) => server.port(),
            Self::MySql(server) => server.port(),
        }
    }

    /// Its URL, with another port.
    pub fn url_at(&self, port: u16) -> String {
        let url = match self {
            Self::Postgres(server) => server.url(),
            Self::MySql(server) => server.url(),
        };
        url.replace(&format!(":{}/", self.port()), &format!(":{port}/"))
    }

    pub async fn standby(&self, kind: Kind) -> Self {
        match self {
            Self::Postgres(server) => {
                let standby = server.standby().await;
                if kind == Kind::SynchronousPostgres {
                    server.run("ALTER SYSTEM SET synchronous_standby_names = standby").await;
                    server.run("SELECT pg_reload_conf()").await;
                }
                Self::Postgres(standby)
            }
            Self::MySql(server) => {
                let (standby, port) = (Self::mysql(server.flavor()).await, server.port());
                let source = format!(
                    "MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'app',
                     MASTER_PASSWORD = '{}', MASTER_CONNECT_RETRY = 1",
                    MySql::PASSWORD
                );
                let change = match server.flavor() {
                    Flavor::MariaDb => format!("CHANGE MASTER TO {source}"),
                    Flavor::MySql => format!(
                        "CHANGE REPLICATION SOURCE TO {}, GET_SOURCE_PUBLIC_KEY = 1,
                         SOURCE_AUTO_POSITION = 1, SOURCE_RETRY_COUNT = 1000",
                        source.replace("MASTER", "SOURCE")
                    ),
                };
                standby.run(&format!("{change}; START REPLICA")).await;
                standby
            }
        }
    }

    /// Waits until it has all the rows of `primary`, which nobody may be writing to.
    pub async fn catch_up_with(&self, primary: &Self) {
        const SUM: &str = "SELECT sum(version) FROM items";
        const HAS_TABLE: &str =
            "SELECT 1 FROM information_schema.tables WHERE table_name = 'items'";
        let wanted = primary.run(SUM).await;
        eventually("the standby has caught up", async || {
            !self.run(HAS_TABLE).await.is_empty() && self.run(SUM).await == wanted
        })
        .await;
    }

    pub async fn promote(&self) {
        match self {
            Self::Postgres(server) => {
                server.run("ALTER SYSTEM RESET synchronous_standby_names").await;
                server.run("SELECT pg_reload_conf(), pg_promote()").await
            }
            Self::MySql(server) => server.run("STOP REPLICA; RESET REPLICA ALL").await,
        };
    }

    pub async fn crash_for(&mut self, time: Duration) {
        match self {
            Self::Postgres(server) => {
                server.crash().await;
                sleep(time).await;
                server.restart().await;
            }
            Self::MySql(server) => {
                server.process().kill();
                sleep(time).await;
                server.restart().await;
            }
        }
    }

    pub async fn freeze_for(&mut self, time: Duration) {
        for (signal, pause) in [("STOP", time), ("CONT", Duration::ZERO)] {
            match self {
                Self::Postgres(server) => server.signal_all(signal),
                Self::MySql(server) => server.process().signal(signal),
            }
            sleep(pause).await;
        }
    }
}

/// An application's connection.
pub enum Writer {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

impl Writer {
    pub async fn connect(url: &str) -> Option<Self> {
        if url.starts_with("mysql") {
            let connecting = mysql_async::Conn::from_url(format!("{url}?prefer_socket=false"));
            return connecting.await.ok().map(Self::MySql);
        }
        let (client, socket) = tokio_postgres::connect(url, tokio_postgres::NoTls).await.ok()?;
        tokio::spawn(socket);
        Some(Self::Postgres(client))
    }

    /// Inserts or updates the row, and gives whether the commit was acknowledged.
    pub async fn write(&mut self, id: usize, version: u64) -> bool {
        let insert = format!("INSERT INTO items VALUES ({id}, {version})");
        let update = format!("version = GREATEST(items.version, {version})");
        match self {
            Self::Postgres(client) => {
                let sql = format!("{insert} ON CONFLICT (id) DO UPDATE SET {update}");
                client.batch_execute(&sql).await.is_ok()
            }
            Self::MySql(connection) => {
                let sql = format!("{insert} ON DUPLICATE KEY UPDATE {update}");
                connection.query_drop(sql).await.is_ok()
            }
        }
    }
}
