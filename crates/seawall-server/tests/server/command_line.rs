//! The help, the errors at start-up, and the demo.

use std::process::Command;

use seawall_testkit::Process;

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
