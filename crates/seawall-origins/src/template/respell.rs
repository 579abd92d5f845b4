//! Tags are made from a key's one spelling, so a client's tag is respelled as its key would be.

use super::{Index, Kind, Pattern, Piece, Template};

/// The tag patterns that have a part with several spellings, each as a template.
#[derive(Debug)]
pub struct Respeller(Index);

impl Respeller {
    /// Takes each pattern with the key that it refers to. One that is no valid template, such as
    /// `{a}-{b}`, is left out, since a tag could be read by it in many ways.
    pub fn new<'a>(patterns: impl IntoIterator<Item = (&'a Pattern, &'a Template)>) -> Self {
        let mut texts: Vec<_> =
            patterns.into_iter().filter_map(|(pattern, key)| with_types(pattern, key)).collect();
        texts.sort_unstable();
        texts.dedup();
        Self(Index::new(texts.iter().filter_map(|text| Template::parse(text).ok()).collect()))
    }

    /// The spelling of `tag` under each pattern that it fits, where that is another.
    pub fn respellings(&self, tag: &str) -> Vec<String> {
        self.0.respellings(tag)
    }
}

/// `shop:{1:int}` for `shop:{shop}`. `None` if every part has only one spelling.
fn with_types(pattern: &Pattern, key: &Template) -> Option<String> {
    let kinds: Vec<_> = key.placeholders().map(|placeholder| placeholder.kind).collect();
    let pieces = pattern.0.iter().enumerate().map(|(number, piece)| match piece {
        Piece::Literal(text) => text.replace('{', "{{").replace('}', "}}"),
        Piece::Value(position) => kinds[*position].placeholder(number),
    });
    let is_verbatim = |position: usize| matches!(kinds[position], Kind::Text | Kind::Rest);
    (!pattern.references().all(is_verbatim)).then(|| pieces.collect())
}
