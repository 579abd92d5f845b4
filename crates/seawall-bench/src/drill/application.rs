//! An application that loads its own values, under Seawall's leases.

use deadpool_postgres::tokio_postgres::{self, NoTls};
use redis::aio::MultiplexedConnection;
use redis::{RedisResult, cmd};

use super::neighbors;

#[derive(Clone)]
pub enum Application {
    Http(reqwest::Client, String),
    /// Each load opens a connection of its own, as a request does in PHP or Django.
    Database(String),
}

impl Application {
    pub fn at(origin: &str) -> Self {
        match origin.starts_with("http") {
            true => {
                Self::Http(reqwest::Client::builder().no_proxy().build().unwrap(), origin.into())
            }
            false => Self::Database(origin.into()),
        }
    }

    pub async fn remember(
        &self,
        server: &mut MultiplexedConnection,
        route: &str,
        id: u64,
    ) -> RedisResult<Option<String>> {
        let key = format!("{route}:{id}");
        let (value, token): (_, Option<String>) =
            cmd("SW.LEASE").arg(&key).query_async(server).await?;
        let Some(token) = token else { return Ok(value) };
        match self.load(route, id).await {
            Ok(value) => {
                cmd("SW.FILL").arg([&key, &token, &value].as_slice()).exec_async(server).await?;
                Ok(Some(value))
            }
            Err(_) => cmd("SW.FAIL").arg(&key).arg(&token).arg("ORIGIN").query_async(server).await,
        }
    }

    async fn load(&self, route: &str, id: u64) -> anyhow::Result<String> {
        match self {
            Self::Http(client, url) => {
                let response = client.get(format!("{url}/{id}")).send().await?;
                Ok(response.error_for_status()?.text().await?)
            }
            Self::Database(url) => {
                let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
                tokio::spawn(connection);
                let query = neighbors::query(route).replace("{id}", &id.to_string());
                Ok(client.query_typed_one(&query, &[]).await?.get(0))
            }
        }
    }
}
