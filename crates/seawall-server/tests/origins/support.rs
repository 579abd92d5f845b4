use std::path::{Path, PathBuf};

use seawall::{Error, Seawall};
use seawall_server::config::Config;
use seawall_server::routes::{Resolved, Route, Routes};
use seawall_testkit::{Flavor, MySql, PgBouncer, Postgres, Redis, eventually};
use tempfile::TempDir;
use tokio::process::Command;

/// Routes on an in-process store.
pub struct Served {
    pub wall: Seawall,
    pub routes: Routes,
}

/// A config whose origin `db` is at `url`. Each route gets that origin, and a `ttl`.
pub fn config(url: &str, routes: &[&str]) -> String {
    let route = |(number, keys)| format!("[route.r{number}]\norigin = 'db'\nttl = '1h'\n{keys}\n");
    format!(
        "[origin.db]\nurl = '{url}'\n{}",
        routes.iter().enumerate().map(route).collect::<String>()
    )
}

pub async fn serve(url: &str, routes: &[&str]) -> Served {
    Served::start(&config(url, routes)).await
}

/// The message with which start-up stops.
pub async fn refusal(config: &str) -> String {
    Served::build(Seawall::in_process(), config, None).await.err().expect("start-up went ahead")
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

impl Served {
    pub async fn start(config: &str) -> Self {
        Self::build(Seawall::in_process(), config, None).await.unwrap()
    }

    /// One of the servers that share `redis`.
    pub async fn on(redis: &Redis, config: &str) -> Self {
        Self::build(Seawall::connect(&redis.url()).await.unwrap(), config, None).await.unwrap()
    }

    pub async fn reload(&self, config: &str) -> Self {
        Self::build(self.wall.clone(), config, Some(&self.routes)).await.unwrap()
    }

    pub async fn build(
        wall: Seawall,
        config: &str,
        previous: Option<&Routes>,
    ) -> Result<Self, String> {
        let config =
            Config::parse(config, Path::new("shop.toml")).map_err(|error| error.to_string())?;
        let routes =
            Routes::build(&config, &wall, previous).await.map_err(|error| error.to_string())?;
        Ok(Self { wall, routes })
    }

    pub fn route(&self, number: usize) -> &Route {
        self.routes.iter().nth(number).unwrap()
    }

    pub async fn try_get(&self, key: &str) -> Result<Option<String>, Error> {
        match self.routes.resolve(key.as_bytes()) {
            Resolved::Key(route, key) => Ok(route.get(&key).await?.map(|value| text(&value))),
            Resolved::Absent(_) => Ok(None),
            Resolved::NoRoute => panic!("no route for {key}"),
        }
    }

    /// The value, or `absent`.
    pub async fn get(&self, key: &str) -> String {
        self.try_get(key)
            .await
            .unwrap_or_else(|error| panic!("{key}: {error}"))
            .unwrap_or("absent".into())
    }

    pub async fn failure(&self, key: &str) -> String {
        self.try_get(key).await.expect_err(key).to_string()
    }

    /// Asks for all the keys at once, so that they share batches. A failure is `failed`.
    pub async fn get_together(&self, keys: &[&str]) -> Vec<String> {
        let answers =
            futures_util::future::join_all(keys.iter().map(|key| self.try_get(key))).await;
        answers
            .into_iter()
            .map(|answer| answer.map_or("failed".into(), |value| value.unwrap_or("absent".into())))
            .collect()
    }

    pub async fn del(&self, key: &str) {
        let Resolved::Key(route, key) = self.routes.resolve(key.as_bytes()) else {
            panic!("no route for {key}")
        };
        route.cache.invalidate(&*key).await.unwrap();
    }

    pub async fn clear(&self) {
        for route in self.routes.iter() {
            route.cache.clear().await.unwrap();
        }
    }

    pub async fn await_filter(&self, route: usize) {
        eventually("the filter is built", async || {
            self.route(route).cache.stats().filter_bytes.is_some()
        })
        .await;
    }
}

fn text(value: &[u8]) -> String {
    String::from_utf8(value.to_vec()).unwrap()
}

pub fn seawall(verb: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
    command.arg(verb);
    command
}

/// Standard output if it succeeds, and else all that it printed.
pub async fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(!format!("{out}{err}").contains(['\x1b', '\r']), "output isn't plain: {out:?} {err:?}");
    if output.status.success() { Ok(out) } else { Err(out + &err) }
}

pub fn save(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    std::fs::write(folder.join(name), contents).unwrap();
    folder.join(name)
}

/// What `seawall check` says of `config`.
pub async fn check(config: &str) -> Result<String, String> {
    let folder = tempfile::tempdir().unwrap();
    run(seawall("check").arg(save(folder.path(), "shop.toml", config))).await
}

/// What `seawall init` prints, with the password filled in. It must pass `check`.
pub async fn init(url: &str) -> String {
    let config = run(seawall("init").arg(url)).await.unwrap();
    assert!(!config.contains("sesame"), "{config}");
    let config = config.replace("${DATABASE_PASSWORD}", "sesame");
    check(&config).await.unwrap_or_else(|error| panic!("{error}\n{config}"));
    config
}

/// A SQLite file, in a folder with a space and an accent in its name.
pub struct Sqlite {
    pub path: PathBuf,
    directory: TempDir,
}

impl Sqlite {
    pub fn new(sql: &str) -> Self {
        let directory = tempfile::Builder::new().prefix("my café ").tempdir().unwrap();
        let sqlite = Self { path: directory.path().join("shop.db"), directory };
        sqlite.run(sql);
        sqlite
    }

    pub fn folder(&self) -> &Path {
        self.directory.path()
    }

    pub fn url(&self) -> String {
        format!("sqlite://{}", self.path.display())
    }

    pub fn run(&self, sql: &str) {
        rusqlite::Connection::open(&self.path).unwrap().execute_batch(sql).unwrap();
    }
}

pub enum Database {
    Sqlite(Sqlite),
    Postgres(Postgres),
    Pooled(PgBouncer, Postgres),
    MySql(MySql),
}

impl Database {
    pub async fn sqlite() -> Self {
        Self::Sqlite(Sqlite::new("PRAGMA user_version = 1"))
    }

    pub async fn postgres() -> Self {
        Self::Postgres(Postgres::start().await)
    }

    pub async fn pgbouncer() -> Self {
        let postgres = Postgres::start().await;
        Self::Pooled(PgBouncer::start(&postgres, 3).await, postgres)
    }

    pub async fn mariadb() -> Self {
        Self::MySql(MySql::start(Flavor::MariaDb).await)
    }

    pub async fn mysql() -> Self {
        Self::MySql(MySql::start(Flavor::MySql).await)
    }

    pub fn url(&self) -> String {
        match self {
            Self::Sqlite(sqlite) => sqlite.url(),
            Self::Postgres(postgres) => postgres.url(),
            Self::Pooled(pooler, _) => pooler.url(),
            Self::MySql(server) => server.url(),
        }
    }

    pub async fn run(&self, sql: &str) {
        match self {
            Self::Sqlite(sqlite) => sqlite.run(sql),
            Self::Postgres(postgres) | Self::Pooled(_, postgres) => drop(postgres.run(sql).await),
            Self::MySql(server) => drop(server.run(sql).await),
        }
    }

    /// Makes the table `items`, with the ids from 1 to 2,000 and names like `item 7`.
    pub async fn add_items(&self) {
        let rows: Vec<_> = (1..=2000).map(|id| format!("({id}, 'item {id}')")).collect();
        let table = "CREATE TABLE items (id integer PRIMARY KEY, name varchar(20))";
        self.run(&format!("{table}; INSERT INTO items VALUES {}", rows.join(", "))).await;
    }

    /// A type of text that ignores case.
    pub async fn caseless_text(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "text COLLATE NOCASE",
            // The default of either server ignores case.
            Self::MySql(_) => "varchar(20)",
            Self::Postgres(_) | Self::Pooled(..) => {
                self.run("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)").await;
                "text COLLATE caseless"
            }
        }
    }

    /// A type of text that is equal only to itself.
    pub fn exact_text(&self) -> &'static str {
        match self {
            Self::MySql(server) if server.flavor() == Flavor::MySql => {
                "varchar(40) COLLATE utf8mb4_0900_bin"
            }
            Self::MySql(_) => "varchar(40) COLLATE utf8mb4_nopad_bin",
            _ => "varchar(40)",
        }
    }
}

pub const ITEMS: &str = "key = 'item:{id:int}'\ntable = 'items'";

pub fn item(id: usize) -> String {
    format!(r#"{{"id":{id},"name":"item {id}"}}"#)
}

/// Makes a test of each named function for each of the named databases.
macro_rules! on {
    ([$($database:ident),*] $tests:tt) => { $($crate::support::on!($database $tests);)* };
    ($database:ident { $($test:ident),* $(,)? }) => {
        mod $database {
            $(#[tokio::test]
            async fn $test() {
                super::$test($crate::support::Database::$database().await).await;
            })*
        }
    };
}
pub(crate) use on;

/// Makes a test of each named function for MariaDB, and another for MySQL.
macro_rules! on_both_flavors {
    ($($test:ident),* $(,)?) => {
        $(mod $test {
            #[tokio::test]
            async fn mariadb() {
                super::$test(seawall_testkit::Flavor::MariaDb).await;
            }

            #[tokio::test]
            async fn mysql() {
                super::$test(seawall_testkit::Flavor::MySql).await;
            }
        })*
    };
}
pub(crate) use on_both_flavors;
