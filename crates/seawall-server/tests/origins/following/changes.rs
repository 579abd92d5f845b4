//! Each kind of write ends in right values, and everyday writes clear nothing.

use seawall::Seawall;
use seawall_testkit::{Flavor, Redis, eventually};

use super::{Node, PRODUCT, PRODUCTS, config, on_each_log, price, with_logical_wal};
use crate::support::{Database, Sqlite};

on_each_log!(plain_sql_reaches_the_cache);

/// They share a database, which is slow to start.
async fn plain_sql_reaches_the_cache(database: Database) {
    everyday_writes_invalidate_their_keys_and_clear_nothing(&database).await;
    bulk_changes_and_schema_changes_end_in_right_values(&database).await;
    keys_of_each_type_are_spelled_as_loads_spell_them(&database).await;
    cascades_reach_the_children_through_any_number_of_tables(&database).await;
    row_tags_are_invalidated_by_a_config_without_routes(&database).await;
    if matches!(database, Database::MySql(_)) {
        whatever_a_session_puts_in_the_binlog_is_followed(&database).await;
    }
}

async fn everyday_writes_invalidate_their_keys_and_clear_nothing(database: &Database) {
    database.run(PRODUCTS).await;
    let schema = "CREATE TABLE reviews (id integer PRIMARY KEY, product_id integer, stars integer,
            FOREIGN KEY (product_id) REFERENCES products (id) ON DELETE CASCADE ON UPDATE CASCADE);
        INSERT INTO reviews VALUES (1, 1, 5), (2, 3, 1);
        CREATE TABLE visits (page integer)";
    database.run(schema).await;
    let routes = [
        &format!("{PRODUCT}\nfilter = true"),
        "key = 'reviews:{product_id:int}'\ntable = 'reviews'\ncolumns = ['stars']\nmany = true",
        "key = 'rating:{id:int}'\nfollow = { products = 'id', reviews = 'product_id' }
         query = '''SELECT price, (SELECT max(stars) FROM reviews WHERE product_id = p.id) AS best
                    FROM products p WHERE id = {id}'''",
    ];
    let node = Node::following(database, &config(&database.url(), "", &routes)).await;
    eventually("the filter is built", async || {
        node.stats().await["routes"][0]["filter_bytes"].is_number()
    })
    .await;
    let clears = node.status("clears").await;
    for key in ["product:1", "product:2", "reviews:1", "reviews:2", "reviews:3", "rating:2"] {
        node.get(key).await;
    }

    database
        .run("UPDATE products SET price = 999 WHERE id = 1; INSERT INTO visits VALUES (1)")
        .await;
    node.await_value("product:1", &price(999)).await;
    node.catch_up().await;
    assert_eq!(node.stats().await["routes"][1]["invalidations"], 0, "the children are untouched");

    database.run("UPDATE reviews SET product_id = 2 WHERE id = 1").await;
    node.await_value("reviews:1", "absent").await;
    node.await_value("reviews:2", r#"[{"stars":5}]"#).await;
    node.await_value("rating:2", r#"{"price":200,"best":5}"#).await;

    database
        .run("UPDATE products SET id = 20 WHERE id = 2; DELETE FROM products WHERE id = 3")
        .await;
    node.await_value("product:2", "absent").await;
    node.await_value("reviews:2", "absent").await;
    node.await_value("reviews:20", r#"[{"stars":5}]"#).await;
    node.await_value("reviews:3", "absent").await;

    // More than the filter checks at the origin anyway.
    let rows = Vec::from_iter((100..140).map(|id| format!("({id}, {id})"))).join(", ");
    database.run(&format!("INSERT INTO products VALUES {rows}")).await;
    node.catch_up().await;
    for id in 100..140 {
        assert_eq!(node.get(&format!("product:{id}")).await, price(id));
    }
    assert_eq!(node.stats().await["routes"][0]["filter_misses"], 0);
    assert_eq!(node.status("clears").await, clears, "{}", node.log());
}

async fn bulk_changes_and_schema_changes_end_in_right_values(database: &Database) {
    let is_postgres = matches!(database, Database::Postgres(_));
    database.run("CREATE TABLE stock (id integer PRIMARY KEY, n integer)").await;
    database.run("INSERT INTO stock VALUES (1, 1)").await;
    let routes = [
        "key = 'stock:{id:int}'\ntable = 'stock'\nfilter = true",
        "key = 'total'\nquery = 'SELECT count(*) AS n FROM stock'\nfollow = { stock = '*' }",
    ];
    let node = Node::following(database, &config(&database.url(), "", &routes)).await;
    let step = async |sql: &str, key: &str, expected: &str| {
        assert_ne!(node.get(key).await, expected, "{sql}");
        database.run(sql).await;
        node.await_value(key, expected).await;
    };
    step("INSERT INTO stock VALUES (2, 2)", "total", r#"{"n":2}"#).await;
    step("TRUNCATE stock", "stock:1", "absent").await;

    let digits = (0..12).map(|digit| format!("SELECT {digit} AS d"));
    let digits = format!("({})", Vec::from_iter(digits).join(" UNION ALL "));
    let bulk = format!(
        "INSERT INTO stock SELECT a.d + 12 * (b.d + 12 * (c.d + 12 * e.d)), 7
         FROM {digits} a, {digits} b, {digits} c, {digits} e"
    );
    step(&bulk, "stock:20735", r#"{"id":20735,"n":7}"#).await;
    step("UPDATE stock SET n = 8", "stock:20735", r#"{"id":20735,"n":8}"#).await;
    assert!(node.status("keys").await.as_u64().unwrap() <= 20_010, "the rest became a clear");

    let add = "ALTER TABLE stock ADD COLUMN shelf integer DEFAULT 4";
    step(add, "stock:5", r#"{"id":5,"n":8,"shelf":4}"#).await;
    step("UPDATE stock SET n = 9 WHERE id = 5", "stock:5", r#"{"id":5,"n":9,"shelf":4}"#).await;

    let fresh =
        "CREATE TABLE fresh (n integer, id integer PRIMARY KEY); INSERT INTO fresh VALUES (1, 5)";
    database.run(fresh).await;
    let swap = match is_postgres {
        true => "ALTER TABLE stock RENAME TO stale; ALTER TABLE fresh RENAME TO stock",
        false => "RENAME TABLE stock TO stale, fresh TO stock",
    };
    step(swap, "stock:5", r#"{"n":1,"id":5}"#).await;
    if is_postgres {
        node.await_log("stock is not in the publication").await;
        let unseen = "UPDATE stock SET n = 2; ALTER PUBLICATION seawall ADD TABLE stock";
        step(unseen, "stock:5", r#"{"n":2,"id":5}"#).await;
    }
    node.catch_up().await;
    step("UPDATE stock SET n = 3", "stock:5", r#"{"n":3,"id":5}"#).await;
}

async fn keys_of_each_type_are_spelled_as_loads_spell_them(database: &Database) {
    const UUID: &str = "6ccd780c-baba-1026-9564-5b8c65602400";
    const QUOTED_UUID: &str = "'6ccd780c-baba-1026-9564-5b8c65602400'";
    // The column's type, its value in SQL, the placeholder's type, and the key.
    let mut cases = vec![
        ("bigint", "-9223372036854775808", ":int", "-9223372036854775808"),
        ("decimal(6, 2)", "19.90", ":decimal", "19.9"),
        ("varchar(20)", "'José 😀'", "", "José 😀"),
        ("date", "'2024-02-09'", "", "2024-02-09"),
    ];
    match database {
        Database::MySql(server) => {
            cases.extend([
                ("int unsigned", "4000000000", ":int", "4000000000"),
                ("bigint unsigned", "18446744073709551615", ":int", "18446744073709551615"),
                ("mediumint", "-5", ":int", "-5"),
                ("varchar(9) CHARACTER SET latin1", "'café'", "", "café"),
                ("varchar(9)", "'ANN'", ":lower", "Ann"),
                ("char(9)", "'ab'", "", "ab"),
                ("enum('a', 'it''s', 'b,c')", "'it''s'", "", "it's"),
                ("binary(16)", "x'6ccd780cbaba102695645b8c65602400'", ":uuid", UUID),
                ("datetime(3)", "'2024-02-09 10:00:00.5'", ":rest", "2024-02-09T10:00:00.5"),
            ]);
            if server.flavor() == Flavor::MariaDb {
                cases.push(("uuid", QUOTED_UUID, ":uuid", UUID));
            }
        }
        _ => cases.extend([
            ("uuid", QUOTED_UUID, ":uuid", UUID),
            ("boolean", "true", "", "true"),
            ("bytea", r"'\x00ff'", "", r"\x00ff"),
            ("timestamp", "'2024-02-09 10:00:00.5'", ":rest", "2024-02-09T10:00:00.5"),
            ("timestamptz", "'2024-02-09 10:00+00'", ":rest", "2024-02-09T10:00:00+00:00"),
        ]),
    }
    let mut routes = Vec::new();
    for (number, (kind, value, placeholder, _)) in cases.iter().enumerate() {
        let table = format!("CREATE TABLE t{number} (price integer, id {kind} PRIMARY KEY)");
        database.run(&format!("{table}; INSERT INTO t{number} VALUES (1, {value})")).await;
        routes.push(format!(
            "key = 't{number}:{{id{placeholder}}}'\ntable = 't{number}'\ncolumns = ['price']"
        ));
    }
    let routes = Vec::from_iter(routes.iter().map(String::as_str));
    let node = Node::following(database, &config(&database.url(), "", &routes)).await;
    let clears = node.status("clears").await;
    for (number, (.., key)) in cases.iter().enumerate() {
        let key = format!("t{number}:{key}");
        assert_eq!(node.get(&key).await, price(1), "{key}");
        database.run(&format!("UPDATE t{number} SET price = 2")).await;
        node.await_value(&key, &price(2)).await;
    }
    assert_eq!(node.status("clears").await, clears);
}

async fn cascades_reach_the_children_through_any_number_of_tables(database: &Database) {
    let schema = "CREATE TABLE shops (id integer PRIMARY KEY, name varchar(9));
        CREATE TABLE aisles (id integer PRIMARY KEY, shop integer,
            FOREIGN KEY (shop) REFERENCES shops (id) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE shelves (id integer PRIMARY KEY, aisle integer,
            FOREIGN KEY (aisle) REFERENCES aisles (id) ON DELETE SET NULL ON UPDATE CASCADE);
        INSERT INTO shops VALUES (1, 'a'); INSERT INTO aisles VALUES (1, 1);
        INSERT INTO shelves VALUES (1, 1)";
    database.run(schema).await;
    let route = "key = 'shelf:{id:int}'\ntable = 'shelves'\ncolumns = ['aisle']";
    let node = Node::following(database, &config(&database.url(), "", &[route])).await;
    let clears = node.status("clears").await;
    node.get("shelf:1").await;
    database.run("UPDATE shops SET name = 'b', id = 2; INSERT INTO aisles VALUES (9, 2)").await;
    node.catch_up().await;
    assert_eq!(node.status("clears").await, clears, "none of that can reach a shelf");

    database.run("UPDATE aisles SET id = 5 WHERE id = 1").await;
    node.await_value("shelf:1", r#"{"aisle":5}"#).await;
    database.run("DELETE FROM shops").await;
    node.await_value("shelf:1", r#"{"aisle":null}"#).await;
}

async fn row_tags_are_invalidated_by_a_config_without_routes(database: &Database) {
    let schema =
        "CREATE TABLE brands (land integer, id integer, n integer, PRIMARY KEY (id, land));
        INSERT INTO brands VALUES (1, 7, 0), (1, 8, 0)";
    database.run(schema).await;
    let redis = Redis::start().await;
    let origin = config(&database.url(), "follow_tags = ['brands']", &[]);
    let node = Node::following(database, &format!("store = '{}'\n{origin}", redis.url())).await;

    let wall = Seawall::connect(&redis.url()).await.unwrap();
    let cache = wall.cache::<String, u8>("value").ttl(std::time::Duration::from_secs(3600));
    let cache = cache.consistency(seawall::Consistency::Strict).tags(|tag| vec![tag.clone()]);
    let cache = cache.loader(async |_| Ok::<_, seawall::BoxError>(Some(0))).build().unwrap();
    let invalidated_by = async |sql: &str| {
        let mut tags = vec!["brands", "brands:7:1", "brands:8:1", "brands:*"];
        cache.get_many(tags.iter().copied()).await.unwrap();
        database.run(sql).await;
        node.catch_up().await;
        for tag in std::mem::take(&mut tags) {
            let is_loaded = cache.read(tag).await.unwrap().source == seawall::Source::Origin;
            tags.extend(is_loaded.then_some(tag));
        }
        tags
    };
    assert_eq!(
        invalidated_by("UPDATE brands SET n = 1 WHERE id = 7").await,
        ["brands", "brands:7:1"]
    );
    let all = invalidated_by("TRUNCATE brands").await;
    assert!(all.contains(&"brands") && all.contains(&"brands:*"), "{all:?}");
}

async fn whatever_a_session_puts_in_the_binlog_is_followed(database: &Database) {
    let node = Node::following(database, &config(&database.url(), "", &[PRODUCT])).await;
    let is_mysql = matches!(database, Database::MySql(it) if it.flavor() == Flavor::MySql);
    let compressed = match is_mysql {
        true => "SET binlog_transaction_compression = ON; UPDATE",
        false => "SET binlog_annotate_row_events = ON; UPDATE",
    };
    let ways = [
        "SET binlog_format = 'STATEMENT'; UPDATE",
        "SET binlog_row_image = 'MINIMAL'; UPDATE",
        "XA START 'x'; UPDATE; XA END 'x'; XA PREPARE 'x'; DO SLEEP(0.3); XA COMMIT 'x'",
        "FLUSH BINARY LOGS; UPDATE",
        compressed,
    ];
    for (cents, way) in (1..).zip(ways) {
        node.get("product:1").await;
        let update = format!("UPDATE products SET price = {cents} WHERE id = 1");
        database.run(&way.replace("UPDATE", &update)).await;
        node.await_value("product:1", &price(cents)).await;
        node.catch_up().await;
    }
    assert!(!node.log().contains("WARN"), "{}", node.log());
}

#[tokio::test]
async fn partitions_views_and_toasted_keys_are_followed() {
    let database = with_logical_wal().await;
    let schema = "CREATE TABLE products (id int PRIMARY KEY, price int) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF products FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF products FOR VALUES FROM (10) TO (20);
        INSERT INTO products VALUES (1, 1), (2, 2), (11, 11);
        CREATE VIEW doubled AS SELECT id, 2 * price AS price FROM products;
        CREATE TABLE pages (path text PRIMARY KEY, price int);
        ALTER TABLE pages ALTER path SET STORAGE EXTERNAL;
        INSERT INTO pages VALUES (repeat('a', 2500), 1)";
    database.run(schema).await;
    let routes = [
        PRODUCT,
        "key = 'doubled:{id:int}'\ntable = 'doubled'\ncolumns = ['price']\nfollow = { products = 'id' }",
        "key = 'page:{path}'\ntable = 'pages'\ncolumns = ['price']",
    ];
    let node = Node::following(&database, &config(&database.url(), "", &routes)).await;
    let attach = "CREATE TABLE top (LIKE low); INSERT INTO top VALUES (21, 21);
        ALTER TABLE products ATTACH PARTITION top FOR VALUES FROM (20) TO (30)";
    let redefine = "CREATE OR REPLACE VIEW doubled AS SELECT id, 3 * price AS price FROM products";
    let page = format!("page:{}", "a".repeat(2500));
    for (sql, key, expected) in [
        ("UPDATE pages SET price = 2", &*page, price(2)),
        ("UPDATE products SET price = 4 WHERE id = 1", "doubled:1", price(8)),
        (redefine, "doubled:1", price(12)),
        ("UPDATE products SET id = 12 WHERE id = 2", "product:2", "absent".into()),
        ("TRUNCATE low", "product:1", "absent".into()),
        ("ALTER TABLE products DETACH PARTITION high", "product:11", "absent".into()),
        (attach, "product:21", price(21)),
        ("UPDATE top SET price = 5", "product:21", price(5)),
        ("ALTER TABLE pages ALTER price TYPE int USING 6", &page, price(6)),
    ] {
        node.catch_up().await;
        assert_ne!(node.get(key).await, expected, "{sql}");
        database.run(sql).await;
        node.await_value(key, &expected).await;
    }
}

#[tokio::test]
async fn any_commit_to_sqlite_clears_every_route() {
    for journal in ["DELETE", "WAL"] {
        let sqlite = Sqlite::new(&format!("PRAGMA journal_mode = {journal}; {PRODUCTS}"));
        let (path, database) = (sqlite.path.clone(), Database::Sqlite(sqlite));
        let routes = [PRODUCT, "key = 'total'\nquery = 'SELECT sum(price) AS price FROM products'"];
        let node = Node::following(&database, &config(&database.url(), "", &routes)).await;
        for cents in [1, 2] {
            node.get("product:1").await;
            node.get("total").await;
            database.run(&format!("UPDATE products SET price = {cents} WHERE id = 1")).await;
            node.await_value("product:1", &price(cents)).await;
            node.await_value("total", &price(500 + cents)).await;
        }
        node.catch_up().await;
        let clears = node.status("clears").await;
        node.get("product:2").await;
        node.catch_up().await;
        assert_eq!(node.status("clears").await, clears, "reads clear nothing");

        if journal == "DELETE" {
            let replacement = Sqlite::new(&PRODUCTS.replace("200", "7"));
            std::fs::rename(&replacement.path, path).unwrap();
            node.await_value("product:2", &price(7)).await;
        }
    }
}
