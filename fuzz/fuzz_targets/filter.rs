//! The shared filter's records. Their properties need private types, and are in the library.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| seawall::fuzzing::filter(input));
