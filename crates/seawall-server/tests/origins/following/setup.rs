//! The config's keys, and what `check` and `init` say of a database that isn't ready.

use std::path::Path;

use seawall_server::config::Config;
use seawall_testkit::{Certificates, Flavor, MySql, PgBouncer, Postgres};

use super::{Node, PRODUCT, PRODUCTS, advice, config, price, with_logical_wal};
use crate::support::{
    Database, Sqlite, assert_has, check, init, on_both_flavors, run, save, seawall,
};

on_both_flavors!(check_leads_a_reading_user_to_a_followed_binlog);

#[test]
fn each_mistake_in_a_follow_key_names_its_remedy() {
    const URL: &str = "postgres://localhost/shop";
    const QUERY: &str = "key = 'a:{id}'\nquery = 'SELECT {id}'";
    let plain = |keys: &str| format!("[origin.db]\nurl = '{URL}'\n{keys}");
    let route = |keys: &str| config(URL, "", &[&format!("{QUERY}\n{keys}")]);
    for (text, remedy) in [
        (plain("follow_lag = '5s'"), "add `follow = true`"),
        (plain("follow = true\nfollow_lag = '10ms'"), "at least"),
        (plain("follow = 'yes'"), "write `true`, or the primary's URL"),
        (plain("follow = 'mysql://localhost/shop'"), "another kind of origin"),
        (config("http://localhost", "", &[]), "only a database"),
        (route(""), "name the column that gives the key"),
        (route("follow = 'id'"), "write `false`, or tables' key columns"),
        (route("follow = { a = ['shop', 'id'] }"), "one column for each placeholder"),
        (crate::support::config(URL, &[&format!("{PRODUCT}\nfollow = true")]), "isn't followed"),
    ] {
        let error = Config::parse(&text, Path::new("shop.toml")).expect_err(&text);
        assert_has(&error.to_string(), &["follow", remedy]);
    }
    for text in [route("follow = false"), route("follow = { shop.a = 'id', b = '*' }")] {
        Config::parse(&text, Path::new("shop.toml")).unwrap();
    }
}

#[tokio::test]
async fn check_leads_from_a_stock_postgres_to_a_followed_route_and_breaks_no_update() {
    let certificates = Certificates::generate();
    let mut postgres = Postgres::with_tls(&certificates).await;
    let schema = "CREATE ROLE reader LOGIN PASSWORD 'sesame';
        CREATE TABLE reviews (id int PRIMARY KEY, product_id int);
        CREATE TABLE \"Audit Log\" (line int); INSERT INTO \"Audit Log\" VALUES (1);
        CREATE TABLE events (day int) PARTITION BY LIST (day);
        CREATE TABLE monday PARTITION OF events FOR VALUES IN (1);
        GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader";
    postgres.run(&format!("{PRODUCTS}; {schema}")).await;
    let url = postgres.url().replace("//postgres", "//reader")
        + &format!(
            "?sslmode=verify-ca&channel_binding=require&sslrootcert={}",
            certificates.ca.display()
        );
    let routes = [PRODUCT, "key = 'reviews:{product_id:int}'\ntable = 'reviews'\nmany = true"];
    let config = config(&url, "follow_tags = ['Audit Log', 'events']", &routes);
    let statements = advice(&config).await;
    let expected = [
        "ALTER SYSTEM SET wal_level = logical;",
        "ALTER ROLE reader REPLICATION;",
        "ALTER TABLE \"Audit Log\" REPLICA IDENTITY FULL;",
        "ALTER TABLE monday REPLICA IDENTITY FULL;",
        "ALTER TABLE reviews REPLICA IDENTITY FULL;",
        "CREATE PUBLICATION seawall FOR TABLE \"Audit Log\", monday, products, reviews;",
    ];
    assert_eq!(statements, expected, "{:?}", check(&config).await);
    assert_has(&init(&url).await, &["\n# follow = true\n", "#   ALTER ROLE reader REPLICATION;"]);

    let node = Node::start(&config).await;
    node.await_log("`wal_level` is replica").await;
    assert_eq!(node.get("product:1").await, price(100));
    for statement in statements {
        postgres.run(&statement).await;
        postgres.run("UPDATE \"Audit Log\" SET line = 2; DELETE FROM events").await;
    }
    postgres.restart().await;
    assert_has(&check(&config).await.unwrap(), &["ok  following db, for the route `r0`"]);
    postgres.run("UPDATE products SET price = 1").await;
    node.await_value("product:1", &price(1)).await;
    postgres
        .run("CREATE TABLE tuesday PARTITION OF events FOR VALUES IN (2); DELETE FROM events")
        .await;

    postgres
        .run("CREATE TABLE brands (id int PRIMARY KEY); GRANT SELECT ON brands TO reader")
        .await;
    let printed = init(&url).await;
    assert_has(&printed, &["\nfollow = true", "#   ALTER PUBLICATION seawall ADD TABLE brands;"]);
    let count = |line: &str| printed.lines().filter(|it| *it == line).count();
    assert_eq!((count("filter = true"), count("follow = false")), (2, 1), "{printed}");
}

#[tokio::test]
async fn what_postgres_would_log_only_in_part_is_refused() {
    let database = with_logical_wal().await;
    let schema = "CREATE TABLE brands (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (2 * id) STORED);
        CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY);
        CREATE TABLE bare (n int); INSERT INTO bare VALUES (1);
        CREATE VIEW joined AS SELECT id, price FROM products JOIN brands USING (id);
        CREATE MATERIALIZED VIEW frozen AS TABLE products;
        CREATE PUBLICATION seawall FOR TABLE products WHERE (id > 1), bare WITH (publish = 'insert')";
    database.run(&format!("{PRODUCTS}; {schema}")).await;
    let with = |route: &str| config(&database.url(), "", &[route]);
    let report = check(&with(PRODUCT)).await.unwrap_err();
    assert_has(
        &report,
        &["leaves out some kind of change", "only some rows or columns of products"],
    );
    super::set_up(&database, &with(PRODUCT)).await;
    database.run("UPDATE bare SET n = 2").await;

    let omits_brands = "key = 'a:{id:int}'\nquery = 'SELECT * FROM joined WHERE id = {id}'
        follow = { products = 'id' }";
    for (route, problem) in [
        ("key = 'a:{twice:int}'\ntable = 'brands'", "`twice` is generated"),
        ("key = 'a:{id:int}'\ntable = 'scratch'", "an unlogged table"),
        ("key = 'a:{id:int}'\ntable = 'frozen'", "a materialized view"),
        (
            "key = 'a:{id:int}'\ntable = 'joined'",
            "it reads products, which its `follow` leaves out",
        ),
        (&format!("{PRODUCT}\nfollow = {{ products = 'idd' }}"), "there is no column `idd`"),
        (omits_brands, "it reads brands"),
    ] {
        assert_has(&check(&with(route)).await.unwrap_err(), &[problem]);
    }
    let folder = tempfile::tempdir().unwrap();
    let ports = "listen = '127.0.0.1:0'\nhttp = '127.0.0.1:0'\n";
    let file = save(folder.path(), "shop.toml", ports.to_owned() + &with(omits_brands));
    let refusal = run(seawall("serve").arg(file).kill_on_drop(true)).await.unwrap_err();
    assert_has(&refusal, &["it reads brands"]);

    let Database::Postgres(postgres) = &database else { unreachable!() };
    let pooler = PgBouncer::start(postgres, 3).await;
    let pooled = config(&pooler.url(), "", &[PRODUCT]);
    // PgBouncer passes replication on from version 1.23.
    if let Err(report) = check(&pooled).await {
        assert_has(&report, &["set `follow` to the URL of the primary"]);
    }
    let direct = pooled.replace("follow = true", &format!("follow = '{}'", postgres.url()));
    let node = Node::following(&database, &direct).await;
    node.get("product:1").await;
    database.run("UPDATE products SET price = 1").await;
    node.await_value("product:1", &price(1)).await;
}

async fn check_leads_a_reading_user_to_a_followed_binlog(flavor: Flavor) {
    let mut server = MySql::start(flavor).await;
    let schema = "CREATE TABLE reviews (id int PRIMARY KEY, price int, product_id int,
            FOREIGN KEY (product_id) REFERENCES products (id) ON DELETE CASCADE);
        INSERT INTO reviews VALUES (1, 5, 1); CREATE VIEW cheap AS SELECT * FROM products;
        CREATE USER reader IDENTIFIED BY 'sesame'; GRANT SELECT ON shop.* TO reader";
    server.run(&format!("{PRODUCTS}; {schema}")).await;
    let url = server.url().replace("//app", "//reader");
    let config = config(&url, "", &[&PRODUCT.replace("product", "review")]);
    let problems = ["`log_bin` is off", "`binlog_row_metadata` is", "lacks REPLICATION SLAVE"];
    assert_has(&check(&config).await.unwrap_err(), &problems);
    assert_has(&init(&url).await, &["\n# follow = true\n", "`log_bin` is off"]);

    server.configure("log-bin = binlog\nserver-id = 1");
    server.restart().await;
    let database = Database::MySql(server);
    let node = Node::following(&database, &config).await;
    assert_eq!(node.get("review:1").await, price(5));
    database.run("DELETE FROM products").await;
    node.await_value("review:1", "absent").await;
    assert_has(&init(&url).await, &["\nfollow = true", "\nfilter = true"]);
    let view = config.replace("'reviews'", "'cheap'");
    assert_has(&check(&view).await.unwrap_err(), &["name the tables beneath it"]);
}

#[tokio::test]
async fn init_never_follows_sqlite() {
    let printed = init(&Sqlite::new(PRODUCTS).url()).await;
    assert_has(&printed, &["each commit clears every route", "\n# follow = true\n"]);
    assert!(!printed.contains("filter = true"));
}
