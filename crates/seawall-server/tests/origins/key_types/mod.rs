//! The rule for `table` routes, over every type and collation that each database offers: a row is
//! found under the key that its own JSON spells, alone, in a batch and with a filter. Otherwise the
//! route is refused.

mod mysql;
mod postgres;
mod sqlite;

use fastrand::Rng;
use seawall_server::routes::Resolved;

use crate::support::{Database, Served, config, serve};

const SEED: u64 = 1;
const COLUMNS_IN_TABLE: usize = 40;

/// A column's type, and SQL for some of its values.
struct KeyType {
    sql: String,
    values: Vec<String>,
}

impl KeyType {
    fn new(sql: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        Self { sql: sql.to_owned(), values: values.into_iter().map(|it| it.to_string()).collect() }
    }
}

/// Short texts of the letters on which collations, character sets and quoting go wrong.
fn texts(random: &mut Rng, count: usize) -> Vec<String> {
    let letters =
        Vec::from_iter("aAhHcCkKiIıİßẞéÉe\u{301}šŠσςΣжЖⅦⅶ型あ😀01 ?:,{}\\'\"%_\t".chars());
    let mut text = || (0..random.usize(0..5)).map(|_| random.choice(&letters).unwrap()).collect();
    (0..count).map(|_| text()).collect()
}

/// Floats of every size, as SQL.
fn floats(random: &mut Rng, max_exponent: i32) -> Vec<String> {
    let mut float =
        || format!("{}e{}", random.f64() - 0.5, random.i32(-max_exponent..max_exponent));
    (0..8).map(|_| float()).chain(["0e0", "3e0", "1e-1"].map(String::from)).collect()
}

/// The column `name` of a row's JSON as text: a string without its quotes, or a number's digits.
fn spelled(json: &str, name: &str) -> Option<String> {
    let (_, value) = json.split_once(&format!("\"{name}\":")).unwrap();
    match serde_json::Deserializer::from_str(value).into_iter::<String>().next() {
        Some(Ok(text)) => Some(text),
        _ => value.split([',', '}']).next().filter(|value| *value != "null").map(String::from),
    }
}

/// What became of the routes of some types.
#[derive(Default)]
struct Outcome {
    refused: Vec<String>,
    filtered: Vec<String>,
}

/// Tests the rule for each type, under each of `placeholders` that takes the row's JSON. A type is
/// `refused` if its route with the first of them is.
async fn assert_rule(database: &Database, types: &[KeyType], placeholders: &[&str]) -> Outcome {
    let (mut outcome, mut misses) = (Outcome::default(), Vec::new());
    for types in types.chunks(COLUMNS_IN_TABLE) {
        let rows = fill_table(database, types).await;
        for (turn, placeholder) in placeholders.iter().enumerate() {
            let routes = Routes::start(database, types.len(), placeholder, "").await;
            let filtered = Routes::start(database, types.len(), placeholder, "filter = true").await;
            for (column, KeyType { sql, .. }) in types.iter().enumerate() {
                if routes.is_refused(column) {
                    outcome.refused.extend((turn == 0).then(|| sql.clone()));
                    continue;
                }
                let keys = rows.iter().enumerate().filter_map(|(number, row)| {
                    Some((number, format!("k{column}:{}", spelled(row, &format!("k{column}"))?)))
                });
                let keys = Vec::from_iter(keys.filter(|(_, key)| turn == 0 || routes.takes(key)));
                assert!(turn > 0 || !keys.is_empty(), "{sql} has no values");
                let mut missed = routes.missed_together(&keys).await;
                routes.0.route(column).cache.clear().await.unwrap();
                for key in keys.chunks(1) {
                    missed.extend(routes.missed_together(key).await);
                }
                if !filtered.is_refused(column) {
                    filtered.0.await_filter(column).await;
                    for (_, key) in &keys {
                        missed.extend(
                            filtered.is_rejected(key).await.then(|| format!("{key} is filtered")),
                        );
                    }
                    outcome.filtered.push(sql.clone());
                }
                misses
                    .extend(missed.first().map(|miss| format!("{sql} as `{placeholder}`: {miss}")));
            }
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
    outcome
}

/// A key of two columns takes another query, on a table and on a view.
async fn assert_rule_in_pairs(database: &Database, types: &[KeyType]) {
    for types in types.chunks(COLUMNS_IN_TABLE) {
        let rows = fill_table(database, types).await;
        database.run("CREATE VIEW v AS SELECT * FROM t").await;
        for (column, KeyType { sql, .. }) in types.iter().enumerate() {
            let routes = ["t", "v"].map(|table| {
                format!("key = '{table}:{{k{column}:rest}}:{{n:int}}'\ntable = '{table}'\ncolumns = ['n']")
            });
            let routes =
                Routes(serve(&database.url(), &routes.each_ref().map(String::as_str)).await);
            let keys = rows.iter().enumerate().flat_map(|(number, row)| {
                let cell = spelled(row, &format!("k{column}"));
                cell.into_iter().flat_map(move |cell| {
                    ["t", "v"].map(|table| (number, format!("{table}:{cell}:{number}")))
                })
            });
            assert_eq!(routes.missed_together(&Vec::from_iter(keys)).await, [""; 0], "{sql}");
        }
        database.run("DROP VIEW v").await;
    }
}

/// Makes the table `t`, with a column of each type and the rows' numbers in `n`. Gives their JSON.
async fn fill_table(database: &Database, types: &[KeyType]) -> Vec<String> {
    let columns =
        types.iter().enumerate().map(|(at, key_type)| format!(", k{at} {}", key_type.sql));
    let count = types.iter().map(|key_type| key_type.values.len()).max().unwrap();
    let rows = Vec::from_iter((0..count).map(|number| {
        let cells =
            types.iter().map(|key_type| key_type.values.get(number).map_or("NULL", |it| it));
        format!("({number}, {})", Vec::from_iter(cells).join(", "))
    }));
    // MySQL then stores zero dates, and `?` for what a character set lacks.
    let lax = if let Database::MySql(_) = database {
        "SET sql_mode = 'ALLOW_INVALID_DATES';"
    } else {
        ""
    };
    let (columns, rows) = (String::from_iter(columns), rows.join(", "));
    database
        .run(&format!("{lax} DROP TABLE IF EXISTS t; CREATE TABLE t (n integer{columns})"))
        .await;
    // An index is another way for the database to compare, so every other column gets one.
    for (at, _) in
        types.iter().enumerate().filter(|(_, key_type)| can_be_indexed(database, key_type))
    {
        if at % 2 == 0 {
            database.run(&format!("CREATE INDEX t{at} ON t (k{at})")).await;
        }
    }
    database.run(&format!("{lax} INSERT INTO t VALUES {rows}")).await;
    let served = Served::start(&config(&database.url(), &["key = 't:{n:int}'\ntable = 't'"])).await;
    let keys = Vec::from_iter((0..count).map(|number| format!("t:{number}")));
    served.get_together(&Vec::from_iter(keys.iter().map(String::as_str))).await
}

fn can_be_indexed(database: &Database, key_type: &KeyType) -> bool {
    let has = |words: &[&str]| words.iter().any(|word| key_type.sql.contains(word));
    match database {
        Database::MySql(_) => !has(&["text", "blob", "json", "point", "COLLATE"]),
        Database::Sqlite(_) => true,
        _ => false,
    }
}

/// A route for each column of `t`, which gives the numbers of the rows that a key finds.
struct Routes(Served);

impl Routes {
    async fn start(database: &Database, columns: usize, placeholder: &str, options: &str) -> Self {
        let routes = (0..columns).map(|at| {
            format!("key = 'k{at}:{{k{at}:{placeholder}}}'\ntable = 't'\ncolumns = ['n']\nmany = true\n{options}")
        });
        // With a route that works, the others are refused one by one.
        let routes = Vec::from_iter(routes.chain(["key = 'works'".to_owned()]));
        let routes = Vec::from_iter(routes.iter().map(String::as_str));
        Self(Served::start(&config(&database.url(), &routes)).await)
    }

    fn is_refused(&self, column: usize) -> bool {
        self.0.routes.broken().contains(&format!("r{column}"))
    }

    fn takes(&self, key: &str) -> bool {
        matches!(self.0.routes.resolve(key.as_bytes()), Resolved::Key(..))
    }

    async fn is_rejected(&self, key: &str) -> bool {
        let Resolved::Key(route, key) = self.0.routes.resolve(key.as_bytes()) else {
            return true;
        };
        route.cache.explain(&*key).await.unwrap().rejected_by_filter
    }

    /// Those of `keys` that don't give the row with their number, when they are read at once.
    async fn missed_together(&self, keys: &[(usize, String)]) -> Vec<String> {
        let reads = keys.iter().map(async |(number, key)| match self.0.try_get(key).await {
            Ok(Some(rows)) if rows.contains(&format!(r#"{{"n":{number}}}"#)) => None,
            answer => Some(format!("{key:?}, one of {}, gave {answer:?}", keys.len())),
        });
        futures_util::future::join_all(reads).await.into_iter().flatten().collect()
    }
}
