//! Loads keys from a table or view, many in one query.
//!
//! The keys go to the database as a numbered list that is joined with the table. So the database's
//! own comparison decides which row belongs to which key, and each row comes back with its key's
//! number.

use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio::sync::OnceCell;

use super::dialect::list;
use super::json::Value;
use super::plan::{Plan, qualified};
use super::statement::{Parameter, Shape, Statement, cell};
use super::{Column, Database, Dialect, mysql, order, postgres, sqlite};
use crate::Failure;
use crate::suggest::suggest;
use crate::template::Template;

/// Keeps a statement under every database's limit on parameters.
const MAX_VALUES_IN_QUERY: usize = 8192;

#[derive(Debug, Clone, PartialEq)]
pub struct TableSettings {
    pub name: String,
    /// `None` is all of them.
    pub columns: Option<Vec<String>>,
    pub order_by: Option<String>,
}

pub struct Table {
    database: Arc<Database>,
    key: Template,
    settings: TableSettings,
    many: bool,
    /// Made on first contact, since the database may be down at start-up.
    plan: OnceCell<Plan>,
}

/// A mistake, with the key of the route that it is in.
type Blamed = (&'static str, Failure);

impl Table {
    pub fn new(
        database: Arc<Database>,
        key: &Template,
        settings: &TableSettings,
        many: bool,
    ) -> Self {
        Self { database, key: key.clone(), settings: settings.clone(), many, plan: OnceCell::new() }
    }

    pub async fn check(&self) -> Result<(), Blamed> {
        self.plan().await.map(drop)
    }

    /// The values of `keys`, in their order.
    pub async fn load(&self, keys: &[String]) -> Result<Vec<Option<Vec<u8>>>, Failure> {
        let plan = self.plan().await.map_err(|(_, failure)| failure)?;
        let (mut places, mut possible) = (Vec::new(), Vec::new());
        for (place, key) in keys.iter().enumerate() {
            let parts = plan.keys.iter().zip(self.key.values(key));
            if let Some(key) = parts.map(|(column, value)| column.parameter(value)).collect() {
                places.push(place);
                possible.push(key);
            }
        }
        let mut values = vec![Value::default(); keys.len()];
        let most = (MAX_VALUES_IN_QUERY / plan.keys.len()).max(1);
        for (places, possible) in places.chunks(most).zip(possible.chunks(most)) {
            let found = |number: usize, object| {
                places.get(number).map_or(Ok(()), |place| values[*place].push(object))
            };
            match self.fetch(plan, possible, found).await {
                Err(Failure::ImpossibleKey(_)) if possible.len() == 1 => {}
                outcome => outcome?,
            }
        }
        values.into_iter().map(|value| value.finish(self.many)).collect()
    }

    /// The columns that the key's placeholders name.
    pub(super) async fn key_columns(&self) -> Result<&[Column], Failure> {
        Ok(&self.plan().await.map_err(|(_, failure)| failure)?.keys)
    }

    /// SQL that lists the values of every key.
    pub(super) async fn all_keys(&self) -> Result<String, Failure> {
        let plan = self.plan().await.map_err(|(_, failure)| failure)?;
        let distinct = if self.many { "DISTINCT " } else { "" };
        Ok(format!("SELECT {distinct}{} FROM {} t", list(plan.key_columns(), ", "), plan.table))
    }

    async fn fetch(
        &self,
        plan: &Plan,
        keys: &[Vec<Parameter>],
        mut found: impl FnMut(usize, String) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut rows = self.database.rows(match plan.dialect {
            Dialect::Sqlite => sqlite::batch(plan, keys),
            Dialect::Postgres => postgres::batch(plan, keys),
            Dialect::MySql => mysql::batch(plan, keys),
        });
        while let Some(mut row) = rows.try_next().await? {
            let number = cell(&mut row, 0)
                .parse()
                .map_err(|_| Failure::Mistake("a row came without its key's number".into()))?;
            found(number, cell(&mut row, 1))?;
        }
        Ok(())
    }

    async fn plan(&self) -> Result<&Plan, Blamed> {
        self.plan.get_or_try_init(|| Box::pin(self.make_plan())).await
    }

    async fn make_plan(&self) -> Result<Plan, Blamed> {
        let dialect = self.database.dialect();
        let mistake = |option| {
            move |problem| {
                (option, Failure::Mistake(format!("in `{}`, {problem}", self.settings.name)))
            }
        };
        if self.key.placeholders().next().is_none() {
            return Err(mistake("key")(
                "no column is named; add a placeholder, or use `query` to get all the rows"
                    .to_owned(),
            ));
        }
        let columns = self.columns().await.map_err(|failure| ("table", failure))?;
        let keys = self.key.placeholders().map(|placeholder| {
            let column = Column::find(&columns, &placeholder.name)?;
            column.check_key(placeholder).map(|()| column.clone())
        });
        let keys: Vec<_> = keys.collect::<Result<_, _>>().map_err(mistake("key"))?;

        let (mut output, mut input) = ("t.*".to_owned(), "t.*".to_owned());
        if let Some(names) = &self.settings.columns {
            let mut chosen = Vec::new();
            for name in names {
                add_once(
                    &mut chosen,
                    qualified(
                        dialect,
                        &Column::find(&columns, name).map_err(mistake("columns"))?.name,
                    ),
                );
            }
            output = chosen.join(", ");
            keys.iter().for_each(|column| add_once(&mut chosen, qualified(dialect, &column.name)));
            input = chosen.join(", ");
        }
        let order = self
            .settings
            .order_by
            .as_ref()
            .map(|terms| order::clause(terms, &columns, dialect))
            .unwrap_or_default();
        let table = dialect.quote_table(&self.settings.name);
        let is_view = match dialect {
            Dialect::Postgres if keys.len() > 1 => postgres::is_view(&self.database, &table).await,
            Dialect::MySql if keys.len() > 1 => mysql::is_view(&self.database, &table).await,
            _ => Ok(false),
        };
        let is_view = is_view.map_err(|failure| ("table", failure))?;
        let plan = Plan { dialect, table, is_view, keys, output, input, order };

        // NULL matches no row, so this only tries the query.
        let option = if plan.order.is_empty() { "table" } else { "order_by" };
        let tried =
            self.fetch(&plan, &[vec![Parameter::Null; plan.keys.len()]], |_, _| Ok(())).await;
        tried
            .map_err(|failure| (option, failure.with_remedy(format_args!("correct `{option}`"))))?;
        Ok(plan)
    }

    async fn columns(&self) -> Result<Vec<Column>, Failure> {
        let name = &self.settings.name;
        let failure = match self.database.columns(name).await {
            Err(failure) if !failure.is_passing() => failure,
            outcome => return outcome,
        };
        let dialect = self.database.dialect();
        let table = dialect.quote_table(name);
        let tables = self.database.tables().await?;
        // The list has each table under only one of its names.
        if !tables.iter().any(|table| table.name == *name) {
            let any_column =
                Statement::new(format!("SELECT 'x' FROM {table} LIMIT 0"), Shape::Text);
            match self.database.all(any_column).await {
                Ok(_) => {}
                Err(failure) if failure.is_passing() => return Err(failure),
                Err(_) => {
                    let names = tables.iter().map(|table| table.name.as_str());
                    return Err(failure.with_remedy(suggest(name, names)));
                }
            }
        }
        // The user may have been granted only some of the columns.
        let remedy = "grant SELECT on it, or name the granted columns in `columns`";
        let Some(chosen) = &self.settings.columns else { return Err(failure.with_remedy(remedy)) };
        let mut names = Vec::new();
        for name in
            chosen.iter().chain(self.key.placeholders().map(|placeholder| &placeholder.name))
        {
            add_once(&mut names, qualified(dialect, name));
        }
        let select = format!("SELECT {} FROM {table} t", names.join(", "));
        self.database.describe(&select).await.map_err(|failure| failure.with_remedy(remedy))
    }
}

fn add_once(names: &mut Vec<String>, name: String) {
    if !names.contains(&name) {
        names.push(name);
    }
}
