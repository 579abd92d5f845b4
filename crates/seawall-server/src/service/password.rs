//! The password of both ports.

use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

/// Digests are compared, so that the time taken tells neither the password's bytes nor its length.
pub(crate) struct Password(Digest);

impl Password {
    pub fn new(password: &str) -> Self {
        Self(digest(&SHA256, password.as_bytes()))
    }

    pub fn matches(&self, attempt: &[u8]) -> bool {
        digest(&SHA256, attempt).as_ref().ct_eq(self.0.as_ref()).into()
    }
}
