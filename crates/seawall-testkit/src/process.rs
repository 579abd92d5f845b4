//! A child process that can't outlive its test.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;
use tokio::net::TcpStream;

use crate::eventually;

/// Leads the child's process group, and kills the group when its input closes.
/// The kernel closes that even if the test is killed, when no destructor runs.
const WATCHDOG: &str = "trap '' HUP; read -r _; kill -s KILL 0";

/// A running program. It dies with all its children when this is dropped.
pub struct Process {
    name: String,
    child: Child,
    watchdog: Child,
    log: NamedTempFile,
}

impl Process {
    /// Starts `command`, keeping what it prints for [`output`](Self::output).
    pub fn spawn(command: &mut Command) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let log = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(log.path()).unwrap();
        let mut watchdog = Command::new("sh")
            .args(["-c", WATCHDOG])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        command.stdin(Stdio::null()).stdout(append()).stderr(append());
        match command.process_group(watchdog.id() as i32).spawn() {
            Ok(child) => Self { name, child, watchdog, log },
            Err(error) => {
                watchdog.wait().unwrap();
                panic!("can't run {name}: {error}. scripts/test installs what the tests need");
            }
        }
    }

    /// Waits until `port` accepts connections. Panics with the output if the process exits first.
    pub async fn await_port(&mut self, port: u16) {
        eventually(&format!("{} listens on port {port}", self.name), async || {
            if let Some(status) = self.exit_status() {
                panic!("{} ended with {status}:\n{}", self.name, self.output());
            }
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap()).into_owned()
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Sends a signal, such as `TERM`, to the process but not to its children.
    pub fn signal(&self, name: &str) {
        send(name, self.child.id().into());
    }

    /// Kills the process and its children without warning.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        // Waiting closes the watchdog's input.
        let _ = self.watchdog.wait();
        let _ = self.child.wait();
    }

    /// Stops the process and its children. Their sockets stay open, and nothing answers.
    pub fn freeze(&self) {
        let leader = i64::from(self.watchdog.id());
        send("STOP", -leader);
        send("CONT", leader);
    }

    pub fn thaw(&self) {
        send("CONT", -i64::from(self.watchdog.id()));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn send(signal: &str, target: i64) {
    let status = Command::new("sh").arg("-c").arg(format!("kill -s {signal} -- {target}")).status();
    assert!(status.unwrap().success(), "can't send {signal} to {target}");
}

/// For servers that refuse root: if we are root, gives `directory` and the files in it to
/// `nobody`, and makes `command` run as that user. Either way it runs in `directory`.
pub fn unprivileged<'a>(command: &'a mut Command, directory: &Path) -> &'a mut Command {
    const NOBODY: u32 = 65534;
    let is_root = tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0;
    if is_root {
        let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        for path in files.chain([directory.to_owned()]) {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        fs::set_permissions(directory, Permissions::from_mode(0o700)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(directory)
}
