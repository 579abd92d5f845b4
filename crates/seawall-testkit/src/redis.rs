//! One Redis server.

use std::process::Command;
use std::{env, fs};

use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisResult, Value};
use tempfile::TempDir;

use crate::daemon::deref_to_daemon;
use crate::{Certificates, Daemon, PATIENCE, free_port};

/// The program named by `SEAWALL_TEST_REDIS`, or `redis-server`. It saves nothing to disk.
pub struct Redis {
    daemon: Daemon,
    tls_port: Option<u16>,
    password: Option<String>,
    _directory: TempDir,
}

deref_to_daemon!(Redis);

impl Redis {
    pub async fn start() -> Self {
        Self::with_config("").await
    }

    /// Adds lines to the config file, such as `requirepass secret`.
    pub async fn with_config(config: &str) -> Self {
        Self::launch(config, None, &[]).await
    }

    /// Also listens for TLS, on [`tls_port`](Self::tls_port).
    pub async fn with_tls(certificates: &Certificates, config: &str) -> Self {
        Self::launch(config, Some(certificates), &[]).await
    }

    /// A sentinel, which `config` tells what to monitor.
    pub async fn sentinel(config: &str, tls: Option<&Certificates>) -> Self {
        Self::launch(config, tls, &["--sentinel"]).await
    }

    pub(crate) async fn launch(config: &str, tls: Option<&Certificates>, flags: &[&str]) -> Self {
        let port = free_port();
        let tls_port = tls.map(|_| free_port());
        let mut text = format!("bind 127.0.0.1\nport {port}\n");
        if !flags.contains(&"--sentinel") {
            text += "save \"\"\nrepl-diskless-sync-delay 0\n";
        }
        if let Some((Certificates { ca, cert, key, .. }, tls_port)) = tls.zip(tls_port) {
            text += &format!(
                "tls-port {tls_port}\ntls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\n\
                 tls-key-file {key:?}\ntls-auth-clients no\ntls-replication yes\ntls-cluster yes\n"
            );
        }
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("redis.conf");
        fs::write(&file, text + config).unwrap();

        let program = env::var_os("SEAWALL_TEST_REDIS").unwrap_or("redis-server".into());
        let mut command = Command::new(program);
        command.arg(file).args(flags).current_dir(&directory);
        let daemon = Daemon::start(command, port).await;
        let password = config.lines().find_map(|line| line.strip_prefix("requirepass "));
        let password = password.map(str::to_owned);
        Self { daemon, tls_port, password, _directory: directory }
    }

    pub fn tls_port(&self) -> u16 {
        self.tls_port.expect("this server was started without TLS")
    }

    /// The port that replicas, sentinels and a cluster's other nodes know this server by.
    pub(crate) fn announced_port(&self) -> u16 {
        self.tls_port.unwrap_or(self.port())
    }

    /// `redis://127.0.0.1:PORT`, without any password.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// Runs one command on a new connection.
    pub async fn try_query<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let client = Client::open(self.url())?;
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        if let Some(password) = &self.password {
            redis::cmd("AUTH").arg(password).exec_async(&mut connection).await?;
        }
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await
    }

    /// Runs one command, which must succeed.
    pub async fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_query(words).await.unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    /// Runs one command, which must succeed, for its effect.
    pub async fn run(&self, words: &[&str]) {
        self.query::<Value>(words).await;
    }

    /// One field of `INFO`, such as `role` or `keyspace_hits`.
    pub async fn info(&self, field: &str) -> Option<String> {
        let info: String = self.try_query(&["INFO", "everything"]).await.ok()?;
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }
}

/// `127.0.0.1:PORT,127.0.0.1:PORT`
pub(crate) fn addresses(servers: &[Redis]) -> String {
    let address = |server: &Redis| format!("127.0.0.1:{}", server.announced_port());
    servers.iter().map(address).collect::<Vec<_>>().join(",")
}

/// The scheme of a URL for `server`, before any `+`.
pub(crate) fn scheme(server: &Redis) -> &'static str {
    if server.tls_port.is_some() { "rediss" } else { "redis" }
}

/// Waits until `replica` has its primary's data.
pub(crate) async fn await_sync(replica: &Redis) {
    crate::eventually("a replica is in sync", async || {
        replica.info("master_link_status").await.as_deref() == Some("up")
    })
    .await;
}
