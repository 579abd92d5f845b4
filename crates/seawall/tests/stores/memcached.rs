//! What is particular to Memcached.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use seawall::store::StoreError;
use seawall::store::memcached::reply::{Item, Reply, parse};
use seawall_testkit::{Link, Memcached, eventually, free_port};

use crate::client::{Client, Heard, MINUTE, noise, put, record, refusal};

/// The keys of the chunks that `server` holds.
async fn chunk_keys(server: &Memcached) -> Vec<String> {
    let dump = server.dump().await;
    let keys = dump.lines().filter_map(|line| line.strip_prefix("key=%23%2B")?.split(' ').next());
    keys.map(|digest| format!("#+{digest}")).collect()
}

#[tokio::test]
async fn placement_is_even_ignores_order_and_moves_few_keys_to_a_new_node() {
    let ports = [(); 4].map(|()| free_port());
    let keys: Vec<_> = (0..3000).map(|n| format!("sw:product:{n}")).collect();
    let placement = async |ports: &[u16]| {
        let addresses: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let client = Client::open(&format!("memcached://{}", addresses.join(","))).await;
        keys.iter().map(|key| ports[client.node_of(key)]).collect::<Vec<_>>()
    };
    let (three, four) = (placement(&ports[..3]).await, placement(&ports).await);
    assert_eq!(three, placement(&[ports[2], ports[0], ports[1]]).await);
    assert!(three.iter().zip(&four).all(|(old, new)| old == new || *new == ports[3]));
    for port in ports {
        assert!((600..900).contains(&four.iter().filter(|&&it| it == port).count()));
    }
}

#[tokio::test]
async fn a_dead_nodes_keys_go_nowhere_else() {
    let mut servers = [Memcached::start().await, Memcached::start().await];
    let client = Client::connect(&Memcached::url_of(&servers)).await;
    let (orphan, neighbour) = (client.key_on(0, "key"), client.key_on(1, "key"));
    servers[0].kill();
    client.hears(Heard::Lost(0)).await;
    let written = client.swap(&orphan, None, put(&record(b""), MINUTE)).await;
    assert!(matches!(written, Err(StoreError::Unreachable(_))));
    client.create(&neighbour).await;
    assert_eq!((client.node_of(&orphan), servers[1].stat("curr_items").await), (0, 1));
}

#[tokio::test]
async fn a_ttl_under_a_second_is_not_for_ever() {
    let server = Memcached::start().await;
    let client = Client::connect(&server.url()).await;
    client.swap("key", None, put(&record(b""), Duration::from_millis(300))).await.unwrap().unwrap();
    eventually("the record expires", async || client.bytes("key").await.is_none()).await;
}

#[tokio::test]
async fn records_around_the_item_size_fit_and_a_losing_one_deletes_nothing() {
    let server = Memcached::with_flags(&["-I", "512k"]).await;
    let client = Client::connect(&server.url()).await;
    let key = "k".repeat(250);
    let (_, stale) = client.create(&key).await;
    let mut version = stale.clone();
    for short_by in [600, 525, 524, 523, 300, 12, 0] {
        let len = (512 << 10) - short_by;
        let bytes = record(&noise(len));
        version = client.set(&key, Some(&version), &bytes).await.unwrap();
        assert!(client.set(&key, Some(&stale), &record(&noise(len))).await.is_none());
        assert!(client.bytes(&key).await == Some(bytes));
    }
}

#[tokio::test]
async fn a_record_that_lacks_a_chunk_is_empty_and_can_be_replaced() {
    let server = Memcached::start().await;
    let client = Client::connect(&server.url()).await;
    let bytes = record(&noise(2 << 20));
    client.set("key", None, &bytes).await.unwrap();
    let chunks = chunk_keys(&server).await;
    assert_eq!(server.query(&format!("delete {}", chunks[2])).await, "DELETED\r\n");

    let found = client.find("key").await.unwrap();
    assert!(found.bytes.is_empty());
    client.set("key", Some(&found.version), &bytes).await.unwrap();
    assert!(client.bytes("key").await == Some(bytes));
}

#[tokio::test]
async fn rewriting_a_large_record_neither_resends_its_chunks_nor_shortens_their_lives() {
    let server = Memcached::start().await;
    let client = Client::connect(&server.url()).await;
    let bytes = record(&noise(2 << 20));
    let version = client.set("key", None, &bytes).await.unwrap();
    let sets = server.stat("cmd_set").await;
    client.swap("key", Some(&version), put(&bytes, MINUTE / 2)).await.unwrap().unwrap();
    assert_eq!(server.stat("cmd_set").await, sets + 1);
}

#[tokio::test]
async fn a_full_server_refuses_a_write_and_the_connection_stays_in_step() {
    let server = Memcached::with_flags(&["-M", "-m", "2"]).await;
    let client = Client::connect(&server.url()).await;
    let (bytes, _) = client.create("old").await;
    let refused = client.swap("new", None, put(&record(&noise(8 << 20)), MINUTE)).await;
    assert!(matches!(&refused, Err(StoreError::Refused(why)) if why.contains("out of memory")));
    assert_eq!((client.bytes("old").await, client.bytes("new").await), (Some(bytes), None));
    assert!(!client.has_lost_a_node());
}

#[tokio::test]
async fn a_server_without_cas_is_refused() {
    let server = Memcached::with_flags(&["-C"]).await;
    assert!(refusal(&server.url()).await.contains("without -C"));
}

#[tokio::test]
async fn a_server_is_refused_only_if_it_is_known_to_be_too_old() {
    let server = Memcached::start().await;
    let stats = server.query("stats").await;
    let real = stats.lines().find(|line| line.starts_with("STAT version ")).unwrap();
    let saying = async |stat: &str| {
        let link = Link::replacing(server.port(), real.into(), format!("STAT {stat}")).await;
        (format!("memcached://127.0.0.1:{}", link.port()), link)
    };
    for old in ["1.4.25 Ubuntu", "1.6.0-beta1", "1.6.9", "1.6.12"] {
        let (url, _link) = saying(&format!("version {old}")).await;
        let message = refusal(&url).await;
        assert!(message.contains(old) && message.contains("1.6.13"), "{message}");
    }
    for stat in ["version 1.6.13", "version 1.10.0", "version 2.0.0", "version UNKNOWN", "other 1"]
    {
        let (url, _link) = saying(stat).await;
        Client::connect(&url).await.create(stat).await;
    }
}

fn reply_like() -> impl Strategy<Value = Vec<u8>> {
    let words =
        ["VA ", "HD", "STAT ", "END", "\r\n", "\n", " c", " t", " é", "-", "3", "99999999999"];
    let piece = prop_oneof![
        4 => prop::sample::select(words.to_vec()).prop_map(Vec::from),
        1 => prop::collection::vec(any::<u8>(), 0..4),
    ];
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn a_value_is_parsed_once_all_of_it_has_come(
        bytes in reply_like(), flags: u32, cas: u64, ttl: i64, next in reply_like(),
    ) {
        let line = format!("VA {} f{flags} c{cas} t{ttl}\r\n", bytes.len());
        let whole = [line.as_bytes(), &bytes, b"\r\n"].concat();
        for len in 0..whole.len() {
            prop_assert_eq!(parse(&whole[..len]), Ok(None));
        }
        let reply = Reply::Done(Item { bytes: bytes.into(), flags, cas, ttl });
        prop_assert_eq!(parse(&[&whole[..], &next].concat()), Ok(Some((reply, whole.len()))));
    }

    #[test]
    fn a_reply_depends_only_on_the_bytes_that_it_takes(input in reply_like()) {
        if let Ok(Some((reply, len))) = parse(&input) {
            prop_assert_eq!(parse(&input[..len]), Ok(Some((reply, len))));
        }
    }
}
