//! All that a route asks of its origin: values, and lists of keys.

use std::sync::Arc;

use seawall_origins::sql::{KeyList, ListPurpose, Query, RowsPerKey, Table};
use seawall_origins::template::Pattern;
use seawall_origins::{Client, http};

use super::health::Health;
use crate::config::{Lookup, RouteSettings};

#[derive(Default)]
pub(super) struct Source {
    pub loader: Option<Loader>,
    pub filter: Option<KeyList>,
    pub warm_up: Option<KeyList>,
}

#[derive(Clone)]
pub(super) enum Loader {
    Table(Arc<Table>),
    Query(Arc<Query>),
    Http(Arc<http::Service>, Arc<Pattern>),
}

impl Source {
    pub(super) fn new(settings: &RouteSettings, client: Option<&Client>) -> Self {
        let RouteSettings { key, lookup, filter_query, warm_query, .. } = settings;
        let rows_per_key = if settings.many { RowsPerKey::Many } else { RowsPerKey::One };
        let loader = match (client, lookup) {
            (Some(Client::Sql(database)), Some(Lookup::Table(table))) => {
                Some(Loader::Table(Table::new(database.clone(), key, table, rows_per_key).into()))
            }
            (Some(Client::Sql(database)), Some(Lookup::Query(sql))) => {
                Some(Loader::Query(Query::new(database.clone(), key, sql, rows_per_key).into()))
            }
            (Some(Client::Http(service)), Some(Lookup::Path(path))) => {
                Some(Loader::Http(service.clone(), path.clone().into()))
            }
            _ => None,
        };
        let mut source = Self { loader, ..Self::default() };
        if let Some(Client::Sql(database)) = client {
            let table = source.table().cloned();
            let list = |query: &Option<String>, purpose| {
                KeyList::new(database.clone(), key, query.as_deref(), table.clone(), purpose)
            };
            source.filter = settings.filter.then(|| list(filter_query, ListPurpose::Filter));
            source.warm_up = warm_query.is_some().then(|| list(warm_query, ListPurpose::WarmUp));
        }
        source
    }

    pub(super) fn table(&self) -> Option<&Arc<Table>> {
        match &self.loader {
            Some(Loader::Table(table)) => Some(table),
            _ => None,
        }
    }

    /// Tries each query against the schema as it is now.
    pub(super) async fn check(&self, settings: &RouteSettings) -> Health {
        let filter = if settings.filter_query.is_some() { "filter_query" } else { "filter" };
        let check = async {
            match &self.loader {
                Some(Loader::Table(table)) => table.check().await?,
                Some(Loader::Query(query)) => query.check().await?,
                Some(Loader::Http(..)) | None => {}
            }
            for (option, list) in [(filter, &self.filter), ("warm_query", &self.warm_up)] {
                if let Some(list) = list {
                    list.check().await.map_err(|failure| (option, failure))?;
                }
            }
            Ok(())
        };
        Health::of(&settings.place, "origin", check).await
    }
}
