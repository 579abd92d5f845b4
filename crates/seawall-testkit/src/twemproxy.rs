//! A sharding proxy, which stands in for the ones that hosted services put before Redis.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{Process, Redis, free_port};

/// twemproxy over two Redis servers.
pub struct Twemproxy {
    pub backends: [Redis; 2],
    port: u16,
    _process: Process,
    _directory: TempDir,
}

impl Twemproxy {
    pub async fn start() -> Self {
        Self::with_password(None).await
    }

    pub async fn with_password(password: Option<&str>) -> Self {
        let line = |name| password.map(|it| format!("{name} {it}\n")).unwrap_or_default();
        let config = line("requirepass");
        let backends = [Redis::with_config(&config).await, Redis::with_config(&config).await];
        let port = free_port();
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("twemproxy.yml");
        let text = format!(
            "main:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: murmur\n  \
             distribution: modula\n{}  servers:\n    - 127.0.0.1:{}:1\n    - 127.0.0.1:{}:1\n",
            line("  redis_auth:"),
            backends[0].port(),
            backends[1].port(),
        );
        fs::write(&file, text).unwrap();
        let mut command = Command::new("nutcracker");
        command.arg("-c").arg(file).args(["-a", "127.0.0.1", "-s", &free_port().to_string()]);
        // Debian builds it to write these under /var and /run.
        command.args(["-o", "/dev/stderr", "-p", "twemproxy.pid"]).current_dir(&directory);
        let mut process = Process::spawn(&mut command);
        process.await_port(port).await;
        Self { backends, port, _process: process, _directory: directory }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `redis://127.0.0.1:PORT`, without any password.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}
