//! A node's address, and a buffered socket to it.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use crate::store::StoreError;

/// When `input` has less room than this, it gets `READ_SIZE` more.
const LEAST_ROOM: usize = 4 << 10;
const READ_SIZE: usize = 32 << 10;
/// A buffer that a large value has grown past this is freed once it is empty.
const MAX_IDLE_BUFFER: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// A name, an IP address without brackets, or the path of a Unix socket.
    pub host: String,
    /// 0 for a Unix socket.
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { host: path, port: 0 } => f.write_str(path),
            Self { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self { host, port } => write!(f, "{host}:{port}"),
        }
    }
}

impl Address {
    #[cfg(feature = "redis")]
    pub fn of_socket(path: String) -> Self {
        Self { host: path, port: 0 }
    }

    /// Connects over TCP. It looks the name up each time, since hosted stores fail over by
    /// pointing it at another server.
    pub async fn connect(&self) -> Result<TcpStream, StoreError> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await;
        let stream = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
        stream.map_err(|error| self.unreachable(error))
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

pub struct Socket {
    pub address: Address,
    /// What has arrived, and isn't parsed yet.
    pub input: BytesMut,
    /// What is to be sent. It may only be added to.
    pub output: Vec<u8>,
    pub explain_read_error: fn(&Address, io::Error) -> StoreError,
    stream: Box<dyn Stream>,
    /// How much of `output` has gone.
    sent: usize,
    /// Whether the memory behind `input` is more than [`MAX_IDLE_BUFFER`].
    has_grown: bool,
    /// Bytes so far, in both directions.
    traffic: usize,
}

impl Socket {
    pub fn new(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: Address,
    ) -> Self {
        Self {
            address,
            input: BytesMut::new(),
            output: Vec::new(),
            explain_read_error: Address::unreachable,
            stream: Box::new(stream),
            sent: 0,
            has_grown: false,
            traffic: 0,
        }
    }

    /// Is ready when all of `output` has gone.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StoreError>> {
        let failed = |error| self.address.unreachable(error);
        if self.sent > self.output.len() / 2 {
            // Waiting until half has gone means that fewer bytes are moved than are sent.
            self.output.drain(..std::mem::take(&mut self.sent));
        }
        while self.sent < self.output.len() {
            let write = Pin::new(&mut self.stream).poll_write(cx, &self.output[self.sent..]);
            let len = ready!(write).map_err(failed)?;
            self.sent += len;
            self.traffic = self.traffic.wrapping_add(len);
        }
        self.sent = 0;
        self.output.clear();
        self.output.shrink_to(MAX_IDLE_BUFFER);
        Pin::new(&mut self.stream).poll_flush(cx).map_err(failed)
    }

    /// Is ready when `input` has grown.
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StoreError>> {
        if self.has_grown && self.input.is_empty() {
            (self.input, self.has_grown) = (BytesMut::new(), false);
        }
        if self.input.capacity() - self.input.len() < LEAST_ROOM {
            self.input.reserve(READ_SIZE);
        }
        self.has_grown |= self.input.capacity() > MAX_IDLE_BUFFER;
        Poll::Ready(match ready!(pin!(self.stream.read_buf(&mut self.input)).poll(cx)) {
            Ok(0) => Err(self.address.unreachable("the connection was closed")),
            Ok(len) => {
                self.traffic = self.traffic.wrapping_add(len);
                Ok(())
            }
            Err(error) => Err((self.explain_read_error)(&self.address, error)),
        })
    }

    /// How many bytes have passed since an earlier call wrote its count to `last`.
    pub fn traffic_since(&self, last: &mut usize) -> usize {
        self.traffic.wrapping_sub(std::mem::replace(last, self.traffic))
    }
}
