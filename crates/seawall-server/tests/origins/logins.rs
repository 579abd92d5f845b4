//! The URLs, accounts and certificates that people already have.

use std::fs;
use std::process::Command;

use seawall_testkit::{Certificates, Flavor, MySql, PgBouncer, Postgres};

use crate::support::{Served, assert_has, config, on_both_flavors, refusal, serve};

on_both_flavors! {
    mysql_urls_are_taken_as_frameworks_print_them,
    each_password_plugin_works_or_is_named,
}

const ONE: &str = "key = 'one'\nquery = 'SELECT 1 AS n'";

async fn assert_connects(url: &str) {
    let (function, name) =
        if url.contains("mysql") { ("database", "shop") } else { ("current_database", "postgres") };
    let served = serve(url, &[&format!("key = 'name'\nquery = 'SELECT {function}() AS n'")]).await;
    assert_eq!(served.get("name").await, format!(r#"{{"n":"{name}"}}"#), "{url}");
}

#[tokio::test]
async fn postgres_urls_are_taken_as_psql_and_frameworks_write_them() {
    let postgres = Postgres::start().await;
    let (url, port, folder) = (postgres.url(), postgres.port(), postgres.socket_folder().display());
    for url in [
        format!("postgres://postgres:sesame@/postgres?host=127.0.0.1&port={port}"),
        format!("postgres://postgres:sesame@/postgres?host=127.0.0.1,127.0.0.1&port=1,{port}"),
        format!("postgres://postgres:sesame@localhost:{port}?host={folder}&sslmode=no-verify"),
        format!("postgres://postgres:sesame@{}:{port}", folder.to_string().replace('/', "%2F")),
        format!("postgres://postgres:sesame@db.invalid:{port}/postgres?hostaddr=127.0.0.1"),
        format!("jdbc:postgresql://localhost:{port}/postgres?user=postgres&password=sesame"),
        format!("{url}?gssencmode=disable&client_encoding=LATIN1&keepalives_count=3"),
        format!("{url}?pgbouncer=true&connection_limit=1&connect_timeout=10"),
        format!("{url}?serverVersion=15&charset=utf8").replacen(
            "postgres",
            "postgresql+psycopg",
            1,
        ),
    ] {
        assert_connects(&url).await;
    }
    for (options, cause) in [
        ("ssl=true", "does not support TLS"),
        ("gssencmode=require", "sslmode=verify-full"),
        ("target_session_attrs=leader", "prefer-standby"),
        ("colour=red", "`colour` is not an option"),
    ] {
        assert_has(&refusal(&config(&format!("{url}?{options}"), &[ONE])).await, &[cause]);
    }

    postgres
        .run(r#"CREATE SCHEMA "It's"; CREATE TABLE "It's".t AS SELECT 1 AS id; CREATE TABLE t AS SELECT 2 AS id"#)
        .await;
    let pooler = PgBouncer::start(&postgres, 1).await;
    for (option, found) in
        [("schema=It%27s", 1), ("schema=public", 2), ("currentSchema=a,public", 2)]
    {
        let route = "key = 't:{id:int}'\ntable = 't'";
        let served = serve(&format!("{}?{option}", pooler.url()), &[route]).await;
        assert_eq!(served.get(&format!("t:{found}")).await, format!(r#"{{"id":{found}}}"#));
    }
}

#[tokio::test]
async fn init_takes_several_hosts_and_finds_the_password_where_psql_does() {
    let (postgres, home) = (Postgres::start().await, tempfile::tempdir().unwrap());
    postgres
        .run("CREATE TABLE t (id int PRIMARY KEY); CREATE USER app SUPERUSER PASSWORD 'a:b'")
        .await;
    let hosts = format!("127.0.0.1:1,127.0.0.1:{}/postgres", postgres.port());
    let init = |login: &str, password: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
        command.args(["init", &format!("postgres://{login}@{hosts}")]).env("HOME", home.path());
        let output = command.env("PGPASSWORD", password).env_remove("PGPASSFILE").output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_has(&init("app:a:b", "wrong"), &[&format!("app:${{DATABASE_PASSWORD}}@{hosts}")]);
    assert_has(&init("app", "a:b"), &["[route.t]"]);
    assert_has(&init("app", ""), &["password missing"]);
    fs::write(home.path().join(".pgpass"), "*:*:*:other:wrong\n127.0.0.1:*:postgres:app:a\\:b\n")
        .unwrap();
    assert_has(&init("app", ""), &["[route.t]"]);
}

/// The server must have a certificate from [`Certificates::self_signed`].
async fn assert_self_signed_is_trusted(url: &str, certificates: &Certificates) {
    let with_ca = |url: &str, trusted: &Certificates| {
        config(url, &[ONE])
            .replace("[route", &format!("tls_ca = '{}'\n[route", trusted.ca.display()))
    };
    let (by_name, any_name) =
        (url.replace("127.0.0.1", "localhost"), format!("{url}?sslmode=verify-ca"));
    for url in [&by_name, &any_name] {
        assert_eq!(Served::start(&with_ca(url, certificates)).await.get("one").await, r#"{"n":1}"#);
        assert_has(&refusal(&with_ca(url, &Certificates::self_signed())).await, &["`tls_ca`"]);
    }
    assert_has(&refusal(&with_ca(url, certificates)).await, &["valid for localhost", "verify-ca"]);
}

#[tokio::test]
async fn postgres_may_have_a_self_signed_certificate() {
    let certificates = Certificates::self_signed();
    let postgres = Postgres::with_tls(&certificates).await;
    assert_self_signed_is_trusted(&postgres.url(), &certificates).await;
}

async fn mysql_urls_are_taken_as_frameworks_print_them(flavor: Flavor) {
    let certificates = Certificates::self_signed();
    let server = MySql::with_tls(flavor, &certificates).await;
    assert_self_signed_is_trusted(&server.url(), &certificates).await;

    // So each URL that connects has used TLS.
    server
        .run("CREATE USER safe IDENTIFIED BY 'sesame' REQUIRE SSL; GRANT SELECT ON shop.* TO safe")
        .await;
    let url = server.url().replace("app:", "safe:").replace("127.0.0.1", "localhost");
    let ca = certificates.ca.display();
    for url in [
        format!("{url}?sslaccept=strict&sslcert={ca}&connection_limit=1"),
        format!(r#"{url}?ssl={{"rejectUnauthorized":false}}"#),
        format!("{url}?charset=utf8mb4&ssl_ca={ca}").replace("mysql:", "mysql+pymysql:"),
        format!("jdbc:{url}?useSSL=true&verifyServerCertificate=false&serverTimezone=UTC"),
    ] {
        assert_connects(&url).await;
    }
    for option in ["ssl=true", "sslaccept=strict", r#"ssl={"rejectUnauthorized":true}"#] {
        let message = refusal(&config(&format!("{url}?{option}"), &[ONE])).await;
        assert_has(&message, &["invalid peer certificate", "`tls_ca`"]);
    }
}

#[tokio::test]
async fn mysql_s_generated_certificates_pass_verify_ca_and_identify_a_client() {
    let server = MySql::with_generated_certificates().await;
    server.run("CREATE USER known IDENTIFIED BY 'sesame' REQUIRE X509; GRANT SELECT ON shop.* TO known").await;
    let data = server.socket().with_file_name("data");
    let url = format!("{}?ssl-mode=VERIFY_CA&ssl-ca={}/ca.pem", server.url(), data.display());
    assert_connects(&url).await;
    let by_name = config(&url.replace("VERIFY_CA", "VERIFY_IDENTITY"), &[ONE]);
    assert_has(&refusal(&by_name).await, &["not valid for name", "verify-ca"]);

    let url = url.replace("app:", "known:");
    assert_has(&refusal(&config(&url, &[ONE])).await, &["Access denied"]);
    let data = data.display();
    assert_connects(&format!(
        "{url}&ssl-cert={data}/client-cert.pem&ssl-key={data}/client-key.pem"
    ))
    .await;
}

async fn each_password_plugin_works_or_is_named(flavor: Flavor) {
    let server = MySql::with_tls(flavor, &Certificates::generate()).await;
    // Longer than the nonce that masks it.
    let password = "sesame-".repeat(5);
    let plugins = match flavor {
        Flavor::MariaDb => {
            server.run("INSTALL SONAME 'auth_ed25519'").await;
            ["ed25519", "mysql_native_password"]
                .map(|it| format!("VIA {it} USING PASSWORD('{password}')"))
        }
        Flavor::MySql => ["sha256_password", "caching_sha2_password"]
            .map(|it| format!("WITH {it} BY '{password}'")),
    };
    let socket = format!("socket={}", server.socket().display());
    for plugin in plugins {
        for channel in ["ssl-mode=DISABLED", "sslmode=no-verify", &socket] {
            server
                .run(&format!(
                    "DROP USER IF EXISTS u; CREATE USER u IDENTIFIED {plugin}; GRANT SELECT ON shop.* TO u"
                ))
                .await;
            let url = format!("mysql://u:{password}@127.0.0.1:{}/shop?{channel}", server.port());
            // The server may have cached the password by the second time.
            assert_connects(&url).await;
            assert_connects(&url).await;
            let wrong = config(&url.replace("sesame-@", "@"), &[ONE]);
            assert_has(&refusal(&wrong).await, &["Access denied", "check the user"]);
        }
    }
    if flavor == Flavor::MariaDb {
        server.run("SET GLOBAL secure_auth = 0; CREATE USER old IDENTIFIED VIA mysql_old_password USING PASSWORD('sesame')").await;
        let message = refusal(&config(&server.url().replace("app:", "old:"), &[ONE])).await;
        assert_has(&message, &["which Seawall lacks", "ed25519"]);
    }
}
