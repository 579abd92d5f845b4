//! A server that stops answering, while another takes its place.

use std::time::Duration;

use seawall_testkit::{Balancer, HttpOrigin, Link, Postgres, eventually, free_port};

use crate::support::{Database, on, serve};

on!([postgres, mariadb, mysql] { silent_connections_fail_no_load });

async fn silent_connections_fail_no_load(database: Database) {
    let (port, query) = match &database {
        Database::MySql(server) => (server.port(), "SELECT sleep(0.1) + {n} AS n"),
        Database::Postgres(server) => (server.port(), "SELECT {n}::int AS n FROM pg_sleep(0.1)"),
        _ => unreachable!(),
    };
    let old = Link::to(port).await;
    let balancer = Balancer::to(&[old.port()]).await;
    let url = database.url().replace(&port.to_string(), &balancer.port().to_string());
    let served = serve(&url, &[&format!("key = 'n:{{n:int}}'\nquery = '{query}'")]).await;
    served.get_together(&["n:1", "n:2", "n:3", "n:4", "n:5", "n:6"]).await;

    old.silence();
    balancer.switch_to(&[port]);
    // A connection that answered a moment ago is trusted.
    tokio::time::sleep(Duration::from_millis(300)).await;
    for n in 10..16 {
        assert_eq!(served.get(&format!("n:{n}")).await, format!(r#"{{"n":{n}}}"#));
    }
}

#[tokio::test]
async fn a_service_s_silent_connections_fail_one_load_between_them() {
    let origin = HttpOrigin::start().await;
    let old = Link::to(origin.port()).await;
    let balancer = Balancer::to(&[old.port()]).await;
    // The caller waits until the load has timed out, which is what drops the other connections.
    let route = "key = 'n:{n}'\npath = '/{n}'\ntimeout = '2s'\nwait = '9s'";
    let served = serve(&format!("http://127.0.0.1:{}", balancer.port()), &[route]).await;
    origin.close_gate();
    tokio::join!(served.get_together(&["n:1", "n:2", "n:3"]), async {
        eventually("each has a connection", async || origin.running() == 3).await;
        origin.open_gate();
    });

    old.silence();
    balancer.switch_to(&[origin.port()]);
    served.failure("n:4").await;
    assert_eq!(served.get("n:5").await, "absent");
}

#[tokio::test]
async fn the_first_host_that_answers_in_the_right_role_is_used() {
    let (primary, mut standby) = tokio::join!(Postgres::start(), Postgres::start());
    standby.become_standby().await;
    let silent = Link::to(primary.port()).await;
    silent.silence();
    let (first, second, silent, closed) =
        (primary.port(), standby.port(), silent.port(), free_port());
    for (ports, role, expected) in [
        (&[first, second][..], "any", first),
        (&[silent, closed, second], "any", second),
        (&[second, first], "primary", first),
        (&[second, first], "read-write", first),
        (&[first, second], "standby", second),
        (&[first, second], "read-only", second),
        (&[first, second], "prefer-standby", second),
        (&[closed, first], "prefer-standby", first),
    ] {
        let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let url = format!(
            "postgres://postgres:sesame@{}/postgres?target_session_attrs={role}",
            hosts.join(",")
        );
        let served = serve(&url, &["key = 'port'\nquery = 'SELECT inet_server_port() AS n'"]).await;
        assert_eq!(served.get("port").await, format!(r#"{{"n":{expected}}}"#), "{role}");
    }
}
