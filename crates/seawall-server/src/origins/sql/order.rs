//! A route's `order_by`.

use super::dialect::list;
use super::plan::qualified;
use super::scan::{comment_length, in_word, quoted_length};
use super::{Column, Dialect};

/// Refuses a limit, which would count the rows of a whole batch and leave some keys without theirs.
pub(crate) fn check_order(terms: &str, dialect: Dialect) -> Result<(), String> {
    let (mut at, mut depth, mut previous) = (0, 0, ',');
    while let Some(first) = terms[at..].chars().next() {
        let (before, rest) = terms.split_at(at);
        let word = rest.split(|character| !in_word(character)).next().unwrap_or_default();
        let is_limit = ["limit", "offset", "fetch"].iter().any(|it| word.eq_ignore_ascii_case(it));
        // At the start of a term or after a dot, it is a column.
        if is_limit && depth == 0 && !matches!(previous, ',' | '.') {
            return Err(format!(
                "`{word}` would count the rows of all the keys in a batch; \
                 use `query` to limit the rows of each key"
            ));
        }
        depth += i32::from(first == '(') - i32::from(first == ')');
        if !first.is_whitespace() {
            previous = first;
        }
        at += comment_length(rest, dialect)
            .or_else(|| quoted_length(rest, before, dialect))
            .unwrap_or(word.len().max(first.len_utf8()));
    }
    Ok(())
}

/// Quotes each term that is a column with perhaps a direction. Any other term is SQL, and stays as
/// it is.
pub(super) fn clause(terms: &str, columns: &[Column], dialect: Dialect) -> String {
    let terms = terms.split(',').map(|term| {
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
