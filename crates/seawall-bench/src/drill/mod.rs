//! Fleet drills: four processes with 50 callers each, while something goes wrong.

mod fleet;
mod floods;
mod invalidation;
mod loading;
mod outages;
pub mod peer;
mod tap;
mod traffic;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use self::fleet::Stage;
use crate::report::Table;
use crate::rig::server;
use crate::rig::store::StoreKind;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Drill {
    /// All callers miss one key
    Stampede,
    /// The load takes 12 s
    SlowLoad,
    /// The loading process is killed
    KilledHolder,
    /// A row changes, and is invalidated, during its load
    WriteRace,
    /// 20,000 different ids that don't exist
    Penetration,
    /// 2,000 cold keys on PostgreSQL
    ColdStart,
    /// The store is killed while 100 keys are read
    StoreKilled,
    /// The store is frozen while 100 keys are read
    StoreFrozen,
    /// How long other processes serve a value after its invalidation
    InvalidationLag,
    /// The same, for a process whose link to the store has gone silent
    SilentLink,
    /// A DEL fails in an outage, and the store returns with its old data
    FailedDel,
    /// A key is invalidated faster than it loads
    Churn,
    /// A busy key crosses several TTLs
    BusyKey,
    /// The origin fails while 5,000 different keys are read
    FailingOrigin,
    /// Ten times the misses that the origin can serve, for 30 s
    Overload,
    /// The store's commands and pushes at 4, 16 and 64 processes
    Traffic,
}

/// What stands between the callers and the origin.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Guard {
    Seawall,
    CacheAside,
    /// A lock by SET NX
    Recipe,
    Amalgam,
}

/// What a drill saw, as labels and figures. What this store can't show is NaN, and the time of
/// what never happened is infinite.
type Findings = Vec<(String, f64)>;

fn findings<const N: usize>(found: [(&str, f64); N]) -> Findings {
    found.map(|(label, figure)| (label.to_owned(), figure)).into()
}

impl Drill {
    /// The others try options or promises that only Seawall has.
    fn has_peers(self) -> bool {
        use Drill::*;
        let loading = matches!(self, Stampede | SlowLoad | KilledHolder | WriteRace);
        loading || matches!(self, Penetration | ColdStart | StoreKilled | StoreFrozen)
    }

    async fn run(self, stage: Stage) -> Findings {
        match self {
            Self::Stampede => loading::stampede(stage).await,
            Self::SlowLoad => loading::slow_load(stage).await,
            Self::KilledHolder => loading::killed_holder(stage).await,
            Self::BusyKey => loading::busy_key(stage).await,
            Self::WriteRace => invalidation::write_race(stage).await,
            Self::InvalidationLag => invalidation::lag(stage).await,
            Self::SilentLink => invalidation::silent_link(stage).await,
            Self::FailedDel => invalidation::failed_del(stage).await,
            Self::Churn => invalidation::churn(stage).await,
            Self::Penetration => floods::penetration(stage).await,
            Self::ColdStart => floods::cold_start(stage).await,
            Self::Overload => floods::overload(stage).await,
            Self::StoreKilled => outages::store_lost(stage, |store| store.kill()).await,
            Self::StoreFrozen => outages::store_lost(stage, |store| store.freeze()).await,
            Self::FailingOrigin => outages::failing_origin(stage).await,
            Self::Traffic => traffic::run(stage).await,
        }
    }
}

pub async fn run(drills: &[Drill], store: StoreKind, guards: &[Guard]) -> anyhow::Result<()> {
    server::binary()?;
    let runs_on_store = |guard: &&Guard| **guard == Guard::Seawall || store == StoreKind::Redis;
    let guards: Vec<_> = guards.iter().filter(runs_on_store).copied().collect();
    anyhow::ensure!(!guards.is_empty(), "the peers run only on `--store redis`");
    let names: Vec<_> = guards.iter().map(crate::name_of).collect();
    let mut columns = vec![("Drill", 16), ("Measure", 58)];
    columns.extend(names.iter().map(|name| (name.as_str(), 8)));
    let table = Table::new(&columns);

    for drill in drills {
        let mut seen = Vec::new();
        for &guard in &guards {
            let takes_part = guard == Guard::Seawall || drill.has_peers();
            seen.push(if takes_part { drill.run(Stage { guard, store }).await } else { vec![] });
        }
        let labels = seen.iter().max_by_key(|found| found.len()).into_iter().flatten();
        for (row, (label, _)) in labels.enumerate() {
            let cell = |found: &Findings| found.get(row).map(|it| show(it.1)).unwrap_or_default();
            let cells = [crate::name_of(drill), label.clone()];
            table.row(cells.into_iter().chain(seen.iter().map(cell)));
        }
    }
    Ok(())
}

fn show(figure: f64) -> String {
    match figure {
        f64::INFINITY => "never".to_owned(),
        _ if figure.is_nan() => "n/a".to_owned(),
        _ if figure.fract() == 0.0 => figure.to_string(),
        _ => crate::report::short(figure),
    }
}
