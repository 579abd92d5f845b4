//! Following a database's change log. No test here sends a `DEL`.
//!
//! Each config has a `follow_lag` of an hour unless it is about that, so that only the follower can
//! bring a new value.

mod changes;
mod fleet;
mod setup;
mod visibility;

use std::ops::{Deref, DerefMut};

use redis::aio::MultiplexedConnection;
use seawall_testkit::{Flavor, MySql, PATIENCE, Postgres, Server, eventually};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{Database, check};

const PRODUCTS: &str = "CREATE TABLE products (id integer PRIMARY KEY, price integer);
    INSERT INTO products VALUES (1, 100), (2, 200), (3, 300)";
const PRODUCT: &str = "key = 'product:{id:int}'\ntable = 'products'\ncolumns = ['price']";

/// Runs each named function on PostgreSQL, MariaDB and MySQL.
macro_rules! on_each_log {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            use seawall_testkit::Flavor;

            use crate::following::{with_binlog, with_logical_wal};

            #[tokio::test]
            async fn postgres() {
                super::$test(with_logical_wal().await).await;
            }

            #[tokio::test]
            async fn mariadb() {
                super::$test(with_binlog(Flavor::MariaDb).await).await;
            }

            #[tokio::test]
            async fn mysql() {
                super::$test(with_binlog(Flavor::MySql).await).await;
            }
        })*
    };
}
use on_each_log;

async fn with_logical_wal() -> Database {
    Database::Postgres(Postgres::with_logical_wal().await)
}

async fn with_binlog(flavor: Flavor) -> Database {
    Database::MySql(MySql::with_binlog(flavor).await)
}

/// A config whose origin is followed, and has the further `keys`.
fn config(url: &str, keys: &str, routes: &[&str]) -> String {
    let lag = if keys.contains("follow_lag") { "" } else { "follow_lag = '1h'" };
    let plain = crate::support::config(url, routes);
    plain.replacen("\nurl", &format!("\nfollow = true\n{lag}\n{keys}\nurl"), 1)
}

/// The statements that `seawall check` prints for `config`.
async fn advice(config: &str) -> Vec<String> {
    let report = check(config).await.err().unwrap_or_default();
    let statements = report.lines().filter(|line| line.starts_with("  ") && line.ends_with(';'));
    statements.map(|line| line.trim().to_owned()).collect()
}

/// Does as `seawall check` says, after which it must pass.
async fn set_up(database: &Database, config: &str) {
    for statement in advice(config).await {
        database.run(&statement).await;
    }
    check(config).await.unwrap_or_else(|report| panic!("{report}"));
}

/// A server, with a connection to it.
struct Node {
    server: Server,
    connection: MultiplexedConnection,
}

impl Node {
    async fn start(config: &str) -> Self {
        let server = Server::start(env!("CARGO_BIN_EXE_seawall"), config).await;
        let patient = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let client = redis::Client::open(server.url()).unwrap();
        let connection = client.get_multiplexed_async_connection_with_config(&patient).await;
        Self { server, connection: connection.unwrap() }
    }

    /// Sets the database up, and waits until the server follows it.
    async fn following(database: &Database, config: &str) -> Self {
        set_up(database, config).await;
        let node = Self::start(config).await;
        node.await_log("following the database's changes").await;
        node
    }

    /// The value, `absent`, or the error.
    async fn get(&self, key: &str) -> String {
        match redis::cmd("GET").arg(key).query_async(&mut self.connection.clone()).await {
            Ok(Some(value)) => value,
            Ok(None) => "absent".into(),
            Err(error) => error.to_string(),
        }
    }

    async fn await_value(&self, key: &str, expected: &str) {
        let mut last = String::new();
        let waiting = async {
            while last != expected {
                last = self.get(key).await;
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(PATIENCE / 2, waiting).await;
        assert_eq!(last, expected, "{key}\n{}", self.log());
    }

    async fn http(&self, path: &str) -> String {
        let address = ("127.0.0.1", self.http_port());
        let mut http = tokio::net::TcpStream::connect(address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        http.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        http.read_to_string(&mut response).await.unwrap();
        response.split_once("\r\n\r\n").unwrap().1.to_owned()
    }

    async fn stats(&self) -> Value {
        serde_json::from_str(&self.http("/stats").await).unwrap()
    }

    /// A field of the first followed origin's status.
    async fn status(&self, field: &str) -> Value {
        self.stats().await["following"][0][field].clone()
    }

    /// Waits until all that has been committed so far is invalidated.
    async fn catch_up(&self) {
        let began = std::time::Instant::now();
        eventually("the follower has proven a later time", async || {
            let elapsed = began.elapsed().as_secs_f64();
            self.status("lag_seconds").await.as_f64().unwrap() < elapsed
        })
        .await;
    }
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

fn price(cents: u32) -> String {
    format!(r#"{{"price":{cents}}}"#)
}
