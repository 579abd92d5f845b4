//! `seawall demo`

mod caches;
mod floods;
mod shop;

use std::io::{IsTerminal, Write, stdin, stdout};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::HumanCount;
use tokio::sync::mpsc;

use self::caches::{CacheAside, DemoCache, Protected};
use self::floods::{CALLERS, Flood, Outcome};
use self::shop::{CONNECTIONS, ORDERS, PRODUCTS, Shop};
use crate::routes::Routes;
use crate::server::{Server, Signals};

const DEFAULT_PORTS: [u16; 2] = [6479, 6480];

/// Like `println!`, but a closed pipe is no panic.
macro_rules! say {
    ($($text:tt)*) => {{
        let _ = writeln!(stdout(), $($text)*);
    }};
}

/// Sends the four floods at plain cache-aside and at Seawall. On a terminal it then keeps serving.
pub async fn run() -> Result<()> {
    let mut signals = Signals::new()?;
    let stays_up = stdout().is_terminal() && stdin().is_terminal();
    let shop = Shop::generate()?;
    let is_free = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let [listen, http] = DEFAULT_PORTS.map(|port| if stays_up && is_free(port) { port } else { 0 });
    let server = Server::start(&shop.config(listen, http)?).await?;
    let demo = Demo {
        plain: Arc::new(CacheAside::over(&shop)?),
        protected: Arc::new(Protected(server.service.routes.load_full())),
        floods: Flood::all(),
        server: &server,
    };

    let show = async {
        let (products, orders) = (HumanCount(PRODUCTS), HumanCount(ORDERS));
        say!("A shop with {products} products and {orders} orders is in a SQLite file.");
        say!(
            "Plain cache-aside and Seawall each get {CONNECTIONS} connections to it, an empty cache,"
        );
        say!("and the same reads from {CALLERS} callers.");
        demo.compare().await?;
        demo.update(&shop).await?;
        if stays_up {
            return demo.stay_up(&shop).await;
        }
        say!(
            "\nNext: `seawall init URL > seawall.toml` for your own database, then `seawall serve seawall.toml`."
        );
        Ok(())
    };
    // Any signal ends it, so that closing the terminal leaves no files behind.
    let shown = tokio::select! {
        shown = show => shown,
        _ = signals.next() => Ok(()),
    };
    server.stop().await.and(shown)
}

struct Demo<'a> {
    plain: Arc<CacheAside>,
    protected: Arc<Protected>,
    floods: [Flood; 4],
    server: &'a Server,
}

impl Demo<'_> {
    async fn compare(&self) -> Result<()> {
        await_filter(&self.protected.0).await?;
        say!("\n{:>80}", "Database queries");
        say!("{:<50}{:>8}{:>13}{:>9}", "Flood", "Reads", "Cache-aside", "Seawall");
        let [others @ .., hot] = &self.floods;
        for flood in others {
            self.send(flood).await?;
        }
        let [plain, protected] = self.send(hot).await?.map(|it| HumanCount(it.counts.store_reads));

        let hot_keys = self.server.service.wall.hot_keys();
        say!("\nSeawall found the hot key: {}.", hot_keys.first().context("no key is hot")?.key);
        say!(
            "In that flood, cache-aside sent its shared cache {plain} reads; Seawall, at most {protected}."
        );
        say!("Before the floods, it scanned the product ids to build its Bloom filter.");
        Ok(())
    }

    /// Prints the flood's row, and gives the outcomes for cache-aside and for Seawall.
    async fn send(&self, flood: &Flood) -> Result<[Outcome; 2]> {
        let (plain, protected) =
            (flood.send(&self.plain).await?, flood.send(&self.protected).await?);
        let Flood { name, description, reads, .. } = flood;
        ensure!(
            plain.found == protected.found,
            "{name}: the caches found {} and {} values",
            plain.found,
            protected.found
        );
        let [reads, plain_queries, protected_queries] =
            [reads.len() as u64, plain.counts.queries, protected.counts.queries]
                .map(|it| HumanCount(it).to_string());
        say!("{name:<13}{description:<37}{reads:>8}{plain_queries:>13}{protected_queries:>9}");
        Ok([plain, protected])
    }

    /// Shows a plain `UPDATE` reaching the cache.
    async fn update(&self, shop: &Shop) -> Result<()> {
        const KEY: &str = "product:42";
        const SQL: &str = "UPDATE products SET price_cents = 999 WHERE id = 42";
        let route = self.protected.0.named("product").context("the demo has a route")?;
        let read = async || {
            let value = route.get(KEY).await?.context("the product is missing")?;
            anyhow::Ok(String::from_utf8_lossy(&value).into_owned())
        };
        let old = read().await?;
        say!("\nSeawall also follows the database's changes, so nobody has to send DEL:");
        say!("  GET {KEY}   {old}");
        shop.run(SQL)?;
        say!("  {SQL}");
        let committed = Instant::now();
        let new = loop {
            match read().await? {
                value if value == old => tokio::time::sleep(Duration::from_millis(1)).await,
                value => break value,
            }
        };
        say!("  GET {KEY}   {new}, {} ms later", committed.elapsed().as_millis());
        Ok(())
    }

    async fn stay_up(&self, shop: &Shop) -> Result<()> {
        let port = self.server.listen.port().context("the demo listens on TCP")?;
        let page = self.server.page_url();
        say!("\nSeawall is still serving the shop. Its status page is {page}");
        say!("and its config is {}. In another terminal, try:\n", shop.config_file().display());
        for (command, effect) in [
            ("GET product:42", "a row, as JSON"),
            ("GET product:999999", "nil, without a query"),
            ("SW.EXPLAIN product:42", "where it is cached, and for how long"),
            ("DEL product:42", "invalidate it by hand"),
        ] {
            say!("  redis-cli -p {port} {command:<24}# {effect}");
        }
        let (sender, mut presses) = mpsc::channel(1);
        std::thread::spawn(move || {
            stdin().lines().map_while(Result::ok).try_for_each(|_| sender.blocking_send(()))
        });
        loop {
            say!(
                "\nPress Enter to send the floods again and watch them on the page, or Ctrl-C to stop."
            );
            if presses.recv().await.is_none() {
                return Ok(());
            }
            self.plain.clear().await?;
            self.protected.clear().await?;
            self.compare().await?;
        }
    }
}

async fn await_filter(routes: &Routes) -> Result<()> {
    let built = async {
        while !routes.iter().any(|route| route.cache.stats().filter_bytes.is_some()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), built)
        .await
        .context("the filter wasn't built; the log has the cause")
}
