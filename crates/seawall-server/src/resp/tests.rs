//! A connection's deadlines and failures, in paused time.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use seawall::{Cache, Error, Seawall};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::config::Config;
use crate::routes::Routes;
use crate::service::Service;

/// `settings` are the top-level lines of the config.
async fn service(settings: &str) -> Arc<Service> {
    let config = format!("{settings}\n[route.own]\nkey = 'own:{{name}}'\nttl = '1h'");
    let config = Config::parse(&config, Path::new("seawall.toml")).unwrap();
    let wall = Seawall::in_process();
    let routes = Routes::build(&config, &wall, None).await.unwrap();
    Service::new(wall, routes, &config.server, 1)
}

fn connect_to(service: &Arc<Service>, capacity: usize) -> (DuplexStream, JoinHandle<()>) {
    let (client, socket) = tokio::io::duplex(capacity);
    (client, tokio::spawn(super::serve(socket, service.clone())))
}

async fn connect(settings: &str) -> (DuplexStream, JoinHandle<()>) {
    connect_to(&service(settings).await, 1024)
}

/// Caches `own:a`, and gives its cache.
async fn cache_a_key(service: &Service) -> Cache<String, Vec<u8>> {
    let cache = service.routes.load().named("own").unwrap().cache.clone();
    let lease = cache.lease("own:a", None).await.unwrap().lease.unwrap();
    assert!(cache.fill("own:a", lease, vec![b'v'; 1000], None).await.unwrap());
    cache.get("own:a").await.unwrap();
    cache
}

#[tokio::test(start_paused = true)]
async fn a_stranger_is_closed_after_ten_seconds_however_busy() {
    let (mut client, _) = connect("password = 'secret'").await;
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
        let (mut client, connection) = connect("").await;
        let start = Instant::now();
        client.write_all(sent.as_bytes()).await.unwrap();
        connection.await.unwrap();
        assert_eq!(start.elapsed().as_secs(), 60);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_idle_or_only_slow_stays() {
    let (mut client, _) = connect("password = 'secret'").await;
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

#[tokio::test(start_paused = true)]
async fn a_client_that_is_closed_for_stalling_has_its_invalidations_run() {
    let service = service("").await;
    let cache = cache_a_key(&service).await;
    let (mut client, connection) = connect_to(&service, 1024);
    let requests = "GET own:a\r\n".repeat(1000) + "DEL own:a\r\n";
    client.write_all(requests.as_bytes()).await.unwrap();
    connection.await.unwrap();
    assert!(matches!(cache.get("own:a").await, Err(Error::NotCached)));
}

#[tokio::test(start_paused = true)]
async fn requests_still_in_a_dead_socket_are_run_up_to_a_quit_and_wait_for_no_read() {
    for (last, is_run) in [("PING", true), ("QUIT", false), ("*x", false)] {
        let service = service("").await;
        let cache = cache_a_key(&service).await;
        let _busy = cache.lease("own:busy", None).await.unwrap();
        let (mut client, connection) = connect_to(&service, 1 << 20);
        let pings = "PING\r\n".repeat(100_000);
        let requests = format!("PING\r\nSW.LEASE own:busy\r\n{pings}{last}\r\nSW.CLEAR own\r\n");
        client.write_all(requests.as_bytes()).await.unwrap();
        drop(client);
        let start = Instant::now();
        connection.await.unwrap();
        assert_eq!(matches!(cache.get("own:a").await, Err(Error::NotCached)), is_run, "{last}");
        assert_eq!(start.elapsed().as_secs(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_over_its_share_of_memory_stays_while_it_reads_however_slowly() {
    let service = service("client_memory = '64KiB'").await;
    let (mut client, connection) = connect_to(&service, 1024);
    let echo = format!("*2\r\n$4\r\nECHO\r\n$200000\r\n{}\r\n", "v".repeat(200_000));
    client.write_all(echo.as_bytes()).await.unwrap();
    for _ in 0..90 {
        sleep(Duration::from_secs(1)).await;
        client.read_exact(&mut [0; 1024]).await.unwrap();
    }
    let stalled = Instant::now();
    connection.await.unwrap();
    assert_eq!(stalled.elapsed().as_secs(), 2);
    assert_eq!((service.memory.evictions(), service.memory.used()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_short_command_waits_for_nothing_while_the_budget_is_overdrawn() {
    let service = service("client_memory = '64KiB'").await;
    cache_a_key(&service).await;
    let (mut greedy, _) = connect_to(&service, 1024);
    let half_sent = format!("*2\r\n$4\r\nECHO\r\n$900000\r\n{}", "v".repeat(200_000));
    greedy.write_all(half_sent.as_bytes()).await.unwrap();
    assert!(service.memory.used() > service.memory.limit());

    let ((mut client, _), start) = (connect_to(&service, 1024), Instant::now());
    client.write_all(b"GET own:a\r\nMGET own:b\r\n").await.unwrap();
    let expected = format!("$1000\r\n{}\r\n*1\r\n$-1\r\n", "v".repeat(1000));
    let mut replies = vec![0; expected.len()];
    client.read_exact(&mut replies).await.unwrap();
    assert_eq!((replies, start.elapsed()), (expected.into_bytes(), Duration::ZERO));
}

#[tokio::test(start_paused = true)]
async fn stalled_clients_that_fill_the_budget_between_them_are_closed_though_each_is_small() {
    let service = service("client_memory = '1MiB'").await;
    let half_sent = format!("*2\r\n$4\r\nECHO\r\n$900000\r\n{}", "v".repeat(30_000));
    let mut stalled = Vec::new();
    for _ in 0..56 {
        let (mut client, _) = connect_to(&service, 1024);
        client.write_all(half_sent.as_bytes()).await.unwrap();
        stalled.push(client);
    }
    sleep(Duration::from_secs(1)).await;
    assert_eq!(service.memory.used(), 56 * (16 << 10));
    sleep(Duration::from_secs(2)).await;
    assert!(service.memory.used() <= 512 << 10);
}
