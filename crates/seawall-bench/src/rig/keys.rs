//! The keys that are read: drawn from a Zipf distribution, or recorded in a trace.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::path::Path;

use anyhow::Context;
use flate2::read::GzDecoder;

pub const VALUE_LEN: usize = 256;

/// A type that every contender takes as a key.
pub trait BenchKey: seawall::Key + Clone + Eq + Hash + Send + Sync + 'static {
    fn from_id(id: u64) -> Self;
}

impl BenchKey for u64 {
    fn from_id(id: u64) -> Self {
        id
    }
}

impl BenchKey for String {
    fn from_id(id: u64) -> Self {
        format!("product:{id:08}")
    }
}

/// A million reads of `0..count`, in which the nth most popular id has 1/n of the first's share.
/// Popularity is unrelated to the order in which ids are cached, and so to their place in memory.
pub fn zipf(count: u64) -> Vec<u64> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut ids: Vec<u64> = (0..count).collect();
    random.shuffle(&mut ids);
    let mut total = 0.0;
    let add = |rank| {
        total += 1.0 / rank as f64;
        total
    };
    let shares: Vec<f64> = (1..=count).map(add).collect();
    let draw = |_| {
        let point = random.f64() * total;
        ids[shares.partition_point(|&share| share < point)]
    };
    (0..1 << 20).map(draw).collect()
}

pub struct Trace {
    pub name: &'static str,
    pub reads: Vec<u64>,
}

impl Trace {
    pub fn all_in(folder: Option<&Path>) -> anyhow::Result<Vec<Self>> {
        let folder = folder.context(
            "this needs the traces: pass --traces FOLDER; docs/performance.md says how to get them",
        )?;
        let read = |name| {
            let path = folder.join(format!("{name}.txt.gz"));
            let reads = Self::read(&path).with_context(|| format!("can't read {path:?}"))?;
            Ok(Self { name, reads })
        };
        ["web07", "orm-busy"].into_iter().map(read).collect()
    }

    fn read(path: &Path) -> anyhow::Result<Vec<u64>> {
        let text = io::read_to_string(GzDecoder::new(File::open(path)?))?;
        let parse = |word: &str| word.parse().with_context(|| format!("{word:?} is no integer"));
        text.split_whitespace().map(parse).collect()
    }

    /// How often each key is read.
    pub fn counts(&self) -> HashMap<u64, usize> {
        let mut counts = HashMap::new();
        for &key in &self.reads {
            *counts.entry(key).or_default() += 1;
        }
        counts
    }
}
