//! The forms of a URL, right and wrong.

use seawall_testkit::{Memcached, Redis};

use crate::client::{Client, refusal};

#[tokio::test]
async fn valkey_s_scheme_and_unix_sockets_are_taken_as_other_clients_write_them() {
    let socket = std::env::temp_dir().join(format!("seawall@{}.sock", fastrand::u64(..)));
    let redis = Redis::with_config(&format!("requirepass a@b\nunixsocket {socket:?}")).await;
    let (port, path) = (redis.port(), socket.to_str().unwrap().replace('@', "%40"));
    for (database, url) in [
        (0, format!("valkey://:a@b@127.0.0.1:{port}")),
        (1, format!("redis://127.0.0.1:{port}?db=1&password=a@b")),
        (2, format!("unix://:a@b@{path}?db=2")),
        (3, format!("redis+unix://{}?db=3&user=default&pass=a@b", socket.display())),
    ] {
        let client = Client::connect(&url).await;
        client.create("key").await;
        assert!(client.status().pushes && redis.info(&format!("db{database}")).await.is_some());
    }
    let message = refusal(&format!("unix://{path}")).await;
    std::fs::remove_file(&socket).unwrap();
    assert!(message.contains(".sock: it needs a password"), "{message}");
}

#[tokio::test]
async fn a_malformed_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("", "must begin with redis://"),
        (":hunter2@127.0.0.1:1", "must begin with redis://"),
        ("http://:hunter2@127.0.0.1:1", "must begin with redis://"),
        ("redis+ring://127.0.0.1:1", "must begin with redis://"),
        ("redis://", "needs HOST"),
        ("redis://user:hunter2", "needs HOST"),
        ("redis://127.0.0.1:65536", "needs HOST"),
        ("redis://::1:1", "needs HOST"),
        ("redis://127.0.0.1:1,127.0.0.1:2", "redis+cluster://"),
        ("redis://127.0.0.1:1/hunter2", "database number"),
        ("redis://127.0.0.1:1?hunter2=1", "takes only the options"),
        ("redis://127.0.0.1:1?ssl=true", "begin it with rediss://"),
        ("redis://127.0.0.1:1?tls_ca=ca.pem", "begin it with rediss://"),
        ("redis://127.0.0.1:1/1?db=2", "only one database"),
        ("redis://:p@ss?hunter2=1@127.0.0.1:1", "%3F"),
        ("rediss://127.0.0.1:1?tls_key=hunter2", "add tls_cert"),
        ("unix://redis.sock", "whole path"),
        ("redis://:hunter2%ff@127.0.0.1:1", "%25"),
        ("redis+cluster://127.0.0.1:1/1", "only 0"),
        ("redis+sentinel://127.0.0.1:1", "primary's name"),
        ("redis+sentinel://127.0.0.1:1/main?secret=hunter2", "sentinel_password"),
        ("memcached://:hunter2@127.0.0.1:1", "can't log in"),
        ("memcached://127.0.0.1:1/0", "only servers"),
        ("memcached://127.0.0.1:1,127.0.0.1:1", "twice"),
    ] {
        let message = refusal(url).await;
        assert!(message.contains(cause) && !message.contains("hunter2"), "{url}: {message}");
    }
}

#[tokio::test]
async fn a_scheme_that_does_not_fit_the_server_is_refused() {
    let (redis, memcached) = (Redis::start().await, Memcached::start().await);
    for (scheme, port, path, cause) in [
        ("memcached", redis.port(), "", "doesn't speak Memcached"),
        ("redis", memcached.port(), "", "doesn't speak Redis"),
        ("redis+cluster", redis.port(), "", "write the URL as redis://"),
        ("redis+sentinel", redis.port(), "/main", "write the URL as redis://"),
    ] {
        let message = refusal(&format!("{scheme}://127.0.0.1:{port}{path}")).await;
        assert!(message.contains(cause), "{message}");
    }
}
