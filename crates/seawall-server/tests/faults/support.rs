//! The variables that shape a run, and a client.

use std::env;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, RedisResult};
use seawall_testkit::{PATIENCE, Server};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub fn variable<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is {text:?}, but must be a number")))
}

pub fn binary() -> PathBuf {
    variable("SEAWALL_BINARY").unwrap_or(env!("CARGO_BIN_EXE_seawall").into())
}

pub fn is_unoptimized() -> bool {
    cfg!(debug_assertions) && binary() == Path::new(env!("CARGO_BIN_EXE_seawall"))
}

/// The length that was asked for, if any was.
pub fn long_run() -> Option<Duration> {
    variable("SEAWALL_MINUTES").map(|minutes: f64| Duration::from_secs_f64(60.0 * minutes))
}

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub async fn connect(url: &str) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(PATIENCE))
        .set_response_timeout(Some(PATIENCE));
    Client::open(url)?.get_multiplexed_async_connection_with_config(&config).await
}

pub async fn stats(server: &Server) -> serde_json::Value {
    let mut http = TcpStream::connect(("127.0.0.1", server.http_port())).await.unwrap();
    http.write_all(b"GET /stats HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    let mut response = String::new();
    http.read_to_string(&mut response).await.unwrap();
    let (_, body) = response.split_once("\r\n\r\n").unwrap();
    serde_json::from_str(body).unwrap()
}
