//! What holds on every database.

use seawall_testkit::eventually;

use crate::support::{Database, ITEMS, assert_has, config, item, on, refusal, serve};

on!([sqlite, postgres, pgbouncer, mariadb, mysql] {
    misses_share_a_query_and_rows_land_under_their_own_keys,
    a_key_gives_the_same_answer_batched_or_alone,
    queries_bind_their_keys_and_cannot_write,
    statements_follow_a_changed_table,
});

mod without_a_pooler {
    use super::*;

    on!([sqlite, postgres, mariadb, mysql] {
        composite_keys_views_and_many_rows_are_served,
        each_mistake_stops_start_up_with_its_line_and_remedy,
        bad_keys_and_a_broken_route_leave_the_breaker_closed,
        an_origin_that_no_longer_lets_us_in_opens_the_breaker,
        a_batch_that_fails_for_every_key_is_not_split,
        an_order_keeps_its_strings_and_arguments_as_written,
        a_decimal_has_one_spelling,
    });
}

mod narrowing_a_view {
    use super::*;

    // MariaDB computes this whole view all the same.
    on!([sqlite, postgres] { a_composite_key_computes_only_its_own_part_of_a_view });
}

mod on_a_server {
    use super::*;

    on!([postgres, mariadb, mysql] {
        a_number_of_any_length_finds_its_row,
        granted_columns_are_enough_with_a_schema_and_an_order,
    });
}

async fn misses_share_a_query_and_rows_land_under_their_own_keys(database: Database) {
    database.add_items().await;
    let served = serve(&database.url(), &[ITEMS]).await;
    let ids: Vec<_> = (1..=2400).rev().step_by(3).collect();
    let keys: Vec<_> = ids.iter().map(|id| format!("item:{id}")).collect();
    let values = served.route(0).cache.get_many(keys.iter().map(String::as_str)).await.unwrap();

    for (id, value) in ids.iter().zip(values) {
        assert_eq!(value.as_deref(), (*id <= 2000).then(|| item(*id).into_bytes()).as_ref());
    }
    assert!(served.route(0).cache.stats().origin_calls < 80);

    let impossible = [
        "item:1",
        "item:4294967297",
        "item:-1",
        "item:99999999999999999999999",
        "item:18446744073709551615",
    ];
    assert_eq!(
        served.get_together(&impossible).await,
        [&item(1), "absent", "absent", "absent", "absent"]
    );
    assert_eq!(served.route(0).cache.stats().failed_loads, 0);
}

async fn a_key_gives_the_same_answer_batched_or_alone(database: Database) {
    let text = database.caseless_text().await;
    database.add_items().await;
    database
        .run(&format!(
            r#"CREATE TABLE users (name {text}, age integer);
               INSERT INTO users VALUES ('alice', 1), ('twin', 2), ('twin', 3), ('o''neil "x", {{y}}', 4), ('NULL', 5), ('', 6), ('José', 7)"#
        ))
        .await;
    let users = "key = 'user:{name}'\ntable = 'users'\ncolumns = ['age']";
    let served = serve(&database.url(), &[users, "key = 'text:{id}'\ntable = 'items'"]).await;
    let first = item(1);
    let expected = [
        ("user:bob", "absent"),
        ("user:alice", r#"{"age":1}"#),
        ("user:Alice", r#"{"age":1}"#),
        ("user:twin", "failed"),
        ("user:ALICE", r#"{"age":1}"#),
        (r#"user:o'neil "x", {y}"#, r#"{"age":4}"#),
        ("user:NULL", r#"{"age":5}"#),
        ("user:", r#"{"age":6}"#),
        ("user:José", r#"{"age":7}"#),
        ("user:ali\0ce", "absent"),
        ("user:\\", "absent"),
        ("user:' OR '1'='1", "absent"),
        // A number has one spelling even where the key is text.
        ("text:1", &first),
        ("text:01", "absent"),
        ("text:1abc", "absent"),
        ("text:1.0", "absent"),
    ];
    let (keys, answers): (Vec<_>, Vec<_>) = expected.into_iter().unzip();
    assert_eq!(served.get_together(&keys).await, answers);
    served.clear().await;
    for (key, answer) in expected {
        assert_eq!(served.get_together(&[key]).await, [answer], "{key}");
    }
}

async fn composite_keys_views_and_many_rows_are_served(database: Database) {
    database
        .run(
            "CREATE TABLE stock (shop integer, sku varchar(9), amount integer, PRIMARY KEY (shop, sku));
             INSERT INTO stock VALUES (1, 'a', 5), (1, 'b', 9), (2, 'a', 7), (1, 'c', 7), (2, 'x:y', 1);
             CREATE VIEW totals AS SELECT shop, count(*) AS kinds FROM stock GROUP BY shop;
             CREATE VIEW plain AS SELECT * FROM stock",
        )
        .await;
    let routes = [
        "key = 'stock:{shop:int}:{sku:rest}'\ntable = 'stock'\ncolumns = ['Amount', 'sku', 'shop']",
        "key = 'shop:{shop:int}'\ntable = 'stock'\ncolumns = ['sku']\nmany = true\norder_by = 'Amount desc, sku'",
        "key = 'odd:{shop:int}'\ntable = 'stock'\ncolumns = ['sku']\nmany = true\norder_by = ['abs(amount - 8)', 'sku DESC']",
        "key = 'total:{shop:int}'\ntable = 'totals'",
        "key = 'kinds:{shop:int}:{kinds:int}'\ntable = 'totals'",
        "key = 'plain:{shop:int}:{amount:int}'\ntable = 'plain'\ncolumns = ['amount']\nmany = true\norder_by = 'sku'",
        "key = 'all'\nquery = 'SELECT shop FROM totals ORDER BY shop DESC'\nmany = true",
    ];
    let served = serve(&database.url(), &routes).await;
    let expected = [
        ("stock:1:a", r#"{"amount":5,"sku":"a","shop":1}"#),
        ("stock:2:b", "absent"),
        ("stock:1:b", r#"{"amount":9,"sku":"b","shop":1}"#),
        ("stock:2:x:y", r#"{"amount":1,"sku":"x:y","shop":2}"#),
        ("shop:3", "absent"),
        ("shop:2", r#"[{"sku":"a"},{"sku":"x:y"}]"#),
        ("shop:1", r#"[{"sku":"b"},{"sku":"c"},{"sku":"a"}]"#),
        ("odd:1", r#"[{"sku":"c"},{"sku":"b"},{"sku":"a"}]"#),
        ("total:1", r#"{"shop":1,"kinds":3}"#),
        ("total:2", r#"{"shop":2,"kinds":2}"#),
        ("total:3", "absent"),
        ("kinds:1:3", r#"{"shop":1,"kinds":3}"#),
        ("kinds:2:3", "absent"),
        ("plain:1:9", r#"[{"amount":9}]"#),
        ("plain:2:7", r#"[{"amount":7}]"#),
        ("plain:2:9", "absent"),
        ("all", r#"[{"shop":2},{"shop":1}]"#),
    ];
    let (keys, answers): (Vec<_>, Vec<_>) = expected.into_iter().unzip();
    assert_eq!(served.get_together(&keys).await, answers);
}

async fn queries_bind_their_keys_and_cannot_write(database: Database) {
    database.add_items().await;
    let by_name = r#"key = 'name:{name:rest}'
        query = """
            SELECT id, '{name}; ?' AS kept -- it's not a {placeholder}
            FROM items /* nor {this} */ WHERE name = {name} AND length({name}) > 0; -- done
        """"#;
    let by_id = "key = 'id:{id:int}'\nquery = 'SELECT name FROM items WHERE id = {id} -- one row'";
    let from = "key = 'from:{id:int}'\nquery = 'SELECT id FROM items WHERE id >= {id}'";
    let served = serve(&database.url(), &[by_name, by_id, from]).await;
    assert_eq!(served.get("name:item 7").await, r#"{"id":7,"kept":"{name}; ?"}"#);
    assert_eq!(served.get("id:007").await, r#"{"name":"item 7"}"#);
    for key in ["name:x' OR '1'='1", "name:item\0 7", "id:4294967297", "id:99999999999999999999999"]
    {
        assert_eq!(served.get(key).await, "absent", "{key}");
    }
    assert_has(&served.failure("from:1999").await, &["2 rows", "many = true"]);

    for sql in ["DELETE FROM items WHERE id = {id} RETURNING id", "SELECT {id}; DELETE FROM items"]
    {
        let route = format!("key = 'gone:{{id:int}}'\nquery = '{sql}'");
        assert_has(
            &refusal(&config(&database.url(), &[&route])).await,
            &["shop.toml:7: route.r0.query", "SELECT"],
        );
    }
    assert_eq!(served.get("id:1").await, r#"{"name":"item 1"}"#);
}

async fn statements_follow_a_changed_table(database: Database) {
    database.add_items().await;
    let served = serve(
        &database.url(),
        &[ITEMS, "key = 'q:{id:int}'\nquery = 'SELECT * FROM items WHERE id = {id}'"],
    )
    .await;
    assert_eq!(served.get_together(&["item:1", "q:1"]).await, [item(1), item(1)]);

    database.run("ALTER TABLE items ADD COLUMN price integer DEFAULT 3").await;
    for key in ["item:2", "q:2"] {
        assert_eq!(served.get(key).await, r#"{"id":2,"name":"item 2","price":3}"#);
    }

    let priced = config(&database.url(), &[&format!("{ITEMS}\ncolumns = ['price']")]);
    assert_eq!(served.reload(&priced).await.get("item:4").await, r#"{"price":3}"#);

    // An error is not absence, and isn't kept.
    database.run("ALTER TABLE items RENAME TO moved").await;
    assert_eq!(served.get_together(&["item:3", "q:3"]).await, ["failed", "failed"]);
    database.run("ALTER TABLE moved RENAME TO items").await;
    for key in ["item:3", "q:3"] {
        eventually("the row is back", async || served.try_get(key).await.is_ok()).await;
        assert_eq!(served.get(key).await, r#"{"id":3,"name":"item 3","price":3}"#);
    }
}

async fn each_mistake_stops_start_up_with_its_line_and_remedy(database: Database) {
    database.add_items().await;
    let mistakes: &[(&str, &[&str])] = &[
        (
            "key = 'i:{id:int}'\ntable = 'itmes'",
            &[":7: route.r0.table", "itmes", "did you mean `items`?"],
        ),
        (
            "key = 'i:{idd:int}'\ntable = 'items'",
            &[":6: route.r0.key", "no column `idd`", "did you mean `id`?"],
        ),
        ("key = 'i:{id:uuid}'\ntable = 'items'", &[":6: route.r0.key", "write `{id:int}`"]),
        ("key = 'i'\ntable = 'items'", &[":6: route.r0.key", "add a placeholder"]),
        (
            "key = 'i:{id}'\ntable = 'items'\ncolumns = ['nmae']",
            &[":8: route.r0.columns", "did you mean `name`?"],
        ),
        (
            "key = 'i:{id}'\ntable = 'items'\nmany = true\norder_by = 'cost'",
            &[":9: route.r0.order_by", "cost"],
        ),
        (
            "key = 'i:{id}'\nquery = 'SELECT cost FROM items WHERE id = {id}'",
            &[":7: route.r0.query", "cost", "correct the SQL"],
        ),
        (
            "key = 'i:{id}'\ntable = 'items'\nwarm_query = 'SELECT id FROM gone'",
            &[":8: route.r0.warm_query", "gone"],
        ),
        (
            "key = 'i:{id}'\ntable = 'items'\nwarm_query = 'SELECT 1 AS a, 2 AS b'",
            &[":8: route.r0.warm_query", "select just `id`"],
        ),
    ];
    for (route, expected) in mistakes {
        assert_has(&refusal(&config(&database.url(), &[route])).await, expected);
    }
    if !matches!(database, Database::Sqlite(_)) {
        let message =
            refusal(&config(&database.url().replace("sesame", "hunter2"), &[ITEMS])).await;
        assert_has(&message, &["shop.toml:2: origin.db.url", "check the user, password"]);
        assert!(!message.contains("hunter2"));
    }
}

async fn bad_keys_and_a_broken_route_leave_the_breaker_closed(database: Database) {
    database.add_items().await;
    database.run("CREATE TABLE moved (id integer)").await;
    // The query takes the key as an expression, of which `a` is a good one.
    let (query, bad) = match database {
        Database::Sqlite(_) => {
            database.run("CREATE VIRTUAL TABLE notes USING fts5(body)").await;
            ("SELECT count(*) AS n FROM notes WHERE notes MATCH {q}", "a:b")
        }
        Database::MySql(_) => ("SELECT count(*) AS n FROM items WHERE name REGEXP {q}", "("),
        _ => ("SELECT to_tsquery({q}) AS n", "a b"),
    };
    let search = format!("key = 'search:{{q:rest}}'\nquery = '{query}'");
    let served = serve(&database.url(), &[&search]).await;
    for number in 0..20 {
        served.failure(&format!("search:{bad}{number}")).await;
    }
    assert_has(&served.get("search:a").await, &[r#"{"n":"#]);

    let served = serve(&database.url(), &[ITEMS, "key = 'moved:{id:int}'\ntable = 'moved'"]).await;
    database.run("DROP TABLE moved").await;
    for id in 0..20 {
        assert_has(&served.failure(&format!("moved:{id}")).await, &["moved"]);
    }
    assert_eq!(served.get("item:1").await, item(1));
}

async fn a_batch_that_fails_for_every_key_is_not_split(database: Database) {
    database.add_items().await;
    let served = serve(&database.url(), &[&format!("{ITEMS}\ncolumns = ['name']")]).await;
    database.run("ALTER TABLE items DROP COLUMN name").await;
    let keys: Vec<_> = (0..500).map(|id| format!("item:{id}")).collect();
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    assert_eq!(served.get_together(&keys).await, ["failed"; 500]);
    let calls = served.route(0).cache.stats().origin_calls;
    assert!(calls < 100, "{calls}");
}

async fn an_order_keeps_its_strings_and_arguments_as_written(database: Database) {
    database
        .run(
            "CREATE TABLE orders (shop integer, status varchar(20), paid integer);
             INSERT INTO orders VALUES (1, 'new,paid,sent', 1), (1, 'new', 2), (1, 'new', 3)",
        )
        .await;
    let route = r#"key = 'shop:{shop:int}'
        table = 'orders'
        columns = ['paid']
        many = true
        order_by = "status = 'new,paid,sent' DESC, coalesce(NULL, paid, 0) * 0, Paid desc""#;
    assert_eq!(
        serve(&database.url(), &[route]).await.get("shop:1").await,
        r#"[{"paid":1},{"paid":3},{"paid":2}]"#
    );
}

async fn an_origin_that_no_longer_lets_us_in_opens_the_breaker(database: Database) {
    database.add_items().await;
    let served = serve(&database.url(), &[ITEMS]).await;
    match &database {
        Database::Sqlite(sqlite) => std::fs::remove_file(&sqlite.path).unwrap(),
        Database::Postgres(postgres) | Database::Pooled(_, postgres) => {
            postgres
                .run(
                    "ALTER USER CURRENT_USER PASSWORD 'changed';
                     SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'seawall'",
                )
                .await;
        }
        Database::MySql(server) => {
            // The test's own earlier connections may linger, and Seawall's may not be idle yet.
            let others = "SELECT CASE command WHEN 'Sleep' THEN concat('KILL ', id, ';') END
                FROM information_schema.processlist WHERE user = 'app' AND id <> connection_id()";
            let mut kills = Vec::new();
            eventually("at most Seawall's idle connection is left", async || {
                kills = server.run(others).await;
                kills.len() <= 1 && !kills.contains(&String::new())
            })
            .await;
            server
                .run(&format!("ALTER USER app IDENTIFIED BY 'changed'; {}", kills.concat()))
                .await;
        }
    }
    for id in 0..8 {
        served.failure(&format!("item:{id}")).await;
    }
    assert_has(&served.failure("item:8").await, &["breaker is open"]);
}

async fn a_decimal_has_one_spelling(database: Database) {
    database
        .run(
            "CREATE TABLE sizes (d decimal(5, 2), n integer);
             INSERT INTO sizes VALUES (40, 1), (-0.5, 1), (0, 1), (19.9, 1)",
        )
        .await;
    let route = |key| format!("key = '{key}'\ntable = 'sizes'\ncolumns = ['n']");
    let found = r#"{"n":1}"#;
    let (shortest, others) =
        (["40", "-0.5", "0", "19.9"], ["40.", "40.0", "40.00", "-0.50", "-0.0", "19.90"]);

    // Without its type, each spelling is an entry, which leads to the row's own.
    let plain = serve(&database.url(), &[&route("d:{d}")]).await;
    for spelling in shortest.iter().chain(&others) {
        assert_eq!(plain.get(&format!("d:{spelling}")).await, found, "{spelling}");
    }

    let typed = serve(&database.url(), &[&route("d:{d:decimal}")]).await;
    for spelling in shortest.iter().chain(&others) {
        assert_eq!(typed.get(&format!("d:{spelling}")).await, found, "{spelling}");
    }
    assert_eq!(typed.route(0).cache.stats().loads, 4);
}

async fn a_composite_key_computes_only_its_own_part_of_a_view(database: Database) {
    // The sum of the second shop overflows.
    database
        .run(
            "CREATE TABLE sales (shop integer, sku integer, n bigint);
             INSERT INTO sales VALUES (1, 1, 5), (1, 1, 6), (1, 2, 7), (3, 1, 8), (3, 2, 9), (2, 1, -9223372036854775807 - 1);
             CREATE VIEW totals AS SELECT shop, sku, sum(abs(n)) AS total FROM sales GROUP BY shop, sku",
        )
        .await;
    let route = "key = 't:{shop:int}:{sku:int}'\ntable = 'totals'\ncolumns = ['total']";
    let served = serve(&database.url(), &[route]).await;
    assert_eq!(
        served.get_together(&["t:1:1", "t:3:2", "t:3:3"]).await,
        [r#"{"total":11}"#, r#"{"total":9}"#, "absent"]
    );
}

async fn a_number_of_any_length_finds_its_row(database: Database) {
    let (long, fraction) = ("1234567890".repeat(6), format!("0.{}", "123".repeat(10)));
    database
        .run(&format!(
            "CREATE TABLE t (id decimal(65, 0), part decimal(40, 30), n integer);
             INSERT INTO t VALUES ({long}, {fraction}, 1), ({long} + 1, 0, 2), ({}, 1, 3)",
            "9".repeat(65)
        ))
        .await;
    let routes = ["a:{id}", "b:{id:decimal}", "c:{part}"]
        .map(|key| format!("key = '{key}'\ntable = 't'\ncolumns = ['n']"));
    let served = serve(&database.url(), &routes.each_ref().map(String::as_str)).await;
    for key in [format!("a:{long}"), format!("b:0{long}.0"), format!("c:{fraction}")] {
        assert_eq!(served.get(&key).await, r#"{"n":1}"#, "{key}");
    }
    // None is rounded to fit.
    for key in [format!("a:{long}.1"), format!("a:1{}", "0".repeat(65)), format!("c:{fraction}1")] {
        assert_eq!(served.get(&key).await, "absent", "{key}");
    }
}

async fn granted_columns_are_enough_with_a_schema_and_an_order(database: Database) {
    let (schema, user, password) = match database {
        Database::MySql(_) => ("shop", "app:sesame", "IDENTIFIED BY"),
        _ => ("public", "postgres:sesame", "PASSWORD"),
    };
    database
        .run(&format!(
            "CREATE TABLE users (team integer, name text, age integer, secret text);
             INSERT INTO users VALUES (1, 'a', 30, ''), (1, 'b', 50, ''), (1, 'c', 40, '');
             CREATE USER reader {password} 'sesame'; GRANT SELECT (team, name, age) ON users TO reader"
        ))
        .await;
    let url = database.url().replace(user, "reader:sesame");
    let all = format!("key = 'team:{{team:int}}'\ntable = '{schema}.users'\nmany = true");
    for order in ["age DESC", "abs(age - 60)"] {
        let route = format!("{all}\ncolumns = ['name']\norder_by = '{order}'");
        assert_eq!(
            serve(&url, &[&route]).await.get("team:1").await,
            r#"[{"name":"b"},{"name":"c"},{"name":"a"}]"#
        );
    }
    assert_has(&refusal(&config(&url, &[&all])).await, &["name the granted columns"]);
}
