//! Reads the replication stream into an inbox, and acknowledges it.
//!
//! What is read is acknowledged at once. No follower ever resumes from an acknowledged position on
//! trust, so the server needn't keep its WAL, or delay its shutdown, while a session waits.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut};
use tokio::time::{MissedTickBehavior, interval};

use super::pgoutput::Decoder;
use crate::Failure;
use crate::follow::inbox::Inbox;
use crate::follow::source::garbled;
use crate::sql::postgres::Replication;

/// Each acknowledgement asks how far the server has come, which is how a mark is reached when
/// nothing that is published changes.
const ACKNOWLEDGE_INTERVAL: Duration = Duration::from_millis(100);

/// Two positions and a time, which precede a change.
const CHANGE_HEADER_LEN: usize = 24;

enum Answer {
    NotWanted = 0,
    Wanted = 1,
}

pub(super) async fn read(connection: Replication, inbox: Arc<Inbox>) -> Failure {
    let Err(failure) = read_forever(connection, &inbox).await;
    failure
}

async fn read_forever(mut connection: Replication, inbox: &Inbox) -> Result<Infallible, Failure> {
    let (mut decoder, mut reached) = (Decoder::default(), 0);
    let mut ticks = interval(ACKNOWLEDGE_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            biased;
            _ = ticks.tick() => {
                connection.write(&acknowledgement(reached, Answer::Wanted)).await?;
                continue;
            }
            message = connection.read() => message?,
        };
        match &message[..] {
            [b'w', body @ ..] => {
                let change = body.get(CHANGE_HEADER_LEN..).ok_or_else(|| garbled("a change"))?;
                let end = decoder.decode(change, &mut inbox.lock());
                reached = reached.max(end.map_err(|_| garbled("a change"))?.unwrap_or(0));
            }
            [b'k', keepalive @ .., wants_answer] => {
                let sent = (&mut &*keepalive).try_get_u64().map_err(|_| garbled("a keepalive"))?;
                reached = reached.max(sent);
                if *wants_answer == 1 {
                    connection.write(&acknowledgement(reached, Answer::NotWanted)).await?;
                }
            }
            _ => return Err(garbled("a message")),
        }
        inbox.lock().reach(reached);
    }
}

/// Gives `position` as written, flushed and applied, with no time.
fn acknowledgement(position: u64, answer: Answer) -> Vec<u8> {
    let mut message = vec![b'r'];
    [position, position, position, 0].into_iter().for_each(|field| message.put_u64(field));
    message.push(answer as u8);
    message
}
