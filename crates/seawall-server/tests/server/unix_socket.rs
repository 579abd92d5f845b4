//! `listen = "unix:PATH"`

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use seawall_testkit::{Process, eventually};
use tempfile::TempDir;

use crate::support::*;

/// A config's folder. Its socket is `s.sock`, unless a test says otherwise.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self::with("listen = 'unix:s.sock'")
    }

    fn with(settings: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        let settings = settings.replace("FOLDER", folder.0.path().to_str().unwrap());
        fs::write(folder.config(), format!("{settings}\nhttp = '127.0.0.1:0'\n{OWN}")).unwrap();
        folder
    }

    fn config(&self) -> PathBuf {
        self.0.path().join("seawall.toml")
    }

    fn socket(&self) -> PathBuf {
        self.0.path().join("s.sock")
    }

    fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        command.arg("serve").arg(self.config()).env_remove("RUST_LOG");
        command
    }

    async fn serve(&self) -> Process {
        let mut server = Process::spawn(&mut self.command());
        assert!(has_started(&mut server).await, "{}", server.output());
        server
    }

    async fn refusal(&self) -> String {
        let (succeeded, output) = try_run(&mut self.command()).await;
        assert!(!succeeded);
        output
    }

    async fn ask(&self, command: &str) -> String {
        run(Command::new("redis-cli").arg("-s").arg(self.socket()).args(command.split(' '))).await
    }
}

/// Waits until the server either serves or exits.
async fn has_started(server: &mut Process) -> bool {
    eventually("it serves or exits", async || {
        server.exit_status().is_some() || server.output().contains("the status page is at")
    })
    .await;
    server.exit_status().is_none()
}

async fn stop(server: &mut Process) {
    server.signal("TERM");
    eventually("it has exited", async || server.exit_status().is_some()).await;
}

#[tokio::test]
async fn a_socket_is_served_with_its_mode_and_removed_at_a_stop() {
    for (settings, mode) in [
        ("listen = 'unix:s.sock'", 0o660),
        ("listen = 'unix:FOLDER/s.sock'\nsocket_mode = '666'", 0o666),
        ("listen = ' unix://FOLDER/s.sock '\nsocket_mode = '0600'", 0o600),
    ] {
        let folder = Folder::with(settings);
        let mut server = folder.serve().await;
        assert_has(&server.output(), &format!("listen=unix:{} ", folder.socket().display()));
        assert_eq!(folder.ask("EXISTS own:a").await, "0\n");
        assert_eq!(fs::metadata(folder.socket()).unwrap().permissions().mode() & 0o777, mode);
        stop(&mut server).await;
        assert_eq!(folder.0.path().read_dir().unwrap().count(), 1, "only the config is left");
    }
}

#[tokio::test]
async fn the_password_guards_a_socket_too() {
    let folder = Folder::with("listen = 'unix:s.sock'\npassword = 'secret'");
    let _server = folder.serve().await;
    assert_starts(&folder.ask("PING").await, "NOAUTH");
    assert_eq!(folder.ask("--no-auth-warning -a secret PING").await, "PONG\n");
}

#[tokio::test]
async fn a_second_server_leaves_the_first_its_socket() {
    let folder = Folder::new();
    let _first = folder.serve().await;
    assert_has(&folder.refusal().await, "s.sock: another server is listening there");
    assert_eq!(folder.ask("PING").await, "PONG\n");
}

#[tokio::test]
async fn one_of_several_servers_replaces_the_socket_of_one_that_was_killed() {
    let folder = Folder::new();
    folder.serve().await.kill();
    assert!(folder.socket().exists());
    let mut servers = [(); 4].map(|()| Process::spawn(&mut folder.command()));
    let mut started = 0;
    for server in &mut servers {
        started += usize::from(has_started(server).await);
    }
    assert_eq!(started, 1);
    assert_eq!(folder.ask("PING").await, "PONG\n");
}

#[tokio::test]
async fn a_stop_leaves_a_socket_that_has_taken_its_place() {
    let folder = Folder::new();
    let mut old = folder.serve().await;
    fs::remove_file(folder.socket()).unwrap();
    let _new = folder.serve().await;
    stop(&mut old).await;
    assert_eq!(folder.ask("PING").await, "PONG\n");
}

#[tokio::test]
async fn a_path_that_cannot_be_used_names_the_cause_and_loses_no_file() {
    let folder = Folder::new();
    fs::write(folder.socket(), "precious").unwrap();
    assert_has(&folder.refusal().await, "something other than a socket is there");
    assert_eq!(fs::read_to_string(folder.socket()).unwrap(), "precious");

    for (path, cause) in [("missing/s.sock", "folder doesn't exist"), (&"s".repeat(200), "shorten")]
    {
        assert_has(&Folder::with(&format!("listen = 'unix:{path}'")).refusal().await, cause);
    }
}

#[tokio::test]
async fn a_start_that_fails_later_leaves_no_socket() {
    let folder = Folder::with("listen = 'unix:s.sock'\nstore = 'rediz://localhost'");
    assert_has(&folder.refusal().await, "store");
    assert!(!folder.socket().exists());
}
