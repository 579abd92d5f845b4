//! A TCP load balancer.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};

use crate::free_port;

/// Gives each new connection to the next of some loopback ports.
pub struct Balancer {
    port: u16,
    targets: Arc<Mutex<VecDeque<u16>>>,
    task: AbortHandle,
}

impl Balancer {
    pub async fn to(targets: &[u16]) -> Self {
        let port = free_port();
        let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
        let targets = Arc::new(Mutex::new(VecDeque::from(targets.to_vec())));
        let turns = targets.clone();
        let task = tokio::spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((mut client, _)) = listener.accept().await {
                let mut turns = turns.lock().unwrap();
                let target = turns[0];
                turns.rotate_left(1);
                relays.spawn(async move {
                    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
                    copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        Self { port, targets, task: task.abort_handle() }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Connections that are open stay where they are.
    pub fn switch_to(&self, targets: &[u16]) {
        *self.targets.lock().unwrap() = targets.to_vec().into();
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
