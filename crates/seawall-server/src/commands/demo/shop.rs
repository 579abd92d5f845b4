//! The demo's database: a generated shop in a SQLite file.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::config::Config;

pub(super) const PRODUCTS: u64 = 50_000;
pub(super) const ORDERS: u64 = 40_000;
/// The size of each side's pool of connections.
pub(super) const CONNECTIONS: usize = 8;

/// Slow, as the queries behind stampedes are: it reads every order.
pub(super) const BESTSELLERS: &str = "SELECT product, sum(quantity) AS sold FROM orders WHERE days_ago < {days} \
                                      GROUP BY product ORDER BY sold DESC, product LIMIT 3";

const SCHEMA: &str = "
    CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price_cents INTEGER NOT NULL);
    CREATE TABLE orders (id INTEGER PRIMARY KEY, product INTEGER NOT NULL, quantity INTEGER NOT NULL,
                         days_ago INTEGER NOT NULL);";
const COLOURS: [&str; 7] = ["Amber", "Coral", "Indigo", "Ivory", "Jade", "Scarlet", "Slate"];
const WARES: [&str; 9] =
    ["anchor", "buoy", "compass", "kettle", "lantern", "oar", "raincoat", "rope", "sail"];

/// The files are deleted when this is dropped.
pub(super) struct Shop {
    folder: TempDir,
}

impl Shop {
    pub fn generate() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("seawall-demo-").tempdir();
        let shop = Self {
            folder: folder
                .context("can't make a temporary folder; set TMPDIR to a writable one")?,
        };
        shop.fill()
            .context("can't write the shop's database; set TMPDIR to a folder with free space")?;
        Ok(shop)
    }

    fn fill(&self) -> rusqlite::Result<()> {
        let mut connection = Connection::open(self.database())?;
        let transaction = connection.transaction()?;
        transaction.execute_batch(SCHEMA)?;
        let mut random = fastrand::Rng::with_seed(1);
        let mut product = transaction.prepare("INSERT INTO products VALUES (NULL, ?, ?)")?;
        for _ in 0..PRODUCTS {
            let name = format!(
                "{} {}",
                COLOURS[random.usize(..COLOURS.len())],
                WARES[random.usize(..WARES.len())]
            );
            product.execute((name, random.u32(199..20_000)))?;
        }
        let mut order = transaction.prepare("INSERT INTO orders VALUES (NULL, ?, ?, ?)")?;
        for _ in 0..ORDERS {
            order.execute((random.i64(1..=1_000), random.u8(1..=5), random.u16(..365)))?;
        }
        drop((product, order));
        transaction.commit()
    }

    /// Writes as any other program would, with no word to Seawall.
    pub fn run(&self, sql: &str) -> Result<()> {
        Ok(Connection::open(self.database())?.execute_batch(sql)?)
    }

    pub fn database(&self) -> PathBuf {
        self.folder.path().join("shop.db")
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.path().join("seawall.toml")
    }

    /// Writes and reads the config that serves this shop. Port 0 stands for any free one.
    pub fn config(&self, listen_port: u16, http_port: u16) -> Result<Config> {
        let url = toml::Value::from(format!("sqlite://{}", self.database().display()));
        let text = format!(
            r#"listen = "127.0.0.1:{listen_port}"
http = "127.0.0.1:{http_port}"

[origin.shop]
url = {url}
max_concurrency = {CONNECTIONS}
follow = true

[route.product]
key = "product:{{id:int}}"
origin = "shop"
table = "products"
ttl = "5m"
filter = true

[route.bestsellers]
key = "bestsellers:{{days:int}}"
origin = "shop"
query = "{BESTSELLERS}"
many = true
ttl = "5m"
"#
        );
        fs::write(self.config_file(), text)?;
        Ok(Config::load(&self.config_file())?)
    }
}
