//! Redis over TLS.

use std::process::Command;
use std::{env, fs};

use seawall_testkit::{Certificates, Cluster, Redis, Sentinel};

use crate::client::{Client, refusal};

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
