//! Workers that are forked from one parent, as a web server's are.

use std::env;
use std::process::Command;

use fork::Fork;
use seawall::Seawall;
use seawall_testkit::Redis;

use crate::client::MINUTE;

const URL: &str = "SEAWALL_TEST_FORK_URL";

/// Fills its own key, prints whether the last worker's is cached, and clears.
fn work(url: &str, worker: u8) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let wall = Seawall::connect(url).await.unwrap();
        let cache = wall.cache::<u8, u8>("row").ttl(MINUTE).build().unwrap();
        let lease = cache.lease(&worker, None).await.unwrap().lease.unwrap();
        assert!(cache.fill(&worker, lease, 0, None).await.unwrap());
        println!("\nfound {}", cache.get(&(worker - 1)).await.is_ok());
        cache.clear().await.unwrap();
    });
}

#[test]
fn a_worker_never_makes_the_token_that_its_sibling_cleared() {
    let Ok(url) = env::var(URL) else {
        // Forking is safe only in a process that runs no other test.
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let redis = runtime.block_on(Redis::start());
        let mut alone = Command::new(env::current_exe().unwrap());
        alone.args(["fleet::fork::", "--nocapture"]).env(URL, redis.url());
        let output = String::from_utf8(alone.output().unwrap().stdout).unwrap();
        return assert_eq!(output.matches("found false").count(), 3, "{output}");
    };
    work(&url, 9);
    for worker in [1, 2] {
        match fork::fork().unwrap() {
            Fork::Parent(child) => drop(fork::waitpid(child)),
            Fork::Child => {
                work(&url, worker);
                std::process::exit(0);
            }
        }
    }
}
