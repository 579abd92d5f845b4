use seawall_testkit::eventually;

use crate::support::{ITEMS, Served, Sqlite, assert_has, config, item, refusal, serve};

const ONE_ITEM: &str = "CREATE TABLE items (id integer PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'item 1');";

#[tokio::test]
async fn every_type_reaches_json_exactly() {
    let sqlite = Sqlite::new(
        r#"CREATE TABLE "odd ""one""" (id integer, big integer, f real, inf real, t text, bad text, b blob, j json, nj json, d datetime, n);
           INSERT INTO "odd ""one""" VALUES (1, -9223372036854775808, 0.1 + 0.2, -1e999, 'a"\' || char(10, 0) || '😀',
               CAST(x'ff' AS text), x'00ff', '{"n": 12345678901234567890.10}', '{oops', '2024-02-29 10:00:00', NULL)"#,
    );
    let served = serve(&sqlite.url(), &["key = 't:{id:int}'\ntable = '\"odd \"\"one\"\"\"'"]).await;
    let expected = concat!(
        r#"{"id":1,"big":-9223372036854775808,"f":0.30000000000000004,"inf":"-Infinity","t":"a\"\\\n\u0000😀","bad":"\\xff","#,
        r#""b":"\\x00ff","j":{"n": 12345678901234567890.10},"nj":"{oops","d":"2024-02-29 10:00:00","n":null}"#
    );
    assert_eq!(served.get("t:1").await, expected);
}

#[tokio::test]
async fn a_missing_or_foreign_file_stops_start_up_and_is_not_created() {
    let sqlite = Sqlite::new(ONE_ITEM);
    let other = sqlite.folder().join("other.db");
    let config = config(&format!("sqlite://{}", other.display()), &[ITEMS]);
    assert_has(&refusal(&config).await, &["shop.toml:2: origin.db.url", "can't open", "other.db"]);
    assert!(!other.exists());

    std::fs::write(&other, "id,name\n".repeat(100)).unwrap();
    assert_has(&refusal(&config).await, &["shop.toml:2: origin.db.url", "not a database"]);
}

#[tokio::test]
async fn a_file_that_is_replaced_is_opened_again() {
    let (sqlite, next) = (Sqlite::new(ONE_ITEM), Sqlite::new(&ONE_ITEM.replace("1", "2")));
    let served = serve(&sqlite.url(), &[ITEMS]).await;
    assert_eq!(served.get("item:1").await, item(1));
    std::fs::rename(&next.path, &sqlite.path).unwrap();
    assert_eq!(served.get("item:2").await, item(2));
}

#[tokio::test]
async fn a_time_out_interrupts_the_query() {
    let sqlite = Sqlite::new(ONE_ITEM);
    let endless = "key = 'n:{id:int}'\ntimeout = '200ms'\n\
        query = 'WITH RECURSIVE n(i) AS (SELECT id FROM items UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n, items WHERE i > {id}'";
    let served = serve(&sqlite.url(), &[endless]).await;
    served.failure("n:1").await;

    // A running query would keep its lock on the file.
    let writer = rusqlite::Connection::open(&sqlite.path).unwrap();
    writer.busy_timeout(std::time::Duration::ZERO).unwrap();
    eventually("the file is free", async || {
        writer.execute_batch("BEGIN EXCLUSIVE; COMMIT").is_ok()
    })
    .await;
}

#[tokio::test]
async fn rows_without_end_are_cut_off_at_the_largest_value() {
    let sqlite = Sqlite::new(ONE_ITEM);
    let endless = "key = 'n:{id:int}'\nmany = true\ntimeout = '1m'\n\
        query = 'WITH RECURSIVE n(i) AS (SELECT {id} UNION ALL SELECT i + 1 FROM n) SELECT hex(zeroblob(50000)) AS x FROM n'";
    assert_has(
        &serve(&sqlite.url(), &[endless]).await.failure("n:1").await,
        &["larger than 16 MiB"],
    );
}

#[tokio::test]
async fn a_lower_case_key_may_filter_a_nocase_column() {
    let sqlite = Sqlite::new(
        "CREATE TABLE users (name text COLLATE NOCASE); INSERT INTO users VALUES ('Alice'), ('Émile')",
    );
    let served =
        serve(&sqlite.url(), &["key = 'user:{name:ascii_lower}'\ntable = 'users'\nfilter = true"])
            .await;
    served.await_filter(0).await;
    assert!(!served.route(0).cache.explain("user:alice").await.unwrap().rejected_by_filter);
    assert_eq!(served.get("user:ALICE").await, r#"{"name":"Alice"}"#);
    assert_eq!(served.get("user:ÉMILE").await, r#"{"name":"Émile"}"#);
}

#[tokio::test]
async fn a_column_without_a_type_matches_a_whole_number_as_text_and_as_a_number() {
    let sqlite = Sqlite::new(
        "CREATE TABLE sales (sold text, a, b);
         INSERT INTO sales VALUES ('2024-02-29', 1, 1), ('2023-01-01', NULL, '2'), ('2022-01-01', 3.0, 3), ('2021-01-01', '04', 4);
         CREATE VIEW v AS SELECT strftime('%Y', sold) AS year, coalesce(a, b) AS id, CAST(b AS text) AS t, CAST(b AS integer) AS i FROM sales",
    );
    let routes = ["year:{year:int}", "id:{id}", "t:{t:int}", "i:{i}", "both:{year}:{id:int}"]
        .map(|key| format!("key = '{key}'\ntable = 'v'\ncolumns = ['i']\nfilter = true"));
    let expected = [
        ("year:2024", r#"{"i":1}"#),
        ("year:2025", "absent"),
        ("id:1", r#"{"i":1}"#),
        ("id:2", r#"{"i":2}"#),
        ("id:3", r#"{"i":3}"#),
        ("id:04", r#"{"i":4}"#),
        ("id:4", "absent"),
        ("id:01", "absent"),
        ("t:1", r#"{"i":1}"#),
        ("i:2", r#"{"i":2}"#),
        ("i:02", "absent"),
        ("both:2024:1", r#"{"i":1}"#),
        ("both:2023:2", r#"{"i":2}"#),
        ("both:2023:1", "absent"),
    ];
    let (keys, answers): (Vec<_>, Vec<_>) = expected.into_iter().unzip();
    let filtered = config(&sqlite.url(), &routes.each_ref().map(String::as_str));
    let served = Served::start(&filtered.replace("filter = true", "")).await;
    assert_eq!(served.get_together(&keys).await, answers);

    let served = Served::start(&filtered).await;
    for route in 0..routes.len() {
        served.await_filter(route).await;
    }
    assert_eq!(served.get_together(&keys).await, answers);
}

#[tokio::test]
async fn a_query_gets_a_decimal_as_a_number() {
    let sqlite = Sqlite::new("CREATE TABLE t (price real); INSERT INTO t VALUES (5), (50)");
    let route = "key = 'under:{max:decimal}'\nmany = true\n\
        query = 'SELECT price FROM t WHERE price * 1.2 <= {max}'";
    let served = serve(&sqlite.url(), &[route]).await;
    let cheap = r#"[{"price":5.0}]"#;
    assert_eq!(
        served.get_together(&["under:19.90", "under:20", "under:0.5"]).await,
        [cheap, cheap, "absent"]
    );
}

#[tokio::test]
async fn a_query_gets_a_decimal_that_no_float_holds_with_every_digit() {
    let ids = ["123456789012345678901", "100000000000000000000", "0.12345678901234567891", "19.9"];
    let rows = ids.map(|id| format!("('{id}')")).join(", ");
    let sqlite = Sqlite::new(&format!("CREATE TABLE t (id text); INSERT INTO t VALUES {rows}"));
    let route = "key = 't:{id:decimal}'\nquery = 'SELECT id FROM t WHERE id = {id}'";
    let served = serve(&sqlite.url(), &[route]).await;
    for id in ids {
        assert_eq!(served.get(&format!("t:{id}")).await, format!(r#"{{"id":"{id}"}}"#));
    }
}

#[tokio::test]
async fn a_file_that_is_overwritten_in_place_is_read_anew() {
    let (sqlite, next) = (Sqlite::new(ONE_ITEM), Sqlite::new(&ONE_ITEM.replace("1", "2")));
    let served = serve(&sqlite.url(), &[ITEMS]).await;
    assert_eq!(served.get("item:1").await, item(1));
    let modified = || sqlite.path.metadata().unwrap().modified().unwrap();
    let before = modified();
    eventually("the file's clock has ticked", async || {
        std::fs::copy(&next.path, &sqlite.path).unwrap();
        modified() != before
    })
    .await;
    assert_eq!(served.get("item:2").await, item(2));
}

#[tokio::test]
async fn a_warm_up_lets_the_application_write_while_its_keys_load() {
    let sqlite = Sqlite::new(
        "CREATE TABLE items AS WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 50000) SELECT id FROM n",
    );
    // These loads never end, and read no table.
    let route = "key = 'n:{id:int}'\ntimeout = '1h'\nwarm_query = 'SELECT id FROM items'\n\
        query = 'WITH RECURSIVE n(i) AS (SELECT {id} UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n'";
    let text = config(&sqlite.url(), &[route]).replace("[route", "max_concurrency = 1\n[route");
    let served = Served::start(&text).await;
    let write = async {
        let (_, origin) = served.routes.origins().next().unwrap();
        eventually("a key is loading", async || origin.stats().running > 0).await;
        sqlite.run("DELETE FROM items");
    };
    tokio::select! {
        () = served.routes.warm_up() => panic!("the warm-up ended"),
        () = write => {}
    }
}
