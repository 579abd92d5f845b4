//! Tags that a load names as it runs.

use std::time::Duration;

use seawall_testkit::eventually;

use crate::support::*;

async fn await_miss(client: &mut Client, key: &str) {
    eventually("it is gone", async || client.ask_words(&["GET", key]).await == NIL).await;
}

#[tokio::test]
async fn a_value_or_absence_goes_with_any_tag_of_its_fill() {
    let (_redis, first, second) = two_servers(CATCH_ALL).await;
    let (mut client, mut writer) = (Client::of(&first).await, Client::of(&second).await);
    for tag in ["artists:7", "albums:*"] {
        let token = client.lease("page").await;
        let fill = format!("SW.FILL page {token} value PX 60000 TAGS artists:7 albums:3");
        assert_eq!(client.ask(&fill).await, ONE);
        assert_eq!(
            writer.ask_all(&["SW.DELTAG artists:8", "GET page"]).await,
            [ONE, &bulk("value")]
        );
        assert_eq!(writer.ask(&format!("SW.DELTAG {tag}")).await, ONE);
        await_miss(&mut client, "page").await;
    }
    let token = client.lease("nobody").await;
    assert_eq!(client.ask(&format!("SW.ABSENT nobody {token} TAGS users")).await, ONE);
    assert_eq!(writer.ask("SW.LEASE nobody").await, format!("*2\r\n{NIL}{NIL}"));
    writer.ask("SW.DELTAG users").await;
    writer.lease("nobody").await;
}

#[tokio::test]
async fn a_tag_that_is_invalidated_during_the_load_defeats_its_fill_through_any_server() {
    let (_redis, first, second) = two_servers(CATCH_ALL).await;
    let mut holder = Client::of(&first).await;
    for (key, filler) in [("a", &first), ("b", &second)] {
        let token = holder.lease(key).await;
        Client::of(&second).await.ask("SW.DELTAG artists:7").await;
        let fill = format!("SW.FILL {key} {token} old TAGS artists:7");
        assert_eq!(Client::of(filler).await.ask(&fill).await, ZERO);
        assert_eq!(holder.ask_words(&["GET", key]).await, NIL);
    }
}

#[tokio::test]
async fn a_load_inherits_the_tags_of_what_it_reads_unless_it_opts_out() {
    let shop = Shop::new();
    let config = shop.config().replace("table = ", "tags = ['inner']\ntable = ") + CATCH_ALL;
    let (_redis, server, _other) = two_servers(&config).await;
    let mut client = Client::of(&server).await;
    for read in ["SW.LEASE part", "SW.MLEASE part own:x", "SW.GET part", "SW.GET product:1"] {
        for (option, expected) in [("", NIL), (" NOINHERIT", &bulk("whole"))] {
            client.ask_all(&["DEL page part", "SET own:x value"]).await;
            let token = client.lease("part").await;
            assert_eq!(client.ask(&format!("SW.FILL part {token} Kettle TAGS inner")).await, ONE);
            let outer = client.lease("page").await;
            assert_has(&client.ask(&format!("{read} WITHIN {outer}{option}")).await, "Kettle");
            assert_eq!(client.ask(&format!("SW.FILL page {outer} whole")).await, ONE);
            let replies = client.ask_all(&["SW.DELTAG inner", "GET page"]).await;
            assert_eq!(replies[1], expected, "{read}{option}");
        }
    }
}

#[tokio::test]
async fn a_fill_sets_its_own_ttl_and_time_to_be_served_stale() {
    let (_redis, first, second) = two_servers(CATCH_ALL).await;
    let (mut client, mut other) = (Client::of(&first).await, Client::of(&second).await);
    for (key, options) in [("kept", "PX 1 STALE 60000"), ("gone", "PX 1"), ("long", "PX 86400000")]
    {
        let token = client.lease(key).await;
        assert_eq!(client.ask(&format!("SW.FILL {key} {token} old {options}")).await, ONE);
    }
    tokio::time::sleep(Duration::from_millis(20)).await;
    assert_starts(&other.ask("SW.LEASE kept").await, "*2\r\n$3\r\nold\r\n$16");
    assert_starts(&other.ask("SW.LEASE gone").await, "*2\r\n$-1\r\n$16");
    let seconds: u64 = other.ask("TTL long").await[1..].trim().parse().unwrap();
    assert!(seconds > 20 * 3600, "{seconds}");
}

#[tokio::test]
async fn an_application_clears_its_own_values_by_a_tag_and_spares_the_rest() {
    let (_redis, first, second) = two_servers(CATCH_ALL).await;
    let (mut client, mut other) = (Client::of(&first).await, Client::of(&second).await);
    let fill = format!("SW.FILL loaded {} value TAGS shop", client.lease("loaded").await);
    let sets = [
        "SET page value TAGS shop",
        "SET hits 1 NX TAGS shop",
        "INCR hits",
        "SET session value",
        "SET lock me NX EX 60",
        "SET post value TAGS blog",
    ];
    client.ask(&fill).await;
    assert_eq!(client.ask_all(&sets).await, [OK, OK, ":2\r\n", OK, OK, OK]);
    let replies = other
        .ask_all(&["SW.DELTAG shop", "EXISTS loaded page hits", "EXISTS session lock post"])
        .await;
    assert_eq!(replies, [ONE, ZERO, ":3\r\n"]);
}
