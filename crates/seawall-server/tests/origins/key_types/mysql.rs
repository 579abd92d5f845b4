use fastrand::Rng;
use seawall_testkit::{Flavor, MySql};

use super::{KeyType, SEED, assert_rule, assert_rule_in_pairs, floats, texts};
use crate::support::{Database, on_both_flavors, serve};

on_both_flavors! {
    every_type_gives_each_row_under_its_own_key,
    every_collation_gives_each_row_under_its_own_key,
    a_key_that_is_no_value_of_its_column_s_type_finds_no_row,
}

fn quoted(text: impl AsRef<str>) -> String {
    format!("'{}'", text.as_ref().replace('\\', "\\\\").replace('\'', "''"))
}

fn listed(sql: &str, values: &str) -> KeyType {
    KeyType::new(sql, values.split("; "))
}

async fn every_type_gives_each_row_under_its_own_key(flavor: Flavor) {
    let mut random = Rng::with_seed(SEED);
    let mut numbers = Vec::new();
    for size in ["tinyint", "smallint", "mediumint", "int", "bigint"] {
        for sign in ["", "unsigned", "zerofill"] {
            // The column cuts each down to its range.
            let some = (0..4).map(|_| (random.i64(..) >> random.u32(..64)).to_string());
            let edges = ["0", "-1e30", "1e30"].map(String::from);
            numbers.push(KeyType::new(&format!("{size} {sign}"), some.chain(edges)));
        }
    }
    numbers.extend([
        listed("decimal(65, 30)", "0; -1.5; 1e34; 0.000000000000000000000000000001"),
        listed("decimal(9, 2) zerofill", "0; 19.90; 42"),
        listed("decimal(65, 0)", "-1; 1e70"),
        listed("bit(1)", "0; 1"),
        listed("bit(64)", "0; 49; 18446744073709551615"),
        listed("year", "0; 1901; 2024; 2155"),
        listed("bool", "true; false"),
    ]);
    let clock = |random: &mut Rng| {
        format!(
            "{}:{}:{}.{}",
            random.u8(..24),
            random.u8(..60),
            random.u8(..60),
            random.u32(..999_999)
        )
    };
    let mut others = vec![
        KeyType::new("float", floats(&mut random, 38)),
        KeyType::new("double", floats(&mut random, 300)),
        KeyType::new("float(9, 3)", floats(&mut random, 5)),
        KeyType::new("double(12, 4)", floats(&mut random, 7)),
        listed(
            "date",
            "'2024-02-29'; '0000-00-00'; '2024-00-00'; '2023-02-31'; '0001-01-01'; '9999-12-31'",
        ),
        listed("enum('a', 'B c', '1', '0', '')", "'a'; 'B c'; '1'; '0'; ''"),
        listed("set('a', 'b', '2')", "''; 'a'; 'b,a'; '2'"),
        listed("json", "'1'; '\"a\"'"),
        listed("point", "point(1, 2)"),
    ];
    for precision in ["", "(3)", "(6)"] {
        let mut times = Vec::from_iter((0..4).map(|_| format!("'{}'", clock(&mut random))));
        times.extend(
            ["'00:00:00'", "'-00:00:00.5'", "'-838:59:59'", "'100:00:00'"].map(String::from),
        );
        others.push(KeyType::new(&format!("time{precision}"), times));
        for name in ["datetime", "timestamp"] {
            let moments = (0..4).map(|_| format!("'2024-02-29 {}'", clock(&mut random)));
            let edges = ["'0000-00-00'", "'2024-01-01'"].map(String::from);
            others.push(KeyType::new(&format!("{name}{precision} NULL"), moments.chain(edges)));
        }
    }
    let texts = "char(9), varchar(9), tinytext, text, mediumtext, longtext";
    let bytes = "binary(16), varbinary(16), tinyblob, blob, mediumblob, longblob";
    for name in [texts, bytes].iter().flat_map(|names| names.split(", ")) {
        let odd = ["'a\\0b'", "'a '", "''"].map(String::from);
        let raw = (bytes.contains(name) && !texts.contains(name))
            .then(|| format!("x'{:032x}'", random.u128(..)));
        let values = super::texts(&mut random, 5)
            .iter()
            .map(quoted)
            .chain(odd)
            .chain(raw)
            .collect::<Vec<_>>();
        others.push(KeyType::new(name, values));
    }
    if flavor == Flavor::MariaDb {
        others.extend([
            listed(
                "uuid",
                "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'; '00000000-0000-0000-0000-000000000000'",
            ),
            listed("inet6", "'::'; '2001:db8::1'; '::ffff:10.0.0.1'"),
            listed("inet4", "'0.0.0.0'; '10.0.0.1'"),
        ]);
        // It is text there, which a row's JSON embeds.
        others.retain(|key_type| key_type.sql != "json");
    }

    let database = Database::MySql(MySql::start(flavor).await);
    let outcome = assert_rule(&database, &numbers, &["rest", "decimal", "int"]).await;
    assert_eq!(outcome.refused, [""; 0]);
    assert!(numbers.iter().all(|key_type| outcome.filtered.contains(&key_type.sql)));
    let outcome = assert_rule(&database, &others, &["rest"]).await;
    assert_eq!(
        outcome.refused,
        if flavor == Flavor::MySql { &["json", "point"][..] } else { &["point"] }
    );
    others.retain(|key_type| !outcome.refused.contains(&key_type.sql));
    others.extend(numbers);
    assert_rule_in_pairs(&database, &others).await;
}

async fn every_collation_gives_each_row_under_its_own_key(flavor: Flavor) {
    let (server, mut random) = (MySql::start(flavor).await, Rng::with_seed(SEED));
    let name = if flavor == Flavor::MariaDb { "full_collation_name" } else { "collation_name" };
    let list = format!(
        "SELECT {name} FROM information_schema.collation_character_set_applicability ORDER BY 1"
    );
    let mut collations = server.run(&list).await;
    assert!(collations.len() > 250);
    let mut column = |collation: &String, rows| {
        KeyType::new(
            &format!("varchar(9) COLLATE `{collation}`"),
            texts(&mut random, rows).iter().map(quoted),
        )
    };
    let database = Database::MySql(server);
    let types = Vec::from_iter(collations.iter().map(|collation| column(collation, 3)));
    let outcome = assert_rule(&database, &types, &["rest"]).await;
    assert_eq!(outcome.refused, [""; 0]);
    assert!(outcome.filtered.len() >= 2);

    // `lower` costs a large query for each collation, so it gets the most used ones.
    let most_used = [
        "latin1_swedish",
        "gbk_chinese",
        "utf8mb3_general",
        "utf8mb4_general",
        "utf8mb4_unicode",
        "utf8mb4_0900_ai",
        "utf8mb4_uca1400_ai",
    ];
    collations.retain(|name| most_used.iter().any(|start| *name == format!("{start}_ci")));
    let types = Vec::from_iter(collations.iter().map(|collation| column(collation, 40)));
    assert_rule(&database, &types, &["rest", "lower", "ascii_lower"]).await;
}

async fn a_key_that_is_no_value_of_its_column_s_type_finds_no_row(flavor: Flavor) {
    let server = MySql::start(flavor).await;
    server
        .run(
            "SET sql_mode = ''; CREATE TABLE t (f float, d double, y year, b bit(8), day date, at datetime, span time);
             INSERT INTO t VALUES (0, 0, 0, 0, 0, 0, 0), (42, 42, 2042, 42, '2024-02-29', '2024-02-29', '838:59:59')",
        )
        .await;
    let columns = ["f", "d", "y", "b", "day", "at", "span"];
    let routes = columns.map(|name| format!("key = '{name}:{{{name}:rest}}'\ntable = 't'"));
    let served = serve(&server.url(), &routes.each_ref().map(String::as_str)).await;
    for text in ["", "abc", "42abc", "*", "2024-02-29abc", "999:00:00", "NaN", "2024-13-45"] {
        for column in columns {
            assert_eq!(served.get(&format!("{column}:{text}")).await, "absent", "{column}:{text}");
        }
    }
}
