//! A bound address, on TCP or a Unix socket.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::sleep;
use tokio_util::either::Either;

#[cfg(unix)]
use super::unix_socket::UnixSocket;
use crate::config::{ListenAddress, ServerSettings};

const BACKLOG: u32 = 4096;
/// A client whose host has died says nothing, and would otherwise stay connected for good.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
/// The most unsent bytes that the kernel takes. By default it takes megabytes, and asks for more only
/// when a third of them have gone, so a client that reads slowly would seem to have stalled.
#[cfg(target_os = "linux")]
const MAX_UNSENT_IN_KERNEL: u32 = 256 << 10;

#[cfg(unix)]
pub(super) type Socket = Either<TcpStream, tokio::net::UnixStream>;
#[cfg(not(unix))]
pub(super) type Socket = Either<TcpStream, TcpStream>;

pub(super) enum Listener {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(UnixSocket),
}

impl Listener {
    /// Binds `listen`. Also gives the address that it got, which differs for port 0.
    pub async fn for_resp(settings: &ServerSettings) -> Result<(Self, ListenAddress)> {
        match &settings.listen {
            ListenAddress::Tcp(address) => {
                let (listener, bound) = Self::tcp(*address, "listen")?;
                Ok((listener, ListenAddress::Tcp(bound)))
            }
            #[cfg(unix)]
            address @ ListenAddress::Unix(path) => {
                let socket = UnixSocket::bind(path, settings.socket_mode, BACKLOG).await;
                let socket = socket.with_context(|| format!("can't listen on {address}"))?;
                Ok((Self::Unix(socket), address.clone()))
            }
            #[cfg(not(unix))]
            ListenAddress::Unix(_) => {
                anyhow::bail!(
                    "this system has no Unix sockets; set `listen` to an address and a port"
                )
            }
        }
    }

    /// Binds `http`. Also gives the address that it got.
    pub fn for_http(settings: &ServerSettings) -> Result<(Self, SocketAddr)> {
        Self::tcp(settings.http, "http")
    }

    fn tcp(address: SocketAddr, setting: &str) -> Result<(Self, SocketAddr)> {
        let listen = || -> io::Result<_> {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            // On Windows this would let another program take the port.
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            let bound = socket.local_addr()?;
            Ok((Self::Tcp(socket.listen(BACKLOG)?), bound))
        };
        listen().with_context(|| {
            format!("can't listen on {address}; free that address, or set `{setting}` to another")
        })
    }

    /// The next client. An error is logged and waited out, as when the process has run out of files.
    pub async fn accept(&self) -> Socket {
        loop {
            match self.try_accept().await {
                Ok(socket) => return socket,
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset
                    ) => {}
                Err(error) => {
                    tracing::warn!("can't accept a connection: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn try_accept(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => {
                let (socket, _) = listener.accept().await?;
                // These fail only for a client that has already gone, which the first read will show.
                let _ = socket.set_nodelay(true);
                let _ = SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE);
                #[cfg(target_os = "linux")]
                let _ = SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_IN_KERNEL);
                Ok(Either::Left(socket))
            }
            #[cfg(unix)]
            Self::Unix(socket) => Ok(Either::Right(socket.listener.accept().await?.0)),
        }
    }
}
