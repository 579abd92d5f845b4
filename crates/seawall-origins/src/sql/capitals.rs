//! Finds the rows that a `lower` placeholder would miss.
//!
//! `lower` folds every capital in Unicode, and a collation that ignores case folds fewer. To
//! `latin1_swedish_ci`, `Škoda` is not `škoda`. So for that key, the database is asked for both.

use std::collections::HashMap;
use std::sync::Arc;

use super::spelling::combinations;
use super::{Class, Collation, Column, Database, mysql};
use crate::Failure;
use crate::template::{Kind, lower};

/// For each small letter, the capitals that a column's collation tells from it.
#[derive(Default)]
pub(super) struct Capitals(HashMap<char, Vec<char>>);

impl Capitals {
    pub(super) async fn of(
        database: &Arc<Database>,
        column: &Column,
        kind: Kind,
    ) -> Result<Self, Failure> {
        let all = ('A'..=char::MAX).filter(|letter| lower(*letter) != *letter);
        let unfolded = match (kind, column.class) {
            (Kind::Lower, Class::Text(Collation::Caseless)) => {
                mysql::unfolded_capitals(database, column, all).await?
            }
            (
                Kind::Lower,
                Class::Text(Collation::AsciiCaseless) | Class::Untyped(Collation::AsciiCaseless),
            ) => all.filter(|capital| !capital.is_ascii()).collect(),
            _ => Vec::new(),
        };
        let mut capitals = Self::default();
        for capital in unfolded {
            capitals.0.entry(lower(capital)).or_default().push(capital);
        }
        Ok(capitals)
    }

    /// How many texts [`Self::variants`] would give.
    pub(super) fn count(&self, text: &str) -> usize {
        let choices = text.chars().filter_map(|letter| self.0.get(&letter));
        choices.fold(1, |count, capitals| count.saturating_mul(capitals.len() + 1))
    }

    /// `text`, and each other text with that lower case which the database tells from it.
    pub(super) fn variants(&self, text: &str) -> Vec<String> {
        let mut pieces = Vec::new();
        for piece in text.split_inclusive(|letter| self.0.contains_key(&letter)) {
            let mut start = piece.chars();
            let capitals = start.next_back().and_then(|last| self.0.get(&last));
            let others =
                capitals.into_iter().flatten().map(|last| format!("{}{last}", start.as_str()));
            pieces.push([piece.to_owned()].into_iter().chain(others).collect());
        }
        combinations(pieces).into_iter().map(|pieces| pieces.concat()).collect()
    }
}
