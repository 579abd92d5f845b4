//! Requests keep to the limits, are the same however the input is cut, and survive being resent.

#![no_main]

#[allow(dead_code)]
#[path = "../../crates/seawall-server/src/resp/parser.rs"]
mod parser;

use self::parser::{Limits, Parser, ProtocolError};

type Words = Vec<Vec<u8>>;

const TIGHT: Limits = Limits { arguments: 3, argument_len: 8, request_len: 40 };

fn parse(input: &[u8], piece_len: usize, limits: Limits) -> (Vec<Words>, Option<ProtocolError>) {
    let (mut parser, mut requests, mut start, mut end) = (Parser::default(), Vec::new(), 0, 0);
    loop {
        match parser.parse(&input[start..end], limits) {
            Ok(Some(request)) => {
                assert!((1..=limits.request_len).contains(&request.frame.len()));
                assert!(request.arguments.len() <= limits.arguments);
                assert!({ request.arguments }.all(|word| word.len() <= limits.argument_len));
                start += request.frame.len();
                requests.push(request.arguments.map(Vec::from).collect());
            }
            Ok(None) if end == input.len() => return (requests, None),
            Ok(None) => end = input.len().min(end + piece_len),
            Err(error) => return (requests, Some(error)),
        }
        parser.shrink();
    }
}

fn as_array(words: &Words) -> Vec<u8> {
    let mut frame = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        frame.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    frame
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [limits, piece_len, input @ ..] = input else { return };
    let limits = [TIGHT, Limits::BEFORE_AUTH, Limits::AFTER_AUTH][usize::from(limits % 3)];
    let whole = parse(input, input.len(), limits);
    assert_eq!(parse(input, 1 + usize::from(*piece_len), limits), whole);

    let resent: Vec<u8> = whole.0.iter().flat_map(as_array).collect();
    assert_eq!(parse(&resent, resent.len(), Limits::AFTER_AUTH), (whole.0, None));
});
