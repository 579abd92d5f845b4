//! Makes a real server look far away, or older than it is.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};

/// A port that leads to `target`, on which each connection takes longer than a probe to begin.
pub async fn slow(target: u16) -> u16 {
    start(target, Duration::from_millis(1500), |replies| replies).await
}

/// A port that leads to `target`, and changes `from` to `to` in its replies, which must be text.
pub async fn replacing(target: u16, from: String, to: String) -> u16 {
    start(target, Duration::ZERO, move |replies| replies.replace(&from, &to)).await
}

async fn start(
    target: u16,
    delay: Duration,
    edit: impl Fn(String) -> String + Clone + Send + Sync + 'static,
) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(carry(client, target, delay, edit.clone()));
        }
    });
    port
}

async fn carry(
    mut client: TcpStream,
    target: u16,
    delay: Duration,
    edit: impl Fn(String) -> String,
) -> io::Result<()> {
    tokio::time::sleep(delay).await;
    let mut server = TcpStream::connect(("127.0.0.1", target)).await?;
    let ((mut requests, mut to_client), (mut replies, mut to_server)) =
        (client.split(), server.split());
    let back = async {
        let mut buffer = vec![0; 64 << 10];
        while let len @ 1.. = replies.read(&mut buffer).await? {
            let text = str::from_utf8(&buffer[..len]).unwrap().to_owned();
            to_client.write_all(edit(text).as_bytes()).await?;
        }
        Ok(())
    };
    tokio::select! {
        sent = copy(&mut requests, &mut to_server) => sent.map(drop),
        received = back => received,
    }
}
