//! Text that is filled in from a key: a tag, a path or a query.

use super::{Template, TemplateError, Token, tokens};

/// A part of a [`Pattern`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    /// Text that stays as it is.
    Literal(String),
    /// The value of the key's placeholder at this position.
    Value(usize),
}

/// Text with references to the placeholders of a key, such as the tag `shop:{shop}`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern(pub Vec<Piece>);

impl Pattern {
    /// Reads `text`, whose placeholders must be among those of `key`.
    pub fn parse(text: &str, key: &Template) -> Result<Self, TemplateError> {
        let pieces = tokens(text)?.into_iter().map(|token| match token {
            Token::Literal(literal) => Ok(Piece::Literal(literal.to_owned())),
            Token::Placeholder { name, .. } => key.position(name).map(Piece::Value),
        });
        pieces.collect::<Result<_, _>>().map(Self)
    }

    /// The positions that it refers to, in its own order.
    pub fn references(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Literal(_) => None,
            Piece::Value(position) => Some(*position),
        })
    }

    /// The text, with what `value` gives for each position.
    pub fn fill<T: AsRef<str>>(&self, mut value: impl FnMut(usize) -> T) -> String {
        let mut text = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Literal(literal) => text.push_str(literal),
                Piece::Value(position) => text.push_str(value(*position).as_ref()),
            }
        }
        text
    }
}
