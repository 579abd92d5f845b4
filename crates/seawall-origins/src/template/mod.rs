//! Key templates such as `product:{id:int}`: which keys they match, and the one spelling of each.
//!
//! A template is a list of segments with `:` between them. A segment holds at most one placeholder,
//! and only one placeholder may take colons, so a key can be read in only one way. Nothing here
//! does I/O.

mod index;
mod kind;
mod overlap;
mod pattern;
mod respell;

use std::borrow::Cow;
use std::fmt;

pub use index::Index;
pub use kind::Kind;
pub(crate) use kind::lower;
pub use pattern::{Pattern, Piece};
pub use respell::Respeller;

/// What is wrong with a template, and how to mend it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TemplateError(String);

/// A named, typed part of a key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placeholder {
    /// What queries, paths and tags call it.
    pub name: String,
    /// Which texts it takes.
    pub kind: Kind,
}

/// How a key relates to a template.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Match<'key> {
    /// It fits, and this is its one spelling.
    Key(Cow<'key, str>),
    /// It has the template's form, but a part fails its type.
    WrongType,
    /// It has another form.
    No,
}

/// A parsed key template.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template {
    text: String,
    segments: Vec<Segment>,
    /// The position of the segment that has the `rest` placeholder.
    rest: Option<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Segment {
    /// The whole segment, if it has no placeholder.
    prefix: String,
    placeholder: Option<Placeholder>,
    suffix: String,
}

impl Segment {
    fn kind(&self) -> Option<Kind> {
        self.placeholder.as_ref().map(|placeholder| placeholder.kind)
    }

    /// What lies between the prefix and the suffix, if `part` has this segment's form.
    fn value<'key>(&self, part: &'key str) -> Option<&'key str> {
        // Comparing with an empty string takes glibc 50 ns on some processors.
        let value = if self.prefix.is_empty() { part } else { part.strip_prefix(&self.prefix)? };
        let value =
            if self.suffix.is_empty() { value } else { value.strip_suffix(&self.suffix)? };
        (self.placeholder.is_some() || value.is_empty()).then_some(value)
    }
}

impl Template {
    /// Reads a template. Any text gives a template or an error.
    pub fn parse(text: &str) -> Result<Self, TemplateError> {
        let refuse = |problem: String| Err(TemplateError(problem));
        if text.is_empty() {
            return refuse("a key can't be empty; write one like `product:{id:int}`".into());
        }
        let mut segments: Vec<Segment> = Vec::new();
        let (mut open, mut rest) = (Segment::default(), None);
        for token in tokens(text)? {
            match token {
                Token::Literal(literal) => {
                    for character in literal.chars() {
                        match (character, &open.placeholder) {
                            (':', _) => segments.push(std::mem::take(&mut open)),
                            (_, None) => open.prefix.push(character),
                            (_, Some(_)) => open.suffix.push(character),
                        }
                    }
                }
                Token::Placeholder { name, .. } if open.placeholder.is_some() => {
                    return refuse(format!(
                        "`{{{name}}}` can't be told from the placeholder before it; \
                         put `:` between them"
                    ));
                }
                Token::Placeholder { name, kind } => {
                    if segments
                        .iter()
                        .flat_map(|segment| &segment.placeholder)
                        .any(|seen| seen.name == name)
                    {
                        return refuse(format!(
                            "`{{{name}}}` appears twice; give each placeholder its own name"
                        ));
                    }
                    let kind = kind.map_or(Ok(Kind::Text), str::parse)?;
                    if kind == Kind::Rest && rest.replace(segments.len()).is_some() {
                        return refuse(format!(
                            "two placeholders that take `:` can't be told apart; \
                             write `{{{name}}}`, and keep `rest` for the other"
                        ));
                    }
                    open.placeholder = Some(Placeholder { name: name.to_owned(), kind });
                }
            }
        }
        segments.push(open);
        Ok(Self { text: text.to_owned(), segments, rest })
    }

    /// The placeholders, from left to right.
    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.segments.iter().flat_map(|segment| &segment.placeholder)
    }

    /// Whether every key fits it, as with `{key:rest}`.
    pub fn is_catch_all(&self) -> bool {
        matches!(&self.segments[..], [only] if self.rest.is_some() && only.prefix.is_empty() && only.suffix.is_empty())
    }

    /// Which placeholder `name` or `name:type` refers to.
    pub fn position(&self, reference: &str) -> Result<usize, TemplateError> {
        let name = reference.split(':').next().unwrap_or_default().trim();
        self.placeholders().position(|placeholder| placeholder.name == name).ok_or_else(|| {
            TemplateError(format!(
                "`{{{name}}}` is not a placeholder of the key `{self}`; \
                 add it there, or correct its name"
            ))
        })
    }

    /// `product` for `product:{id}` or `product:{shop}:{id}`: the form of the keys of a library
    /// cache. That escapes a colon in one of several parts, which a `rest` placeholder doesn't.
    pub fn head(&self) -> Option<&str> {
        let (head, parts) = self.segments.split_first()?;
        let bare = |part: &Segment| {
            part.placeholder.is_some() && part.prefix.is_empty() && part.suffix.is_empty()
        };
        let spelled_alike = parts.len() == 1 || (parts.len() > 1 && self.rest.is_none());
        let is_name = head.placeholder.is_none() && !head.prefix.is_empty();
        (is_name && spelled_alike && parts.iter().all(bare)).then_some(&head.prefix)
    }

    /// Tests `key`, without allocating if it is already in its one spelling.
    pub fn matches<'key>(&self, key: &'key str) -> Match<'key> {
        let mut parts = self.split(key);
        let (mut typed, mut canonical) = (true, true);
        for segment in &self.segments {
            let Some(value) = parts.next().and_then(|part| segment.value(part)) else {
                return Match::No;
            };
            match segment.kind().map(|kind| kind.canonical(value)) {
                Some(None) => typed = false,
                Some(Some(Cow::Owned(_))) => canonical = false,
                Some(Some(Cow::Borrowed(_))) | None => {}
            }
        }
        if parts.next().is_some() {
            Match::No
        } else if typed && canonical {
            Match::Key(Cow::Borrowed(key))
        } else {
            self.key(self.values(key)).map_or(Match::WrongType, |key| Match::Key(Cow::Owned(key)))
        }
    }

    /// The placeholders' values in a key that matches.
    pub fn values<'key>(&self, key: &'key str) -> Vec<&'key str> {
        let parts = self.segments.iter().zip(self.split(key));
        parts
            .filter(|(segment, _)| segment.placeholder.is_some())
            .filter_map(|(segment, part)| segment.value(part))
            .collect()
    }

    /// The key that has these values, in its one spelling. `None` if no key has them.
    pub fn key<'value>(&self, values: impl IntoIterator<Item = &'value str>) -> Option<String> {
        let mut values = values.into_iter();
        let mut key = String::with_capacity(self.text.len() + 16);
        for segment in &self.segments {
            key.push_str(&segment.prefix);
            if let Some(kind) = segment.kind() {
                key.push_str(&kind.canonical(values.next()?)?);
            }
            key.push_str(&segment.suffix);
            key.push(':');
        }
        key.pop();
        Some(key)
    }

    /// The parts of `key` that stand for the segments. The `rest` segment takes the spare colons.
    fn split<'key>(&self, key: &'key str) -> impl Iterator<Item = &'key str> {
        let (mut unread, mut position) = (Some(key), 0);
        std::iter::from_fn(move || {
            let text = unread?;
            // A search for one `char` is made for long texts, and slower on keys.
            let end = if self.rest == Some(position) {
                let later_segments = self.segments.len() - position - 1;
                text.rmatch_indices([':']).take(later_segments).last().map(|(at, _)| at)
            } else {
                text.find([':'])
            };
            position += 1;
            unread = end.map(|end| &text[end + 1..]);
            Some(&text[..end.unwrap_or(text.len())])
        })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

enum Token<'text> {
    Literal(&'text str),
    Placeholder { name: &'text str, kind: Option<&'text str> },
}

fn tokens(mut text: &str) -> Result<Vec<Token<'_>>, TemplateError> {
    let unpaired = || {
        TemplateError(
            "a brace has no partner; write each placeholder as `{name}` or `{name:type}`, \
             and a brace itself as `{{` or `}}`"
                .into(),
        )
    };
    let mut tokens = Vec::new();
    while !text.is_empty() {
        if let Some(after) = text.strip_prefix("{{").or_else(|| text.strip_prefix("}}")) {
            tokens.push(Token::Literal(&text[..1]));
            text = after;
            continue;
        }
        let literal = text.find(['{', '}']).unwrap_or(text.len());
        if literal > 0 {
            tokens.push(Token::Literal(&text[..literal]));
            text = &text[literal..];
            continue;
        }
        let (inside, after) =
            text.strip_prefix('{').and_then(|text| text.split_once('}')).ok_or_else(unpaired)?;
        if inside.contains('{') {
            return Err(unpaired());
        }
        let (name, kind) =
            inside.split_once(':').map_or((inside, None), |(name, kind)| (name, Some(kind.trim())));
        if name.trim().is_empty() {
            return Err(TemplateError(
                "a placeholder has no name; write it like `{id}` or `{id:int}`".into(),
            ));
        }
        tokens.push(Token::Placeholder { name: name.trim(), kind });
        text = after;
    }
    Ok(tokens)
}
