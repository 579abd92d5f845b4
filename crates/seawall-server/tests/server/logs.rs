//! A log that nobody reads.

use std::fs::{self, File};
use std::process::Command;

use seawall_testkit::{HttpOrigin, PATIENCE, Process, eventually, free_port};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;

use crate::support::*;

/// A server with one thread for its clients, and a full pipe for its standard error.
struct Unread {
    process: Process,
    client: Client,
    http_port: u16,
    pipe: File,
    _origin: HttpOrigin,
    _folder: TempDir,
}

impl Unread {
    async fn start() -> Self {
        let (origin, folder) = (HttpOrigin::start().await, TempDir::new().unwrap());
        origin.set_status(Some(500));
        let (port, http_port) = (free_port(), free_port());
        let (file, fifo) = (folder.path().join("seawall.toml"), folder.path().join("log"));
        let ports = format!("listen = '127.0.0.1:{port}'\nhttp = '127.0.0.1:{http_port}'\n");
        fs::write(&file, ports + &with_pages(&origin)).unwrap();
        run(Command::new("mkfifo").arg(&fifo)).await;
        let pipe = File::options().read(true).write(true).open(&fifo).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" serve "$1" 2>"$2""#, BINARY]).arg(&file).arg(&fifo);
        let mut process =
            Process::spawn(command.env("TOKIO_WORKER_THREADS", "1").env_remove("RUST_LOG"));
        process.await_port(port).await;
        let mut client = Client::try_at(port).await.unwrap();
        client.put("own:a", "cached").await;

        // The error of this reload quotes the name, which is more than the pipe and the queue hold.
        fs::write(&file, format!("[route.'{}']", ":".repeat(1200 << 10))).unwrap();
        process.signal("HUP");
        eventually("the reload has failed", async || {
            fetch_at(http_port, "/metrics", "Host: localhost").await.contains("reload_failed 1\n")
        })
        .await;
        Self { process, client, http_port, pipe, _origin: origin, _folder: folder }
    }

    async fn fetch(&self, path: &str) -> String {
        fetch_at(self.http_port, path, "Host: localhost").await
    }

    /// Fails loads until one's line in the log has been dropped.
    async fn drop_a_line(&mut self) {
        let mut ids = 0..;
        eventually("a line is dropped", async || {
            let reply = self.client.ask(&format!("GET page:{}", ids.next().unwrap())).await;
            assert_starts(&reply, "-UNAVAILABLE");
            let metrics = self.fetch("/metrics").await;
            let count = metrics.split_once("\nseawall_dropped_log_lines_total ");
            count.is_some_and(|(_, count)| !count.starts_with('0'))
        })
        .await;
    }
}

#[tokio::test]
async fn a_log_that_nobody_reads_blocks_neither_clients_nor_a_stop() {
    let mut server = Unread::start().await;
    server.drop_a_line().await;
    assert_eq!(server.client.ask("GET own:a").await, bulk("cached"));
    assert_eq!(body(&server.fetch("/healthz").await), "ok\n");
    server.process.signal("TERM");
    eventually("it has exited", async || server.process.exit_status().is_some()).await;
    assert!(server.process.exit_status().unwrap().success());
}

#[tokio::test]
async fn a_log_that_is_read_again_says_that_lines_were_dropped() {
    let mut server = Unread::start().await;
    server.drop_a_line().await;
    let mut lines = BufReader::new(Receiver::from_file(server.pipe).unwrap()).lines();
    let told = async {
        while !lines.next_line().await.unwrap().unwrap().contains("log lines were dropped") {}
    };
    tokio::time::timeout(PATIENCE, told).await.expect("the log doesn't say so");
}
