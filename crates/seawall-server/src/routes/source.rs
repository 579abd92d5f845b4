//! All that a route asks of its origin: values, and lists of keys.

use std::sync::Arc;

use seawall_origins::sql::{KeyList, Query, Table};
use seawall_origins::template::Pattern;
use seawall_origins::{Client, http};

use super::origin::verdict;
use crate::config::{ConfigError, Lookup, RouteSettings};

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
        let RouteSettings { key, many, lookup, .. } = settings;
        let database = match (client, lookup) {
            (Some(Client::Sql(database)), _) => database,
            (Some(Client::Http(service)), Some(Lookup::Path(path))) => {
                return Self {
                    loader: Some(Loader::Http(service.clone(), Arc::new(path.clone()))),
                    ..Self::default()
                };
            }
            _ => return Self::default(),
        };
        let (loader, table) = match lookup {
            Some(Lookup::Table(table)) => {
                let table = Arc::new(Table::new(database.clone(), key, table, *many));
                (Some(Loader::Table(table.clone())), Some(table))
            }
            Some(Lookup::Query(query)) => (
                Some(Loader::Query(Arc::new(Query::new(database.clone(), key, query, *many)))),
                None,
            ),
            Some(Lookup::Path(_)) | None => (None, None),
        };
        Self {
            loader,
            filter: settings.filter.then(|| {
                KeyList::for_filter(database.clone(), key, settings.filter_query.as_deref(), table)
            }),
            warm_up: settings
                .warm_query
                .as_ref()
                .map(|query| KeyList::for_warm_up(database.clone(), key, query)),
        }
    }

    /// Tries each query. A mistake is an error, and an origin that is down is `Some`.
    pub(super) async fn check(
        &self,
        settings: &RouteSettings,
    ) -> Result<Option<ConfigError>, ConfigError> {
        let filter = if settings.filter_query.is_some() { "filter_query" } else { "filter" };
        let check = async {
            match &self.loader {
                Some(Loader::Table(table)) => table.check().await?,
                Some(Loader::Query(query)) => {
                    query.check().await.map_err(|failure| ("query", failure))?
                }
                Some(Loader::Http(..)) | None => {}
            }
            for (key, list) in [(filter, &self.filter), ("warm_query", &self.warm_up)] {
                if let Some(list) = list {
                    list.check().await.map_err(|failure| (key, failure))?;
                }
            }
            Ok(())
        };
        verdict(&settings.place, "origin", check).await
    }
}
