//! One `seawall serve` process.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use tempfile::TempDir;

use crate::{Process, eventually, free_port};

pub struct Server {
    port: u16,
    http_port: u16,
    file: PathBuf,
    command: Command,
    process: Process,
    _directory: TempDir,
}

impl Server {
    /// Serves `config`, which gains `listen` and `http` lines at its top.
    pub async fn start(binary: impl AsRef<Path>, config: &str) -> Self {
        Self::with_command(Command::new(binary.as_ref()), config).await
    }

    /// Adds `serve FILE` to a command that has its own flags or variables.
    pub async fn with_command(mut command: Command, config: &str) -> Self {
        let (port, http_port) = (free_port(), free_port());
        let directory = TempDir::new().unwrap();
        let file = directory.path().join("seawall.toml");
        write_config(&file, port, http_port, config);
        let process = launch(command.arg("serve").arg(&file).env_remove("RUST_LOG")).await;
        Self { port, http_port, file, command, process, _directory: directory }
    }

    /// The Redis protocol's port.
    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn http_port(&self) -> u16 {
        self.http_port
    }

    /// `redis://127.0.0.1:PORT`, without any password.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    /// The log since the last start.
    pub fn log(&self) -> String {
        self.process.output()
    }

    /// Waits until the log has `text`. A line can reach it after the reply that it is about.
    pub async fn await_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), async || self.log().contains(text)).await;
    }

    /// Rewrites the config and sends SIGHUP. Tells whether the server took it.
    pub async fn reload(&self, config: &str) -> bool {
        let outcomes =
            || ["reloaded", "the reload failed"].map(|it| self.log().matches(it).count());
        let before = outcomes();
        write_config(&self.file, self.port, self.http_port, config);
        self.process.signal("HUP");
        eventually("the server has read its config again", async || outcomes() != before).await;
        outcomes()[0] > before[0]
    }

    /// Sends SIGTERM, and waits for the end.
    pub async fn stop(&mut self) -> ExitStatus {
        self.process.signal("TERM");
        self.await_exit().await
    }

    pub async fn await_exit(&mut self) -> ExitStatus {
        eventually("the server has exited", async || self.process.exit_status().is_some()).await;
        self.process.exit_status().unwrap()
    }

    /// Kills the server if it is running, and starts it again on the same ports.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&mut self.command).await;
    }

    pub fn resident_bytes(&self) -> usize {
        let id = self.process.id().to_string();
        let output = Command::new("ps").args(["-o", "rss=", "-p", &id]).output().unwrap();
        1024 * String::from_utf8(output.stdout).unwrap().trim().parse::<usize>().unwrap()
    }
}

fn write_config(file: &Path, port: u16, http_port: u16, config: &str) {
    let ports = format!("listen = \"127.0.0.1:{port}\"\nhttp = \"127.0.0.1:{http_port}\"\n");
    fs::write(file, ports + config).unwrap();
}

async fn launch(command: &mut Command) -> Process {
    let mut process = Process::spawn(command);
    eventually("the server has started", async || {
        if let Some(status) = process.exit_status() {
            panic!("the server ended with {status}:\n{}", process.output());
        }
        process.output().contains("the status page is at")
    })
    .await;
    process
}
