//! Batches of commands, each of which has one reply.

use std::collections::VecDeque;

use bytes::{Buf, BytesMut};

use super::reply::{Garbled, Reply, parse};
use crate::store::StoreError;
use crate::store::net::{Address, Wire};

/// Before this, `md` ignores the CAS number that it is given. Before 1.6.10, `ms` has another form.
pub const OLDEST_VERSION: &str = "1.6.13";

pub struct Meta {
    address: Address,
    /// The commands in the batch that is being written, and in each that awaits its replies.
    written: usize,
    sent: VecDeque<usize>,
    replies: Vec<Reply>,
}

impl Meta {
    pub fn new(address: Address) -> Self {
        Self { address, written: 0, sent: VecDeque::new(), replies: Vec::new() }
    }

    fn objection(&self, said: &str) -> StoreError {
        if said.contains("Too many open connections") {
            return self.address.unreachable(said);
        }
        self.address.misconfigured(format_args!(
            "it answers {said:?}; Seawall needs the meta commands of Memcached {OLDEST_VERSION} \
             or later, without authentication"
        ))
    }
}

impl Wire for Meta {
    type Request = Vec<u8>;
    type Reply = Reply;

    fn write(&mut self, command: Vec<u8>, output: &mut Vec<u8>) {
        output.extend_from_slice(&command);
        self.written += 1;
    }

    fn end_batch(&mut self, _: &mut Vec<u8>) {
        self.sent.push_back(std::mem::take(&mut self.written));
    }

    fn read(&mut self, input: &mut BytesMut) -> Result<Option<Vec<Reply>>, StoreError> {
        while self.sent.front() != Some(&self.replies.len()) {
            match parse(input) {
                Ok(None) => return Ok(None),
                Ok(Some((Reply::NotUnderstood(said), _))) => return Err(self.objection(&said)),
                Ok(Some(_)) if self.sent.is_empty() => return Err(self.address.out_of_step()),
                Ok(Some((reply, len))) => {
                    input.advance(len);
                    self.replies.push(reply);
                }
                Err(Garbled) => return Err(self.address.does_not_speak("Memcached")),
            }
        }
        self.sent.pop_front();
        Ok(Some(std::mem::take(&mut self.replies)))
    }
}
