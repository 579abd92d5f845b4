//! Redis's replies are the same however the stream is cut up.

#![no_main]

use bytes::BytesMut;
use seawall::store::redis::resp::{Parser, Reply};

/// The replies, and whether the stream then turns out to be garbled.
fn replies(stream: &[u8], piece_len: usize) -> (Vec<Reply>, bool) {
    let (mut parser, mut input, mut replies) = (Parser::default(), BytesMut::new(), Vec::new());
    for piece in stream.chunks(piece_len) {
        input.extend_from_slice(piece);
        loop {
            match parser.parse(&mut input) {
                Ok(Some(reply)) => replies.push(reply),
                Ok(None) => break,
                Err(_) => return (replies, true),
            }
        }
    }
    (replies, false)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece_len, stream)) = input.split_first() else { return };
    assert_eq!(replies(stream, usize::MAX), replies(stream, 1 + usize::from(piece_len)));
});
