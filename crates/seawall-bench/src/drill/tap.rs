//! A relay to Redis that counts invalidation pushes, of which Redis keeps no count.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub struct Tap {
    pub port: u16,
    pushes: Arc<AtomicU64>,
    _task: JoinSet<()>,
}

impl Tap {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, pushes) = (listener.local_addr().unwrap().port(), Arc::<AtomicU64>::default());
        let (counter, mut task) = (pushes.clone(), JoinSet::new());
        task.spawn(async move {
            let mut relays = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                relays.spawn(relay(client, target, counter.clone()));
            }
        });
        Self { port, pushes, _task: task }
    }

    pub fn pushes(&self) -> f64 {
        self.pushes.load(Relaxed) as f64
    }
}

async fn relay(mut client: TcpStream, target: u16, pushes: Arc<AtomicU64>) -> io::Result<()> {
    let mut redis = TcpStream::connect(("127.0.0.1", target)).await?;
    client.set_nodelay(true)?;
    redis.set_nodelay(true)?;
    let ((mut commands, to_client), (replies, mut to_redis)) = (client.split(), redis.split());
    let down = async {
        let (mut replies, mut to_client) = (BufReader::new(replies), BufWriter::new(to_client));
        let mut line = Vec::new();
        while replies.read_until(b'\n', &mut line).await? > 0 {
            pushes.fetch_add(u64::from(line == b"invalidate\r\n"), Relaxed);
            to_client.write_all(&line).await?;
            line.clear();
            if replies.buffer().is_empty() {
                to_client.flush().await?;
            }
        }
        Ok(())
    };
    tokio::try_join!(tokio::io::copy(&mut commands, &mut to_redis), down).map(drop)
}
