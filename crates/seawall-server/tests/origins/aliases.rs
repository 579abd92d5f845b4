//! Keys that find a row whose own key is another.

use seawall_testkit::{Redis, eventually};

use crate::support::{Database, Served, Sqlite, config, init, on, serve};

on!([sqlite, postgres, mariadb, mysql] { a_del_of_a_row_s_own_key_reaches_its_aliases_in_every_server });

const USERS: &str = "key = 'user:{name}'\ntable = 'users'\ncolumns = ['age']";

fn age(years: u32) -> String {
    format!(r#"{{"age":{years}}}"#)
}

fn users() -> Sqlite {
    Sqlite::new(
        "CREATE TABLE users (name text COLLATE NOCASE, age integer); INSERT INTO users VALUES ('Alice', 1)",
    )
}

async fn a_del_of_a_row_s_own_key_reaches_its_aliases_in_every_server(database: Database) {
    let text = match database {
        Database::MySql(_) => "varchar(20) COLLATE utf8mb4_general_ci",
        _ => database.caseless_text().await,
    };
    database
        .run(&format!(
            "CREATE TABLE users (name {text} PRIMARY KEY, age integer); INSERT INTO users VALUES ('José', 1), ('Alice', 1);
             CREATE TABLE days (day date PRIMARY KEY, age integer); INSERT INTO days VALUES ('2024-02-09', 1)"
        ))
        .await;
    let mut aliases = vec![("users:josé", "users:José"), ("users:ALICE", "users:Alice")];
    if !matches!(database, Database::Sqlite(_)) {
        aliases.push(("days:2024-2-9", "days:2024-02-09"));
    }
    if matches!(database, Database::MySql(_)) {
        aliases.extend([("users:jose", "users:José"), ("users:alice ", "users:Alice")]);
    }
    let (redis, config) = (Redis::start().await, init(&database.url()).await);
    let (writer, reader) = (Served::on(&redis, &config).await, Served::on(&redis, &config).await);
    for (alias, own) in &aliases {
        let row = reader.get(alias).await;
        assert!(row.ends_with(r#""age":1}"#), "{alias}: {row:?}");
        assert_eq!([writer.get(alias).await, writer.get(own).await], [&*row, &*row]);
    }

    database.run("UPDATE users SET age = 2; UPDATE days SET age = 2").await;
    for (alias, own) in aliases {
        writer.del(own).await;
        assert!(writer.get(alias).await.ends_with(r#""age":2}"#), "{alias}");
        eventually(alias, async || reader.get(alias).await.ends_with(r#""age":2}"#)).await;
    }
}

#[tokio::test]
async fn an_alias_is_cached_and_leaves_a_current_own_entry_alone() {
    let users = users();
    for options in ["", "local = false", "consistency = 'strict'", "tags = ['u:{name}']"] {
        let served = serve(&users.url(), &[&format!("{USERS}\n{options}")]).await;
        for key in ["user:Alice", "user:alice", "user:ALICE"].repeat(3) {
            assert_eq!(served.get(key).await, age(1));
        }
        assert_eq!(served.route(0).cache.stats().loads, 3, "{options}");
    }
}

#[tokio::test]
async fn a_del_of_an_alias_holds_although_the_own_key_has_an_older_entry() {
    let users = users();
    let served = serve(&users.url(), &[USERS]).await;
    assert_eq!(served.get_together(&["user:alice", "user:Alice"]).await, [age(1), age(1)]);
    users.run("UPDATE users SET age = 2");
    served.del("user:alice").await;
    assert_eq!(served.get("user:alice").await, age(2));
    assert_eq!(served.get("user:Alice").await, age(2));
}

#[tokio::test]
async fn an_alias_follows_a_row_that_is_respelled_and_then_deleted() {
    let users = users();
    let served = serve(&users.url(), &[USERS]).await;
    let keys = ["user:ALICE", "user:alice", "user:Alice"];
    assert_eq!(served.get_together(&keys).await, [age(1), age(1), age(1)]);

    // The two spellings swap their parts, and only the old own key is invalidated.
    users.run("UPDATE users SET name = 'alice', age = 2");
    served.del("user:Alice").await;
    for key in keys {
        assert_eq!(served.get(key).await, age(2), "{key}");
    }
    users.run("DELETE FROM users");
    served.del("user:alice").await;
    assert_eq!(served.get_together(&keys).await, ["absent"; 3]);
}

#[tokio::test]
async fn with_many_the_own_key_of_any_row_reaches_them_all() {
    let users = users();
    users.run("INSERT INTO users VALUES ('ALICE', 10)");
    for options in ["", "local = false"] {
        let route = format!("{USERS}\nmany = true\norder_by = 'age'\n{options}");
        let served = serve(&users.url(), &[&route]).await;
        let keys = ["user:alice", "user:Alice", "user:ALICE"];
        for (years, own) in [(2, "Alice"), (3, "ALICE")] {
            served.get_together(&keys).await;
            users.run(&format!("UPDATE users SET age = {years} WHERE age < 10"));
            served.del(&format!("user:{own}")).await;
            for key in keys {
                assert_eq!(served.get(key).await, format!("[{},{}]", age(years), age(10)), "{key}");
            }
            let loads = served.route(0).cache.stats().loads;
            served.get_together(&keys).await;
            assert_eq!(served.route(0).cache.stats().loads, loads);
        }
    }
}

#[tokio::test]
async fn a_row_that_differs_at_each_load_is_still_cached_under_its_alias() {
    let users = users();
    users.run("CREATE VIEW v AS SELECT name, random() AS luck FROM users");
    let served = serve(&users.url(), &["key = 'user:{name}'\ntable = 'v'"]).await;
    let first = served.get("user:alice").await;
    for key in ["user:alice", "user:Alice", "user:alice"] {
        assert_eq!(served.get(key).await, first);
    }
}

#[tokio::test]
async fn an_alias_s_entry_is_the_row_s_json_to_a_reader_that_knows_no_aliases() {
    let users = users();
    let served = Served::start(&config(&users.url(), &[USERS])).await;
    served.get("user:alice").await;
    let library = served.wall.cache::<String, serde_json::Value>("user");
    let library = library.ttl(std::time::Duration::from_secs(60)).build().unwrap();
    assert_eq!(library.get("alice").await.unwrap().unwrap().to_string(), age(1));
    // The server's shortcut for local hits must not hand that entry out.
    assert_eq!(served.route(0).try_inspect("user:alice", |_| ()), None);
    let mut leased = served.route(0).cache.lease("user:alice", None).await.unwrap();
    leased.value = served.route(0).answer("user:alice", leased.value).await.unwrap();
    assert_eq!(*leased.value.unwrap(), age(1).into_bytes());
}
