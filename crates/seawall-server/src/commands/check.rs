//! `seawall check`: tries the file, the store, Redlock, each origin, each query, some rows and following.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::stream;
use seawall::{BoxError, Event, KeyState, Seawall, Status};
use seawall_origins::follow::Subject;

use crate::config::{Config, Lookup, StoreSettings};
use crate::routes::{FollowCheck, Routes};

/// Prints what it finds, and fails at the first mistake or at anything that can't be reached.
pub async fn run(path: &Path) -> Result<()> {
    let mut out = std::io::stdout();
    let config = Config::load(path)?;
    writeln!(out, "ok  file {}", path.display())?;
    writeln!(out, "ok  store {}", check_store(&config.store).await?)?;

    let samples = Routes::check(&config).await?;
    for origin in &config.origins {
        writeln!(out, "ok  origin {}", origin.name)?;
    }
    for (route, sample) in config.routes.iter().zip(samples) {
        let origin = route.origin.as_deref().unwrap_or_default();
        let source = match &route.lookup {
            Some(Lookup::Table(table)) => {
                format!("table {} of {origin}; {}", table.name, describe_sample(sample))
            }
            Some(Lookup::Query(_)) => format!("a query on {origin}"),
            Some(Lookup::Path(_)) => format!("a path of {origin}"),
            None => "the application".to_owned(),
        };
        writeln!(out, "ok  route {}: {} from {source}", route.name, route.key)?;
    }
    for check in FollowCheck::of_each_origin(&config).await {
        writeln!(out, "ok  following {}", describe_following(check)?)?;
    }
    Ok(())
}

/// Fails with all that is missing, and the SQL that mends it.
fn describe_following(FollowCheck { origin, subjects, readiness }: FollowCheck) -> Result<String> {
    let refusal = |problem: String| origin.place.error("follow", problem);
    let readiness =
        readiness.map_err(|failure| refusal(format!("it can't be followed: {failure}")))?;
    if readiness.problems.is_empty() {
        let labels = Vec::from_iter(subjects.iter().map(Subject::label));
        return Ok(format!("{}, for {}", origin.name, labels.join(", ")));
    }
    let mut text = "it can't be followed yet:\n".to_owned();
    text.extend(readiness.problems.iter().map(|it| format!("  - {}\n", it.describe(&subjects))));
    if !readiness.sql.is_empty() {
        text += "Seawall changes nothing in the database. Run this there, as its administrator:\n";
        text.extend(readiness.sql.iter().map(|sql| format!("  {sql}\n")));
    }
    Err(refusal(text.trim_end().to_owned()).into())
}

fn describe_sample(rows: Option<usize>) -> String {
    match rows {
        None => "no rows were tried, as listing some took too long".to_owned(),
        Some(0) => "it has no rows to try".to_owned(),
        Some(1) => "1 row was found through its key".to_owned(),
        Some(rows) => format!("{rows} rows were found through their keys"),
    }
}

/// The store's kind, and what it can promise.
async fn check_store(settings: &StoreSettings) -> Result<String> {
    let wall = settings.connect_patiently().await?;
    let Status { store, redlock_servers, redlock_servers_up, max_lag, takeover, .. } =
        wall.status();
    if !store.is_up() {
        let (up, nodes) = (store.nodes_up, store.nodes.max(1));
        let problem =
            format!("{up} of its {nodes} nodes answer; check its address, and that it is running");
        return Err(settings.place.error("store", problem).into());
    }
    if redlock_servers_up < redlock_servers {
        let problem = format!(
            "{redlock_servers_up} of its {redlock_servers} servers answer; \
             check each one's address, and that it is running"
        );
        return Err(settings.place.error("redlock", problem).into());
    }
    let mut events = wall.events();
    try_a_key(&wall).await.map_err(|error| {
        settings.place.error("store", format!("a key of the namespace can't be used: {error}"))
    })?;
    let _ = wall.shutdown().await;
    while let Ok(event) = events.try_recv() {
        if matches!(event, Event::RedlockSkipped { .. }) {
            let problem = "no lock could be taken; check that its servers allow writes and scripts";
            return Err(settings.place.error("redlock", problem).into());
        }
    }

    let takeover = &*format!("within {takeover:?}");
    let (woken, takeover, lag) = match (&settings.store, store.pushes) {
        (None, _) => ("at once", "none, as no other process shares this store", "none".to_owned()),
        (Some(_), true) => ("by push", takeover, format!("milliseconds, and at most {max_lag:?}")),
        (Some(_), false) => ("by polling", takeover, format!("up to {max_lag:?}")),
    };
    let lines = [
        store.kind.to_owned(),
        format!("waiters are woken: {woken}"),
        format!("takeover from a dead process: {takeover}"),
        format!("lag of an invalidation: {lag}"),
    ];
    Ok(lines.join("\n      "))
}

/// Connecting touches no key, so it doesn't show an ACL's limits, or that the store is full. This
/// loads, stores and deletes a key that nobody has. Only the cache's token is left, until it expires.
async fn try_a_key(wall: &Seawall) -> Result<()> {
    let cache = wall.cache("seawall-check").ttl(Duration::from_secs(30));
    let cache = cache.loader(async |_: u64| Ok::<_, BoxError>(Some(true))).build()?;
    let key = fastrand::u64(..);
    // Unlike a read, a warm-up doesn't go around the store.
    if let Some(error) = cache.warm(stream::iter([key])).await.first_error {
        return Err(error.into());
    }
    ensure!(
        cache.explain(&key).await?.state == KeyState::Fresh,
        "it was gone as soon as it was stored"
    );
    Ok(cache.invalidate(&key).await?)
}
