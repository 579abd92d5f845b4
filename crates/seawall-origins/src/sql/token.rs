//! Splits a user's SQL into words, strings and signs.

use super::Dialect;
use super::scan::{comment_length, in_word, quoted_length};

/// Each token with its offset. Spaces and comments are left out, and signs such as `<=` and `::`
/// stay whole.
pub(super) fn tokens(sql: &str, dialect: Dialect) -> Vec<(usize, &str)> {
    let (mut tokens, mut at) = (Vec::new(), 0);
    while let Some(first) = sql[at..].chars().next() {
        let (before, rest) = sql.split_at(at);
        let run = |belongs: fn(char) -> bool| rest.find(|it| !belongs(it)).unwrap_or(rest.len());
        let comment = comment_length(rest, dialect);
        let length =
            comment.or_else(|| quoted_length(rest, before, dialect)).unwrap_or_else(|| {
                run(in_word).max(run(|it| "<>=!:".contains(it))).max(first.len_utf8())
            });
        if comment.is_none() && !first.is_whitespace() {
            tokens.push((at, &rest[..length]));
        }
        at += length;
    }
    tokens
}
