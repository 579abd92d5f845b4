//! Lists of keys: for the filter, and for warming up.

use crate::support::{Database, ITEMS, assert_has, config, item, on, refusal, serve};

on!([sqlite, postgres, mariadb, mysql] {
    a_filter_knows_every_row_or_is_refused,
    a_filter_knows_every_decimal,
    a_warm_query_loads_its_keys_once,
});

async fn a_filter_knows_every_row_or_is_refused(database: Database) {
    let (exact, caseless) = (database.exact_text(), database.caseless_text().await);
    let padded = match database {
        Database::Sqlite(_) => "text COLLATE RTRIM",
        Database::MySql(_) => "varchar(9) COLLATE utf8mb4_bin",
        _ => "char(9)",
    };
    database.add_items().await;
    database
        .run(&format!(
            "CREATE TABLE parts (code {exact}, size decimal(9, 2), owner {caseless}, bin {padded}, made date);
             INSERT INTO parts (code, size) VALUES ('Zoë', 4), ('a:b', 5), (NULL, 6), ('half', 0.5)"
        ))
        .await;
    let routes = [
        &format!("{ITEMS}\nfilter = true"),
        "key = 'part:{size:int}:{code:rest}'\ntable = 'parts'\ncolumns = ['code']\nfilter = true",
        "key = 'q:{n:int}'\nquery = 'SELECT * FROM items WHERE id = {n}'\nfilter_query = 'SELECT id FROM items;'",
        "key = 'own:{code:rest}'\nfilter_query = 'SELECT size, code FROM parts'",
    ];
    let served = serve(&database.url(), &routes).await;
    let rows = [
        (0, (1..=2000).map(|id| format!("item:{id}")).collect()),
        (1, vec!["part:4:Zoë".to_owned(), "part:5:a:b".to_owned()]),
        (2, (1..=2000).map(|id| format!("q:{id}")).collect()),
        (3, vec!["own:Zoë".to_owned(), "own:a:b".to_owned()]),
    ];
    for (route, keys) in rows {
        served.await_filter(route).await;
        let is_rejected = async |key: &str| {
            served.route(route).cache.explain(key).await.unwrap().rejected_by_filter
        };
        for key in &keys {
            assert!(!is_rejected(key).await, "{key}");
        }
        let mut rejected = 0;
        for digits in 70_000..70_100 {
            rejected += usize::from(is_rejected(&format!("{}{digits}", keys[0])).await);
        }
        assert!(rejected > 90, "route {route} rejected {rejected}");
    }
    assert_eq!(served.get("part:4:Zoë").await, r#"{"code":"Zoë"}"#);

    let inexact = [
        ("key = 'p:{owner}'\ntable = 'parts'\nfilter = true", "ignores case"),
        ("key = 'p:{bin}'\ntable = 'parts'\nfilter = true", "trailing spaces"),
        ("key = 'p:{made}'\ntable = 'parts'\nfilter = true", "several spellings"),
        ("key = 'p:{id}'\ntable = 'items'\nfilter = true", "write `{id:int}`"),
        (
            "key = 'p:{owner}'\ntable = 'parts'\nfilter_query = 'SELECT code FROM parts'",
            "ignores case",
        ),
        (
            "key = 'p:{x}'\nquery = 'SELECT 1 FROM parts WHERE owner = {x}'\nfilter_query = 'SELECT owner FROM parts'",
            "ignores case",
        ),
    ];
    for (route, reason) in inexact {
        assert_has(
            &refusal(&config(&database.url(), &[route])).await,
            &["shop.toml:8: route.r0.filter", reason],
        );
    }
}

async fn a_filter_knows_every_decimal(database: Database) {
    database
        .run(
            "CREATE TABLE t (price decimal(12, 8), n integer);
             INSERT INTO t VALUES (19.90, 1), (40, 1), (-0.5, 1), (0.0000001, 1)",
        )
        .await;
    let route = |key| format!("key = '{key}'\ntable = 't'\ncolumns = ['n']\nfilter = true");
    let served = serve(&database.url(), &[&route("p:{price:decimal}")]).await;
    served.await_filter(0).await;
    assert_eq!(
        served.get_together(&["p:19.9", "p:40.0", "p:-0.50", "p:0.0000001"]).await,
        [r#"{"n":1}"#; 4]
    );
    let plain = config(&database.url(), &[&route("p:{price}")]);
    assert_has(&refusal(&plain).await, &["write `{price:decimal}`"]);
}

async fn a_warm_query_loads_its_keys_once(database: Database) {
    database.add_items().await;
    let served = serve(
        &database.url(),
        &[&format!("{ITEMS}\nwarm_query = 'SELECT id FROM items WHERE id <= 1500'")],
    )
    .await;
    served.routes.warm_up().await;
    served.routes.warm_up().await;
    let stats = served.route(0).cache.stats();
    assert_eq!(stats.loads, 1500);
    assert!(stats.origin_calls < 150, "{} queries", stats.origin_calls);

    database.run("DELETE FROM items").await;
    assert_eq!(
        served.get_together(&["item:1", "item:1500", "item:1501"]).await,
        [&item(1), &item(1500), "absent"]
    );
}
