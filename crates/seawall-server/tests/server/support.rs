//! A client that shows exact bytes, and the configs that the tests share.

use std::path::{Path, PathBuf};
use std::process::Command;

use seawall_testkit::{HttpOrigin, PATIENCE, Process, Redis, Server, eventually};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Duration, Instant, sleep, timeout};

pub const BINARY: &str = env!("CARGO_BIN_EXE_seawall");
pub const NIL: &str = "$-1\r\n";
pub const OK: &str = "+OK\r\n";
pub const ONE: &str = ":1\r\n";
pub const ZERO: &str = ":0\r\n";

/// A route that the application loads. Its long `timeout` keeps a test from passing by a lease running out.
pub const OWN: &str = r#"
[route.own]
key = "own:{name:rest}"
ttl = "1h"
timeout = "5m"
tags = ["everything"]
"#;

pub const CATCH_ALL: &str = "[route.any]\nkey = '{key:rest}'\nttl = '1h'\n";

pub async fn serve(config: &str) -> Server {
    Server::start(BINARY, config).await
}

/// Two servers with this config, on one Redis.
pub async fn two_servers(config: &str) -> (Redis, Server, Server) {
    let redis = Redis::start().await;
    let config = format!("store = \"{}\"\n{config}", redis.url());
    let (first, second) = tokio::join!(serve(&config), serve(&config));
    (redis, first, second)
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// `OWN`, and a route `page:{id:int}` that loads `/ID` from `origin`.
pub fn with_pages(origin: &HttpOrigin) -> String {
    format!(
        r#"{OWN}
[origin.site]
url = "{}"

[route.page]
key = "page:{{id:int}}"
origin = "site"
path = "/{{id}}"
ttl = "1h"
timeout = "5m"
"#,
        origin.url()
    )
}

/// The examples' database.
pub struct Shop(TempDir);

impl Shop {
    pub fn new() -> Self {
        let shop = Self(TempDir::new().unwrap());
        shop.execute(&std::fs::read_to_string(repository().join("examples/shop.sql")).unwrap());
        shop
    }

    pub fn execute(&self, sql: &str) {
        rusqlite::Connection::open(self.file()).unwrap().execute_batch(sql).unwrap();
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("shop.db")
    }

    /// The examples' config, and `OWN`.
    pub fn config(&self) -> String {
        let config = std::fs::read_to_string(repository().join("examples/shop.toml")).unwrap();
        config.replace("sqlite://shop.db", &format!("sqlite://{}", self.file().display())) + OWN
    }
}

pub fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

pub fn array(words: &[&str]) -> String {
    format!("*{}\r\n{}", words.len(), words.iter().map(|word| bulk(word)).collect::<String>())
}

#[track_caller]
pub fn assert_starts(text: &str, start: &str) {
    assert!(text.starts_with(start), "{text:.300?} doesn't start with {start:?}");
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub async fn of(server: &Server) -> Self {
        Self::try_at(server.port()).await.unwrap()
    }

    pub async fn try_at(port: u16) -> Option<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await.ok()?;
        stream.set_nodelay(true).ok()?;
        Some(Self(BufReader::new(stream)))
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    /// Sends the commands, split at spaces, in one write.
    pub async fn send(&mut self, commands: &[&str]) {
        let frame = |command: &&str| array(&command.split(' ').collect::<Vec<_>>());
        self.write(commands.iter().map(frame).collect::<String>()).await;
    }

    pub async fn ask(&mut self, command: &str) -> String {
        self.send(&[command]).await;
        self.reply().await
    }

    pub async fn ask_words(&mut self, words: &[&str]) -> String {
        self.write(array(words)).await;
        self.reply().await
    }

    pub async fn ask_all(&mut self, commands: &[&str]) -> Vec<String> {
        self.send(commands).await;
        self.replies(commands.len()).await
    }

    /// Gives `None` if the connection ends first.
    pub async fn try_ask(&mut self, command: &str) -> Option<String> {
        self.0.write_all(format!("{command}\r\n").as_bytes()).await.ok()?;
        self.try_reply().await
    }

    /// The bytes of one whole reply.
    pub async fn reply(&mut self) -> String {
        self.try_reply().await.expect("the connection ended")
    }

    pub async fn replies(&mut self, count: usize) -> Vec<String> {
        let mut replies = Vec::new();
        for _ in 0..count {
            replies.push(self.reply().await);
        }
        replies
    }

    async fn try_reply(&mut self) -> Option<String> {
        let read = async {
            let (mut reply, mut missing) = (Vec::new(), 1);
            while missing > 0 {
                let start = reply.len();
                self.0.read_until(b'\n', &mut reply).await.ok().filter(|&len| len > 0)?;
                let length = str::from_utf8(&reply[start + 1..]).ok()?.trim().parse::<usize>();
                missing -= 1;
                match (reply[start], length) {
                    (b'*', Ok(len)) => missing += len,
                    (b'%', Ok(len)) => missing += 2 * len,
                    (b'$', Ok(len)) => {
                        drop((&mut self.0).take(len as u64 + 2).read_to_end(&mut reply).await)
                    }
                    _ => {}
                }
            }
            Some(String::from_utf8_lossy(&reply).into_owned())
        };
        timeout(PATIENCE, read).await.expect("no reply came")
    }

    /// Everything until the server closes the connection.
    pub async fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        let _ = timeout(PATIENCE, self.0.read_to_end(&mut bytes))
            .await
            .expect("the connection stayed open");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Takes the lease of a missing key, and gives its token.
    pub async fn lease(&mut self, key: &str) -> String {
        token_in(&self.ask_words(&["SW.LEASE", key]).await)
    }

    /// Tries again if the lease lapses, as it can while a starved debug build checksums a large value.
    pub async fn put(&mut self, key: &str, value: &str) {
        eventually("a fill is accepted", async || {
            let token = self.lease(key).await;
            self.ask_words(&["SW.FILL", key, &token, value]).await == ONE
        })
        .await;
    }
}

#[track_caller]
pub fn token_in(reply: &str) -> String {
    assert!(reply.starts_with("*2\r\n") && !reply.ends_with(NIL), "no token in {reply:?}");
    reply.lines().last().unwrap().to_owned()
}

/// The tokens in a reply that has several pairs.
pub fn tokens_in(reply: &str) -> Vec<&str> {
    reply.split("$16\r\n").skip(1).map(|rest| &rest[..16]).collect()
}

/// The reply to `SW.LEASE` for a key that has this value.
pub fn leased(value: &str) -> String {
    format!("*2\r\n{}{NIL}", bulk(value))
}

/// The whole response to a `GET`.
pub async fn fetch_with(server: &Server, path: &str, headers: &str) -> String {
    fetch_at(server.http_port(), path, headers).await
}

pub async fn fetch_at(port: u16, path: &str, headers: &str) -> String {
    let mut client = Client::try_at(port).await.unwrap();
    client.write(format!("GET {path} HTTP/1.1\r\n{headers}\r\n\r\n")).await;
    client.rest().await
}

pub async fn fetch(server: &Server, path: &str) -> String {
    fetch_with(server, path, "Host: localhost").await
}

pub fn body(response: &str) -> &str {
    response.split_once("\r\n\r\n").unwrap().1
}

pub async fn stats(server: &Server) -> serde_json::Value {
    serde_json::from_str(body(&fetch(server, "/stats").await)).unwrap()
}

/// Waits longer than `eventually`, as a browser or the demo needs many seconds of a busy CPU.
pub async fn await_program(process: &mut Process, is_done: impl Fn(&mut Process) -> bool) {
    let deadline = Instant::now() + 5 * PATIENCE;
    while !is_done(process) {
        assert!(Instant::now() < deadline, "waited in vain, after:\n{}", process.output());
        sleep(Duration::from_millis(10)).await;
    }
}

/// Runs a program to its end. Tells whether it succeeded, and what it printed.
pub async fn try_run(command: &mut Command) -> (bool, String) {
    let mut process = Process::spawn(command);
    await_program(&mut process, |process| process.exit_status().is_some()).await;
    (process.exit_status().unwrap().success(), process.output())
}

pub async fn run(command: &mut Command) -> String {
    let (succeeded, output) = try_run(command).await;
    assert!(succeeded, "{command:?} failed:\n{output}");
    output
}
