//! `seawall init`, whose output must pass `check` and give every row under its own key.

use seawall_testkit::{Flavor, MySql, Postgres};

use crate::support::{
    Database, ITEMS, Served, Sqlite, assert_has, init, item, on, on_both_flavors, run, seawall,
    serve,
};

on_both_flavors! { init_finds_rows_whose_capitals_the_collation_tells_apart }

on!([sqlite, postgres, mariadb, mysql] {
    init_writes_a_config_that_serves_as_it_is,
    init_gives_keys_that_find_each_row_as_it_is_spelled,
    init_leaves_out_columns_that_look_secret,
    init_gives_colons_to_the_column_that_has_them,
});

async fn init_gives_keys_that_find_each_row_as_it_is_spelled(database: Database) {
    let text = match database {
        Database::Postgres(_) => {
            database.run("CREATE EXTENSION citext").await;
            "citext"
        }
        _ => database.caseless_text().await,
    };
    database
        .run(&format!(
            "CREATE TABLE names (name {text} PRIMARY KEY);
             INSERT INTO names VALUES ('Émile'), ('İpek'), ('ΟΔΟΣ');
             CREATE TABLE sizes (size decimal(5, 2) PRIMARY KEY); INSERT INTO sizes VALUES (19.90)"
        ))
        .await;
    let text = init(&database.url()).await;
    let served = Served::start(&text).await;
    for name in ["Émile", "İpek", "ΟΔΟΣ"] {
        assert_eq!(served.get(&format!("names:{name}")).await, format!(r#"{{"name":"{name}"}}"#));
    }
    assert_has(&served.get("sizes:19.90").await, &["19.9"]);
    assert_has(&text, &["{name:rest}", "{size:decimal}"]);
}

#[tokio::test]
async fn init_finds_each_row_of_citext_in_every_locale() {
    let postgres = Postgres::start().await;
    let locales = [
        ("libc", "LOCALE 'C.UTF-8'"),
        // It makes `ς` of a final `Σ`.
        ("icu", "LOCALE_PROVIDER icu ICU_LOCALE 'en'"),
        ("turkish", "LOCALE_PROVIDER icu ICU_LOCALE 'tr'"),
        ("latin", "ENCODING 'LATIN1'"),
    ];
    for (name, locale) in locales {
        postgres.run(&format!("CREATE DATABASE {name} TEMPLATE template0 {locale}")).await;
        let url = format!("{}/{name}", postgres.url().strip_suffix("/postgres").unwrap());
        let (client, socket) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(socket);
        let rows = if name == "latin" { &["ÉMILE"][..] } else { &["ÉMILE", "İpek", "ΟΔΟΣ"] };
        let sql = format!(
            "CREATE EXTENSION citext; CREATE TABLE names (name citext PRIMARY KEY);
             INSERT INTO names VALUES ('{}')",
            rows.join("'), ('")
        );
        client.batch_execute(&sql).await.unwrap();

        let text = init(&url).await;
        let served = Served::start(&text).await;
        for row in rows {
            assert_has(&served.get(&format!("names:{row}")).await, &[row]);
        }
    }
}

#[tokio::test]
async fn init_serves_names_with_spaces_around_them_and_keys_without_a_type() {
    let shop = Sqlite::new(
        r#"CREATE TABLE "sheet " (id PRIMARY KEY, " name"); INSERT INTO "sheet " VALUES (1, 'a')"#,
    );
    let served = Served::start(&init(&shop.url()).await).await;
    assert_eq!(served.get("sheet:1").await, r#"{"id":1," name":"a"}"#);
}

async fn init_writes_a_config_that_serves_as_it_is(database: Database) {
    let tables = r#"
        CREATE TABLE "Order Lines" ("Line No" integer, "OrderId" integer, "Prix ${é}" integer, PRIMARY KEY ("OrderId", "Line No"));
        INSERT INTO "Order Lines" VALUES (2, 1, 30);
        CREATE TABLE "v1.tags" (name varchar(9) PRIMARY KEY); INSERT INTO "v1.tags" VALUES ('new');
        CREATE TABLE logs (line text); CREATE VIEW recent AS SELECT * FROM logs"#;
    database
        .run(&if matches!(database, Database::MySql(_)) {
            tables.replace('"', "`")
        } else {
            tables.to_owned()
        })
        .await;
    let text = init(&database.url()).await;
    assert_has(
        &text,
        &["columns = [\"Line No\", \"OrderId\", ", "# No route for logs: it has no primary key"],
    );

    let served = Served::start(&text).await;
    assert_eq!(served.get("order_lines:1:2").await, r#"{"Line No":2,"OrderId":1,"Prix ${é}":30}"#);
    assert_eq!(served.get("v1_tags:new").await, r#"{"name":"new"}"#);
}

async fn init_finds_rows_whose_capitals_the_collation_tells_apart(flavor: Flavor) {
    let server = MySql::start(flavor).await;
    let rows = [
        ("latin1_swedish_ci", "Škoda"),
        ("gbk_chinese_ci", "Москва"),
        ("gb2312_chinese_ci", "型号Ⅶ"),
        ("utf8mb4_general_ci", "STRAẞE"),
    ];
    for (collation, name) in rows {
        let table =
            format!("CREATE TABLE {collation} (name varchar(9) COLLATE {collation} PRIMARY KEY)");
        server.run(&format!("{table}; INSERT INTO {collation} VALUES ('{name}')")).await;
    }
    let config = init(&server.url()).await;
    // Earlier releases wrote `lower` here, and those configs find the rows too.
    for config in [config.replace(":rest}", ":lower}"), config] {
        let served = Served::start(&config).await;
        for (table, name) in rows {
            assert_eq!(
                served.get(&format!("{table}:{name}")).await,
                format!(r#"{{"name":"{name}"}}"#)
            );
            assert_eq!(served.get(&format!("{table}:{name}x")).await, "absent");
        }
    }
}

async fn init_leaves_out_columns_that_look_secret(database: Database) {
    database
        .run(
            "CREATE TABLE users (id integer PRIMARY KEY, name text, password text, api_token text);
             INSERT INTO users VALUES (1, 'a', 'hunter2', 'abc');
             CREATE TABLE tokens (token varchar(9) PRIMARY KEY)",
        )
        .await;
    let config = init(&database.url()).await;
    assert_has(
        &config,
        &["# Left out, as they look like secrets: password, api_token.", "No route for tokens"],
    );
    assert_eq!(Served::start(&config).await.get("users:1").await, r#"{"id":1,"name":"a"}"#);
}

async fn init_gives_colons_to_the_column_that_has_them(database: Database) {
    database
        .run(
            "CREATE TABLE links (url varchar(20), site varchar(9), n integer, PRIMARY KEY (url, site, n));
             INSERT INTO links VALUES ('http://a:80', 'b', 1);
             CREATE TABLE pairs (a varchar(9), b varchar(9), PRIMARY KEY (a, b));
             INSERT INTO pairs VALUES ('x:y', 'z'), ('x', 'y:z')",
        )
        .await;
    let config = init(&database.url()).await;
    assert_has(&config, &["links:{url:rest}:{site}:{n:int}", "No route for pairs"]);
    assert_has(&Served::start(&config).await.get("links:http://a:80:b:1").await, &["http://a:80"]);
}

#[tokio::test]
async fn init_serves_times_and_addresses_first_in_a_key_and_skips_what_no_key_spells() {
    let postgres = Postgres::start().await;
    let firsts = [
        ("timestamptz", "2022-01-29T01:58:52.222594+00:00"),
        ("macaddr", "08:00:2b:01:02:03"),
        ("inet", "2001:db8::1"),
    ];
    for (kind, value) in firsts {
        let table = format!(
            "CREATE TABLE by_{kind} (k {kind}, name text, id int, PRIMARY KEY (k, name, id))"
        );
        postgres.run(&format!("{table}; INSERT INTO by_{kind} VALUES ('{value}', 'a', 7)")).await;
    }
    postgres
        .run(
            "CREATE TABLE arrays (k int[] PRIMARY KEY); CREATE TABLE bare ();
             CREATE TABLE spans (a time, b time, PRIMARY KEY (a, b));
             CREATE TABLE odd (k numeric PRIMARY KEY); INSERT INTO odd VALUES ('NaN')",
        )
        .await;
    let config = init(&postgres.url()).await;
    let reasons = ["`k` holds arrays", "bare: it has no primary key", "spans: two columns"];
    assert_has(&config, &reasons);
    let served = Served::start(&config).await;
    for (kind, value) in firsts {
        let row = format!(r#"{{"k":"{value}","name":"a","id":7}}"#);
        assert_eq!(served.get(&format!("by_{kind}:{value}:a:7")).await, row);
    }
    assert_eq!(served.get("odd:NaN").await, r#"{"k":"NaN"}"#);
}

#[tokio::test]
async fn init_prints_no_config_without_a_route() {
    let shop = Sqlite::new("CREATE TABLE logs (line text)");
    let message = run(seawall("init").arg(shop.url())).await.unwrap_err();
    assert_has(&message, &["no table can have a route", "logs: it has no primary key"]);
    assert!(!message.contains("[origin"), "{message}");
}

#[tokio::test]
async fn a_column_with_the_application_s_own_collation_is_read_unless_it_is_the_key() {
    // Only the application has this collation, so it can only be written into the schema.
    let shop = Sqlite::new(
        "CREATE TABLE items (id integer PRIMARY KEY, name text COLLATE NOCASE);
         INSERT INTO items VALUES (1, 'item 1');
         CREATE TABLE names (name text COLLATE NOCASE PRIMARY KEY);
         PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, 'NOCASE', 'LOCALIZED')",
    );
    let config = init(&shop.url()).await;
    assert_has(&config, &["No route for names", "no such collation sequence: LOCALIZED"]);
    assert_eq!(Served::start(&config).await.get("items:1").await, item(1));

    let query = "key = 'q:{id:int}'\nquery = 'SELECT * FROM items WHERE id = {id}'";
    let served = serve(&shop.url(), &[&format!("{ITEMS}\nfilter = true"), query]).await;
    served.await_filter(0).await;
    assert_eq!(served.get_together(&["item:1", "q:1"]).await, [item(1), item(1)]);
}
