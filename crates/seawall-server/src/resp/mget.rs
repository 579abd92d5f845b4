//! The part of an `MGET` that the local tier couldn't answer at once.
//!
//! An error is the reply to the whole command, so every key is read before any value is sent. If the
//! values don't fit in the connection's memory, that pass keeps only their lengths. They are then
//! read again, and sent a piece at a time.

use std::pin::pin;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt};

use super::errors::{failure, invalid};
use super::fetch::{Keys, Value};
use super::job::{Output, Work};
use super::reply::Reply;
use super::reply_space::{ReadAgain, ReplySpace};

pub(super) const MAX_REPLY_LEN: usize = 256 << 20;
/// The most bytes of values in one piece, unless it is a single value.
const MAX_PIECE_LEN: usize = 4 << 20;

pub(super) struct Mget {
    pub keys: Keys,
    pub space: Arc<ReplySpace>,
}

/// What reading every key once has given.
enum FirstPass {
    Values(Vec<Value>),
    /// There was no room for the values.
    Lengths(Vec<usize>),
    Failed(Reply),
}

impl Mget {
    /// `hits` is the start of the reply: its header, and the values ahead of `keys`.
    pub async fn answer(self, hits: Vec<u8>) -> Output {
        match self.space.read(|| self.first_pass(hits.len())).await {
            FirstPass::Values(values) => Output::Done(encoded(hits, values)),
            FirstPass::Lengths(lengths) => {
                Output::Partial(encoded(hits, Vec::new()), self.send_from(0, lengths))
            }
            FirstPass::Failed(error) => Output::Done(error),
        }
    }

    async fn first_pass(&self, hits_len: usize) -> Result<FirstPass, ReadAgain> {
        let (count, mut total) = (self.keys.count(), 0);
        let (mut kept, mut lengths) = (Some(vec![None; count]), vec![0; count]);
        let mut values = pin!(self.keys.fetch(0..count, self.space.account()));
        while let Some((position, value)) = values.next().await {
            let value = match value {
                Ok(value) => value,
                Err(error) => return Ok(FirstPass::Failed(failure(error))),
            };
            lengths[position] = value.as_deref().map_or(0, Vec::len);
            total += lengths[position];
            if hits_len + total > MAX_REPLY_LEN {
                return Ok(FirstPass::Failed(invalid(format_args!(
                    "the values add up to over {MAX_REPLY_LEN} bytes; split the MGET"
                ))));
            }
            match &mut kept {
                Some(kept) if self.space.try_resize(total) => kept[position] = value,
                // There may be room once the replies ahead have been sent.
                Some(_) if !self.space.is_next() => return Err(ReadAgain { len: 0 }),
                _ => {
                    kept = None;
                    self.space.release();
                }
            }
        }
        Ok(kept.map_or(FirstPass::Lengths(lengths), FirstPass::Values))
    }

    /// The work that reads the piece that begins at the key `start`.
    fn send_from(self, start: usize, lengths: Vec<usize>) -> Work {
        let work = async move {
            let (end, len) = self.piece_from(start, &lengths);
            self.space.wait_for(len).await;
            let Some(values) = self.read_piece(start, end).await else { return Output::Aborted };
            let piece = encoded(Vec::new(), values);
            if end == lengths.len() {
                Output::Done(piece)
            } else {
                Output::Partial(piece, self.send_from(end, lengths))
            }
        };
        work.boxed()
    }

    /// Where the piece that begins at `start` ends, and the bytes of its values.
    fn piece_from(&self, start: usize, lengths: &[usize]) -> (usize, usize) {
        // Half, as the values are counted a second time while they are on their way.
        let max_len = MAX_PIECE_LEN.min(self.space.account().room_for_replies() / 2);
        let (mut end, mut len) = (start + 1, lengths[start]);
        while lengths.get(end).is_some_and(|next| len + next <= max_len) {
            (end, len) = (end + 1, len + lengths[end]);
        }
        (end, len)
    }

    /// `None` if a key fails now. An error in its value's place would look like a miss to phpredis.
    async fn read_piece(&self, start: usize, end: usize) -> Option<Vec<Value>> {
        let mut piece = vec![None; end - start];
        let mut values = pin!(self.keys.fetch(start..end, self.space.account()));
        while let Some((position, value)) = values.next().await {
            let log =
                |error: &_| tracing::warn!(%error, "closing a client in the middle of an MGET");
            piece[position - start] = value.inspect_err(log).ok()?;
        }
        Some(piece)
    }
}

fn encoded(bytes: Vec<u8>, values: Vec<Value>) -> Reply {
    Reply::Encoded(bytes, values.into_iter().map(Reply::value).collect())
}
