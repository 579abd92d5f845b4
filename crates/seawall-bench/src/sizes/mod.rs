//! Looks for cliffs: one thing grows or changes at a time, and the cost for each key is shown.

pub mod case;
mod library;
mod server;

use anyhow::Result;
use clap::ValueEnum;

use self::case::{Case, Costs, Face, Variant};
use crate::name_of;
use crate::report::{Table, short};
use crate::rig::database::Database;
use crate::rig::process::in_fresh_process;
use crate::rig::store::{Store, StoreKind};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Sweep {
    /// Values of 10 bytes to 4 MB
    Values,
    /// 1,000 keys and up
    Keys,
    /// 1 to 10,000 keys in each call
    Batches,
    /// 1 to 500 routes
    Routes,
    /// Tagged, strict, filtered and spread routes
    Options,
    /// Each store
    Stores,
}

impl Sweep {
    /// A label, a store and a case for each step. No store is the in-process one.
    fn steps(self, most_keys: u64) -> Vec<(String, Option<StoreKind>, Case)> {
        let usual = Case::default;
        let on_redis = |label, case| (label, Some(StoreKind::Redis), case);
        match self {
            Self::Values => Vec::from([10, 100, 1_000, 10_000, 100_000, 1_000_000, 4_000_000].map(
                |value_len| {
                    let keys = (40_000_000 / value_len as u64).min(usual().keys);
                    on_redis(format!("{value_len} bytes"), Case { value_len, keys, ..usual() })
                },
            )),
            Self::Keys => std::iter::successors(Some(1_000), |keys| Some(10 * keys))
                .take_while(|&keys| keys < most_keys)
                .chain([most_keys])
                .map(|keys| {
                    let case = Case { keys, batch: 100, local_size: Some(8 << 30), ..usual() };
                    on_redis(format!("{keys} keys"), case)
                })
                .collect(),
            Self::Batches => Vec::from([1, 10, 100, 1_000, 10_000].map(|batch| {
                on_redis(format!("{batch} in a call"), Case { batch, keys: 10_000, ..usual() })
            })),
            Self::Routes => Vec::from(
                [1, 10, 100, 500]
                    .map(|routes| on_redis(format!("{routes} routes"), Case { routes, ..usual() })),
            ),
            Self::Options => (Variant::value_variants().iter())
                .map(|&variant| on_redis(name_of(&variant), Case { variant, ..usual() }))
                .collect(),
            Self::Stores => (StoreKind::value_variants().iter())
                .map(|&kind| (name_of(&kind), Some(kind), usual()))
                .chain([("in-process".to_owned(), None, usual())])
                .collect(),
        }
    }
}

pub async fn run(sweeps: &[Sweep], faces: &[Face], most_keys: u64) -> Result<()> {
    let mut database = None;
    if faces.contains(&Face::Server) {
        crate::rig::server::binary()?;
        database = Some(Database::start().await);
    }
    let table = Table::new(&[
        ("Through", 0),
        ("Case", 16),
        ("Start-up, ms", 0),
        ("Load, µs", 0),
        ("Repeat, µs", 0),
        ("Store hit, µs", 0),
        ("Invalidate, µs", 0),
        ("Lease and fill, µs", 0),
        ("Memory, MB", 0),
    ]);
    for sweep in sweeps {
        for &face in faces {
            for (label, kind, mut case) in sweep.steps(most_keys) {
                let store = match kind {
                    Some(kind) => Some(Store::start(kind).await),
                    None => None,
                };
                case.store = store.as_ref().map(|store| store.url());
                if let (Face::Server, Some(database)) = (face, &database) {
                    database.set_items(case.keys, case.value_len).await;
                    case.database = Some(database.0.url());
                }
                let costs: Costs = in_fresh_process("case", &(face, case))?;
                let figures = costs.iter().map(|cost| cost.map(short).unwrap_or_default());
                table.row([name_of(&face), label].into_iter().chain(figures));
            }
        }
    }
    Ok(())
}
