//! The help, the errors at start-up, and the demo.

use std::process::Command;

use seawall_testkit::{Process, eventually, free_port};

use crate::support::*;

#[tokio::test]
async fn the_help_says_what_to_do_first() {
    for (flags, succeeds) in [(&["--help"][..], true), (&[], false)] {
        let (succeeded, help) = try_run(Command::new(BINARY).args(flags)).await;
        assert_eq!(succeeded, succeeds);
        assert_has(&help, "seawall serve seawall.toml");
        assert!(!help.contains('\x1b'));
    }
}

#[tokio::test]
async fn a_failed_start_names_the_cause_and_the_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("seawall.toml");
    let failure = async || {
        let (succeeded, output) = try_run(Command::new(BINARY).arg("serve").arg(&file)).await;
        assert!(!succeeded);
        output
    };
    assert_has(&failure().await, "seawall init");

    std::fs::write(&file, "").unwrap();
    assert_has(&failure().await, "no [route.NAME], so there is nothing to serve; `seawall init");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    std::fs::write(&file, format!("listen = \"127.0.0.1:0\"\nhttp = \"{address}\"\n{OWN}"))
        .unwrap();
    assert_has(
        &failure().await,
        &format!("error: can't listen on {address}; free that address, or set `http` to another"),
    );
}

#[tokio::test]
async fn only_a_level_in_rust_log_quiets_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("seawall.toml");
    for (setting, is_shown) in [
        ("myapp=debug", true),
        ("info ", true),
        ("info\r", true),
        (" ", true),
        ("myapp=debug, info,", true),
        ("warn", false),
        ("myapp=debug, WARN\r", false),
        ("seawall=warn", false),
    ] {
        let port = free_port();
        let config = format!("listen = '127.0.0.1:{port}'\nhttp = '127.0.0.1:0'\n{OWN}");
        std::fs::write(&file, config).unwrap();
        let mut server =
            Process::spawn(Command::new(BINARY).arg("serve").arg(&file).env("RUST_LOG", setting));
        server.await_port(port).await;
        assert_eq!(Client::try_at(port).await.unwrap().ask("PING").await, "+PONG\r\n");
        server.signal("TERM");
        eventually("the server has exited", async || server.exit_status().is_some()).await;
        assert_eq!(server.output().contains("stopped"), is_shown, "{setting:?}");
    }
}

#[tokio::test]
async fn a_fatal_error_is_shown_whatever_rust_log_says() {
    let folder = tempfile::tempdir().unwrap();
    for (setting, cause) in [
        ("off", "seawall init"),
        ("myapp=debug", "seawall init"),
        ("warning", "RUST_LOG has \"warning\", which is no level"),
        ("info,verbose", "RUST_LOG has \"verbose\", which is no level"),
        ("seawall=loud", "can't read RUST_LOG"),
    ] {
        let failure = async |format| {
            let mut command = Command::new(BINARY);
            command.args(["--log-format", format, "serve"]).arg(folder.path().join("missing.toml"));
            let (succeeded, output) = try_run(command.env("RUST_LOG", setting)).await;
            assert!(!succeeded);
            output
        };
        let line: serde_json::Value = serde_json::from_str(&failure("json").await).expect(setting);
        assert_eq!(line["level"], "ERROR");
        assert_has(line["message"].as_str().unwrap(), cause);
        assert_has(&failure("text").await, cause);
    }
}

#[tokio::test]
async fn the_demo_counts_far_fewer_queries_for_seawall_and_leaves_no_files() {
    let folder = tempfile::Builder::new().prefix("with spaces é").tempdir().unwrap();
    let output = run(Command::new(BINARY).arg("demo").env("TMPDIR", folder.path())).await;
    let row = |flood: &str| -> [u64; 3] {
        let line = output.lines().find(|line| line.starts_with(flood)).unwrap().replace(',', "");
        let words: Vec<_> = line.split_whitespace().collect();
        words.last_chunk().unwrap().map(|figure: &str| figure.parse().unwrap())
    };
    assert!(matches!(row("Penetration"), [20_000, 20_000, ..=200]), "{output}");
    assert!(matches!(row("Stampede"), [200, 2..=200, 1]), "{output}");
    assert!(matches!(row("Avalanche"), [10_000, 10_000, 1..=2_500]), "{output}");
    assert!(matches!(row("Hot key"), [100_000, 101..=100_000, 1..=101]), "{output}");
    assert_has(&output, "Seawall found the hot key: product:");
    assert_has(output.split_once("UPDATE products").unwrap().1, r#""price_cents":999}"#);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn on_a_terminal_the_demo_stays_up_even_when_its_ports_are_taken() {
    // If this fails, something else has the port, which serves as well.
    let _taken = [6479, 6480].map(|port| std::net::TcpListener::bind(("127.0.0.1", port)));
    let in_terminal = "import os, pty, sys\n\
                       child, terminal = pty.fork()\n\
                       if child == 0: os.execv(sys.argv[1], sys.argv[1:])\n\
                       while True: os.write(1, os.read(terminal, 4096))";
    let mut demo =
        Process::spawn(Command::new("python3").args(["-c", in_terminal, BINARY, "demo"]));
    await_program(&mut demo, |demo| demo.output().contains("Press Enter")).await;
    let output = demo.output();
    let port =
        output.split_once("redis-cli -p ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    assert_ne!(port, 6479);
    assert_has(
        &Client::try_at(port).await.unwrap().ask("GET product:42").await,
        r#"{"id":42,"name":"#,
    );
}
