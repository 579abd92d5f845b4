//! The life cycle that the stores and the databases share.

use std::process::Command;

use crate::{Process, eventually};

/// A server that can be started again on the same port.
pub struct Daemon {
    port: u16,
    command: Command,
    pub(crate) process: Process,
}

impl Daemon {
    /// Waits until `port` accepts connections.
    pub(crate) async fn start(mut command: Command, port: u16) -> Self {
        let mut process = Process::spawn(&mut command);
        process.await_port(port).await;
        Self { port, command, process }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Sends `signal` if the server is running, and waits for its end.
    pub(crate) async fn stop(&mut self, signal: &str) {
        if self.process.exit_status().is_none() {
            self.process.signal(signal);
            eventually("the server stops", async || self.process.exit_status().is_some()).await;
        }
    }

    /// Kills the server if it is running, and starts it again. A store comes back empty.
    pub async fn restart(&mut self) {
        self.kill();
        self.process = Process::spawn(&mut self.command);
        self.process.await_port(self.port).await;
    }

    pub fn freeze(&self) {
        self.process.freeze();
    }

    pub fn thaw(&self) {
        self.process.thaw();
    }
}

/// Gives a server the methods of its field `daemon`.
macro_rules! deref_to_daemon {
    ($server:ty) => {
        impl std::ops::Deref for $server {
            type Target = $crate::Daemon;

            fn deref(&self) -> &Self::Target {
                &self.daemon
            }
        }

        impl std::ops::DerefMut for $server {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.daemon
            }
        }
    };
}
pub(crate) use deref_to_daemon;
