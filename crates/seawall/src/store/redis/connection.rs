//! A connection in use: batches of commands, with their plain reads merged.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Value};

use super::handshake::{Abilities, Handshake};
use crate::store::StoreError;
use crate::store::link::Pushes;
use crate::store::net::{Address, Pipeline, Wire};

pub struct Connection {
    pub address: Address,
    pub abilities: Abilities,
    pipeline: Pipeline<Resp>,
}

impl Connection {
    pub fn start(handshake: Handshake, pushes: Pushes) -> Self {
        let Handshake { address, connection, driver, meter, abilities } = handshake;
        let wire = Resp { address: address.clone(), connection, driver: Some(driver) };
        let pipeline = Pipeline::start(wire, meter, address.clone(), pushes);
        Self { address, abilities, pipeline }
    }

    /// Sends `commands` with nothing between them, and gives the last two replies.
    pub async fn send(&self, commands: Vec<Cmd>) -> Result<[Value; 2], StoreError> {
        self.pipeline.call(Request::Commands(commands)).await
    }

    pub async fn ask(&self, command: Cmd) -> Result<Value, StoreError> {
        self.send(vec![command]).await.map(|[_, reply]| reply)
    }

    /// The key's `PTTL`, and then its part of an `MGET` that the batch's reads share.
    /// That part is nil for a key of another type, and an error if any key's is.
    pub async fn read_merged(&self, key: &str) -> Result<[Value; 2], StoreError> {
        self.pipeline.call(Request::Read(command("PTTL", key))).await
    }
}

/// A command that takes only a key.
pub fn command(name: &str, key: &str) -> Cmd {
    let mut command = Cmd::with_capacity(2, name.len() + key.len());
    command.arg(name).arg(key);
    command
}

enum Request {
    /// Holds the `PTTL` command, made by the caller to spare the connection's task.
    Read(Cmd),
    Commands(Vec<Cmd>),
}

struct Resp {
    address: Address,
    connection: MultiplexedConnection,
    driver: Option<BoxFuture<'static, ()>>,
}

fn arguments(command: &Cmd) -> impl Iterator<Item = &[u8]> {
    command.args_iter().filter_map(|argument| match argument {
        redis::Arg::Simple(bytes) => Some(bytes),
        _ => None,
    })
}

impl Wire for Resp {
    type Request = Request;
    type Reply = [Value; 2];

    fn size(request: &Request) -> usize {
        let commands = match request {
            Request::Read(command) => std::slice::from_ref(command),
            Request::Commands(commands) => commands,
        };
        commands.iter().flat_map(arguments).map(<[u8]>::len).sum()
    }

    fn exchange(
        &mut self,
        requests: Vec<Request>,
    ) -> BoxFuture<'static, Result<Vec<[Value; 2]>, StoreError>> {
        let mut batch = redis::Pipeline::with_capacity(requests.len() + 1);
        let mut mget = Cmd::with_capacity(requests.len() + 1, 32 * requests.len());
        mget.arg("MGET");
        // For each request, how many commands it has; `None` for a merged read.
        let mut shapes = Vec::with_capacity(requests.len());
        for request in requests {
            match request {
                Request::Read(pttl) => {
                    mget.arg(arguments(&pttl).nth(1));
                    batch.add_command(pttl);
                    shapes.push(None);
                }
                Request::Commands(commands) => {
                    shapes.push(Some(commands.len()));
                    commands.into_iter().for_each(|command| _ = batch.add_command(command));
                }
            }
        }
        if shapes.contains(&None) {
            batch.add_command(mget);
        }
        let (mut connection, address) = (self.connection.clone(), self.address.clone());
        async move {
            let replies = connection.send_packed_commands(&batch, 0, batch.len()).await;
            Ok(share_out(replies.map_err(|error| address.unreachable(error))?, &shapes))
        }
        .boxed()
    }

    fn driver(&mut self) -> BoxFuture<'static, StoreError> {
        let closed = self.address.unreachable("the connection was closed");
        self.driver.take().expect("a wire is started once").map(|()| closed).boxed()
    }
}

fn share_out(mut replies: Vec<Value>, shapes: &[Option<usize>]) -> Vec<[Value; 2]> {
    let merged = if shapes.contains(&None) { replies.pop() } else { None };
    let (values, failure) = match merged {
        Some(Value::Array(values)) => (values, Value::Okay),
        other => (Vec::new(), other.unwrap_or_default()),
    };
    let (mut replies, mut values) = (replies.into_iter(), values.into_iter());
    let reply = |shape: &Option<usize>| match *shape {
        None => {
            [replies.next().unwrap_or_default(), values.next().unwrap_or_else(|| failure.clone())]
        }
        Some(count) => replies
            .by_ref()
            .take(count)
            .fold([Value::Nil, Value::Nil], |[_, last], next| [last, next]),
    };
    shapes.iter().map(reply).collect()
}
