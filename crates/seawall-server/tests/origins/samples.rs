//! Routes that would give real rows as absent are refused: by the schema, or by `check`'s sample.

use seawall_testkit::Postgres;

use crate::support::{Database, ITEMS, assert_has, check, config, item, on, refusal, serve};

on!([sqlite, postgres, mariadb, mysql] {
    check_reads_real_rows_through_their_keys,
    bytes_are_found_by_their_hex_and_as_a_uuid,
});

async fn check_reads_real_rows_through_their_keys(database: Database) {
    database.add_items().await;
    let text = database.exact_text();
    database
        .run(&format!(
            "CREATE TABLE t (url {text}, code {text}, name {text}, n integer);
             INSERT INTO t VALUES ('a:b', '007', 'Alice', 1), (NULL, NULL, NULL, 1)"
        ))
        .await;
    let report = check(&config(&database.url(), &[ITEMS])).await.unwrap();
    assert_has(&report, &["1000 rows were found through their keys"]);

    let route =
        |placeholder| config(&database.url(), &[&format!("key = 'k:{placeholder}'\ntable = 't'")]);
    assert_has(&check(&route("{url:rest}")).await.unwrap(), &["1 row was found"]);
    for (placeholder, cause) in [
        ("{url}", "write `{url:rest}`"),
        ("{name:int}", "\"Alice\", which `{name:int}` doesn't take"),
        ("{code:int}", "\"k:7\", and that key doesn't find it"),
        ("{name:lower}", "\"k:alice\", and that key doesn't find it"),
        ("{n:int}", "many = true"),
    ] {
        let message = check(&route(placeholder)).await.unwrap_err();
        assert_has(&message, &["shop.toml:6: route.r0.key", cause]);
    }
}

async fn bytes_are_found_by_their_hex_and_as_a_uuid(database: Database) {
    let (uuid, hex) = ("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "a0eebc999c0b4ef8bb6d6bb9bd380a11");
    let (column, value) = match database {
        Database::Sqlite(_) => ("blob", format!("x'{hex}'")),
        Database::MySql(_) => ("binary(16)", format!("x'{hex}'")),
        _ => ("bytea", format!("'\\x{hex}'")),
    };
    database
        .run(&format!("CREATE TABLE t (id {column} PRIMARY KEY); INSERT INTO t VALUES ({value})"))
        .await;
    let routes =
        ["key = 'hex:{id}'\ntable = 't'", "key = 'uuid:{id:uuid}'\ntable = 't'\nfilter = true"];
    check(&config(&database.url(), &routes)).await.unwrap();
    let served = serve(&database.url(), &routes).await;
    served.await_filter(1).await;
    for key in [format!("hex:\\x{hex}"), format!("uuid:{uuid}")] {
        assert_eq!(served.get(&key).await, format!(r#"{{"id":"\\x{hex}"}}"#));
    }
}

#[tokio::test]
async fn a_key_that_can_spell_no_row_is_refused_even_on_an_empty_table() {
    let postgres = Postgres::start().await;
    postgres.run("CREATE TABLE t (at timestamptz, id int, ids int[]); CREATE TABLE bare ()").await;
    for (route, cause) in [
        ("key = 'k:{at}:{id:int}'\ntable = 't'", "write `{at:rest}`"),
        ("key = 'k:{ids}'\ntable = 't'", "holds arrays"),
        ("key = 'k:{id}'\ntable = 'bare'", "no column `id`"),
    ] {
        assert_has(&refusal(&config(&postgres.url(), &[route])).await, &["route.r0.key", cause]);
    }
}

#[tokio::test]
async fn a_view_that_is_too_slow_to_sample_passes_and_says_so() {
    let postgres = Postgres::start().await;
    postgres
        .run(
            "CREATE TABLE t (id int); INSERT INTO t VALUES (1);
             CREATE VIEW v AS SELECT id FROM t WHERE pg_sleep(600 * id) IS NOT NULL;
             ALTER USER postgres SET statement_timeout = '3s'",
        )
        .await;
    let report = check(&config(&postgres.url(), &["key = 'k:{id:int}'\ntable = 'v'"])).await;
    assert_has(&report.unwrap(), &["no rows were tried"]);
}

#[tokio::test]
async fn row_level_security_that_hides_every_row_is_refused() {
    let database = Database::postgres().await;
    database.add_items().await;
    database
        .run(
            "CREATE USER reader PASSWORD 'sesame'; CREATE ROLE staff; CREATE ROLE other;
             CREATE VIEW owners AS SELECT * FROM items;
             CREATE VIEW callers WITH (security_invoker) AS SELECT * FROM items;
             GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
             ALTER TABLE items ENABLE ROW LEVEL SECURITY;
             CREATE POLICY theirs ON items TO other USING (true)",
        )
        .await;
    let url = database.url().replace("postgres:sesame", "reader:sesame");
    let query = "key = 'item:{id:int}'\nquery = 'SELECT * FROM items WHERE id = {id}'";
    let hidden = [ITEMS, query, &ITEMS.replace("items", "callers")];
    let cause = "row-level security hides every row of items from reader";
    for route in hidden {
        assert_has(&refusal(&config(&url, &[route])).await, &[cause]);
        assert_eq!(serve(&database.url(), &[route]).await.get("item:1").await, item(1));
    }
    // A view reads as its owner.
    assert_eq!(
        serve(&url, &[&ITEMS.replace("items", "owners")]).await.get("item:1").await,
        item(1)
    );

    database
        .run(
            "GRANT staff TO reader;
             CREATE POLICY ours ON items TO staff USING (name = current_setting('app.name', true))",
        )
        .await;
    assert_has(&check(&config(&url, &[ITEMS])).await.unwrap_err(), &[cause]);

    database.run("ALTER POLICY ours ON items USING (id < 3)").await;
    for route in hidden {
        assert_eq!(
            serve(&url, &[route]).await.get_together(&["item:1", "item:3"]).await,
            [&item(1), "absent"]
        );
    }
}
