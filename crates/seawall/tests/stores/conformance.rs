//! What every store must do.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use seawall::store::{STAMP_LEN, Version, Write};
use seawall_testkit::eventually;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::backend::{Backend, HEAVY, on_every_store, run_together};
use crate::client::{Client, Heard, MAX_LAG, MINUTE, noise, put, record};

on_every_store!(conforms);

#[tokio::test(flavor = "multi_thread")]
async fn in_process() {
    let client = Client::in_process();
    check(client.clone(), client).await;
}

async fn conforms(backend: Backend) {
    let client = Client::connect(&backend.url).await;
    let status = client.status();
    assert_eq!((status.pushes, status.nodes), (backend.pushes, backend.nodes));
    check(client, Client::connect(&backend.url).await).await;
}

/// Two connections to one store.
type Pair = (Client, Client);

async fn check(ours: Client, theirs: Client) {
    run_together! { (ours.clone(), theirs.clone());
        a_record_is_read_until_it_is_deleted,
        a_swap_needs_the_record_that_it_expects,
        a_removal_needs_the_record_that_it_expects,
        one_of_many_racing_swaps_wins,
        a_version_outlives_a_rewrite_with_its_stamp,
        a_record_lives_for_its_ttl,
        long_ttls_mean_what_they_say,
        any_key_works_and_none_collide,
        short_records_are_records,
        a_read_is_watched_where_the_store_pushes,
        a_fill_is_watched_and_pushes_nothing_itself,
        heartbeats_extend_a_watch,
        cancelled_calls_leave_no_replies_behind,
    }
    let _alone = HEAVY.lock().await;
    a_burst_of_large_values_is_served(&ours, &theirs).await;
    a_burst_of_calls_is_served(&ours).await;
    assert!(!ours.has_lost_a_node() && !theirs.has_lost_a_node());
}

async fn a_record_is_read_until_it_is_deleted((ours, theirs): Pair) {
    assert_eq!(ours.bytes("plain").await, None);
    let (bytes, version) = ours.create("plain").await;
    let found = theirs.find("plain").await.unwrap();
    assert_eq!((found.bytes, found.version.stamp), (bytes, version.stamp));
    assert!(found.left <= MINUTE && found.left > MINUTE / 2, "{:?}", found.left);
    theirs.delete("plain").await.unwrap();
    assert_eq!(ours.bytes("plain").await, None);
    theirs.delete("plain").await.unwrap();
}

async fn a_swap_needs_the_record_that_it_expects((ours, theirs): Pair) {
    let (_, first) = ours.create("swap").await;
    assert!(theirs.set("swap", None, &record(b"no")).await.is_none());
    let watched = Write::Put { bytes: record(b"no"), ttl: MINUTE, watch: true };
    assert!(theirs.swap("swap", None, watched).await.unwrap().is_none());

    let (read, bytes) = (theirs.find("swap").await.unwrap(), record(b"yes"));
    let second = theirs.set("swap", Some(&read.version), &bytes).await.unwrap();
    assert!(ours.set("swap", Some(&first), &record(b"no")).await.is_none());
    assert_eq!(ours.bytes("swap").await, Some(bytes));

    ours.delete("swap").await.unwrap();
    assert!(theirs.set("swap", Some(&second), &record(b"no")).await.is_none());
    assert_eq!(ours.bytes("swap").await, None);
}

async fn a_removal_needs_the_record_that_it_expects((ours, _): Pair) {
    let remove = async |expected| ours.swap("gone", expected, Write::Remove).await.unwrap();
    assert!(remove(None).await.is_some());
    let (_, first) = ours.create("gone").await;
    let second = ours.set("gone", Some(&first), &record(b"")).await.unwrap();
    assert!(remove(None).await.is_none());
    assert!(remove(Some(&first)).await.is_none());
    assert!(ours.bytes("gone").await.is_some());
    assert!(remove(Some(&second)).await.is_some());
    assert_eq!(ours.bytes("gone").await, None);
}

async fn one_of_many_racing_swaps_wins((ours, theirs): Pair) {
    let mut expected = None;
    for _ in 0..3 {
        let records: Vec<_> = (0..40).map(|_| record(b"")).collect();
        let mut swaps = Vec::new();
        for (bytes, client) in records.iter().zip([&ours, &theirs].repeat(20)) {
            swaps.push(client.set("race", expected.as_ref(), bytes));
        }
        let mut winners: Vec<_> = join_all(swaps).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1);
        assert_eq!(ours.bytes("race").await.unwrap(), winners[0].stamp[..]);
        expected = winners.pop();
    }
}

async fn a_version_outlives_a_rewrite_with_its_stamp((ours, theirs): Pair) {
    let (lease, version) = ours.create("renewed").await;
    for _ in 0..2 {
        ours.swap("renewed", Some(&version), put(&lease, 2 * MINUTE)).await.unwrap().unwrap();
    }
    assert!(ours.find("renewed").await.unwrap().left > MINUTE);
    // Another process knows only the stamp, from a lease's token.
    theirs.set("renewed", Some(&Version::of(&lease, None)), &record(b"")).await.unwrap();
    assert!(ours.set("renewed", Some(&version), &lease).await.is_none());
}

async fn a_record_lives_for_its_ttl((ours, _): Pair) {
    let (ttl, began) = (Duration::from_secs(2), Instant::now());
    let written = ours.swap("brief", None, put(&record(b""), ttl)).await.unwrap().unwrap();
    assert!(ours.find("brief").await.is_none_or(|record| record.left <= ttl));
    eventually("the record expires", async || ours.bytes("brief").await.is_none()).await;
    assert!(began.elapsed() + Duration::from_millis(100) >= ttl - ours.tick());
    assert!(ours.set("brief", Some(&written.version), &record(b"")).await.is_none());
    ours.create("brief").await;
}

async fn long_ttls_mean_what_they_say((ours, _): Pair) {
    for days in [29, 30, 31, 400] {
        let (key, ttl) = (format!("days:{days}"), 24 * 60 * MINUTE * days);
        ours.swap(&key, None, put(&record(b""), ttl)).await.unwrap().unwrap();
        let left = ours.find(&key).await.unwrap().left;
        assert!(left <= ttl && left > ttl - MINUTE, "{days} days became {left:?}");
    }
    ours.swap("days:all", None, put(&record(b""), Duration::MAX)).await.unwrap().unwrap();
    assert!(ours.find("days:all").await.unwrap().left > 29 * 24 * 60 * MINUTE);
}

async fn any_key_works_and_none_collide((ours, theirs): Pair) {
    let odd =
        ["a b", "a  b", "a\r\nflush_all\r\n", "\0", "键", "#", "#=", "{}", "{a}b", "a{b", "*"];
    let long = [250, 251, 4400, 4401].map(|len| "k".repeat(len));
    let mut written = Vec::new();
    for key in odd.map(String::from).into_iter().chain(long) {
        written.push((ours.create(&key).await, key));
    }
    for ((bytes, version), key) in written {
        assert_eq!(theirs.bytes(&key).await, Some(bytes));
        theirs.set(&key, Some(&version), &record(b"")).await.unwrap();
        theirs.delete(&key).await.unwrap();
        assert_eq!(ours.bytes(&key).await, None);
    }
}

async fn short_records_are_records((ours, _): Pair) {
    let mut expected = None;
    for bytes in [&b""[..], b"=", b"\0\xff\r\nEN\r\n", &[0; STAMP_LEN], &[1; STAMP_LEN + 1]] {
        let bytes = Bytes::copy_from_slice(bytes);
        ours.set("short", expected.as_ref(), &bytes).await.unwrap();
        assert!(ours.set("short", None, &bytes).await.is_none());
        assert!(ours.set("short", expected.as_ref(), &bytes).await.is_none());
        let found = ours.find("short").await.unwrap();
        assert_eq!(found.bytes, bytes);
        expected = Some(found.version);
    }
}

async fn a_read_is_watched_where_the_store_pushes((ours, theirs): Pair) {
    let (_, version) = theirs.create("watched:swap").await;
    theirs.create("watched:delete").await;
    for key in ["watched:swap", "watched:delete"] {
        assert_eq!(ours.read(key).await.unwrap().watch.is_some(), ours.status().pushes);
    }
    theirs.set("watched:swap", Some(&version), &record(b"")).await.unwrap();
    theirs.delete("watched:delete").await.unwrap();
    if ours.status().pushes {
        ours.hears(Heard::Changed("watched:swap".into())).await;
        ours.hears(Heard::Changed("watched:delete".into())).await;
    }
}

async fn a_fill_is_watched_and_pushes_nothing_itself((ours, theirs): Pair) {
    let (lease, version) = ours.create("filled").await;
    let renewed = ours.set("filled", Some(&version), &lease).await;
    for (key, expected) in [("filled", renewed), ("filled:at once", None)] {
        let fill = Write::Put { bytes: record(b"value"), ttl: MINUTE, watch: true };
        let written = ours.swap(key, expected.as_ref(), fill).await.unwrap().unwrap();
        assert_eq!(written.watch.is_some(), ours.status().pushes);
        // Any push for the fill would come before the reply to a later call to its node.
        ours.delete(&ours.key_on(ours.node_of(key), "barrier:")).await.unwrap();
        assert!(!ours.heard().contains(&Heard::Changed(key.into())));

        theirs.delete(key).await.unwrap();
        if written.watch.is_some() {
            ours.hears(Heard::Changed(key.into())).await;
        }
    }
}

async fn heartbeats_extend_a_watch((ours, _): Pair) {
    ours.create("kept").await;
    if let Some(watch) = ours.read("kept").await.unwrap().watch {
        let beyond = ours.clock.now() + MAX_LAG;
        eventually("the watch is extended", async || watch.holds_at(beyond)).await;
    }
}

async fn cancelled_calls_leave_no_replies_behind((ours, _): Pair) {
    let (mine, _) = ours.create("mine").await;
    let (other, version) = ours.create("other").await;
    for round in 0..100 {
        let mut read = ours.read("other");
        let mut swap = ours.swap("other", Some(&version), put(&other, MINUTE));
        let _ = ((&mut read).now_or_never(), (&mut swap).now_or_never());
        match round % 3 {
            0 => {}
            1 => tokio::task::yield_now().await,
            _ => sleep(Duration::from_micros(100)).await,
        }
        drop((read, swap));
        assert_eq!(ours.bytes("mine").await.as_ref(), Some(&mine));
    }
}

async fn a_burst_of_large_values_is_served(ours: &Client, theirs: &Client) {
    let bytes = record(&noise((16 << 20) + 1000));
    let keys = ["large:1", "large:2"];
    let versions = join_all(keys.map(|key| ours.set(key, None, &bytes))).await;
    for found in join_all(keys.repeat(2).into_iter().map(|key| theirs.bytes(key))).await {
        assert!(found.as_ref() == Some(&bytes));
    }
    let small = record(b"small");
    ours.set(keys[0], versions[0].as_ref(), &small).await.unwrap();
    assert_eq!(theirs.bytes(keys[0]).await, Some(small));
}

async fn a_burst_of_calls_is_served(ours: &Client) {
    let mut records = Vec::new();
    for n in 0..100 {
        records.push(ours.create(&format!("burst:{n}")).await.0);
    }
    let mut reads = JoinSet::new();
    for n in (0..100).cycle().take(50_000) {
        let (ours, bytes) = (ours.clone(), records[n].clone());
        reads
            .spawn(async move { assert_eq!(ours.bytes(&format!("burst:{n}")).await, Some(bytes)) });
    }
    reads.join_all().await;
}
