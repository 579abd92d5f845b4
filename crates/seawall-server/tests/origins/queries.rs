//! A `query` answers the question that its key asks, also where the key doesn't fit the column.

use crate::support::{Database, assert_has, on, serve};

on!([sqlite, postgres, mariadb, mysql] {
    a_key_of_another_type_gets_no_other_key_s_row,
    a_bound_that_the_column_cannot_hold_is_still_a_bound,
});

mod on_a_server {
    use super::*;

    on!([postgres, mariadb, mysql] { a_key_that_cannot_be_compared_fails_and_is_not_absent });
}

/// A placeholder, SQL that has it, and keys with their answers.
type Case<'a> = (&'a str, &'a str, &'a [(&'a str, &'a str)]);

async fn assert_answers(database: &Database, cases: &[Case<'_>]) {
    for (placeholder, sql, answers) in cases {
        let route = format!("key = 'k:{placeholder}'\nquery = \"{sql}\"");
        let served = serve(&database.url(), &[&route]).await;
        for (key, answer) in *answers {
            assert_eq!(served.get(&format!("k:{key}")).await, *answer, "{sql} with {key}");
        }
    }
}

async fn a_key_of_another_type_gets_no_other_key_s_row(database: Database) {
    database
        .run(
            "CREATE TABLE t (id integer PRIMARY KEY, code varchar(20), day date);
             INSERT INTO t VALUES (42, 'admin', '2024-02-29'), (0, '07', NULL), (1, '7', NULL),
                 (2, '9007199254740992', NULL), (3, '42abc', NULL)",
        )
        .await;
    let id = |id: u32| format!(r#"{{"id":{id}}}"#);
    let codes = [("0", "absent"), ("7", &*id(1)), ("9007199254740993", "absent")];
    let ids = [("42abc", "absent"), ("", "absent"), ("41.6", "absent"), ("42", &*id(42))];
    let either = [("42abc", &*id(3)), ("admin", &*id(42)), ("2", &*id(2)), ("x", "absent")];
    let days = [("2024-02-29abc", "absent"), ("x", "absent"), ("2024-02-29", &*id(42))];
    let cases: &[Case] = &[
        ("{x:int}", "SELECT id FROM t WHERE code = {x}", &codes),
        ("{x:int}", "SELECT id FROM t WHERE code IN ({x}, 'none')", &codes),
        ("{x}", "SELECT id FROM t WHERE id = {x}", &ids),
        ("{x}", "SELECT id FROM t WHERE {x} = id AND code <> ''", &ids),
        ("{x}", "SELECT id FROM t WHERE id = {x} OR code = {x}", &either),
        ("{x}", "SELECT id FROM t WHERE day = {x}", &days),
        ("{x}", "SELECT count(*) AS id FROM t WHERE id = {x}", &[("42abc", &id(0))]),
        ("{x:decimal}", "SELECT count(*) AS id FROM t WHERE id = {x}", &[("41.6", &id(0))]),
    ];
    assert_answers(&database, cases).await;

    if let Database::MySql(_) = database {
        let json = r#"SELECT id FROM t WHERE json_extract(json_object('n', id), '$.n') = {x}"#;
        assert_answers(&database, &[("{x:int}", json, &[("42", &id(42))])]).await;
    }
}

async fn a_bound_that_the_column_cannot_hold_is_still_a_bound(database: Database) {
    database.add_items().await;
    let id = |id: u32| format!(r#"{{"id":{id}}}"#);
    let huge = "9".repeat(25);
    let cases: &[Case] = &[
        (
            "{x:decimal}",
            "SELECT count(*) AS id FROM items WHERE id <= {x}",
            &[("15.5", &id(15)), ("15", &id(15)), ("-0.5", &id(0))],
        ),
        (
            "{x:int}",
            "SELECT id FROM items WHERE id < {x} ORDER BY id DESC LIMIT 1",
            &[("9999999999", &id(2000)), (&huge, &id(2000)), ("-9999999999", "absent")],
        ),
        (
            "{x:int}",
            "SELECT count(*) AS id FROM items WHERE id <> {x}",
            &[("9999999999", &id(2000))],
        ),
        (
            "{x:int}",
            "SELECT count(*) AS id FROM items WHERE id = {x} OR id BETWEEN 1999 AND {x}",
            &[("9999999999", &id(2))],
        ),
    ];
    assert_answers(&database, cases).await;
}

async fn a_key_that_cannot_be_compared_fails_and_is_not_absent(database: Database) {
    database.add_items().await;
    for condition in ["id < {x}", "NOT (id = {x})"] {
        let route =
            format!("key = 'k:{{x}}'\nquery = 'SELECT max(id) AS id FROM items WHERE {condition}'");
        let served = serve(&database.url(), &[&route]).await;
        // More than would open the breaker, if they counted.
        for number in 0..20 {
            assert_has(&served.failure(&format!("k:{number}abc")).await, &["cast the placeholder"]);
        }
        assert_eq!(served.get("k:2000").await, r#"{"id":1999}"#);
    }
}
