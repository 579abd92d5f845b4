//! A route's `order_by`.

use super::dialect::list;
use super::plan::qualified;
use super::token::tokens;
use super::{Column, Dialect};

/// What lies between two commas that are outside brackets, quotes and comments.
struct Term<'a> {
    text: &'a str,
    /// Its words, strings and signs, without those in brackets.
    tokens: Vec<&'a str>,
}

fn terms(order: &str, dialect: Dialect) -> Vec<Term<'_>> {
    let (mut terms, mut outer_tokens) = (Vec::new(), Vec::new());
    let (mut start, mut depth) = (0, 0);
    for (at, token) in tokens(order, dialect) {
        if depth == 0 && token == "," {
            terms.push(Term { text: &order[start..at], tokens: std::mem::take(&mut outer_tokens) });
            start = at + 1;
        } else if depth == 0 {
            outer_tokens.push(token);
        }
        depth += i32::from(matches!(token, "(" | "[")) - i32::from(matches!(token, ")" | "]"));
    }
    terms.push(Term { text: &order[start..], tokens: outer_tokens });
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
