//! Loads keys from a table or view, many in one query.
//!
//! The keys go to the database as a numbered list that is joined with the table. So the database's
//! own comparison decides which row belongs to which key, and each row comes back with that number.
//!
//! A row's *own key* is the one that its JSON spells. Any other key that finds the row, as `jose`
//! may find `José`, is an *alias*.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::TryStreamExt;

use super::json::{RowsPerKey, Value};
use super::memo::Memo;
use super::plan::{Blamed, Plan};
use super::statement::{Parameter, cell};
use super::{Database, sample, spelling};
use crate::Failure;
use crate::template::Template;

/// Keeps a statement under every database's limit on parameters.
const MAX_VALUES_IN_QUERY: usize = 8192;

/// The most ways to write one key with capitals that the database is asked for.
const MAX_VARIANTS: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct TableSettings {
    pub name: String,
    /// `None` is all of them.
    pub columns: Option<Vec<String>>,
    pub order_by: Option<String>,
}

pub struct Table {
    pub(super) database: Arc<Database>,
    pub(super) key: Template,
    pub(super) rows_per_key: RowsPerKey,
    settings: TableSettings,
    plan: Memo<Plan>,
}

/// What a key found.
pub struct Found {
    pub json: Vec<u8>,
    /// The own keys of its rows, sorted. Empty if no row has another than the key that found it.
    pub own_keys: Vec<String>,
}

/// One key of a batch, and the rows that have come for it.
struct Wanted<'a> {
    key: &'a str,
    value: Value,
    own_keys: BTreeSet<String>,
    /// The key has too many variants to ask for them all.
    is_partly_asked: bool,
}

/// The values that a batch asks for, and for each the position of the key that it belongs to.
#[derive(Default)]
struct Lookups {
    values: Vec<Vec<Parameter>>,
    positions: Vec<usize>,
}

impl Table {
    pub fn new(
        database: Arc<Database>,
        key: &Template,
        settings: &TableSettings,
        rows_per_key: RowsPerKey,
    ) -> Self {
        let (key, settings) = (key.clone(), settings.clone());
        Self { database, key, rows_per_key, settings, plan: Memo::new() }
    }

    /// Reads the schema anew, and tries the query.
    pub async fn check(&self) -> Result<(), Blamed> {
        self.plan.forget();
        self.plan().await.map(drop)
    }

    /// Reads some of the table's rows through their own keys, and fails if one isn't found. Tells how
    /// many there were, unless the database took too long.
    pub async fn check_sample(&self) -> Result<Option<usize>, Blamed> {
        sample::check(self).await
    }

    /// What each of `keys` finds, in their order.
    pub async fn load(&self, keys: &[String]) -> Result<Vec<Option<Found>>, Failure> {
        let plan = self.plan().await.map_err(|(_, failure)| failure)?;
        let (mut wanted, mut lookups) = (Vec::new(), Lookups::default());
        for key in keys {
            wanted.push(self.prepare(&plan, key, &mut lookups.values));
            lookups.positions.resize(lookups.values.len(), wanted.len() - 1);
        }
        let most = (MAX_VALUES_IN_QUERY / plan.keys.len()).max(1);
        for (values, positions) in lookups.values.chunks(most).zip(lookups.positions.chunks(most)) {
            match self.fetch(&plan, values, positions, &mut wanted).await {
                // The cache splits a batch that fails so, until the key at fault is alone.
                Err(Failure::ImpossibleKey(_)) if keys.len() == 1 => {
                    self.fetch_possible(&plan, values, &mut wanted).await?
                }
                outcome => outcome?,
            }
        }
        wanted.into_iter().map(|wanted| wanted.finish(self.rows_per_key)).collect()
    }

    pub(super) async fn plan(&self) -> Result<Arc<Plan>, Blamed> {
        self.plan.get(|| Plan::new(&self.database, &self.key, &self.settings)).await
    }

    /// Adds to `lookups` each set of values that a row of `key` may have.
    fn prepare<'a>(
        &self,
        plan: &Plan,
        key: &'a str,
        lookups: &mut Vec<Vec<Parameter>>,
    ) -> Wanted<'a> {
        let texts = self.key.values(key);
        let counts = plan.capitals.iter().zip(&texts).map(|(capitals, text)| capitals.count(text));
        let count = counts.fold(1, usize::saturating_mul);
        let parts =
            self.key.placeholders().zip(texts).enumerate().map(|(at, (placeholder, text))| {
                let parameters = |text: &str| {
                    spelling::parameters(plan.dialect, &plan.keys[at], placeholder.kind, text)
                };
                match count {
                    2..=MAX_VARIANTS => plan.capitals[at]
                        .variants(text)
                        .iter()
                        .flat_map(|it| parameters(it))
                        .collect(),
                    _ => parameters(text),
                }
            });
        lookups.extend(spelling::combinations(parts));
        let is_partly_asked = count > MAX_VARIANTS;
        Wanted { key, value: Value::default(), own_keys: BTreeSet::new(), is_partly_asked }
    }

    async fn fetch(
        &self,
        plan: &Plan,
        lookups: &[Vec<Parameter>],
        positions: &[usize],
        wanted: &mut [Wanted<'_>],
    ) -> Result<(), Failure> {
        let mut rows = self.database.rows(plan.batch(lookups));
        while let Some(mut row) = rows.try_next().await? {
            let object = row.pop().flatten().unwrap_or_default();
            let position = cell(&mut row, 0).parse().ok().and_then(|at: usize| positions.get(at));
            let position = position
                .ok_or_else(|| Failure::Mistake("a row came without its key's number".into()))?;
            let own_key =
                plan.has_aliases().then(|| spelling::keys(&self.key, &plan.keys, &row[1..]));
            wanted[*position].add(object, own_key.into_iter().flatten().next())?;
        }
        Ok(())
    }

    /// Asks again for the lookups of one key, leaving out those that the column can't hold.
    async fn fetch_possible(
        &self,
        plan: &Plan,
        lookups: &[Vec<Parameter>],
        wanted: &mut [Wanted<'_>],
    ) -> Result<(), Failure> {
        if lookups.len() == 1 {
            return Ok(());
        }
        for lookup in lookups.chunks(1) {
            match self.fetch(plan, lookup, &[0], wanted).await {
                Err(Failure::ImpossibleKey(_)) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

impl Wanted<'_> {
    fn add(&mut self, object: String, own_key: Option<String>) -> Result<(), Failure> {
        // Some collations skip a NUL, but `a\0b` is no way to write `ab`.
        if own_key.as_ref().is_some_and(|own| self.key.contains('\0') && !own.contains('\0')) {
            return Ok(());
        }
        self.own_keys.extend(own_key);
        self.value.push(object)
    }

    fn finish(mut self, rows_per_key: RowsPerKey) -> Result<Option<Found>, Failure> {
        if self.own_keys.iter().all(|own| own == self.key) {
            self.own_keys.clear();
        }
        match self.value.finish(rows_per_key)? {
            None if self.is_partly_asked => Err(Failure::Data(
                "the column's collation doesn't ignore the case of this key's letters, so a row \
                 may have it in capitals; take `:lower` out of the route's `key`"
                    .into(),
            )),
            json => Ok(json.map(|json| Found { json, own_keys: Vec::from_iter(self.own_keys) })),
        }
    }
}
