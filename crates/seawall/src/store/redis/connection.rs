//! A connection in use: batches of commands, with their plain reads merged.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::TryFutureExt;
use futures_util::future::try_join_all;
use smallvec::SmallVec;

use super::handshake::{Abilities, Handshake};
use super::misses::{Keys, Misses, UNTRACK};
use super::replies::Replies;
use super::resp::{Reply, command, write_array_header, write_bulk_string};
use crate::store::link::Pushes;
use crate::store::net::{Address, Pipeline, Wire};
use crate::store::{Identity, StoreError};

/// The reply to commands that are already queued.
pub trait Asked<T>: Future<Output = Result<T, StoreError>> {}

impl<T, F: Future<Output = Result<T, StoreError>>> Asked<T> for F {}

pub struct Connection {
    pub address: Address,
    pub abilities: Abilities,
    pub identity: Identity,
    pub uptime: Duration,
    pub misses: Misses,
    pipeline: Pipeline<Batches>,
}

impl Connection {
    pub fn start(handshake: Handshake, pushes: Pushes) -> Self {
        let Handshake { socket, replies, abilities, .. } = handshake;
        let (written, sent, keys, arrived) = Default::default();
        let (address, wire) =
            (socket.address.clone(), Batches { replies, written, sent, keys, arrived });
        let (identity, uptime, misses) = Default::default();
        let pipeline = Pipeline::start(wire, socket, pushes);
        Self { address, abilities, identity, uptime, misses, pipeline }
    }

    pub fn ask<'a>(&'a self, words: &[&[u8]]) -> impl Asked<Reply> + use<'a> {
        self.pipeline.call((Shape::One, command(words).into())).map_ok(|[reply, _]| reply)
    }

    /// Sends two commands with nothing between them.
    pub fn ask_both<'a>(&'a self, both: [&[&[u8]]; 2]) -> impl Asked<[Reply; 2]> + use<'a> {
        self.pipeline.call((Shape::Two, both.map(command).concat().into()))
    }

    /// Has Redis forget that these keys were read, unless they exist by now.
    pub async fn untrack(&self, keys: Keys) -> Result<(), StoreError> {
        let ask = |key: Box<str>| self.ask(&[b"EVAL", UNTRACK.as_bytes(), b"1", key.as_bytes()]);
        try_join_all(keys.into_iter().map(ask)).await.map(drop)
    }

    /// The key's `PTTL`, and then its part of an `MGET` that the batch's reads share.
    /// That part is nil for a key of another type, and neither text nor nil if the `MGET` failed.
    pub fn read_merged(&self, key: &str) -> impl Asked<[Reply; 2]> {
        self.pipeline.call((Shape::Merged, SmallVec::from_slice(key.as_bytes())))
    }
}

/// What a request's bytes are: one command, two, or the key of a merged read.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    One,
    Two,
    Merged,
}

#[derive(Default)]
struct Batch {
    shapes: Vec<Shape>,
    merged: usize,
    commands: usize,
}

struct Batches {
    replies: Replies,
    written: Batch,
    /// The words of its `MGET`.
    keys: Vec<u8>,
    sent: VecDeque<Batch>,
    /// The replies to the oldest, so far.
    arrived: Vec<Reply>,
}

impl Wire for Batches {
    /// Most keys fit in place.
    type Request = (Shape, SmallVec<[u8; 64]>);
    type Reply = [Reply; 2];

    fn write(&mut self, (shape, bytes): Self::Request, output: &mut Vec<u8>) {
        if shape == Shape::Merged {
            let start = self.keys.len();
            write_bulk_string(&mut self.keys, &bytes);
            write_array_header(output, 2);
            write_bulk_string(output, b"PTTL");
            output.extend_from_slice(&self.keys[start..]);
            self.written.merged += 1;
        } else {
            output.extend_from_slice(&bytes);
        }
        self.written.commands += if shape == Shape::Two { 2 } else { 1 };
        self.written.shapes.push(shape);
    }

    fn end_batch(&mut self, output: &mut Vec<u8>) {
        let mut batch = std::mem::take(&mut self.written);
        if batch.merged > 0 {
            write_array_header(output, 1 + batch.merged);
            write_bulk_string(output, b"MGET");
            output.append(&mut self.keys);
            batch.commands += 1;
        }
        self.sent.push_back(batch);
    }

    fn read(&mut self, input: &mut BytesMut) -> Result<Option<Vec<[Reply; 2]>>, StoreError> {
        while let Some(reply) = self.replies.next(input)? {
            let Some(batch) = self.sent.front() else {
                return Err(self.replies.address.out_of_step());
            };
            self.arrived.push(reply);
            if self.arrived.len() == batch.commands {
                return Ok(self.sent.pop_front().map(|batch| batch.share_out(&mut self.arrived)));
            }
        }
        Ok(None)
    }
}

impl Batch {
    fn share_out(self, replies: &mut Vec<Reply>) -> Vec<[Reply; 2]> {
        let values = match replies.pop_if(|_| self.merged > 0) {
            Some(Reply::List(values)) if values.len() == self.merged => values,
            // Anything but nil, which would read as absence.
            _ => vec![Reply::Integer(0); self.merged],
        };
        let (mut replies, mut values) = (replies.drain(..), values.into_iter());
        let mut next = || replies.next().unwrap_or_default();
        let reply = |shape| match shape {
            Shape::One => [next(), Reply::Nil],
            Shape::Two => [next(), next()],
            Shape::Merged => [next(), values.next().expect("there is one for each")],
        };
        self.shapes.into_iter().map(reply).collect()
    }
}
