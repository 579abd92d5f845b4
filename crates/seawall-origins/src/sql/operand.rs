//! How a user's query uses each placeholder, judged by the tokens around it.
//!
//! It decides what a key means that its column can't hold. No integer equals 15.5, but some are
//! less. Whatever isn't plainly a comparison is [`Use::Other`], for which nothing is assumed.

use super::Dialect;
use super::scan::in_word;
use super::token::tokens;
use crate::template::{Pattern, Piece};

/// Stands for a placeholder among the tokens. No token of the user's is empty.
const PLACEHOLDER: &str = "";

/// The words after which a condition begins.
const CONDITION_STARTS: &[&str] = &["and", "or", "where", "on", "having", "when"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    /// `id = {id}` or `id IN ({id})`. A value that no row has matches what NULL matches: nothing.
    Equal,
    /// `<>`, `<=>`, or an equality under `NOT`, where NULL would give another answer.
    Unequal,
    /// `<`, `BETWEEN` and the like.
    Bound,
    Other,
}

/// The use of each reference in `query`, in their order.
pub(super) fn uses(query: &Pattern, dialect: Dialect) -> Vec<Use> {
    let sql = Tokens(Vec::from_iter(query.0.iter().flat_map(|piece| match piece {
        Piece::Literal(sql) => tokens(sql, dialect).into_iter().map(|(_, token)| token).collect(),
        Piece::Value(_) => vec![PLACEHOLDER],
    })));
    let places = sql.0.iter().enumerate().filter(|(_, token)| **token == PLACEHOLDER);
    places.map(|(at, _)| sql.use_of(at)).collect()
}

struct Tokens<'a>(Vec<&'a str>);

impl Tokens<'_> {
    fn use_of(&self, at: usize) -> Use {
        let (first, last) = self.operand(at);
        let (before, after) = (self.before(first), self.after(last));
        // Any other sign beside the operand makes it part of a sum or the like.
        let is_edge = |token: &str| token.starts_with(in_word) || "(),".contains(token);
        let operator = match (is_edge(before), is_edge(after)) {
            (false, true) => before,
            (true, false) => after,
            (true, true) if is(before, &["in"]) || is(after, &["in"]) => "=",
            (true, true) if is(before, &["when"]) && is(after, &["then"]) => "=",
            (true, true) if is(before, &["between", "and"]) => "<",
            _ => return Use::Other,
        };
        match operator {
            "=" if !self.is_negated(first) => Use::Equal,
            "=" | "<>" | "!=" | "<=>" => Use::Unequal,
            "<" | "<=" | ">" | ">=" => Use::Bound,
            _ => Use::Other,
        }
    }

    /// The first and last token of the placeholder at `at`, with the casts and lists around it.
    fn operand(&self, at: usize) -> (usize, usize) {
        let (mut first, mut last) = (at, at);
        loop {
            while is(self.after(last), &["::", "."]) {
                last += 2;
            }
            let (before, after) = (self.before(first), self.after(last));
            let Some((open, close)) = self.brackets_around(first) else { return (first, last) };
            let function = self.before(open);
            let is_call = function.starts_with(in_word)
                && !is(function, CONDITION_STARTS)
                && !is(function, &["in"]);
            if before == "(" && is(function, &["cast"]) && is(after, &["as"]) {
                (first, last) = (open - 1, close);
            } else if is(before, &["(", ","]) && is(after, &[")", ","]) && !is_call {
                (first, last) = (open, close);
            } else {
                return (first, last);
            }
        }
    }

    fn brackets_around(&self, at: usize) -> Option<(usize, usize)> {
        let open = self.unpaired((0..at).rev(), ")", "(")?;
        Some((open, self.unpaired(at..self.0.len(), "(", ")")?))
    }

    /// The first of `positions` that has an `ending` bracket with no `beginning` one before it.
    fn unpaired(
        &self,
        mut positions: impl Iterator<Item = usize>,
        beginning: &str,
        ending: &str,
    ) -> Option<usize> {
        let mut depth = 0;
        positions.find(|at| {
            depth += i32::from(self.0[*at] == beginning) - i32::from(self.0[*at] == ending);
            depth < 0
        })
    }

    /// Whether a `NOT` stands over the condition that has the token at `at`.
    fn is_negated(&self, at: usize) -> bool {
        let (mut depth, mut is_in_condition) = (0, true);
        for token in self.0[..at].iter().rev() {
            match *token {
                ")" => depth += 1,
                "(" if depth > 0 => depth -= 1,
                // The brackets around the condition are part of an outer one.
                "(" => is_in_condition = true,
                _ if depth > 0 => {}
                word if is(word, CONDITION_STARTS) => is_in_condition = false,
                word if is(word, &["not"]) && is_in_condition => return true,
                _ => {}
            }
        }
        false
    }

    /// The query counts as being in brackets.
    fn before(&self, at: usize) -> &str {
        at.checked_sub(1).map_or("(", |at| self.0[at])
    }

    fn after(&self, at: usize) -> &str {
        self.0.get(at + 1).unwrap_or(&")")
    }
}

fn is(token: &str, words: &[&str]) -> bool {
    words.iter().any(|word| token.eq_ignore_ascii_case(word))
}

#[cfg(test)]
mod tests {
    use super::Use::*;
    use super::*;
    use crate::template::Template;

    #[test]
    fn a_placeholder_s_use_is_told_from_its_neighbours() {
        let conditions: &[(&str, &[Use])] = &[
            ("id = {x}", &[Equal]),
            ("{x}=id OR slug = /* < */ {x} ORDER BY 1", &[Equal, Equal]),
            ("id = {x}::shop.id AND day = CAST({x} AS date)", &[Equal, Equal]),
            ("id IN (1, {x}) AND (a, b) = ({x}, ({x}))", &[Equal, Equal, Equal]),
            ("{x} = ANY (tags) OR {x} IN (a, b)", &[Equal, Equal]),
            ("NOT gone AND a IS NOT NULL AND (id = {x})", &[Equal]),
            ("CASE kind WHEN {x} THEN TRUE END", &[Equal]),
            ("id <> {x} AND id <=> {x} AND id NOT IN ({x})", &[Unequal, Unequal, Unequal]),
            ("NOT (a OR id = {x}) AND NOT id = {x}", &[Unequal, Unequal]),
            ("price <= {x} AND id BETWEEN {x} AND {x}", &[Bound, Bound, Bound]),
            ("id = {x} + 1 AND id = abs({x}) AND 1 - {x} = id LIMIT {x}", &[Other; 4]),
            ("id = coalesce({x}, 0) AND name LIKE {x}", &[Other; 2]),
        ];
        let key = Template::parse("k:{x}").unwrap();
        for (condition, expected) in conditions {
            let sql = format!("SELECT * FROM t WHERE {condition}");
            let query = crate::sql::parse(&sql, Dialect::Postgres, &key).unwrap();
            assert_eq!(uses(&query, Dialect::Postgres), *expected, "{condition}");
        }
    }
}
