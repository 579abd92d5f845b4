//! Finds the placeholders in a user's SQL. Braces inside quotes and comments are left alone.

use super::Dialect;
use crate::template::{Pattern, Piece, Template};

/// Splits one statement at its placeholders, which must be among those of `key`.
pub fn parse(sql: &str, dialect: Dialect, key: &Template) -> Result<Pattern, String> {
    let mut pieces = Vec::new();
    let mut literal = String::new();
    let mut has_ended = false;
    let mut rest = sql.trim();
    while let Some(first) = rest.chars().next() {
        let comment = comment_length(rest, dialect);
        let mut length = comment.unwrap_or(first.len_utf8());
        if first == ';' {
            has_ended = true;
        } else if has_ended {
            if comment.is_none() && !first.is_whitespace() {
                return Err("it holds more than one statement; write a single SELECT".into());
            }
        } else if first == '{' {
            length =
                rest.find('}').ok_or("a `{` has no partner; write each placeholder as `{name}`")?
                    + 1;
            let position =
                key.position(&rest[1..length - 1]).map_err(|problem| problem.to_string())?;
            pieces.extend([Piece::Literal(std::mem::take(&mut literal)), Piece::Value(position)]);
        } else {
            length = quoted_length(rest, &literal, dialect).unwrap_or(length);
            literal.push_str(&rest[..length]);
        }
        rest = &rest[length..];
    }
    pieces.push(Piece::Literal(literal));
    Ok(Pattern(pieces))
}

pub(super) fn in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The length of the comment that begins `sql`, if one does.
pub(super) fn comment_length(sql: &str, dialect: Dialect) -> Option<usize> {
    let is_line = match dialect {
        Dialect::MySql => {
            sql.starts_with('#')
                || sql.strip_prefix("--").is_some_and(|rest| rest.starts_with(char::is_whitespace))
        }
        Dialect::Postgres | Dialect::Sqlite => sql.starts_with("--"),
    };
    if is_line {
        Some(length_through(sql, 1, "\n"))
    } else {
        sql.starts_with("/*").then(|| length_through(sql, 2, "*/"))
    }
}

/// The length of the string or quoted name that begins `sql`, which follows `before`.
pub(super) fn quoted_length(sql: &str, before: &str, dialect: Dialect) -> Option<usize> {
    let quote = sql.chars().next()?;
    let has_escapes = match (quote, dialect) {
        ('$', Dialect::Postgres) if !before.ends_with(in_word) => {
            let tag = sql[1..].find(|character| !in_word(character))? + 1;
            return sql[tag..].starts_with('$').then(|| length_through(sql, tag + 1, &sql[..=tag]));
        }
        ('\'', Dialect::Postgres) => {
            before.strip_suffix(['e', 'E']).is_some_and(|before| !before.ends_with(in_word))
        }
        ('\'' | '"', Dialect::MySql) => true,
        ('\'' | '"' | '`', _) => false,
        _ => return None,
    };
    let mut characters = sql.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return Some(at + 1);
        } else if character == '\\' && has_escapes {
            characters.next();
        }
    }
    Some(sql.len())
}

/// The length of `sql` through the first `closing` after `start`. Without one, it is all of `sql`.
fn length_through(sql: &str, start: usize, closing: &str) -> usize {
    sql[start..].find(closing).map_or(sql.len(), |at| start + at + closing.len())
}
