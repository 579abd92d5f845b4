//! Ports that no other test, in this process or another, will be given.

use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

use tokio::net::TcpSocket;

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

/// It doesn't listen: a child that another thread is starting would keep that socket open for a
/// moment, and be taken for the server that is given the port.
fn is_free(port: u16) -> bool {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, port).into()).is_ok()
}

/// A loopback TCP port that stays ours, so a server can be restarted on it.
pub fn free_port() -> u16 {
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
