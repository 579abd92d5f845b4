//! The request parser, on seeded random input.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use seawall_server::resp::parser::{Limits, Parser, ProtocolError};

type Words = Vec<Vec<u8>>;

/// Feeds `input` in pieces of `piece_len`, and gives the requests and the error that ends them.
fn parse(input: &[u8], piece_len: usize, limits: Limits) -> (Vec<Words>, Option<ProtocolError>) {
    let (mut parser, mut requests, mut start, mut end) = (Parser::default(), Vec::new(), 0, 0usize);
    loop {
        match parser.parse(&input[start..end], limits) {
            Ok(Some(request)) => {
                start += request.frame.len();
                requests.push(request.arguments.map(Vec::from).collect());
            }
            Ok(None) if end == input.len() => return (requests, None),
            Ok(None) => end = input.len().min(end.saturating_add(piece_len)),
            Err(error) => return (requests, Some(error)),
        }
    }
}

fn as_array(words: &Words) -> Vec<u8> {
    let mut frame = format!("*{}\r\n", words.len()).into_bytes();
    for word in words {
        frame.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
    }
    frame
}

fn as_inline(words: &Words) -> Vec<u8> {
    let quoted = |word: &Vec<u8>| format!("\"{}\" ", word.escape_ascii());
    (words.iter().map(quoted).collect::<String>() + "\r\n").into_bytes()
}

fn almost_resp() -> impl Strategy<Value = Vec<u8>> {
    let pieces = &[
        "*",
        "$",
        "\r\n",
        "\r",
        "\n",
        "0",
        "1",
        "2",
        "-1",
        "99999999999",
        " ",
        "\"",
        "'",
        "\\",
        "x4",
        "*1\r\n$1\r\n",
    ];
    let piece =
        prop_oneof![9 => select(&pieces[..]).prop_map(Vec::from), 1 => vec(any::<u8>(), 1..3)];
    vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn requests_come_back_as_sent_however_they_are_cut(
        sent in vec((vec(vec(any::<u8>(), 0..12), 0..5), any::<bool>()), 0..5),
        piece_len in 1..40usize,
    ) {
        let frame = |(words, inline): &(Words, bool)| if *inline { as_inline(words) } else { as_array(words) };
        let input: Vec<u8> = sent.iter().flat_map(frame).collect();
        let expected = sent.into_iter().map(|(words, _)| words).collect();
        prop_assert_eq!(parse(&input, piece_len, Limits::AFTER_AUTH), (expected, None));
    }

    #[test]
    fn any_input_has_one_result_within_the_limits_however_it_is_cut(input in almost_resp(), piece_len in 1..9usize) {
        let limits = Limits { arguments: 2, argument_len: 4, request_len: 24 };
        let whole = parse(&input, usize::MAX, limits);
        prop_assert!(whole.0.iter().all(|words| words.len() <= 2 && words.iter().all(|word| word.len() <= 4)));
        prop_assert_eq!(parse(&input, piece_len, limits), whole);
    }
}

/// Reading from the start each time would take hours.
#[test]
fn a_long_request_that_arrives_a_byte_at_a_time_is_read_once() {
    let words = vec![b"k".to_vec(); 200_000];
    assert_eq!(parse(&as_array(&words), 1, Limits::AFTER_AUTH), (vec![words], None));
}

#[test]
fn a_request_past_a_limit_is_refused_by_its_header() {
    let error = |input: &[u8], limits| parse(input, 1, limits).1;
    assert_eq!(error(b"*11\r\n", Limits::BEFORE_AUTH), Some(ProtocolError::TooManyArguments(10)));
    assert_eq!(
        error(b"*1\r\n$16777217\r\n", Limits::AFTER_AUTH),
        Some(ProtocolError::ArgumentTooLong(16 << 20))
    );
    assert_eq!(error(b"*1\r\n$16777216\r\n", Limits::AFTER_AUTH), None);
    assert_eq!(
        error(&[b'x'; 9000], Limits::BEFORE_AUTH),
        Some(ProtocolError::RequestTooLong(8 << 10))
    );
    assert_eq!(
        error(format!("*{}", "0".repeat(30)).as_bytes(), Limits::AFTER_AUTH),
        Some(ProtocolError::BadLength)
    );
}
