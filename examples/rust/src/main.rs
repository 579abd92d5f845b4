//! A shop's product service, read through Seawall.
//!
//! ```sh
//! cargo run -p shop                             # on the in-process store
//! STORE=redis://127.0.0.1 cargo run -p shop     # or on Redis
//! curl localhost:3000/products/1
//! curl -X PUT localhost:3000/products/1/price -H 'content-type: application/json' -d 950
//! curl localhost:3000/metrics
//! ```

mod database;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use seawall::{BoxError, Cache, Origin, Seawall, WriteError};

use crate::database::{Database, Product};

#[derive(Clone)]
struct Shop {
    database: Database,
    products: Cache<u32, Product>,
}

impl Shop {
    fn new(wall: &Seawall, database: Database) -> Result<Self, BoxError> {
        let reader = database.clone();
        let products = wall
            .cache("product")
            .ttl(Duration::from_secs(300))
            .stale_if_error(Duration::from_secs(3600))
            .origin(&Origin::builder("shop").max_concurrency(1).build()?)
            .batch_loader(move |ids| reader.clone().products(ids))
            .build()?;
        Ok(Self { database, products })
    }
}

async fn product(
    State(shop): State<Shop>,
    Path(id): Path<u32>,
) -> Result<Json<Product>, StatusCode> {
    match shop.products.get(&id).await {
        Ok(Some(product)) => Ok(Json(Arc::unwrap_or_clone(product))),
        Ok(None) => Err(StatusCode::NOT_FOUND),
        // Asking the database directly here would undo the protection.
        Err(_) => Err(StatusCode::SERVICE_UNAVAILABLE),
    }
}

async fn set_price(
    State(shop): State<Shop>,
    Path(id): Path<u32>,
    Json(cents): Json<u32>,
) -> StatusCode {
    // Both happen even if the client hangs up, and axum drops this handler.
    match shop.products.invalidate_after([id], shop.database.set_price(id, cents)).await {
        Ok(true) => StatusCode::NO_CONTENT,
        Ok(false) => StatusCode::NOT_FOUND,
        // Committed. Other servers may show the old price until the store is back.
        Err(WriteError::Invalidation(_)) => StatusCode::ACCEPTED,
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

async fn metrics(State(shop): State<Shop>) -> String {
    let stats = shop.products.stats();
    let counters = [
        ("hits", stats.local_hits + stats.store_hits),
        ("loads", stats.loads),
        ("queries", stats.origin_calls),
        ("errors", stats.errors),
    ];
    counters.map(|(name, count)| format!("product_cache_{name}_total {count}\n")).concat()
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let wall = match std::env::var("STORE") {
        Ok(url) => Seawall::connect(&url).await?,
        Err(_) => Seawall::in_process(),
    };
    let app = Router::new()
        .route("/products/{id}", get(product))
        .route("/products/{id}/price", put(set_price))
        .route("/metrics", get(metrics))
        .with_state(Shop::new(&wall, Database::sample()?)?);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("try: curl localhost:3000/products/1");
    let stop = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, app).with_graceful_shutdown(stop).await?;
    Ok(wall.shutdown().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn reads_share_a_query_and_see_a_new_price() {
        let shop = Shop::new(&Seawall::in_process(), Database::sample().unwrap()).unwrap();
        let price = async |id| product(State(shop.clone()), Path(id)).await.map(|it| it.cents);

        let prices = tokio::join!(price(1), price(2), price(1), price(404));
        assert_eq!(prices, (Ok(1200), Ok(450), Ok(1200), Err(StatusCode::NOT_FOUND)));
        assert!(metrics(State(shop.clone())).await.contains("queries_total 1\n"));

        let written = set_price(State(shop.clone()), Path(1), Json(950)).await;
        assert_eq!((written, price(1).await), (StatusCode::NO_CONTENT, Ok(950)));
    }
}
