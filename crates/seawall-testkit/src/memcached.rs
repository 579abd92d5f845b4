//! One Memcached server.

use std::process::Command;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::daemon::deref_to_daemon;
use crate::{Daemon, free_port};

pub struct Memcached {
    daemon: Daemon,
}

deref_to_daemon!(Memcached);

impl Memcached {
    pub async fn start() -> Self {
        Self::with_flags(&[]).await
    }

    /// Adds to the command line, such as `["-m", "8"]`.
    pub async fn with_flags(flags: &[&str]) -> Self {
        let port = free_port();
        let mut command = Command::new("memcached");
        // `-u` is required of root, and ignored otherwise.
        command.args(["-l", "127.0.0.1", "-u", "nobody", "-t", "1", "-m", "256"]);
        // The crawler would otherwise be busy now and then when a test wants a dump.
        command.args(["-o", "no_lru_maintainer", "-p"]);
        command.arg(port.to_string()).args(flags);
        Self { daemon: Daemon::start(command, port).await }
    }

    pub fn url(&self) -> String {
        Self::url_of(std::slice::from_ref(self))
    }

    /// The URL of a store that is spread over `servers`.
    pub fn url_of(servers: &[Self]) -> String {
        let addresses: Vec<_> =
            servers.iter().map(|it| format!("127.0.0.1:{}", it.port())).collect();
        format!("memcached://{}", addresses.join(","))
    }

    /// Sends one command, such as `flush_all`, and gives the whole reply.
    pub async fn query(&self, command: &str) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port())).await.unwrap();
        stream.write_all(format!("{command}\r\nquit\r\n").as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        reply
    }

    /// A line for each item, which begins with `key=` and its escaped key.
    pub async fn dump(&self) -> String {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port())).await.unwrap();
        stream.write_all(b"lru_crawler metadump hash\r\n").await.unwrap();
        let mut reply = Vec::new();
        while !reply.ends_with(b"END\r\n") {
            assert_ne!(stream.read_buf(&mut reply).await.unwrap(), 0);
        }
        String::from_utf8(reply).unwrap()
    }

    /// One number from `stats`, such as `cmd_get`.
    pub async fn stat(&self, name: &str) -> u64 {
        let (stats, prefix) = (self.query("stats").await, format!("STAT {name} "));
        stats.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).unwrap()
    }
}
