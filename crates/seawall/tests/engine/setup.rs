use seawall::{Consistency, Error, MAX_KEY_LEN, Origin, Seawall};

use crate::table::*;

#[tokio::test]
async fn a_setting_that_cannot_work_is_refused_by_name() {
    let (table, wall) = (Table::default(), Seawall::in_process());
    let strict = || table.cache(&wall).consistency(Consistency::Strict);
    for (builder, option) in [
        (wall.cache("item"), "ttl"),
        (wall.cache("a:b").ttl(MINUTE), "name"),
        (wall.cache("item").ttl(MINUTE).keep_warm(MINUTE), "keep_warm"),
        (table.cache(&wall).jitter(f64::NAN), "jitter"),
        (table.cache(&wall).spread(0), "spread"),
        (strict().spread(2), "spread"),
        (strict().stale_if_error(MINUTE), "stale_if_error"),
        (table.filtered(&wall).consistency(Consistency::Strict), "filter"),
    ] {
        assert_eq!(builder.build().unwrap_err().option(), option);
    }
    assert_eq!(Seawall::builder().namespace("").in_process().unwrap_err().option(), "namespace");
    assert_eq!(Seawall::connect("mongodb://x").await.unwrap_err().option(), "store");
}

#[tokio::test]
async fn a_key_is_refused_only_past_the_limit() {
    let cache = Seawall::in_process().cache::<String, u8>("c").ttl(MINUTE).build().unwrap();
    let longest = "k".repeat(MAX_KEY_LEN - "c:".len());
    assert!(matches!(cache.get(&longest).await, Err(Error::NotCached)));
    assert!(matches!(cache.get(&(longest + "k")).await, Err(Error::InvalidKey(_))));
}

#[test]
fn an_origins_setting_that_cannot_work_is_refused_by_name() {
    let origin = || Origin::builder("db");
    for (builder, option) in [
        (origin().max_concurrency(0), "max_concurrency"),
        (origin().breaker_min_failures(0), "breaker_min_failures"),
        (origin().breaker_failure_ratio(f64::NAN), "breaker_failure_ratio"),
        (origin().breaker_failure_ratio(-1.0), "breaker_failure_ratio"),
        (origin().breaker_failure_ratio(50.0), "breaker_failure_ratio"),
    ] {
        assert_eq!(builder.build().unwrap_err().option(), option);
    }
}
