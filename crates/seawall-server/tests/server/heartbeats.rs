//! `SW.HEARTBEAT`, by which a client with a short time-out waits for a long load.

use crate::support::*;

const BEAT: &str = "*0\r\n";

#[tokio::test]
async fn heartbeats_come_until_the_reply_and_never_after_it() {
    let server = serve(CATCH_ALL).await;
    let (mut loader, mut waiter) = (Client::of(&server).await, Client::of(&server).await);
    let lease = loader.ask("SW.LEASE key").await;
    let token = lease.lines().last().unwrap();

    assert_eq!(waiter.ask("SW.HEARTBEAT 5 SW.LEASE key").await, BEAT);
    assert_eq!(waiter.ask("SW.CONTINUE").await, BEAT);
    assert_eq!(loader.ask(&format!("SW.FILL key {token} value")).await, ONE);
    let mut reply = waiter.ask("SW.CONTINUE").await;
    while reply == BEAT {
        reply = waiter.ask("SW.CONTINUE").await;
    }
    assert_eq!(reply, format!("*2\r\n{}{NIL}", bulk("value")));
    assert_eq!(waiter.ask("SW.HEARTBEAT 60000 GET key").await, bulk("value"));
}

#[tokio::test]
async fn a_heartbeat_is_refused_where_it_would_break_a_reply() {
    let server = serve(CATCH_ALL).await;
    let mut client = Client::of(&server).await;
    for command in ["0 PING", "5", "5 SW.HEARTBEAT 5 PING", "5 SW.CONTINUE", "5 MULTI", "5 QUIT"] {
        assert_starts(&client.ask(&format!("SW.HEARTBEAT {command}")).await, "-ERR");
    }
    for command in ["SW.HEARTBEAT 5 PING", "SW.CONTINUE"] {
        assert_eq!(client.ask("MULTI").await, OK);
        assert_starts(&client.ask(command).await, "-ERR");
        assert_starts(&client.ask("EXEC").await, "-EXECABORT");
    }
}
