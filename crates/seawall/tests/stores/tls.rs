//! Redis over TLS.

use std::process::Command;
use std::{env, fs};

use seawall::store;
use seawall_testkit::{Certificates, Cluster, Redis, Sentinel, free_port};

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
async fn a_server_that_wants_a_client_certificate_is_refused() {
    let test = concat!(module_path!(), "::a_server_that_wants_a_client_certificate_is_refused");
    let Some(certificates) = trusted_certificates(test) else { return };
    let redis = Redis::with_tls(&certificates, "tls-auth-clients yes").await;
    let url = format!("rediss://localhost:{}", redis.tls_port());
    // The server's reset races with our first command.
    for _ in 0..20 {
        let message = refusal(&url).await;
        assert!(message.contains("set tls-auth-clients no"), "{message}");
    }

    redis.run(&["CONFIG", "SET", "tls-protocols", "TLSv1.2"]).await;
    let error = Client::open(&url).await.read("key").await.unwrap_err().to_string();
    assert!(error.contains("set tls-auth-clients no"), "{error}");
}

#[tokio::test]
async fn what_is_wrong_with_the_file_of_roots_is_named() {
    let test = concat!(module_path!(), "::what_is_wrong_with_the_file_of_roots_is_named");
    let Some(certificates) = trusted_certificates(test) else { return };
    let (path, pem) = (env::var("SSL_CERT_FILE").unwrap(), fs::read(&certificates.ca).unwrap());
    let url = format!("rediss://127.0.0.1:{}", free_port());
    for (content, cause) in [
        (Some(["\u{feff}".as_bytes(), &pem].concat()), "byte order mark"),
        (Some(pem[..pem.len() / 2].to_vec()), "failed to read PEM"),
        (Some(b"not PEM".to_vec()), "holds no certificate"),
        (None, "No such file"),
    ] {
        content.map_or_else(|| fs::remove_file(&path), |it| fs::write(&path, it)).unwrap();
        let message = refusal(&url).await;
        assert!(message.contains(cause) && message.contains(&path), "{message}");
    }
}
