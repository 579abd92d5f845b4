//! `seawall warm`: loads a list of keys into the shared store.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures_util::stream;
use indicatif::{ProgressBar, ProgressStyle};
use seawall::{MAX_KEY_LEN, Warmed};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::routes::{Resolved, Routes};

/// How many keys may wait for each route.
const QUEUE_LEN: usize = 1024;

/// How often progress is printed when there is no terminal to draw on.
const PRINT_INTERVAL: Duration = Duration::from_secs(5);

/// Loads the keys in the file `keys`, one to a line, or else those on standard input.
pub async fn run(path: &Path, keys: Option<&Path>) -> Result<()> {
    let mut config = Config::load(path)?;
    if config.store.store.is_none() {
        let problem = "there is none, so no server would see the keys; \
             add one, or give the route a `warm_query`";
        return Err(config.store.place.error("store", problem).into());
    }
    let mut input = Input::open(keys.filter(|keys| *keys != Path::new("-"))).await?;
    let wall = config.store.connect_patiently().await?;
    if wall.status().store.nodes_up == 0 {
        return Err(config
            .store
            .place
            .error("store", "it can't be reached; check its address, and that it is running")
            .into());
    }
    // This process only loads keys and exits, so local copies, refreshes and filters are no use.
    for route in &mut config.routes {
        (route.local, route.keep_warm, route.filter) = (Some(false), None, false);
    }
    let routes = Routes::build(&config, &wall, None).await?;
    let outcome = warm(&routes, &mut input).await;
    input.progress.finish_and_clear();
    wall.shutdown().await?;

    let warmed = outcome?;
    let sum = |count: fn(&Warmed) -> u64| warmed.iter().map(count).sum::<u64>();
    let (found, absent, failed) = (sum(|it| it.found), sum(|it| it.absent), sum(|it| it.failed));
    writeln!(
        std::io::stdout(),
        "{found} found, {absent} absent, {failed} failed, {} skipped",
        input.skipped
    )?;
    if let Some(error) = warmed.iter().find_map(|warmed| warmed.first_error.as_ref()) {
        bail!(
            "some keys failed, the first because: {error}. Run this again to load what \
             is missing"
        );
    }
    input.first_skipped.map_or(Ok(()), |problem| bail!(problem))
}

/// Hands each key to its route, while the routes load side by side.
async fn warm(routes: &Routes, input: &mut Input) -> Result<Vec<Warmed>> {
    let mut tasks = JoinSet::new();
    let mut queues = HashMap::new();
    while let Some(key) = input.next().await? {
        let (route, key) = match routes.resolve(key.as_bytes()) {
            Resolved::Key(route, key) if route.loads => (route, key.into_owned()),
            other => {
                input.skip(&key, &why_skipped(&other));
                continue;
            }
        };
        let queue = queues.entry(route.name.clone()).or_insert_with(|| {
            let (queue, mut keys) = mpsc::channel(QUEUE_LEN);
            let cache = route.cache.clone();
            tasks.spawn(async move {
                cache.warm(stream::poll_fn(move |context| keys.poll_recv(context))).await
            });
            queue
        });
        queue.send(key).await?;
    }
    drop(queues);
    Ok(tasks.join_all().await)
}

fn why_skipped(resolved: &Resolved) -> String {
    match resolved {
        Resolved::Key(route, _) => {
            format!("belongs to route `{}`, which the application loads; remove it", route.name)
        }
        Resolved::Absent(route) => format!(
            "doesn't fit the types of `{}`; write one key to a line, and nothing else",
            route.template
        ),
        Resolved::NoRoute => {
            "matches no route; write one whole key to a line, like `product:42`, and nothing else"
                .into()
        }
    }
}

/// The list of keys, read a line at a time.
struct Input {
    name: String,
    reader: BufReader<Box<dyn AsyncRead + Unpin + Send>>,
    line: u64,
    skipped: u64,
    first_skipped: Option<String>,
    progress: ProgressBar,
    last_printed: Instant,
}

impl Input {
    async fn open(path: Option<&Path>) -> Result<Self> {
        let (name, reader, size): (_, Box<dyn AsyncRead + Unpin + Send>, _) = match path {
            Some(path) => {
                let file = tokio::fs::File::open(path)
                    .await
                    .with_context(|| format!("can't read {}", path.display()))?;
                let size = file.metadata().await?.len();
                (path.display().to_string(), Box::new(file), size)
            }
            None if std::io::stdin().is_terminal() => {
                bail!("there are no keys; name a file with one to a line, or pipe them in")
            }
            None => ("standard input".to_owned(), Box::new(tokio::io::stdin()), 0),
        };
        let style = if size > 0 {
            "{wide_bar} {percent}%, {eta} left"
        } else {
            "{spinner} {binary_bytes} of keys in {elapsed}"
        };
        let progress = ProgressBar::new(size).with_style(ProgressStyle::with_template(style)?);
        let reader = BufReader::new(reader);
        Ok(Self {
            name,
            reader,
            line: 0,
            skipped: 0,
            first_skipped: None,
            progress,
            last_printed: Instant::now(),
        })
    }

    /// The next line that isn't blank, without the space around it.
    async fn next(&mut self) -> Result<Option<String>> {
        const LONGEST: usize = 2 * MAX_KEY_LEN;
        loop {
            let mut bytes = Vec::new();
            let mut limited = (&mut self.reader).take(LONGEST as u64);
            if limited
                .read_until(b'\n', &mut bytes)
                .await
                .with_context(|| format!("can't read {}", self.name))?
                == 0
            {
                return Ok(None);
            }
            self.advance(bytes.len());
            let place = || format!("{}:{}", self.name, self.line);
            let key = match str::from_utf8(&bytes)
                .map(|line| line.trim_start_matches('\u{feff}').trim())
            {
                Ok(key) if key.contains('\r') => {
                    bail!("{}: lines end in CR alone; save the file with LF or CRLF", place())
                }
                _ if bytes.len() == LONGEST => bail!(
                    "{}: a key holds at most {MAX_KEY_LEN} bytes; write one to a line",
                    place()
                ),
                Ok(key) if !key.contains('\0') => key,
                _ => bail!(
                    "{}: this is not UTF-8 text; save the file with the encoding UTF-8",
                    place()
                ),
            };
            if !key.is_empty() {
                return Ok(Some(key.to_owned()));
            }
        }
    }

    fn advance(&mut self, bytes: usize) {
        self.line += 1;
        self.progress.inc(bytes as u64);
        if self.last_printed.elapsed() >= PRINT_INTERVAL && self.progress.is_hidden() {
            eprintln!("{} lines read", self.line);
            self.last_printed = Instant::now();
        }
    }

    fn skip(&mut self, key: &str, reason: &str) {
        self.skipped += 1;
        self.first_skipped.get_or_insert_with(|| {
            format!("{}:{}: `{}` {reason}", self.name, self.line, key.escape_debug())
        });
    }
}
