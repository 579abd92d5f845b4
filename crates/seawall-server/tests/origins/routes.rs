use std::sync::Arc;
use std::time::Duration;

use seawall::{BoxError, Error};
use seawall_server::routes::Resolved;
use seawall_testkit::HttpOrigin;

use crate::support::{ITEMS, Served, Sqlite, assert_has, config, item, refusal, serve};

fn shop() -> Sqlite {
    Sqlite::new(
        "CREATE TABLE items (id integer PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'item 1'), (2, 'item 2')",
    )
}

#[tokio::test]
async fn every_spelling_of_a_key_is_one_entry() {
    let shop = shop();
    let served = serve(&shop.url(), &[ITEMS]).await;
    for key in ["item:1", "item:01", "item:+1"] {
        assert_eq!(served.get(key).await, item(1));
    }
    for key in [&b"item:1abc"[..], b"item:", b"item: 1", b"item:\xff"] {
        assert!(matches!(served.routes.resolve(key), Resolved::Absent(_)));
    }
    for key in [&b"item"[..], b"item:1:2", b"Item:1", b"", b"\xff"] {
        assert!(matches!(served.routes.resolve(key), Resolved::NoRoute));
    }
    assert_eq!(served.route(0).cache.stats().loads, 1);
}

#[tokio::test]
async fn a_route_shares_entries_and_clear_with_the_library_cache_of_its_head() {
    let shop = shop();
    let served = serve(&shop.url(), &[ITEMS]).await;
    let library = served
        .wall
        .cache::<u64, serde_json::Value>("item")
        .ttl(Duration::from_secs(60))
        .build()
        .unwrap();
    served.get("item:1").await;
    assert_eq!(library.get(&1).await.unwrap().unwrap()["name"], "item 1");

    shop.run("DELETE FROM items");
    library.clear().await.unwrap();
    seawall_testkit::eventually("the route is cleared", async || {
        served.get("item:1").await == "absent"
    })
    .await;
}

#[tokio::test]
async fn routes_with_one_head_are_cleared_apart() {
    let shop = shop();
    let routes = [
        ITEMS,
        "key = 'item:{id:int}:{name}'\ntable = 'items'",
        "key = 'item:{id:int}:x:y'\ntable = 'items'",
    ];
    let served = serve(&shop.url(), &routes).await;
    let keys = ["item:1", "item:1:item 1", "item:1:x:y"];
    served.get_together(&keys).await;
    shop.run("DELETE FROM items");
    served.route(1).cache.clear().await.unwrap();
    assert_eq!(served.get_together(&keys).await, [&item(1), "absent", &item(1)]);
}

#[tokio::test]
async fn adding_a_route_with_the_same_head_keeps_the_entries() {
    let shop = shop();
    let named = "key = 'item:{id:int}:{name}'\ntable = 'items'";
    for (routes, key) in [([ITEMS, named], "item:1"), ([named, ITEMS], "item:1:item 1")] {
        let old = serve(&shop.url(), &routes[..1]).await;
        old.get(key).await;
        let new = old.reload(&config(&shop.url(), &routes)).await;
        assert_eq!(new.get(key).await, item(1));
        assert!(Arc::ptr_eq(old.routes.named("r0").unwrap(), new.routes.named("r0").unwrap()));
    }
}

#[tokio::test]
async fn a_composite_key_is_shared_only_where_the_library_spells_it_alike() {
    let served = Served::start(
        "[route.stock]\nkey = 'stock:{shop}:{sku}'\nttl = '1h'\n\
         [route.page]\nkey = 'page:{site}:{path:rest}'\nttl = '1h'",
    )
    .await;
    let library = |name| {
        let cache = served.wall.cache::<(String, String), Vec<u8>>(name);
        let load = async |(_, last): (String, String)| Ok::<_, BoxError>(Some(last.into_bytes()));
        cache.ttl(Duration::from_secs(60)).loader(load).build_bytes().unwrap()
    };
    library("stock").get(&("s".to_owned(), "a".to_owned())).await.unwrap();
    assert_eq!(served.get("stock:s:a").await, "a");

    // The library keeps the path `a:b` where the route keeps the path `a\:b`.
    library("page").get(&("s".to_owned(), "a:b".to_owned())).await.unwrap();
    assert!(matches!(served.try_get(r"page:s:a\:b").await, Err(Error::NotCached)));

    let whole = served.wall.cache::<String, Vec<u8>>("route/page").whole_keys();
    let load = async |key: String| Ok::<_, BoxError>(Some(key.into_bytes()));
    let whole = whole.ttl(Duration::from_secs(60)).loader(load).build_bytes().unwrap();
    whole.get("page:s:a:b").await.unwrap();
    assert_eq!(served.get("page:s:a:b").await, "page:s:a:b");
    whole.invalidate("page:s:a:b").await.unwrap();
    assert!(matches!(served.try_get("page:s:a:b").await, Err(Error::NotCached)));
}

#[tokio::test]
async fn keys_with_a_leading_colon_or_braces_are_stored_and_invalidated() {
    let (shop, redis) = (shop(), seawall_testkit::Redis::start().await);
    let keys = [":1:item:1", "item:{1}:card", ":tag:1"];
    let routes = [":1:item:{id:int}", "item:{{{id:int}}}:card", ":tag:{id:int}"]
        .map(|key| format!("key = '{key}'\ntable = 'items'\ntags = ['{{id}}']"));
    let text = config(&shop.url(), &routes.each_ref().map(String::as_str));
    let (writer, reader) = (Served::on(&redis, &text).await, Served::on(&redis, &text).await);
    assert_eq!(reader.get_together(&keys).await, [item(1), item(1), item(1)]);
    let stored = ["EXISTS", "sw:::1:item:1", "sw:item:{1}:card", "sw:::tag:1", "sw::tag:1"];
    assert_eq!(redis.query::<i64>(&stored).await, 4);

    // The last key is spelled as the tag's record is, and must not take that with it.
    shop.run("DELETE FROM items");
    for key in keys.into_iter().rev() {
        assert_eq!(writer.get(key).await, item(1));
        writer.del(key).await;
        seawall_testkit::eventually(key, async || reader.get(key).await == "absent").await;
    }
}

#[tokio::test]
async fn tags_are_filled_in_from_the_key() {
    let shop = shop();
    let served = serve(&shop.url(), &[&format!("{ITEMS}\ntags = ['items', 'one:{{id}}']")]).await;
    let keys = ["item:01", "item:2"];
    served.get_together(&keys).await;
    shop.run("DELETE FROM items");
    served.wall.invalidate_tag("one:1").await.unwrap();
    assert_eq!(served.get_together(&keys).await, ["absent", &item(2)]);
    served.wall.invalidate_tag("items").await.unwrap();
    assert_eq!(served.get("item:2").await, "absent");
}

#[tokio::test]
async fn a_reload_keeps_unchanged_routes_and_serves_nothing_that_an_old_query_made() {
    let (shop, other) = (shop(), shop());
    other.run("UPDATE items SET name = 'other'");
    let first = serve(&shop.url(), &[ITEMS]).await;
    first.get("item:1").await;

    let moved =
        first.reload(&format!("# Now lower down.\n\n{}", config(&shop.url(), &[ITEMS]))).await;
    assert!(Arc::ptr_eq(first.routes.named("r0").unwrap(), moved.routes.named("r0").unwrap()));

    let narrowed = format!("{ITEMS}\ncolumns = ['name']");
    let changed = moved.reload(&config(&shop.url(), &[&narrowed])).await;
    assert_eq!(changed.get("item:1").await, r#"{"name":"item 1"}"#);
    let elsewhere = changed.reload(&config(&other.url(), &[&narrowed])).await;
    assert_eq!(elsewhere.get("item:1").await, r#"{"name":"other"}"#);
}

#[tokio::test]
async fn a_new_password_keeps_the_entries_and_a_new_language_does_not() {
    let origin = HttpOrigin::start().await;
    let config = |password: &str, language: &str| {
        let url = origin.url().replace("://", &format!("://me:{password}@"));
        let headers = format!(
            "headers = {{ X-Token = '{password}', Accept-Language = '{language}' }}\n[route"
        );
        config(&url, &["key = 'p:{id}'\npath = '/{id}'"]).replace("[route", &headers)
    };
    origin.set("/1", "first");
    let served = Served::start(&config("old", "en")).await;
    served.get("p:1").await;
    origin.set("/1", "second");
    assert_eq!(served.reload(&config("new", "en")).await.get("p:1").await, "first");
    assert_eq!(served.reload(&config("new", "fr")).await.get("p:1").await, "second");
}

#[tokio::test]
async fn an_origin_at_another_address_keeps_the_entries_only_with_same_as() {
    let (old, new) = (HttpOrigin::start().await, HttpOrigin::start().await);
    old.set("/1", "old");
    new.set("/1", "new");
    let config = |url: &str, more: &str| {
        config(url, &["key = 'p:{id}'\npath = '/{id}'"])
            .replace("[route", &format!("{more}\n[route"))
    };
    let served = Served::start(&config(old.url(), "")).await;
    served.get("p:1").await;
    let moved = served.reload(&config(new.url(), &format!("same_as = '{}'", old.url()))).await;
    assert_eq!(moved.get("p:1").await, "old");
    assert_eq!(moved.get("p:2").await, "absent");
    assert_eq!((old.requests(), new.requests()), (1, 1));
    assert_eq!(served.reload(&config(new.url(), "")).await.get("p:1").await, "new");

    let refused = refusal(&config(new.url(), "same_as = 'sqlite://shop.db'")).await;
    assert_has(&refused, &[":3: origin.db.same_as", "another kind"]);
}

#[tokio::test]
async fn every_option_reaches_the_cache() {
    let origin = HttpOrigin::start().await;
    let all = "key = 'p:{id}'\npath = '/{id}'\nabsent_ttl = '5s'\njitter = 0\ntimeout = '9s'\nwait = '8s'\nconsistency = 'bounded'\n\
        stale_while_refresh = 'forever'\nstale_if_error = '1d'\ndefault = '{\"sold\": true}'\nkeep_warm = '1.5h'\nlocal = false\n\
        spread = 2\nsettle = '500ms'";
    let served = serve(origin.url(), &[all, "key = 'own:{id}'"]).await;
    assert_eq!(served.get("p:1").await, "absent");
    let explained = served.route(0).cache.explain("p:1").await.unwrap();
    assert!(!explained.local && explained.life.unwrap() <= Duration::from_secs(5));
    origin.set_status(Some(500));
    assert_eq!(served.get("p:2").await, r#"{"sold": true}"#);
    assert!(served.route(0).loads && !served.route(1).loads);
}
