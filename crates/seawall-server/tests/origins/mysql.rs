use seawall_testkit::{Certificates, Flavor, MySql, eventually};

use crate::support::{ITEMS, assert_has, config, item, on_both_flavors, refusal, serve};

on_both_flavors! {
    every_type_reaches_json_exactly,
    keys_of_any_column_type_match_and_a_bad_one_is_only_absent,
    a_time_out_kills_the_query_and_sessions_stay_clean_and_read_only,
    a_restart_costs_no_error_and_no_old_snapshot_is_read,
    tls_is_used_and_checked_as_the_url_says,
    lower_is_refused_where_a_capital_i_is_another_letter,
    a_query_gets_an_int_as_a_number_and_concat_makes_it_text,
}

const SOME_ITEMS: &str = "CREATE TABLE items AS
    WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 50)
    SELECT id, concat('item ', id) AS name FROM n";

/// MySQL has no type for UUIDs, and takes a zero date only if it is told to.
fn portable(flavor: Flavor, sql: &str) -> String {
    let uuid =
        if flavor == Flavor::MySql { "u char(36) COLLATE utf8mb4_0900_bin" } else { "u uuid" };
    format!("SET sql_mode = ''; {}", sql.replace("u uuid", uuid))
}

async fn every_type_reaches_json_exactly(flavor: Flavor) {
    let server = MySql::start(flavor).await;
    server
        .run(&portable(flavor,
            r#"CREATE TABLE t (id int, big bigint unsigned, exact decimal(30, 2), z decimal(6, 2) zerofill, f float, d double, yes bool,
                   bits bit(10), t text, l varchar(9) CHARSET latin1, b blob, zero date, at datetime(6), span time(2), y year,
                   j json, nj longtext COLLATE utf8mb4_bin, e enum('glad'), s set('a', 'b'), u uuid, n int);
               INSERT INTO t VALUES (1, 18446744073709551615, 12345678901234567890.10, 0.5, 1.2345678, 0.1e0 + 0.2e0, true, b'1000000001',
                   'a"\\\n😀', 'é', x'00ff', '0000-00-00', '2024-02-29 10:00:00.25', '-838:59:58.5', 2024, '{"n": 1.25}', '[1]',
                   'glad', 'a,b', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', NULL)"#,
        ))
        .await;
    let routes = [
        "key = 't:{id:int}'\ntable = 't'",
        "key = 'q:{id:int}'\nquery = 'SELECT * FROM t WHERE id = {id}'",
    ];
    let served = serve(&server.url(), &routes).await;
    let expected = concat!(
        r#"{"id":1,"big":18446744073709551615,"exact":12345678901234567890.10,"z":0.50,"f":1.2345678,"d":0.30000000000000004,"#,
        r#""yes":1,"bits":513,"t":"a\"\\\n😀","l":"é","b":"\\x00ff","zero":"0000-00-00","at":"2024-02-29T10:00:00.25","#,
        r#""span":"-838:59:58.5","y":2024,"j":{"n": 1.25},"nj":"[1]","e":"glad","s":"a,b","#,
        r#""u":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11","n":null}"#
    );
    // The second query runs on a session that was reset.
    for _ in 0..2 {
        assert_eq!([served.get("t:1").await, served.get("q:1").await], [expected, expected]);
        served.clear().await;
    }
}

async fn keys_of_any_column_type_match_and_a_bad_one_is_only_absent(flavor: Flavor) {
    let server = MySql::start(flavor).await;
    server
        .run(&portable(flavor,
            "CREATE TABLE t (n int, big bigint unsigned, l varchar(9) CHARSET latin1, day date, u uuid, v varbinary(9), d decimal(5, 2), e enum('glad'));
             INSERT INTO t VALUES (1, 18446744073709551615, '?', '2024-02-29', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'é', 0, 'glad')",
        ))
        .await;
    let table = |key| format!("key = '{key}'\ntable = 't'\ncolumns = ['n']");
    let mut routes =
        ["big:{big:int}", "l:{l}", "day:{day}", "u:{u:uuid}", "v:{v}", "d:{d}", "e:{e}"]
            .map(table)
            .to_vec();
    routes[3] += "\nfilter = true";
    routes[4] += "\nfilter = true";
    routes.push("key = 'q:{l}'\nquery = 'SELECT n FROM t WHERE l = {l} # {not} this'".into());
    let served = serve(&server.url(), &routes.iter().map(String::as_str).collect::<Vec<_>>()).await;

    let absent = ["big:-1", "l:😀", "l:a", "day:x", "v:É", "d:abc", "e:1", "q:😀"];
    let found = [
        "big:18446744073709551615",
        "l:?",
        "day:2024-02-29",
        "u:A0EEBC999C0B4EF8BB6D6BB9BD380A11",
        "v:é",
        "d:0",
        "e:glad",
        "q:?",
    ];
    assert_eq!(
        served.get_together(&[absent, found].concat()).await,
        [["absent"; 8], [r#"{"n":1}"#; 8]].concat()
    );
    served.clear().await;
    assert_eq!(served.get("l:😀").await, "absent");

    for (route, key) in [(3, "u:a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"), (4, "v:é")] {
        served.await_filter(route).await;
        assert!(!served.route(route).cache.explain(key).await.unwrap().rejected_by_filter);
    }
}

async fn a_time_out_kills_the_query_and_sessions_stay_clean_and_read_only(flavor: Flavor) {
    let server = MySql::start(flavor).await;
    server.run(SOME_ITEMS).await;
    server
        .run("CREATE FUNCTION wipe(n int) RETURNS int BEGIN DELETE FROM items; RETURN n; END")
        .await;
    let routes = [
        // SLEEP would notice by itself that its client has left.
        "key = 'slow:{n:int}'\nquery = 'SELECT benchmark({n}, md5(rand())) AS slow'\ntimeout = '2s'",
        "key = 'set:{n:int}'\nquery = 'SELECT @n IS NULL AS clean, @n := {n} AS n'",
    ];
    let served = serve(&server.url(), &routes).await;
    let running = async || {
        server
            .run("SELECT 1 FROM information_schema.processlist WHERE info LIKE '/*%SELECT bench%'")
            .await
            .len()
    };
    tokio::join!(
        served.failure("slow:99999999999"),
        eventually("the query runs", async || running().await == 1)
    );
    eventually("the query has stopped", async || running().await == 0).await;

    assert_eq!(served.get("set:1").await, r#"{"clean":1,"n":1}"#);
    assert_eq!(served.get("set:2").await, r#"{"clean":1,"n":2}"#);
    let wipe = config(&server.url(), &["key = 'wipe:{n:int}'\nquery = 'SELECT wipe({n})'"]);
    assert_has(&refusal(&wipe).await, &["READ ONLY"]);
    assert_eq!(server.run("SELECT count(*) FROM items").await, ["50"]);
}

async fn a_restart_costs_no_error_and_no_old_snapshot_is_read(flavor: Flavor) {
    let mut server = MySql::start(flavor).await;
    server.run(SOME_ITEMS).await;
    let served = serve(&server.url(), &[ITEMS]).await;
    server.restart().await;
    server.run("SET GLOBAL autocommit = 0").await;
    assert_eq!(served.get("item:1").await, item(1));
    server.run("INSERT INTO items VALUES (51, 'item 51'); COMMIT").await;
    assert_eq!(served.get("item:51").await, item(51));

    let message =
        refusal(&config(&format!("{}?sslmode=verify-full", server.url()), &[ITEMS])).await;
    assert_has(&message, &["origin.db.url", "does not support TLS"]);
    server.stop().await;
    serve(&server.url(), &[ITEMS]).await.failure("item:1").await;
}

async fn tls_is_used_and_checked_as_the_url_says(flavor: Flavor) {
    let (certificates, stranger) = (Certificates::generate(), Certificates::generate());
    let server = MySql::with_tls(flavor, &certificates).await;
    let schema = if flavor == Flavor::MySql { "performance_schema" } else { "information_schema" };
    let route = &*format!(
        "key = 'tls'\n\
        query = \"SELECT variable_value <> '' AS tls FROM {schema}.session_status WHERE variable_name = 'SSL_CIPHER'\""
    );
    let url = |parameters: &str| format!("{}?{parameters}", server.url());
    let trusted = format!("ssl-mode=VERIFY_IDENTITY&ssl-ca={}", certificates.ca.display());
    let socket = format!("socket={}", server.socket().display());
    assert_has(
        &refusal(&config(&url(&format!("{socket}&{trusted}")), &[route])).await,
        &["no TLS"],
    );
    for (parameters, encrypted) in
        [("", 1), ("sslmode=no-verify", 1), (&trusted, 1), ("ssl-mode=DISABLED", 0), (&socket, 0)]
    {
        assert_eq!(
            serve(&url(parameters), &[route]).await.get("tls").await,
            format!(r#"{{"tls":{encrypted}}}"#)
        );
    }
    for parameters in
        ["ssl-mode=REQUIRED", "require_ssl=true", &format!("ssl-ca={}", stranger.ca.display())]
    {
        assert_has(
            &refusal(&config(&url(parameters), &[route])).await,
            &["origin.db.url", "certificate", "tls_ca"],
        );
    }
}

async fn lower_is_refused_where_a_capital_i_is_another_letter(flavor: Flavor) {
    let server = MySql::start(flavor).await;
    server.run("CREATE TABLE towns (name varchar(9) COLLATE utf8mb4_turkish_ci)").await;
    let lower = config(&server.url(), &["key = 'town:{name:lower}'\ntable = 'towns'"]);
    assert_has(&refusal(&lower).await, &["route.r0.key", "write `{name}`"]);
}

async fn a_query_gets_an_int_as_a_number_and_concat_makes_it_text(flavor: Flavor) {
    let server = MySql::start(flavor).await;
    server
        .run(
            "CREATE TABLE t (id bigint, code varchar(20) COLLATE utf8mb4_unicode_ci);
             INSERT INTO t VALUES (9007199254740992, 'abc'), (9007199254740993, '7'), (1, '07')",
        )
        .await;
    let routes = [
        "key = 'code:{code:int}'\nquery = 'SELECT id FROM t WHERE code = CONCAT({code})'",
        "key = 'id:{n:int}'\nquery = 'SELECT code, {n} AS n FROM t WHERE id + 0 = {n} LIMIT {n}'",
    ];
    let served = serve(&server.url(), &routes).await;
    assert_eq!(
        served.get_together(&["code:0", "code:7", "id:9007199254740993"]).await,
        ["absent", r#"{"id":9007199254740993}"#, r#"{"code":"7","n":9007199254740993}"#]
    );
}
