//! Commands out and replies in, on one socket.

use bytes::{Buf, BytesMut};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, pending, ready};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::oneshot;

use super::reply::{Garbled, Reply, parse};
use crate::store::StoreError;
use crate::store::net::{Address, Socket, Wire};

const READ_SIZE: usize = 16 << 10;

/// Each exchange takes the socket's halves from the one before it, which keeps them in order.
pub struct Meta {
    address: Address,
    writer: Turn<WriteHalf<Socket>>,
    reader: Turn<Reader>,
}

struct Turn<T>(BoxFuture<'static, T>);

impl<T: Send + 'static> Turn<T> {
    fn first(thing: T) -> Self {
        Self(ready(thing).boxed())
    }

    /// Gives the wait for the thing, and the way to pass it on.
    fn join_queue(&mut self) -> (BoxFuture<'static, T>, oneshot::Sender<T>) {
        let (pass_on, passed) = oneshot::channel();
        let next = async {
            match passed.await {
                Ok(thing) => thing,
                // The exchange before has failed, and that ends the connection.
                Err(_) => pending().await,
            }
        };
        (std::mem::replace(&mut self.0, next.boxed()), pass_on)
    }
}

impl Meta {
    pub fn new(socket: Socket, address: Address) -> Self {
        let (half, writer) = tokio::io::split(socket);
        let reader = Reader { half, buffer: BytesMut::new(), address: address.clone() };
        Self { address, writer: Turn::first(writer), reader: Turn::first(reader) }
    }
}

impl Wire for Meta {
    type Request = Vec<u8>;
    type Reply = Reply;

    fn size(request: &Vec<u8>) -> usize {
        request.len()
    }

    fn exchange(
        &mut self,
        requests: Vec<Vec<u8>>,
    ) -> BoxFuture<'static, Result<Vec<Reply>, StoreError>> {
        let (address, count) = (self.address.clone(), requests.len());
        let (writer, next_writer) = self.writer.join_queue();
        let (reader, next_reader) = self.reader.join_queue();
        let write = async move {
            let mut writer = writer.await;
            writer.write_all(&requests.concat()).await.map_err(|it| address.unreachable(it))?;
            let _ = next_writer.send(writer);
            Ok(())
        };
        let read = async move {
            let (mut reader, mut replies) = (reader.await, Vec::with_capacity(count));
            for _ in 0..count {
                replies.push(reader.next().await?);
            }
            let _ = next_reader.send(reader);
            Ok(replies)
        };
        // Both at once: the server stops reading while its replies go unread.
        async { tokio::try_join!(write, read).map(|((), replies)| replies) }.boxed()
    }

    /// Memcached says nothing unasked. The heartbeat finds a connection that has closed.
    fn driver(&mut self) -> BoxFuture<'static, StoreError> {
        pending().boxed()
    }
}

struct Reader {
    half: ReadHalf<Socket>,
    buffer: BytesMut,
    address: Address,
}

impl Reader {
    async fn next(&mut self) -> Result<Reply, StoreError> {
        let address = &self.address;
        loop {
            match parse(&self.buffer) {
                Ok(Some((Reply::NotUnderstood(said), _))) => return Err(objection(address, &said)),
                Ok(Some((reply, len))) => {
                    self.buffer.advance(len);
                    return Ok(reply);
                }
                Ok(None) => self.buffer.reserve(READ_SIZE),
                Err(Garbled) => {
                    let cause = "it doesn't speak Memcached; check the port and the scheme";
                    return Err(address.misconfigured(cause));
                }
            }
            match self.half.read_buf(&mut self.buffer).await {
                Ok(0) => return Err(address.unreachable("the connection was closed")),
                Ok(_) => {}
                Err(error) => return Err(address.unreachable(error)),
            }
        }
    }
}

fn objection(address: &Address, said: &str) -> StoreError {
    if said.contains("Too many open connections") {
        return address.unreachable(said);
    }
    let needed = "Seawall needs the meta commands of Memcached 1.6, without authentication";
    address.misconfigured(format_args!("it answers {said:?}; {needed}"))
}
