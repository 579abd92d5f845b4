//! `SET`, `INCR`, `EXPIRE` and their like.

use futures_util::future::join_all;
use seawall_testkit::{Redis, eventually};

use crate::support::*;

#[tokio::test]
async fn each_command_answers_as_redis_does_through_either_server() {
    let (_store, first, second) = two_servers(CATCH_ALL).await;
    let redis = Redis::start().await;
    let mut reference = Client::try_at(redis.port()).await.unwrap();
    let mut clients = [Client::of(&first).await, Client::of(&second).await];
    let script = "TTL a; SET a 1; TTL a; PTTL a; SET a 2 NX; SETNX a 3; GET a; set b x nx ex 100; GET b; \
        INCR a; INCRBY a 40; DECR a; DECRBY a -2; GET a; INCR b; INCRBY a x; INCRBY a 9223372036854775807; \
        DECRBY a -9223372036854775808; DECR new; SETNX c 1; EXPIRE c 100; EXPIRE none 100; PERSIST c; TTL c; \
        PEXPIRE c 0; GET c; EXPIRE c -1; SETEX d 100 x; PSETEX e 100000 y; MSET f 1 g 2 f 3; MGET d e f g none; \
        EXPIREAT d 1; EXISTS d e; SET h x EXAT 99999999999; GET h; SET a 1 EX 0; SET a 1 EX x; SET a 1 EX; \
        SET a 1 EX 1 PX 1; SETEX a -1 x; SET a 1 SOON; MSET a; MSET a 1 b; GET a; DEL a; INCR a; \
        SET z 007; INCR z; SET z +1; INCR z";
    for (step, command) in script.split("; ").enumerate() {
        let (ours, theirs) = (clients[step % 2].ask(command).await, reference.ask(command).await);
        assert!(
            ours == theirs || ours.starts_with("-ERR ") && theirs.starts_with("-ERR "),
            "{command}: {ours:?}, not {theirs:?}"
        );
    }
}

#[tokio::test]
async fn a_counter_keeps_its_ttl_and_ends_with_it() {
    let (_redis, server, _other) = two_servers(CATCH_ALL).await;
    let mut client = Client::of(&server).await;
    let replies = client.ask_all(&["INCR hits", "EXPIRE hits 1000", "INCR hits", "TTL hits"]).await;
    assert_eq!(replies[..3], [ONE, ONE, ":2\r\n"]);
    assert!((960..=1000).contains(&replies[3][1..].trim().parse::<u64>().unwrap()), "{replies:?}");
    assert_eq!(client.ask("PEXPIRE hits 20").await, ONE);
    eventually("it has expired", async || client.ask("GET hits").await == NIL).await;
    assert_eq!(client.ask("INCR hits").await, ONE);
}

#[tokio::test]
async fn callers_of_two_servers_lose_no_increment_and_one_wins_the_lock() {
    let (_redis, first, second) = two_servers(CATCH_ALL).await;
    let replies = join_all((0..16).map(async |id| {
        let mut client = Client::of([&first, &second][id % 2]).await;
        let counts = client.ask_all(&["INCR hits"; 100]).await;
        assert!(counts.iter().all(|count| count.starts_with(':')), "{counts:?}");
        client.ask(&format!("SET lock {id} NX PX 60000")).await
    }))
    .await;
    let winners = Vec::from_iter((0..16).filter(|&id| replies[id] == OK));
    let [winner] = winners[..] else { panic!("{replies:?}") };
    let release = format!("SW.DELIF lock {winner}");
    let commands = ["GET hits", "SW.DELIF lock other", &release, &release];
    assert_eq!(Client::of(&first).await.ask_all(&commands).await, [&bulk("1600"), ZERO, ONE, ZERO]);
}

#[tokio::test]
async fn a_set_wins_over_a_load_and_outlasts_the_deletion_of_loaded_values() {
    let (_redis, first, second) = two_servers(CATCH_ALL).await;
    let (mut client, mut other) = (Client::of(&first).await, Client::of(&second).await);
    client.put("loaded", "value").await;
    let token = client.lease("a").await;
    assert_eq!(other.ask("SET a set").await, OK);
    let fill = format!("SW.FILL a {token} loaded");
    let replies =
        client.ask_all(&[&fill, "SW.DELLOADED a loaded", "SW.LEASE a", "GET loaded"]).await;
    assert_eq!(replies, [ZERO, ":2\r\n", &leased("set"), NIL]);
    // No local copy outlives a logout.
    assert_eq!(other.ask("DEL a").await, ONE);
    assert_eq!(client.ask("GET a").await, NIL);
}

#[tokio::test]
async fn what_cannot_be_set_is_refused_with_a_code_that_clients_throw_for() {
    let shop = Shop::new();
    let server = serve(&(shop.config() + "[route.item]\nkey = 'item:{id:int}'\nttl = '1h'")).await;
    let mut client = Client::of(&server).await;
    for (command, start) in [
        ("SET product:1 x", "-UNSUPPORTED Seawall loads the route product, so"),
        ("INCR product:1", "-UNSUPPORTED "),
        ("EXPIRE product:1 5", "-UNSUPPORTED "),
        ("SW.DELIF product:1 x", "-UNSUPPORTED "),
        ("MSET own:a x product:1 x", "-UNSUPPORTED "),
        ("SET own:a x XX", "-UNSUPPORTED Seawall's SET has no XX"),
        ("EXPIRE own:a 5 NX", "-UNSUPPORTED "),
        ("SET item:x x", "-INVALID "),
        ("SET nowhere x", "-NOROUTE "),
        ("GET own:a", NIL),
    ] {
        assert_starts(&client.ask(command).await, start);
    }
    server.await_log("Seawall loads the route product").await;
}

#[tokio::test]
async fn a_loaded_number_keeps_its_dependencies_when_it_is_added_to() {
    let server = serve(CATCH_ALL).await;
    let mut client = Client::of(&server).await;
    let lease = client.ask("SW.LEASE likes").await;
    let token = lease.lines().last().unwrap();
    assert_eq!(client.ask(&format!("SW.FILL likes {token} 5 TAGS post")).await, ONE);

    assert_eq!(client.ask("INCR likes").await, ":6\r\n");
    assert_eq!(client.ask("GET likes").await, bulk("6"));
    assert_eq!(client.ask("SW.DELTAG post").await, ONE);
    assert_eq!(client.ask("GET likes").await, NIL);
}
