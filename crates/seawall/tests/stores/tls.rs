//! Redis over TLS.

use std::process::Command;
use std::{env, fs};

use seawall::store;
use seawall_testkit::{Certificates, Cluster, Redis, Sentinel, eventually, free_port};

use crate::client::{Client, context, refusal};

const IS_CHILD: &str = "SEAWALL_TEST_TLS_CHILD";

/// Certificates that this process trusts. A test can't safely set `SSL_CERT_FILE` for itself,
/// so this first runs the test at `path` again in a child, and gives `None` once that has passed.
pub fn trusted_certificates(path: &str) -> Option<Certificates> {
    let certificates = Certificates::generate();
    if env::var_os(IS_CHILD).is_some() {
        fs::copy(&certificates.ca, env::var_os("SSL_CERT_FILE").unwrap()).unwrap();
        return Some(certificates);
    }
    let child = Command::new(env::current_exe().unwrap())
        .args(["--exact", path.split_once("::").unwrap().1])
        .env(IS_CHILD, "1")
        .env("SSL_CERT_FILE", &certificates.ca)
        .env_remove("SSL_CERT_DIR")
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&child.stdout);
    assert!(child.status.success() && output.contains(" 1 passed"), "{output}");
    None
}

#[tokio::test]
async fn an_unknown_authority_is_refused() {
    let test = concat!(module_path!(), "::an_unknown_authority_is_refused");
    let Some(_trusted) = trusted_certificates(test) else { return };
    let redis = Redis::with_tls(&Certificates::generate(), "").await;
    let message = refusal(&format!("rediss://localhost:{}", redis.tls_port())).await;
    assert!(message.contains("SSL_CERT_FILE"), "{message}");
}

#[tokio::test]
async fn clusters_and_sentinels_take_tls_and_no_global_provider_is_installed() {
    let name = "::clusters_and_sentinels_take_tls_and_no_global_provider_is_installed";
    let Some(certificates) = trusted_certificates(&[module_path!(), name].concat()) else { return };
    let (cluster, sentinel) = tokio::join!(
        Cluster::with_config("requirepass data", Some(&certificates)),
        Sentinel::secured(Some(("data", "watch")), Some(&certificates)),
    );
    for url in [cluster.url(), sentinel.url() + "?sentinel_password=watch"] {
        assert!(url.starts_with("rediss+"));
        let client = Client::connect(&url.replace("//", "//:data@")).await;
        for node in 0..client.status().nodes {
            client.create(&client.key_on(node, "key")).await;
        }
    }
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[tokio::test]
async fn a_plain_url_for_a_tls_port_is_pointed_out() {
    let redis = Redis::with_tls(&Certificates::generate(), "").await;
    let url = format!("redis://127.0.0.1:{}", redis.tls_port());
    // Some versions of OpenSSL answer with an alert, and others only hang up.
    let error = match store::connect(&url, context().0).await {
        Ok(store) => store.read("key").await.unwrap_err().to_string(),
        Err(error) => return assert!(error.to_string().contains("the scheme"), "{error}"),
    };
    assert!(error.contains("if this port uses TLS, write rediss://"), "{error}");
}

#[tokio::test]
async fn a_missing_client_certificate_is_named() {
    let test = concat!(module_path!(), "::a_missing_client_certificate_is_named");
    let Some(certificates) = trusted_certificates(test) else { return };
    let redis = Redis::with_tls(&certificates, "tls-auth-clients yes").await;
    let url = format!("rediss://localhost:{}", redis.tls_port());
    // The server's reset races with our first command.
    for _ in 0..20 {
        let message = refusal(&url).await;
        assert!(message.contains("?tls_cert=FILE"), "{message}");
    }

    redis.run(&["CONFIG", "SET", "tls-protocols", "TLSv1.2"]).await;
    let error = Client::open(&url).await.read("key").await.unwrap_err().to_string();
    assert!(error.contains("?tls_cert=FILE"), "{error}");
}

/// The options that trust the authority of `certificates`.
fn trusting(certificates: &Certificates) -> String {
    format!("tls_ca={}", certificates.ca.display())
}

#[tokio::test]
async fn a_client_certificate_is_sent_and_read_again_when_it_is_renewed() {
    let (first, renewed) = (Certificates::generate(), Certificates::generate());
    let redis = Redis::with_tls(&first, "tls-auth-clients yes").await;
    let url = |client: &Certificates, key: &Certificates| {
        let (port, cert, key) = (redis.tls_port(), client.cert.display(), key.key.display());
        format!("valkeys://localhost:{port}?{}&tls_cert={cert}&tls_key={key}", trusting(&first))
    };
    for (url, cause) in [
        (url(&renewed, &renewed), "rejects the client"),
        (url(&first, &renewed), "doesn't go with"),
    ] {
        let message = refusal(&url).await;
        assert!(message.contains(cause), "{message}");
    }
    let client = Client::connect(&url(&first, &first)).await;
    client.create("key").await;

    redis.run(&["CONFIG", "SET", "tls-ca-cert-file", renewed.ca.to_str().unwrap()]).await;
    fs::copy(&renewed.cert, &first.cert).unwrap();
    fs::copy(&renewed.key, &first.key).unwrap();
    redis.run(&["CLIENT", "KILL", "TYPE", "normal"]).await;
    eventually("the client is back", async || client.read("key").await.is_ok()).await;
}

#[tokio::test]
async fn nodes_may_announce_addresses_under_a_certificate_for_the_url_s_name() {
    let certificates = Certificates::for_names(&["localhost"]);
    let (cluster, sentinel) = tokio::join!(
        Cluster::with_config("", Some(&certificates)),
        Sentinel::secured(None, Some(&certificates)),
    );
    for url in [cluster.url(), sentinel.url()] {
        let by_address = format!("{url}?{}", trusting(&certificates));
        let client = Client::connect(&by_address.replace("127.0.0.1", "localhost")).await;
        for node in 0..client.status().nodes {
            client.create(&client.key_on(node, "key")).await;
        }
        let message = refusal(&by_address).await;
        assert!(message.contains("not valid for name"), "{message}");
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_trusted_for_its_own_name_and_dates() {
    let (certificates, expired) = (Certificates::self_signed(), Certificates::expired());
    let url = |redis: &Redis, host, trusted| {
        format!("rediss://{host}:{}?{}", redis.tls_port(), trusting(trusted))
    };
    // As an editor on Windows saves it.
    let pem = fs::read_to_string(&certificates.ca).unwrap().replace('\n', "\r\n");
    let saved = Certificates::generate();
    fs::write(&saved.ca, format!("\u{feff}{pem}")).unwrap();

    let old = Redis::with_tls(&expired, "").await;
    assert!(refusal(&url(&old, "localhost", &expired)).await.contains("expired"));
    for version in ["TLSv1.2", "TLSv1.3"] {
        let redis = Redis::with_tls(&certificates, &format!("tls-protocols {version}")).await;
        Client::connect(&url(&redis, "localhost", &saved)).await.create("key").await;
        for (url, cause) in [
            (url(&redis, "127.0.0.1", &saved), "only valid for localhost"),
            (url(&redis, "localhost", &expired), "invalid peer certificate"),
        ] {
            let message = refusal(&url).await;
            assert!(message.contains(cause), "{message}");
        }
    }
}

#[tokio::test]
async fn a_file_without_authorities_is_refused() {
    let test = concat!(module_path!(), "::a_file_without_authorities_is_refused");
    let Some(certificates) = trusted_certificates(test) else { return };
    let (path, pem) = (env::var("SSL_CERT_FILE").unwrap(), fs::read(&certificates.ca).unwrap());
    let url = format!("rediss://127.0.0.1:{}", free_port());
    for content in [Some(&pem[..pem.len() / 2]), Some(b"not PEM"), None] {
        content.map_or_else(|| fs::remove_file(&path), |it| fs::write(&path, it)).unwrap();
        let message = refusal(&url).await;
        assert!(message.contains("no root certificates"), "{message}");
        let message = refusal(&format!("{url}?tls_ca={path}")).await;
        assert!(message.contains(&format!("can't read a certificate from {path}")), "{message}");
    }
}
