use fastrand::Rng;

use super::{KeyType, SEED, assert_rule, assert_rule_in_pairs, floats, texts};
use crate::support::Database;

/// Any column can hold any value, so each gets them all.
#[tokio::test]
async fn every_affinity_and_collation_gives_each_row_under_its_own_key() {
    let mut random = Rng::with_seed(SEED);
    let quoted = |text: &String| format!("'{}'", text.replace('\'', "''"));
    let mut values = Vec::from_iter(texts(&mut random, 12).iter().map(quoted));
    values.extend(floats(&mut random, 300));
    values.extend((0..4).map(|_| random.i64(..).to_string()));
    let odd = "0; 42; '42'; '042'; '1.50'; '1e3'; 9223372036854775807; 1e19; 1e999; -1e999; 'Infinity'; \
        x''; x'00ff'; x'61'; '\\x61'; 'a' || char(0) || 'b'; '2024-02-29 10:00:00'; 'true'";
    values.extend(odd.split("; ").map(String::from));

    let declared =
        "integer,text,varchar(9),blob,real,numeric,decimal(9),boolean,datetime,uuid,any,";
    let types = declared.split(',').flat_map(|declared| {
        ["BINARY", "NOCASE", "RTRIM"]
            .map(|collation| KeyType::new(&format!("{declared} COLLATE {collation}"), &values))
    });
    let (database, types) = (Database::sqlite().await, Vec::from_iter(types));
    assert_rule_in_pairs(&database, &types).await;
    let outcome = assert_rule(&database, &types, &["rest"]).await;
    assert_eq!(outcome.refused, [""; 0]);
    assert!(outcome.filtered.contains(&"any COLLATE BINARY".to_owned()));

    let numbers = ["integer", "numeric", ""].map(|declared| {
        KeyType::new(declared, ["0", "-7", "19.90", "1e3", "0.001", "9007199254740993"])
    });
    assert_rule(&database, &numbers, &["rest", "decimal", "int"]).await;
    let caseless = KeyType::new("text COLLATE NOCASE", texts(&mut random, 60).iter().map(quoted));
    assert_rule(&database, &[caseless], &["rest", "ascii_lower", "lower"]).await;
}
