//! A connection's deadlines, in paused time.

use std::path::Path;
use std::time::Duration;

use seawall::Seawall;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::config::Config;
use crate::routes::Routes;
use crate::service::Service;

async fn connect(password: Option<&str>) -> (DuplexStream, JoinHandle<()>) {
    let config = "[route.own]\nkey = 'own:{name}'\nttl = '1h'";
    let config = Config::parse(config, Path::new("seawall.toml")).unwrap();
    let wall = Seawall::in_process();
    let routes = Routes::build(&config, &wall, None).await.unwrap();
    let (client, socket) = tokio::io::duplex(1024);
    (client, tokio::spawn(super::serve(socket, Service::new(wall, routes, password, 1))))
}

#[tokio::test(start_paused = true)]
async fn a_stranger_is_closed_after_ten_seconds_however_busy() {
    let (mut client, _) = connect(Some("secret")).await;
    for _ in 0..3 {
        client.write_all(b"PING\r\n").await.unwrap();
        sleep(Duration::from_secs(3)).await;
    }
    let (start, mut replies) = (Instant::now(), String::new());
    client.read_to_string(&mut replies).await.unwrap();
    assert!(replies.ends_with("-NOAUTH no password within 10s; closing\r\n"), "{replies}");
    assert_eq!(start.elapsed().as_secs(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_stalls_is_closed_after_a_minute() {
    for sent in ["*2\r\n$3\r\nGET\r\n$9\r\nown:".to_owned(), "PING\r\n".repeat(1000)] {
        let (mut client, connection) = connect(None).await;
        let start = Instant::now();
        client.write_all(sent.as_bytes()).await.unwrap();
        connection.await.unwrap();
        assert_eq!(start.elapsed().as_secs(), 60);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_idle_or_only_slow_stays() {
    let (mut client, _) = connect(Some("secret")).await;
    client.write_all(b"AUTH secret\r\n").await.unwrap();
    sleep(Duration::from_secs(200)).await;
    for byte in b"PING\r\n" {
        client.write_all(&[*byte]).await.unwrap();
        sleep(Duration::from_secs(50)).await;
    }
    let mut replies = [0; 12];
    client.read_exact(&mut replies).await.unwrap();
    assert_eq!(&replies, b"+OK\r\n+PONG\r\n");
}
