//! Ports that no other test, in this process or another, will be given.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

/// Below the ports that the kernel gives to outgoing connections, and so are their bus ports.
const PORTS: Range<u16> = 12_000..22_000;
/// Redis Cluster also listens this far above its port.
const BUS_OFFSET: u16 = 10_000;
const BLOCK_LEN: u16 = 25;

/// A process owns a block of TCP ports by holding the UDP port at its start, until it exits.
struct Blocks {
    claims: Vec<UdpSocket>,
    unused: Range<u16>,
}

static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks { claims: Vec::new(), unused: 0..0 });

/// A loopback TCP port that stays ours, so a server can be restarted on it.
pub fn free_port() -> u16 {
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut blocks = BLOCKS.lock().unwrap();
    loop {
        if let Some(port) = blocks.unused.find(|&port| is_free(port) && is_free(port + BUS_OFFSET))
        {
            return port;
        }
        let (start, claim) = PORTS
            .step_by(BLOCK_LEN.into())
            .find_map(|start| Some((start, UdpSocket::bind((Ipv4Addr::LOCALHOST, start)).ok()?)))
            .expect("every test port is taken");
        blocks.claims.push(claim);
        blocks.unused = start..start + BLOCK_LEN;
    }
}
