//! A reply of Memcached's is the same however much of the stream has arrived.

#![no_main]

use seawall::store::memcached::reply::{Reply, parse};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&cut, mut rest)) = input.split_first() else { return };
    loop {
        let whole = parse(rest);
        let early = parse(&rest[..rest.len().min(cut.into())]);
        assert!(early == Ok(None) || early == whole);

        let Ok(Some((reply, len))) = whole else { return };
        let (frame, after) = rest.split_at(len);
        assert!(frame.ends_with(b"\r\n"));
        assert_eq!(parse(&frame[..len - 1]), Ok(None));
        if let Reply::Done(item) = &reply
            && frame.starts_with(b"VA")
        {
            let line_end = frame.iter().position(|&byte| byte == b'\n').unwrap();
            assert_eq!(item.bytes, frame[line_end + 1..len - 2]);
        }
        assert_eq!(parse(frame), Ok(Some((reply, len))));
        rest = after;
    }
});
