use seawall::Event;
use seawall_testkit::{Certificates, Link, PgBouncer, Postgres, eventually};

use crate::support::{ITEMS, Served, assert_has, config, item, refusal, serve};

const SOME_ITEMS: &str =
    "CREATE TABLE items AS SELECT id, 'item ' || id AS name FROM generate_series(1, 50) id";

#[tokio::test]
async fn every_type_reaches_json_exactly() {
    let postgres = Postgres::start().await;
    postgres
        .run(
            r#"ALTER DATABASE postgres SET extra_float_digits = 0; ALTER DATABASE postgres SET bytea_output = escape;
               CREATE TYPE mood AS ENUM ('glad');
               CREATE TABLE t AS SELECT 1 AS id, 9223372036854775807 AS big, 12345678901234567890.10 AS exact, 'NaN'::numeric AS nan,
                   0.1::float8 + 0.2 AS f, '-Infinity'::float4 AS inf, true AS yes, E'a"\\\n😀' AS t, '\x00ff'::bytea AS b,
                   'infinity'::date AS never, '2024-02-29 10:00:00.25'::timestamp AS at, '2024-02-29 10:00+02'::timestamptz AS tz,
                   '1 day 2 hours'::interval AS span, '{"n": 1.10}'::jsonb AS j, ARRAY[[1, NULL], [3, 4]] AS a,
                   'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid AS u, 'glad'::mood AS e, '10.0.0.1'::inet AS ip, NULL::text AS n"#,
        )
        .await;
    let routes = [
        "key = 't:{id:int}'\ntable = 't'",
        "key = 'q:{id:int}'\nquery = 'SELECT * FROM t WHERE id = {id}'",
    ];
    let served = serve(&postgres.url(), &routes).await;
    let expected = concat!(
        r#"{"id":1,"big":9223372036854775807,"exact":12345678901234567890.10,"nan":"NaN","f":0.30000000000000004,"#,
        r#""inf":"-Infinity","yes":true,"t":"a\"\\\n😀","b":"\\x00ff","never":"infinity","at":"2024-02-29T10:00:00.25","#,
        r#""tz":"2024-02-29T08:00:00+00:00","span":"1 day 02:00:00","j":{"n": 1.10},"a":[[1,null],[3,4]],"#,
        r#""u":"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11","e":"glad","ip":"10.0.0.1","n":null}"#
    );
    assert_eq!(served.get_together(&["t:1", "q:1"]).await, [expected, expected]);
}

#[tokio::test]
async fn keys_of_any_column_type_match_and_a_bad_one_is_only_absent() {
    let postgres = Postgres::start().await;
    postgres
        .run(
            r#"CREATE SCHEMA "Sales"; CREATE TYPE mood AS ENUM ('glad'); CREATE DOMAIN positive AS integer CHECK (VALUE > 0);
               CREATE TABLE "Sales"."T" (n positive, day date, e mood, u uuid, c char(5), v varchar(2));
               INSERT INTO "Sales"."T" VALUES (1, '2024-02-29', 'glad', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'abc', 'ab')"#,
        )
        .await;
    let table = |key| format!("key = '{key}'\ntable = 'Sales.T'\ncolumns = ['n']");
    let mut routes =
        ["n:{n:int}", "day:{day}", "e:{e}", "u:{u:uuid}", "c:{c}", "v:{v}"].map(table).to_vec();
    routes.push("key = 'sum:{n:int}'\nquery = '''SELECT 2147483647 + {n} AS n, $$ {x}; $$ AS a, E'\\'{y}' AS b'''".into());
    let json = r#"query = """SELECT ('$1' || v)::json FROM "Sales"."T" WHERE v = {v}""""#;
    routes.push(format!("key = 'json:{{v}}'\n{json}"));
    let served =
        serve(&postgres.url(), &routes.iter().map(String::as_str).collect::<Vec<_>>()).await;

    let absent = ["n:-1", "day:2023-02-29", "day:x", "e:sad", "c:a", "v:abc"];
    let found =
        ["n:1", "day:2024-02-29", "e:glad", "u:A0EEBC999C0B4EF8BB6D6BB9BD380A11", "c:abc", "v:ab"];
    assert_eq!(
        served.get_together(&[absent, found].concat()).await,
        [["absent"; 6], [r#"{"n":1}"#; 6]].concat()
    );

    // The same error from the query's own sum is a failure.
    assert_eq!(served.get("sum:0").await, r#"{"n":2147483647,"a":" {x}; ","b":"'{y}"}"#);
    assert_has(&served.failure("sum:1").await, &["out of range"]);
    assert_has(&served.failure("json:ab").await, &["invalid input syntax for type json"]);
}

#[tokio::test]
async fn a_time_out_cancels_the_query_also_over_tls_and_through_a_pooler() {
    let postgres = Postgres::with_tls(&Certificates::generate()).await;
    let pooler = PgBouncer::start(&postgres, 4).await;
    let client = postgres.client().await;
    let sleepers = async || {
        client
            .query("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'", &[])
            .await
            .unwrap()
            .len()
    };
    let routes = [
        "key = 'slow:{n:int}'\nquery = 'SELECT pg_sleep({n})'\ntimeout = '2s'",
        "key = 'quick'\nquery = 'SELECT 1 AS n'",
    ];
    for url in [postgres.url(), pooler.url()] {
        let served = serve(&url, &routes).await;
        let (answers, ()) = tokio::join!(
            served.get_together(&["slow:600", "slow:601", "slow:602", "slow:603"]),
            eventually("a query runs", async || sleepers().await > 0)
        );
        assert_eq!(answers, ["failed"; 4]);
        eventually("the queries have stopped", async || sleepers().await == 0).await;
        assert_eq!(served.get("quick").await, r#"{"n":1}"#);
    }
}

#[tokio::test]
async fn nothing_is_written_and_a_pooler_s_connection_is_left_clean() {
    let postgres = Postgres::start().await;
    postgres.run(SOME_ITEMS).await;
    postgres
        .run("CREATE FUNCTION wipe(integer) RETURNS void LANGUAGE sql AS 'DELETE FROM items'")
        .await;
    let pooler = PgBouncer::start(&postgres, 1).await;
    let routes = [
        ITEMS,
        "key = 'wipe:{n:int}'\nquery = 'SELECT wipe({n})'",
        "key = 'set:{path}'\nquery = \"SELECT set_config('search_path', {path}, false) AS path\"",
        "key = 'state'\nquery = \"SELECT current_setting('search_path') AS path, (SELECT count(*) FROM pg_prepared_statements) AS prepared\"",
    ];
    let served = serve(&pooler.url(), &routes).await;
    assert_has(&served.failure("wipe:1").await, &["read-only"]);
    assert_eq!(served.get("set:elsewhere").await, r#"{"path":"elsewhere"}"#);
    assert_eq!(served.get("item:1").await, item(1));
    assert_eq!(served.get("state").await, r#"{"path":"\"$user\", public","prepared":0}"#);
    assert!(
        postgres.run("SELECT 1 FROM pg_stat_activity WHERE state LIKE 'idle in%'").await.is_empty()
    );

    let message = refusal(&config(&pooler.url().replace("sesame", "wrong"), &[ITEMS])).await;
    assert_has(&message, &["origin.db.url", "check the user, password"]);
}

#[tokio::test]
async fn a_restart_or_a_dead_connection_costs_no_error() {
    let mut postgres = Postgres::start().await;
    postgres.run(SOME_ITEMS).await;
    let link = Link::to(postgres.port()).await;
    let served = serve(
        &postgres.url().replace(&postgres.port().to_string(), &link.port().to_string()),
        &[ITEMS],
    )
    .await;
    postgres.restart().await;
    assert_eq!(served.get("item:1").await, item(1));
    postgres.run("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'seawall'").await;
    assert_eq!(served.get("item:2").await, item(2));
    link.cut();
    link.heal();
    assert_eq!(served.get("item:3").await, item(3));
}

#[tokio::test]
async fn an_origin_that_is_down_at_start_up_is_checked_on_first_contact() {
    let mut postgres = Postgres::start().await;
    postgres.run(SOME_ITEMS).await;
    postgres.run("CREATE TABLE codes AS SELECT 'a'::char(3) AS code").await;
    postgres.stop().await;
    let routes = [
        ITEMS,
        "key = 'code:{code}'\ntable = 'codes'\nfilter = true",
        "key = 'gone:{id}'\ntable = 'gone'",
    ];
    let served = serve(&postgres.url(), &routes).await;
    let mut events = served.wall.events();
    served.failure("item:1").await;

    postgres.restart().await;
    eventually("the origin is back", async || served.try_get("item:1").await.is_ok()).await;
    assert_eq!(served.get("item:1").await, item(1));
    assert_has(&served.failure("gone:1").await, &["\"gone\" does not exist"]);
    // This filter would have been refused, so it never rejects.
    eventually("the filter is refused", async || {
        matches!(events.try_recv(), Ok(Event::FilterFailed { cause, .. }) if cause.contains("trailing spaces"))
    })
    .await;
    assert_eq!(served.get("code:a ").await, r#"{"code":"a  "}"#);
    assert_eq!(served.route(1).cache.stats().filter_bytes, None);
}

#[tokio::test]
async fn any_password_works_and_granted_columns_are_enough() {
    let postgres = Postgres::start().await;
    postgres.run(SOME_ITEMS).await;
    postgres
        .run("CREATE USER app PASSWORD 'p@ss/w#rd%41 ?é:'; GRANT SELECT (id) ON items TO app")
        .await;
    let route = format!("{ITEMS}\ncolumns = ['id']");
    for password in ["${SECRET}", "p@ss/w#rd%2541 ?é:"] {
        let text = config(
            &format!("postgres://app:{password}@127.0.0.1:{}/postgres", postgres.port()),
            &[&route],
        );
        let secret = |_: &str| Some("p@ss/w#rd%41 ?é:".to_owned());
        let config =
            seawall_server::config::Config::parse_with(&text, "shop.toml".as_ref(), &secret)
                .unwrap();
        let wall = seawall::Seawall::in_process();
        let routes = seawall_server::routes::Routes::build(&config, &wall, None).await.unwrap();
        assert_eq!(Served { wall, routes }.get("item:1").await, r#"{"id":1}"#);
    }
}

#[tokio::test]
async fn tls_is_used_and_checked_as_the_url_says() {
    let (certificates, stranger) = (Certificates::generate(), Certificates::generate());
    let postgres = Postgres::with_tls(&certificates).await;
    let route = "key = 'tls'\nquery = 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()'";
    let url = |parameters: &str| format!("{}?{parameters}", postgres.url());
    let trusted = format!("sslmode=verify-full&sslrootcert={}", certificates.ca.display());
    for (parameters, encrypted) in
        [("", true), ("sslmode=no-verify", true), (&trusted, true), ("sslmode=disable", false)]
    {
        assert_eq!(
            serve(&url(parameters), &[route]).await.get("tls").await,
            format!(r#"{{"ssl":{encrypted}}}"#)
        );
    }
    for parameters in ["sslmode=require", &format!("sslrootcert={}", stranger.ca.display())] {
        assert_has(
            &refusal(&config(&url(parameters), &[route])).await,
            &["origin.db.url", "certificate", "tls_ca"],
        );
    }
}

#[tokio::test]
async fn an_at_sign_in_a_parameter_names_no_host() {
    let postgres = Postgres::start().await;
    postgres.run(r#"CREATE USER "me@127.0.0.1" PASSWORD 'sesame'"#).await;
    let route = "key = 'user'\nquery = 'SELECT current_user AS name'";
    for path in ["/postgres?", "?dbname=postgres&"] {
        let port = postgres.port();
        // Taken for a host, the end of this URL is the same server.
        let url = format!(
            "postgres://127.0.0.1:{port}{path}password=sesame&user=me%40127.0.0.1&application_name=me@127.0.0.1:{port}"
        );
        assert_eq!(serve(&url, &[route]).await.get("user").await, r#"{"name":"me@127.0.0.1"}"#);
    }
}

#[tokio::test]
async fn a_version_1_certificate_is_trusted_if_it_is_named_itself() {
    let certificates = Certificates::version_1();
    let postgres = Postgres::with_tls(&certificates).await;
    let route = "key = 'one'\nquery = 'SELECT 1 AS n'";
    let trusting = |file: &std::path::Path| {
        format!("{}?sslmode=verify-ca&sslrootcert={}", postgres.url(), file.display())
    };
    let message = refusal(&config(&trusting(&certificates.ca), &[route])).await;
    assert_has(&message, &["UnsupportedCertVersion", "or the certificate itself"]);
    for url in [postgres.url(), trusting(&certificates.cert)] {
        assert_eq!(serve(&url, &[route]).await.get("one").await, r#"{"n":1}"#);
    }
}

#[tokio::test]
async fn a_batch_reads_no_row_of_a_view_that_only_combines_the_parts_of_its_keys() {
    let postgres = Postgres::start().await;
    postgres
        .run(
            "CREATE TABLE t (a int, b int, n int); INSERT INTO t VALUES (1, 1, 1), (2, 2, 1), (1, 2, 0);
             CREATE VIEW v AS SELECT a, b, sum(1 / n) AS n FROM t GROUP BY a, b",
        )
        .await;
    let route = "key = 'v:{a:int}:{b:int}'\ntable = 'v'\ncolumns = ['n']";
    let served = serve(&postgres.url(), &[route]).await;
    assert_eq!(served.get_together(&["v:1:1", "v:2:2"]).await, [r#"{"n":1}"#; 2]);
    // A batch that met the division by zero would be split, for three calls.
    assert!(served.route(0).cache.stats().origin_calls < 3);
}
