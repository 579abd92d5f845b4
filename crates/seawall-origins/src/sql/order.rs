//! A route's `order_by`.

use super::dialect::list;
use super::plan::qualified;
use super::scan::{comment_length, in_word, quoted_length};
use super::{Column, Dialect};

/// What lies between two commas that are outside brackets, quotes and comments.
struct Term<'a> {
    text: &'a str,
    /// Its words, strings and signs, without those in brackets.
    tokens: Vec<&'a str>,
}

fn terms(order: &str, dialect: Dialect) -> Vec<Term<'_>> {
    let (mut terms, mut tokens) = (Vec::new(), Vec::new());
    let (mut start, mut at, mut depth) = (0, 0, 0);
    while let Some(first) = order[at..].chars().next() {
        let (before, rest) = order.split_at(at);
        let word = rest.find(|character| !in_word(character)).unwrap_or(rest.len());
        let comment = comment_length(rest, dialect);
        let length = comment
            .or_else(|| quoted_length(rest, before, dialect))
            .unwrap_or(word.max(first.len_utf8()));
        if depth == 0 && first == ',' {
            terms.push(Term { text: &order[start..at], tokens: std::mem::take(&mut tokens) });
            start = at + length;
        } else if depth == 0 && comment.is_none() && !first.is_whitespace() {
            tokens.push(&rest[..length]);
        }
        depth += i32::from(matches!(first, '(' | '[')) - i32::from(matches!(first, ')' | ']'));
        at += length;
    }
    terms.push(Term { text: &order[start..], tokens });
    terms
}

/// Refuses a limit, which would count the rows of a whole batch and leave some keys without theirs.
pub fn check_order(order: &str, dialect: Dialect) -> Result<(), String> {
    let is_limit =
        |word: &str| ["limit", "offset", "fetch"].iter().any(|it| word.eq_ignore_ascii_case(it));
    let terms = terms(order, dialect);
    // At the start of a term or after a dot, it is a column.
    let mut pairs = terms.iter().flat_map(|term| term.tokens.windows(2));
    match pairs.find(|pair| pair[0] != "." && is_limit(pair[1])) {
        Some(pair) => Err(format!(
            "`{}` would count the rows of all the keys in a batch; \
             use `query` to limit the rows of each key",
            pair[1]
        )),
        None => Ok(()),
    }
}

/// Quotes each term that is a column with perhaps a direction. Any other term is SQL, and stays as
/// it is.
pub(super) fn clause(order: &str, columns: &[Column], dialect: Dialect) -> String {
    let terms = terms(order, dialect).into_iter().map(|Term { text: term, .. }| {
        let is_direction =
            |word: &str| word.eq_ignore_ascii_case("asc") || word.eq_ignore_ascii_case("desc");
        let (name, direction) = term
            .trim()
            .rsplit_once(' ')
            .filter(|(_, word)| is_direction(word))
            .unwrap_or((term, ""));
        match Column::find(columns, name.trim()) {
            Ok(column) => format!("{} {direction}", qualified(dialect, &column.name)),
            Err(_) => term.to_owned(),
        }
    });
    format!("ORDER BY {}", list(terms, ","))
}
