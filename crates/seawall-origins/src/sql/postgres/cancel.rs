//! Asks PostgreSQL to cancel a query, and waits for it to hang up, as libpq does.
//!
//! The client's own `cancel_query` hangs up first. PgBouncer 1.18 then drops the request, or
//! crashes.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_postgres::CancelToken;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::connect::Peer;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// The token holds a secret, so a balancer's other servers ignore the request.
pub(super) async fn cancel(
    token: &CancelToken,
    peer: &Peer,
    tls: &MakeRustlsConnect,
) -> io::Result<()> {
    match peer {
        Peer::Tcp { name, address } => {
            let socket = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address));
            send(token, socket.await??, name, tls).await
        }
        #[cfg(unix)]
        Peer::Socket(path) => {
            send(token, tokio::net::UnixStream::connect(path).await?, "", tls).await
        }
        #[cfg(not(unix))]
        Peer::Socket(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

async fn send<S: Socket>(
    token: &CancelToken,
    socket: S,
    host: &str,
    tls: &MakeRustlsConnect,
) -> io::Result<()> {
    let Ok(connector) = MakeTlsConnect::<S>::make_tls_connect(&mut tls.clone(), host);
    token.cancel_query_raw(Lingering(socket), Lingering(connector)).await.map_err(io::Error::other)
}

trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for S {}

/// A stream whose shutdown waits for the other side's, or a TLS connector that makes one.
struct Lingering<T>(T);

impl<S: Socket> AsyncRead for Lingering<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: Socket> AsyncWrite for Lingering<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    /// A cancellation has no answer, so whatever ends this read is the server leaving.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let _ = ready!(self.poll_read(context, &mut ReadBuf::new(&mut [0])));
        Poll::Ready(Ok(()))
    }
}

impl<S: Socket> TlsStream for Lingering<S> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

impl<S: Socket, C> TlsConnect<Lingering<S>> for Lingering<C>
where
    C: TlsConnect<S, Stream: Socket, Future: Send + 'static>,
{
    type Stream = Lingering<C::Stream>;
    type Error = C::Error;
    type Future = BoxFuture<'static, Result<Self::Stream, C::Error>>;

    fn connect(self, socket: Lingering<S>) -> Self::Future {
        let handshake = self.0.connect(socket.0);
        Box::pin(async { handshake.await.map(Lingering) })
    }
}
