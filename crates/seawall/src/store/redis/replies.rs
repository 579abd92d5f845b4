//! Tells a server's replies from its pushes.

use bytes::BytesMut;

use super::resp::{Garbled, Parser, Reply};
use crate::store::StoreError;
use crate::store::link::Pushes;
use crate::store::net::Address;

pub struct Replies {
    pub address: Address,
    parser: Parser,
    pushes: Option<Pushes>,
}

impl Replies {
    pub fn new(address: Address, pushes: Option<Pushes>) -> Self {
        Self { address, parser: Parser::default(), pushes }
    }

    /// The next whole reply in `input`. Every push before it has been heard by then.
    pub fn next(&mut self, input: &mut BytesMut) -> Result<Option<Reply>, StoreError> {
        loop {
            match self.parser.parse(input) {
                Ok(Some(Reply::Push(push))) => self.forward(&push),
                Ok(reply) => return Ok(reply),
                Err(Garbled) => return Err(self.address.does_not_speak("Redis")),
            }
        }
    }

    fn forward(&self, push: &[Reply]) {
        let (Some(pushes), [kind, rest @ ..]) = (&self.pushes, push) else { return };
        match (kind.text(), rest) {
            (Some("invalidate"), [Reply::List(keys)]) => keys.iter().for_each(|key| match key {
                Reply::Text(key) => pushes.changed(key),
                _ => pushes.flushed(),
            }),
            (Some("invalidate"), _) => pushes.flushed(),
            _ => {}
        }
    }
}
