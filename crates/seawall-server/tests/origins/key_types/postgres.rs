use fastrand::Rng;
use seawall_testkit::Postgres;

use super::{KeyType, SEED, assert_rule, assert_rule_in_pairs, floats, texts};
use crate::support::Database;

/// Each line is some types, and then their values.
const VALUES: &str = r#"
    int2, int4, int8, positive = 1; 32767
    numeric, numeric(9,2) = 0; 19.90; -1e-2; 42; NaN
    oid, lo, xid, xid8, cid = 1; 4294967295
    money = -1234.5; 0
    bool = t; f
    "char" = a; \201
    bytea = \x; \x00ff; abc
    uuid = A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11
    mood = glad; So: sad
    date = 2024-02-29; infinity; 0044-03-15 BC; 12345-01-01
    time, timetz = 24:00; 10:00:00.25+05:45
    timestamp, timestamptz = 2024-02-29 10:00:00.25+02; -infinity; 0044-03-15 12:00 BC; 1880-01-01
    interval = 1 day; 24 hours; -1 year 2 mons -3.5 s
    inet = 10.0.0.1; 10.0.0.1/8; ::1; ::ffff:10.0.0.1
    cidr = 10/8; 2001:db8::/32
    macaddr, macaddr8 = 08-00-2B-01-02-03
    bit(3), varbit = 101; 000
    int4range, int8range, numrange = [1,5]; empty; (,3)
    daterange, tsrange, tstzrange = [2024-02-29,2024-03-01); (,)
    int4multirange, int8multirange, nummultirange = {}; {[1,2],[5,9)}
    datemultirange, tsmultirange, tstzmultirange = {[2024-02-29,2024-03-01)}
    tsvector = a:1 'b c':2A; b
    tsquery = a & !b; a:*
    tid = (1,2)
    pg_lsn = 16/B374D848
    aclitem = postgres=r/postgres
    regclass = pg_class
    regtype = int4
    regproc, regprocedure, regoper, regoperator, regcollation, regconfig, regdictionary, regnamespace, regrole = 0; 11
    ltree = a.b; A
    lquery = a.*
    ltxtquery = a & b
    query_int = 1&2
    cube = (1,2),(3,4.5); 1e-7
    earth = (6378168,0,0)
    seg = 1.50 .. 2; ~5
    ean13, isbn13, isbn = 978-0-393-04002-9; 978-0-393-04002-9!
    ismn, ismn13 = 979-0-2600-0043-8
    issn, issn13 = 1436-4522
    upc = 220356483481
    hstore = a=>1
    json, jsonb, jsonpath = 1
    xml, refcursor = <a/>
    pg_snapshot, txid_snapshot = 10:20:
    int4[], int2vector, oidvector = {1}
    pair = (1,2)
    point = (1,2)
    line = {1,2,3}
    lseg, box, path, polygon = ((0,0),(1,1))
    circle = <(0,0),1>"#;

/// Those without `=`, and those whose JSON isn't a text that they are read from.
const REFUSED: &str = "lquery ltxtquery query_int hstore json jsonb jsonpath xml refcursor pg_snapshot \
    txid_snapshot int4[] int2vector oidvector pair point line lseg box path polygon circle";

fn quoted(text: impl AsRef<str>) -> String {
    format!("'{}'", text.as_ref().replace('\'', "''"))
}

#[tokio::test]
async fn every_type_gives_each_row_under_its_own_key() {
    let (postgres, mut random) = (Postgres::start().await, Rng::with_seed(SEED));
    for name in
        ["citext", "cube", "earthdistance", "hstore", "intarray", "isn", "lo", "ltree", "seg"]
    {
        postgres.run(&format!("CREATE EXTENSION {name}")).await;
    }
    postgres
        .run(
            "CREATE TYPE mood AS ENUM ('glad', 'So: sad'); CREATE TYPE pair AS (a int, b int);
             CREATE DOMAIN positive AS int CHECK (VALUE > 0);
             ALTER DATABASE postgres SET timezone = 'Europe/Amsterdam'; ALTER DATABASE postgres SET datestyle = 'SQL, DMY'",
        )
        .await;
    let mut types = Vec::new();
    for (names, values) in VALUES.lines().filter_map(|line| line.trim().split_once(" = ")) {
        for name in names.split(", ") {
            let vector = name.ends_with("vector") && name != "tsvector";
            types.push(KeyType::new(
                name,
                (if vector { "1" } else { values }).split("; ").map(quoted),
            ));
        }
    }
    for (name, max_exponent) in [("float4", 35), ("float8", 300)] {
        let odd = ["NaN", "-Infinity", "-0"].map(String::from);
        types.push(KeyType::new(
            name,
            floats(&mut random, max_exponent).into_iter().chain(odd).map(quoted),
        ));
    }
    for name in ["text", "varchar(9)", "bpchar(9)", "name", "citext"] {
        types.push(KeyType::new(
            name,
            texts(&mut random, 12).into_iter().chain(["NULL".into()]).map(quoted),
        ));
    }

    // The rest are for the server's own use, and refuse every value.
    let offered = "SELECT typname FROM pg_type WHERE typtype IN ('b', 'r', 'm') AND typcategory NOT IN ('A', 'Z')
        AND typname NOT IN ('gtsvector', 'ghstore', 'ltree_gist', 'intbig_gkey')";
    for name in postgres.run(offered).await {
        let is_tested = |it: &KeyType| it.sql.split('(').next().unwrap().trim_matches('"') == name;
        assert!(types.iter().any(is_tested), "{name} has no values to test");
    }
    let database = Database::Postgres(postgres);
    let outcome = assert_rule(&database, &types, &["rest"]).await;
    assert_eq!(outcome.refused, Vec::from_iter(REFUSED.split_whitespace()));

    let outcome = assert_rule(&database, &types[..6], &["rest", "decimal", "int"]).await;
    assert_eq!(outcome.filtered.len(), 12);
    types.retain(|key_type| !REFUSED.split_whitespace().any(|name| name == key_type.sql));
    assert_rule_in_pairs(&database, &types).await;
}

#[tokio::test]
async fn every_collation_gives_each_row_under_its_own_key() {
    let (postgres, mut random) = (Postgres::start().await, Rng::with_seed(SEED));
    let mut collations = Vec::new();
    for strength in ["level1", "level2", "level1-kc-true", "level3-ka-shifted", "identic-kn-true"] {
        let rules =
            format!("provider = icu, locale = 'und-u-ks-{strength}', deterministic = false");
        postgres.run(&format!("CREATE COLLATION \"{strength}\" ({rules})")).await;
        collations.push(strength.to_owned());
    }
    // The hundreds that come with the server are deterministic: they differ in order, and agree on
    // what is equal. So some of them stand for the rest.
    let given = "SELECT collname FROM pg_collation WHERE collisdeterministic AND collencoding IN (-1, 6) ORDER BY 1";
    collations.extend(random.choose_multiple(postgres.run(given).await, 30));
    let types = collations.iter().map(|name| {
        KeyType::new(
            &format!("text COLLATE \"{name}\""),
            texts(&mut random, 8).into_iter().map(quoted),
        )
    });
    let types = Vec::from_iter(types);
    let outcome = assert_rule(&Database::Postgres(postgres), &types, &["rest"]).await;
    assert_eq!((outcome.refused.len(), outcome.filtered.len()), (0, 30));
}
