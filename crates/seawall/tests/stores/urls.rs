//! URLs that are wrong.

use seawall_testkit::{Memcached, Redis};

use crate::client::refusal;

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
        ("redis://127.0.0.1:1?password=hunter2", "takes no options"),
        ("redis://:hunter2%ff@127.0.0.1:1", "%25"),
        ("redis+cluster://127.0.0.1:1/1", "only 0"),
        ("redis+sentinel://127.0.0.1:1", "primary's name"),
        ("redis+sentinel://127.0.0.1:1/main?pass=hunter2", "sentinel_password"),
        ("redis+sentinel://127.0.0.1:1/main?sentinel_password=a@hunter2", "%40"),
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
