//! Fleet drills: four processes with 50 callers each, while something goes wrong.

mod application;
mod budget;
mod fleet;
mod floods;
mod invalidation;
mod loading;
mod mixed_fleet;
mod neighbors;
mod outages;
pub mod peer;
mod tap;
mod traffic;

use std::path::Path;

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
    /// 16 processes have far more misses than the fleet's 20 places serve
    BudgetShared,
    /// The same, from 100 processes that each load one key at a time
    BudgetCrowded,
    /// The same, from one busy process among idle ones
    BudgetAlone,
    /// The process that holds every place is killed
    BudgetKilled,
    /// What the budget asks of the store while nobody is short of places
    BudgetCost,
    /// The store is killed, and then every process has misses
    BudgetNoStore,
    /// The origin fails under 50 processes that each load one key at a time
    SharedBreaker,
    /// 16 servers start cold on a PostgreSQL with its default settings
    ColdServers,
    /// One route's table is locked for 20 s, while another route is read
    LockedRoute,
    /// One route's query takes 1 s, while another route is read
    SlowRoute,
    /// A server of this release shares the store with one of `--old`
    MixedFleet,
}

/// What stands between the callers and the origin.
#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
pub enum Guard {
    Seawall,
    /// Seawall, with callers who load for themselves under SW.LEASE
    Leases,
    CacheAside,
    /// A lock by SET NX
    Recipe,
    Amalgam,
}

impl Guard {
    fn is_seawall(self) -> bool {
        matches!(self, Self::Seawall | Self::Leases)
    }
}

/// What a drill saw, as labels and figures. What this store can't show is NaN, and the time of
/// what never happened is infinite.
type Findings = Vec<(String, f64)>;

fn findings<const N: usize>(found: [(&str, f64); N]) -> Findings {
    found.map(|(label, figure)| (label.to_owned(), figure)).into()
}

impl Drill {
    /// The peers sit out the drills of options or promises that only Seawall has.
    fn is_for(self, guard: Guard) -> bool {
        use Drill::*;
        match self {
            Stampede | SlowLoad | KilledHolder | WriteRace | Penetration | ColdStart
            | StoreKilled | StoreFrozen => guard != Guard::Leases,
            BudgetShared | BudgetCrowded | BudgetAlone | BudgetKilled | BudgetCost
            | BudgetNoStore | SharedBreaker | ColdServers | LockedRoute | SlowRoute
            | MixedFleet => guard.is_seawall(),
            _ => guard == Guard::Seawall,
        }
    }

    async fn run(self, stage: Stage, old: Option<&Path>) -> Findings {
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
            Self::BudgetShared => budget::contention(stage, &[12; 16]).await,
            Self::BudgetCrowded => budget::contention(stage, &[1; 100]).await,
            Self::BudgetAlone => budget::contention(stage, &[&[100][..], &[0; 15]].concat()).await,
            Self::BudgetKilled => budget::killed_holder(stage).await,
            Self::BudgetCost => budget::cost(stage).await,
            Self::BudgetNoStore => budget::without_store(stage).await,
            Self::SharedBreaker => budget::shared_breaker(stage).await,
            Self::ColdServers => neighbors::cold_servers(stage).await,
            Self::LockedRoute => neighbors::locked_route(stage).await,
            Self::SlowRoute => neighbors::slow_route(stage).await,
            Self::MixedFleet => mixed_fleet::run(stage, old).await,
        }
    }
}

pub async fn run(
    drills: &[Drill],
    store: StoreKind,
    guards: &[Guard],
    old: Option<&Path>,
) -> anyhow::Result<()> {
    server::binary()?;
    let runs_on_store = |guard: &&Guard| guard.is_seawall() || store == StoreKind::Redis;
    let guards: Vec<_> = guards.iter().filter(runs_on_store).copied().collect();
    anyhow::ensure!(!guards.is_empty(), "the peers run only on `--store redis`");
    let names: Vec<_> = guards.iter().map(crate::name_of).collect();
    let mut columns = vec![("Drill", 16), ("Measure", 58)];
    columns.extend(names.iter().map(|name| (name.as_str(), 8)));
    let table = Table::new(&columns);

    for drill in drills {
        let mut seen = Vec::new();
        for &guard in &guards {
            let takes_part = drill.is_for(guard);
            seen.push(if takes_part {
                drill.run(Stage { guard, store }, old).await
            } else {
                vec![]
            });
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
