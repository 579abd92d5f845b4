//! The envelope of an entry. Its properties need private types, and are in the library.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| seawall::fuzzing::entry(input));
