use std::path::Path;
use std::time::Duration;

use seawall_server::config::Config;
use seawall_testkit::Certificates;

use crate::support::{assert_has, refusal};

fn parse(text: &str) -> Result<Config, String> {
    let environment = |name: &str| match name {
        "SECRET" => Some("hunter2@/#%41\"\nhttp = 'x'".to_owned()),
        "WHOLE" => Some("redis://:a%40b@host:1".to_owned()),
        "PORT" => Some("7000".to_owned()),
        "EMPTY" => Some(String::new()),
        _ => None,
    };
    Config::parse_with(text, Path::new("etc/shop.toml"), &environment)
        .map_err(|error| error.to_string())
}

/// Five lines, after which a route's keys follow.
const ROUTE: &str = "[origin.db]\nurl = 'postgres://app:hunter2@host/shop'\n[route.p]\nkey = 'p:{id:int}'\nttl = '5m'\n";

#[test]
fn an_empty_file_has_safe_defaults() {
    let Config { server, store, .. } = parse("").unwrap();
    assert_eq!(
        [server.listen.to_string(), server.http.to_string()],
        ["127.0.0.1:6479", "127.0.0.1:6480"]
    );
    assert_eq!((server.password, server.tls, store.store), (None, None, None));
}

#[test]
fn sizes_and_durations_read_as_people_write_them() {
    for (text, millis) in [
        ("500ms", 500),
        ("30s", 30_000),
        ("1.5m", 90_000),
        ("1 h", 3_600_000),
        ("45d", 3_888_000_000),
    ] {
        assert_eq!(
            parse(&format!("max_lag = '{text}'")).unwrap().store.max_lag,
            Some(Duration::from_millis(millis))
        );
    }
    for (text, bytes) in
        [("128MiB", 128 << 20), ("1.5 GiB", 3 << 29), ("2mb", 2_000_000), ("512KiB", 512 << 10)]
    {
        assert_eq!(parse(&format!("local_size = '{text}'")).unwrap().store.local_size, Some(bytes));
    }
}

#[test]
fn a_variable_is_only_ever_a_value() {
    let text = "listen = '0.0.0.0:${PORT}'\npassword = '${SECRET} $${PORT}'\n# ${UNSET}\n\
                store = 'redis://:${SECRET}@host:${PORT}'\nredlock = ['${WHOLE}', 'redis://:a@b/c#d@host']";
    let config = parse(text).unwrap();
    assert_eq!(config.server.listen.port(), Some(7000));
    assert_eq!(config.server.password.as_deref(), Some("hunter2@/#%41\"\nhttp = 'x' ${PORT}"));
    assert_eq!(
        config.store.store.as_deref(),
        Some("redis://:hunter2%40%2F%23%2541%22%0Ahttp%20%3D%20%27x%27@host:7000")
    );
    assert_eq!(config.store.redlock, ["redis://:a%40b@host:1", "redis://:a%40b%2Fc%23d@host"]);
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn each_mistake_names_its_line_and_remedy_and_no_password() {
    let top: &[(&str, &[&str])] = &[
        ("\nlisen = 'x'", &[":2: lisen", "did you mean `listen`?"]),
        ("[routes.p]", &[":1: routes", "did you mean `route`?"]),
        ("[route]\nkey = 'p'", &[":2: route.key", "[route.NAME]"]),
        ("[[route]]\nkey = 'p'", &[":1: route", "[route.NAME]"]),
        ("listen = 6479", &[":1: listen", "\"127.0.0.1:6479\""]),
        ("\nlisten = '0.0.0.0:1'", &[":2: listen", "no password"]),
        ("listen = 'unix:'", &[":1: listen", "the socket's path"]),
        ("listen = '/run/a.sock'", &[":1: listen", "\"unix:PATH\""]),
        ("http = 'unix:a.sock'", &[":1: http", "an IP address and a port"]),
        ("socket_mode = '660'", &[":1: socket_mode", "for a Unix socket"]),
        ("listen = 'unix:a'\nsocket_mode = 660", &[":2: socket_mode", "quotes"]),
        ("listen = 'unix:a'\nsocket_mode = '999'", &[":2: socket_mode", "octal"]),
        ("client_memory = 256", &[":1: client_memory", "a number and a unit"]),
        ("password = 1234567890123456789012345", &[":1: password", "too large"]),
        ("\n[max_lag]\na = 1", &[":2: max_lag", "not this table"]),
        ("ttl = '1m'", &[":1: ttl", "under a [route.NAME]"]),
        ("url = 'http://a'", &[":1: url", "under an [origin.NAME]"]),
        ("http = '[::]:1'", &[":1: http", "no password"]),
        ("http = 'localhost:6479'", &[":1: http", "its own port"]),
        ("password = '${EMPTY}'", &[":1: password", "empty"]),
        ("password = '${UNSET}'", &[":1: password", "UNSET is not set"]),
        ("password = 'hunter2${'", &[":1: password", "`$${`"]),
        ("password = ['hunter2']", &[":1: password", "expected text"]),
        ("\npassword = hunter2", &[":2: this is not valid TOML"]),
        ("password = \"hunter2", &[":1: this is not valid TOML"]),
        ("password = “hunter2”", &[":1: this is not valid TOML", "curly quotes"]),
        ("password = 'a'\npassword = 'hunter2'", &[":2: this is not valid TOML", "duplicate"]),
        ("tls_key = \"C:\\keys\\a.pem\"", &[":1: this is not valid TOML", "single quotes"]),
        ("tls_cert = 'a.pem'", &[":1: tls_cert", "add `tls_key`"]),
        ("tls_cert = 'a.pem'\ntls_key = 'b.pem'", &[":1: tls_cert", "etc/a.pem"]),
        ("max_lag = 2", &[":1: max_lag", "a number and a unit"]),
        ("max_lag = '99999999d'", &[":1: max_lag", "100 years"]),
        ("local_size = '1,5GB'", &[":1: local_size", "128MiB"]),
        ("[origin.a]\ntls_ca = 'ca.pem'", &[":2: origin.a.tls_ca", "goes with `url`"]),
        ("[origin.a]\nfleet_concurrency = 0", &[":2: origin.a.fleet_concurrency", "1 or more"]),
        (
            "[origin.a]\n[route.p]\nkey = 'p'\nttl = '1s'\norigin = 'a'\npath = '/'",
            &[":6: route.p.path", "no `url`"],
        ),
        (
            "[route.a]\nkey = '{a:rest}'\nttl = '1s'\n[route.b]\nkey = '{b:rest}'\nttl = '1s'",
            &[":5: route.b.key", "overlaps"],
        ),
        ("[origin.a]\nurl = 'oracle://a:hunter2@b'", &[":2: origin.a.url", "postgres://"]),
        ("[origin.a]\nurl = 'mysql://a:hunter2@b:c/d'", &[":2: origin.a.url", "port"]),
        (
            "[origin.a]\nurl = 'mysql://a:hunter2@b/d?sslmode=on'",
            &[":2: origin.a.url", "verify-full"],
        ),
        (
            "[origin.a]\nurl = 'sqlite://a'\nheaders.a = 'b'",
            &[":3: origin.a.headers", "only an HTTP origin"],
        ),
        (
            "[origin.a]\nurl = 'http://a'\nheaders.a = '${SECRET}'",
            &[":3: origin.a.headers.a", "line break"],
        ),
        (
            "[origin.a]\nurl = 'http://a'\nmax_concurrency = 0",
            &[":3: origin.a.max_concurrency", "1 or more"],
        ),
        ("[route.a]\nkey = 'a'", &[":1: route.a.ttl", "required"]),
        ("[route.'a:b']", &[":1: route.a:b", "rename"]),
    ];
    let route: &[(&str, &[&str])] = &[
        ("stale_if_eror = '1m'", &[":6: route.p.stale_if_eror", "did you mean `stale_if_error`?"]),
        ("store = 'redis://:hunter2@a'", &[":6: route.p.store", "top of the file"]),
        ("name = 'a'", &[":6: route.p.name", "unknown key"]),
        ("tags = ['a', 1]", &[":6: route.p.tags", "not this integer"]),
        ("origin = 'dbb'", &[":6: route.p.origin", "did you mean `db`?"]),
        ("origin = 'postgres://a:hunter2@b'", &[":6: route.p.origin", "[origin.NAME]"]),
        ("table = 't'", &[":6: route.p.table", "needs an origin"]),
        ("origin = 'db'\ntable = 't'\nquery = 'q'", &[":8: route.p.query", "only one of"]),
        ("origin = 'db'\npath = '/{id}'", &[":7: route.p.path", "use `table` or `query`"]),
        ("origin = 'db'\nquery = 'SELECT 1'", &[":7: route.p.query", "lacks `{id}`"]),
        ("origin = 'db'\nquery = \"SELECT '{id}'\"", &[":7: route.p.query", "without quotes"]),
        (
            "origin = 'db'\nquery = 'SELECT {id}, {shop}'",
            &[":7: route.p.query", "`{shop}` is not a placeholder"],
        ),
        (
            "origin = 'db'\nquery = 'SELECT {id}'\nfilter = true",
            &[":8: route.p.filter", "add `filter_query`"],
        ),
        ("origin = 'db'\ntable = 't'\norder_by = 'a'", &[":8: route.p.order_by", "many = true"]),
        (
            "origin = 'db'\ntable = 't'\nwarm_query = 'SELECT {id}'",
            &[":8: route.p.warm_query", "no placeholder"],
        ),
        ("keep_warm = '1m'", &[":6: route.p.keep_warm", "needs Seawall to load"]),
        (
            "origin = 'db'\nwarm_query = 'SELECT 1'",
            &[":7: route.p.warm_query", "needs Seawall to load"],
        ),
        ("tags = ['shop:{shop}']", &[":6: route.p.tags", "`{shop}` is not a placeholder"]),
        ("jitter = 10", &[":6: route.p.jitter", "0 to 1"]),
        ("local = 'no'", &[":6: route.p.local", "`true` or `false`"]),
        ("consistency = 'strong'", &[":6: route.p.consistency", "\"strict\""]),
        (
            "[route.q]\nkey = 'p:{name}'\nttl = '1s'",
            &[":7: route.q.key", "overlaps `p:{id:int}` of route `p` on line 4"],
        ),
    ];
    let top = top.iter().map(|(text, expected)| (text.to_string(), expected));
    for (text, expected) in
        top.chain(route.iter().map(|(keys, expected)| (format!("{ROUTE}{keys}"), expected)))
    {
        let message = parse(&text).expect_err(&text);
        assert_has(&message, expected);
        assert!(message.starts_with("etc/shop.toml:") && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn a_conflict_that_the_library_finds_has_its_line_too() {
    let text =
        "[route.p]\nkey = 'p:{id}'\nttl = '5m'\nconsistency = 'strict'\nstale_if_error = '1m'";
    assert_has(&refusal(text).await, &["shop.toml:5: route.p.stale_if_error", "strict"]);

    let store = parse("\nstore = 'rediz://:hunter2@host'").unwrap().store;
    let message = store.connect().await.err().unwrap().to_string();
    assert!(
        message.starts_with("etc/shop.toml:2: store") && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_says_why_not() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shop.toml");
    let load = |bytes: &[u8]| {
        std::fs::write(&path, bytes).unwrap();
        Config::load(&path).map_err(|error| error.to_string())
    };
    let clean = format!("{ROUTE}# Café\norigin = 'db'\nquery = '''\nSELECT 'é',\n{{id}}'''\n");
    for saved in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        format!("\n \n{}\n\n", clean.trim_end()),
    ] {
        assert_eq!(load(saved.as_bytes()), load(clean.as_bytes()));
    }
    assert!(load(clean.as_bytes()).is_ok());

    let latin1: Vec<_> = clean.chars().map(|character| character as u8).collect();
    assert_has(&load(&latin1).unwrap_err(), &["shop.toml:6", "not UTF-8"]);
    let utf16: Vec<_> = ROUTE.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_has(&load(&utf16).unwrap_err(), &["shop.toml:1", "not UTF-8"]);
}

#[test]
fn the_server_s_certificate_is_found_beside_the_file_and_must_fit_its_key() {
    let (certificates, other) = (Certificates::generate(), Certificates::generate());
    let path = certificates.cert.with_file_name("shop.toml");
    let tls = Config::parse("tls_cert = 'cert.pem'\ntls_key = 'key.pem'", &path)
        .unwrap()
        .server
        .tls
        .unwrap();
    assert_eq!((&tls.cert, &tls.key), (&certificates.cert, &certificates.key));

    let error = Config::parse(
        &format!("tls_cert = 'cert.pem'\ntls_key = '{}'", other.key.display()),
        &path,
    )
    .unwrap_err();
    assert_has(&error.to_string(), &[":2: tls_key", "doesn't go with"]);
}

#[test]
fn an_authority_that_cannot_be_read_is_blamed_on_the_line_that_names_it() {
    let origin = |keys: &str| parse(&format!("[origin.a]\nurl = 'postgres://a/b{keys}"));
    assert_has(&origin("'\ntls_ca = 'ca.pem'").unwrap_err(), &[":3: origin.a.tls_ca", "ca.pem"]);
    assert_has(&origin("?sslrootcert=ca.pem'").unwrap_err(), &[":2: origin.a.url", "ca.pem"]);
    origin("'\nsame_as = 'postgres://old/b?sslrootcert=ca.pem'").unwrap();
}

#[test]
fn a_question_mark_begins_the_parameters_only_after_an_address() {
    for (written, read) in [
        ("redis://host?name=me@corp", "redis://host?name=me@corp"),
        ("redis://:a@[::1]?name=me@corp", "redis://:a@[::1]?name=me@corp"),
        ("redis://host:1/0?name=me@corp?", "redis://host:1/0?name=me@corp?"),
        ("redis://:a?b=c@host", "redis://:a%3Fb=c@host"),
        ("redis://:1?b@host/0?c=d", "redis://:1%3Fb@host/0?c=d"),
        ("redis://:a/b?c=d@host/0?e=f", "redis://:a%2Fb%3Fc=d@host/0?e=f"),
        ("redis://app:p@ss?w=rd@host/0", "redis://app:p%40ss%3Fw=rd@host/0"),
        ("redis://app:2024?x=1@host/0?a=b@c", "redis://app:2024%3Fx=1@host/0?a=b@c"),
        ("redis://host?next=me@corp/x", "redis://host?next=me@corp/x"),
        ("redis://host:1?name=me@corp&ca=/ca.pem", "redis://host:1?name=me@corp&ca=/ca.pem"),
    ] {
        assert_eq!(parse(&format!("store = '{written}'")).unwrap().store.store.unwrap(), read);
    }
}

#[test]
fn a_url_that_could_name_either_of_two_hosts_is_refused() {
    let origin = |url| parse(&format!("[origin.a]\nurl = '{url}'"));
    for url in [
        "https://host:8443?hunter2=me@corp/x",
        "https://host:${PORT}?hunter2=me@corp/x",
        "https://app:p@ss?hunter2=1@host/x",
        "https://host?hunter2@corp",
        "postgres://app:${SECRET}@host?application_name=me@corp/x",
        "postgres://host:5432?password=hunter2&application_name=me@corp/x",
    ] {
        let message = origin(url).expect_err(url);
        assert_has(&message, &[":2: origin.a.url", "%3F", "%40"]);
        assert!(!message.contains("hunter2"), "{message}");
    }
    for url in ["https://host?next=me@corp/x", "https://host:1/?a=me@corp/x", "sqlite://a:1?&=@b/c"]
    {
        origin(url).unwrap();
    }
}

#[test]
fn an_order_may_not_limit_the_rows() {
    let order = |terms: &str| {
        parse(&format!("{ROUTE}origin = 'db'\ntable = 't'\nmany = true\norder_by = {terms:?}"))
    };
    for terms in ["created DESC LIMIT 10", "a\noffset 1", "abs(a)FETCH FIRST ROW ONLY"] {
        assert_has(&order(terms).expect_err(terms), &[":9: route.p.order_by", "use `query`"]);
    }
    for terms in [
        "offset DESC, limit, t.fetch, a + credit_limit, a + limit2",
        "a = ' limit ', a + \"limit\" /* no limit */",
        "(SELECT b FROM u LIMIT 1)",
    ] {
        order(terms).unwrap();
    }
}

#[test]
fn stray_spaces_are_not_part_of_a_name() {
    let text = "[origin.db]\nurl = 'sqlite://a'\n[origin.web]\nurl = 'http://a'\n\
        [route.a]\nttl = '1h'\norigin = 'db'\nkey = '_a:{id}_'\ntags = ['_all_']\ntable = '_t_'\ncolumns = ['_id_']\n\
        [route.b]\nttl = '1h'\norigin = 'web'\nkey = 'b:{id}'\npath = '_/{id}_'";
    assert_eq!(parse(&text.replace('_', " ")).unwrap(), parse(&text.replace('_', "")).unwrap());
    assert_has(&parse(&format!("{ROUTE}tags = [' ']")).unwrap_err(), &["none of them empty"]);
}
