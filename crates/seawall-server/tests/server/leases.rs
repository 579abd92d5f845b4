//! Applications that load for themselves.

use std::time::Duration;

use futures_util::future::join_all;
use seawall_testkit::{Server, eventually};
use tokio::io::AsyncWriteExt;

use crate::support::*;

#[tokio::test]
async fn a_lease_ends_as_found_absent_or_failed() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;

    let token = client.lease("own:found").await;
    assert_eq!(client.ask("GET own:found").await, NIL);
    let fill = format!("SW.FILL own:found {token} value");
    assert_eq!(
        client.ask_all(&[&fill, &fill, "SW.LEASE own:found"]).await,
        [ONE, ZERO, &leased("value")]
    );

    let token = client.lease("own:absent").await;
    assert_eq!(client.ask(&format!("SW.ABSENT own:absent {token}")).await, ONE);
    assert_eq!(client.ask("SW.LEASE own:absent").await, "*2\r\n$-1\r\n$-1\r\n");

    let token = client.lease("own:failed").await;
    assert_eq!(client.ask(&format!("SW.FAIL own:failed {token}")).await, ONE);
    eventually("the backoff has passed", async || {
        let reply = client.ask("SW.LEASE own:failed").await;
        !reply.starts_with("-UNAVAILABLE") && !token_in(&reply).is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_fill_needs_the_token_of_a_lease_that_still_stands() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    let token = client.lease("own:a").await;
    assert_eq!(client.ask("SW.FILL own:a made-up value").await, ZERO);
    assert_eq!(client.ask(&format!("SW.FILL own:b {token} value")).await, ZERO);
    assert_starts(&client.ask("SW.LEASE own:a WAIT 0").await, "-UNAVAILABLE ");
    assert_eq!(client.ask("DEL own:a").await, ONE);
    assert_eq!(client.ask(&format!("SW.FILL own:a {token} old")).await, ZERO);
    assert_eq!(client.ask("MGET own:a own:b").await, "*2\r\n$-1\r\n$-1\r\n");
}

#[tokio::test]
async fn wait_bounds_the_wait_and_zero_still_takes_a_free_lease() {
    let (_redis, server, other) = two_servers(OWN).await;
    let mut holder = Client::of(&server).await;
    token_in(&holder.ask("SW.LEASE own:a WAIT 0").await);
    for server in [&server, &other] {
        let mut client = Client::of(server).await;
        assert_starts(&client.ask("SW.LEASE own:a WAIT 0").await, "-UNAVAILABLE ");
        assert_starts(&client.ask("SW.LEASE own:a WAIT 50").await, "-UNAVAILABLE ");
    }
    token_in(&holder.ask(&format!("SW.LEASE own:b WAIT {}", u64::MAX)).await);
}

#[tokio::test]
async fn a_stale_value_comes_with_the_token_and_serves_the_others_meanwhile() {
    let server = serve(&format!("{OWN}stale_while_refresh = \"1h\"")).await;
    let mut client = Client::of(&server).await;
    let token = client.lease("own:a").await;
    assert_eq!(client.ask(&format!("SW.FILL own:a {token} old PX 20")).await, ONE);
    tokio::time::sleep(Duration::from_millis(30)).await;
    let reply = client.ask("SW.LEASE own:a").await;
    assert_starts(&reply, "*2\r\n$3\r\nold\r\n");
    assert_eq!(Client::of(&server).await.ask("SW.LEASE own:a").await, leased("old"));
    let fill = format!("SW.FILL own:a {} new", token_in(&reply));
    assert_eq!(client.ask_all(&[&fill, "GET own:a"]).await, [ONE, &bulk("new")]);
}

#[tokio::test]
async fn a_lease_is_renewed_and_can_be_filled_through_another_server() {
    let (_redis, first, second) = two_servers(OWN).await;
    let mut holder = Client::of(&first).await;
    let token = holder.lease("own:a").await;
    let mut waiters = [Client::of(&first).await, Client::of(&second).await];
    for waiter in &mut waiters {
        waiter.send(&["SW.LEASE own:a"]).await;
    }
    // Longer than a lease that nobody renews.
    tokio::time::sleep(Duration::from_millis(2500)).await;
    assert_eq!(Client::of(&second).await.ask(&format!("SW.FILL own:a {token} value")).await, ONE);
    for waiter in &mut waiters {
        assert_eq!(waiter.reply().await, leased("value"));
    }
}

#[tokio::test]
async fn closing_releases_a_connections_leases_even_while_it_waits_for_another() {
    let (_redis, first, second) = two_servers(OWN).await;
    let (mut stays, mut leaves) = (Client::of(&second).await, Client::of(&first).await);
    stays.lease("own:busy").await;
    leaves.lease("own:a").await;
    leaves.send(&["SW.LEASE own:busy"]).await;
    stays.send(&["SW.LEASE own:a"]).await;
    drop(leaves);
    token_in(&stays.reply().await);
}

#[tokio::test]
async fn a_connection_that_is_closing_gets_values_but_no_token() {
    let server = serve(&format!("{OWN}stale_while_refresh = \"1h\"")).await;
    let refusal = "-UNAVAILABLE the connection is closing, so it can't hold a lease\r\n";
    let mut client = Client::of(&server).await;
    let token = client.lease("own:stale").await;
    assert_eq!(client.ask(&format!("SW.FILL own:stale {token} old PX 1")).await, ONE);
    let mut refresher = Client::of(&server).await;
    eventually("the value is due a refresh", async || {
        refresher.ask("SW.LEASE own:stale").await != leased("old")
    })
    .await;
    drop(refresher);
    eventually("its lease is free", async || {
        client.ask("SW.EXPLAIN own:stale").await.contains(&(bulk("loading") + ZERO))
    })
    .await;
    client.send(&["SW.LEASE own:stale", "SW.LEASE own:missing", "QUIT"]).await;
    assert_eq!(client.rest().await, leased("old") + refusal + OK);

    // It waits for its own lease, which only its half-close releases.
    let mut client = Client::of(&server).await;
    client.lease("own:a").await;
    client.send(&["SW.LEASE own:a"]).await;
    client.0.shutdown().await.unwrap();
    assert_eq!(client.rest().await, refusal);
    Client::of(&server).await.lease("own:a").await;
}

#[tokio::test]
async fn a_fill_takes_effect_though_its_client_closes_at_once() {
    let (_redis, first, second) = two_servers(OWN).await;
    for round in 0..20 {
        let mut client = Client::of(&first).await;
        let token = client.lease(&format!("own:{round}")).await;
        client.send(&[&format!("SW.FILL own:{round} {token} value")]).await;
        drop(client);
        assert_eq!(
            Client::of(&second).await.ask(&format!("SW.LEASE own:{round}")).await,
            leased("value")
        );
    }
}

#[tokio::test]
async fn a_fill_behind_thousands_of_reads_that_wait_for_it_takes_effect() {
    let (_redis, server, _) = two_servers(OWN).await;
    let mut client = Client::of(&server).await;
    client.send(&["SW.LEASE own:a"; 5000]).await;
    let token = token_in(&client.reply().await);
    client.send(&[&format!("SW.FILL own:a {token} value")]).await;
    assert!(client.replies(4999).await.iter().all(|reply| *reply == leased("value")));
    assert_eq!(client.reply().await, ONE);
}

#[tokio::test]
async fn a_del_between_a_waiting_read_and_its_fill_blocks_neither_and_wins() {
    let server = serve(OWN).await;
    let mut client = Client::of(&server).await;
    let fill = format!("SW.FILL own:a {} old", client.lease("own:a").await);
    let replies = client.ask_all(&["SW.LEASE own:a", "DEL own:a", &fill, "GET own:a"]).await;
    assert_eq!(replies, [&leased("old"), ONE, ONE, NIL]);
}

#[tokio::test]
async fn clients_that_pipeline_the_same_leases_in_opposite_orders_do_not_deadlock() {
    let (_redis, first, second) = two_servers(OWN).await;
    let load_all = async |server: &Server, keys: Vec<String>| {
        let mut client = Client::of(server).await;
        client.write(keys.iter().map(|key| array(&["SW.LEASE", key])).collect::<String>()).await;
        let mut loads = 0;
        for key in &keys {
            let reply = client.reply().await;
            if reply != leased("value") {
                client.write(array(&["SW.FILL", key, &token_in(&reply), "value"])).await;
                loads += 1;
            }
        }
        assert_eq!(client.replies(loads).await, vec![ONE; loads]);
        loads
    };
    let keys = || (0..400).map(|key| format!("own:{key}"));
    let loads =
        join_all([load_all(&first, keys().collect()), load_all(&second, keys().rev().collect())])
            .await;
    assert_eq!(loads.iter().sum::<usize>(), 400);
}

#[tokio::test]
async fn a_filter_spares_the_application_its_load() {
    let shop = Shop::new();
    let route = "[route.item]\nkey = \"item:{id:int}\"\nttl = \"1h\"\norigin = \"shop\"\n\
                 filter = true\nfilter_query = \"SELECT id FROM products\"";
    let server = serve(&format!("{}{route}", shop.config())).await;
    let mut client = Client::of(&server).await;
    eventually("the filter is built", async || {
        client.ask("SW.EXPLAIN item:7").await.ends_with(ONE)
    })
    .await;
    client.lease("item:1").await;
    let mut leases = 0;
    for id in 1000..1500 {
        let reply = client.ask(&format!("SW.LEASE item:{id}")).await;
        if reply != "*2\r\n$-1\r\n$-1\r\n" {
            leases += 1;
            client.ask(&format!("SW.ABSENT item:{id} {}", token_in(&reply))).await;
        }
    }
    assert!(leases < 100, "{leases}");
    client.ask("DEL item:7").await;
    client.lease("item:7").await;
}
