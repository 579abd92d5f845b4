//! The types of placeholders.

use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

use uuid::Uuid;
use uuid::fmt::{Hyphenated, Simple};

use super::TemplateError;

/// Fewer than the 32 of a UUID without hyphens, so that no text is both.
const MAX_INT_DIGITS: usize = 30;

/// Which texts a placeholder takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Any text without `:`.
    Text,
    /// A whole number, spelled without `+` or leading zeros.
    Int,
    /// A number of any length that may have a fraction, spelled as `Int` is and without trailing
    /// zeros.
    Decimal,
    /// A UUID, spelled in lower case with hyphens.
    Uuid,
    /// Any text without `:`, spelled in lower case, letter by letter.
    Lower,
    /// Any text without `:`, spelled with A to Z in lower case.
    AsciiLower,
    /// Any text, with or without `:`.
    Rest,
}

impl Kind {
    const NAMED: [Self; 6] =
        [Self::Int, Self::Decimal, Self::Uuid, Self::Lower, Self::AsciiLower, Self::Rest];

    /// What follows the colon in a placeholder. Text has none.
    fn name(self) -> Option<&'static str> {
        match self {
            Self::Text => None,
            Self::Int => Some("int"),
            Self::Decimal => Some("decimal"),
            Self::Uuid => Some("uuid"),
            Self::Lower => Some("lower"),
            Self::AsciiLower => Some("ascii_lower"),
            Self::Rest => Some("rest"),
        }
    }

    /// A placeholder of this type, such as `{id:int}`.
    pub fn placeholder(self, name: impl Display) -> String {
        match self.name() {
            Some(kind) => format!("{{{name}:{kind}}}"),
            None => format!("{{{name}}}"),
        }
    }

    /// The one spelling of `value`, borrowed if `value` is that. `None` if it isn't of this type.
    pub fn canonical(self, value: &str) -> Option<Cow<'_, str>> {
        let respelled = |spelling: &str| {
            if spelling == value { Cow::Borrowed(value) } else { spelling.to_owned().into() }
        };
        match self {
            Self::Int => {
                let digits = value.strip_prefix(['+', '-']).unwrap_or(value);
                if !are_digits(digits) || digits.len() > MAX_INT_DIGITS {
                    None
                } else if value == "0" || !(value.starts_with('+') || digits.starts_with('0')) {
                    Some(value.into())
                } else {
                    Some(value.parse::<i128>().ok()?.to_string().into())
                }
            }
            Self::Decimal => {
                let unsigned = value.strip_prefix(['+', '-']).unwrap_or(value);
                let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
                let fraction = fraction.trim_end_matches('0');
                if !are_digits(whole) || !(fraction.is_empty() || are_digits(fraction)) {
                    return None;
                }
                let sign = if value.starts_with('-') { "-" } else { "" };
                Some(respelled(&match (whole.trim_start_matches('0'), fraction) {
                    ("", "") => "0".to_owned(),
                    (whole, "") => format!("{sign}{whole}"),
                    (whole, fraction) => format!("{sign}{whole:0>1}.{fraction}"),
                }))
            }
            Self::Uuid if matches!(value.len(), Simple::LENGTH | Hyphenated::LENGTH) => {
                Some(respelled(
                    Uuid::try_parse(value)
                        .ok()?
                        .hyphenated()
                        .encode_lower(&mut Uuid::encode_buffer()),
                ))
            }
            Self::Uuid => None,
            Self::Text | Self::Lower | Self::AsciiLower if value.contains([':']) => None,
            Self::Lower if value.chars().any(|letter| lower(letter) != letter) => {
                Some(value.chars().map(lower).collect())
            }
            Self::AsciiLower if value.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                Some(value.to_ascii_lowercase().into())
            }
            Self::Text | Self::Lower | Self::AsciiLower | Self::Rest => Some(value.into()),
        }
    }

    /// Whether some value of this type holds `character`.
    pub(super) fn may_hold(self, character: char) -> bool {
        match self {
            Self::Int => character.is_ascii_digit() || matches!(character, '+' | '-'),
            Self::Decimal => character == '.' || Self::Int.may_hold(character),
            Self::Uuid => character.is_ascii_hexdigit() || character == '-',
            Self::Text | Self::Lower | Self::AsciiLower | Self::Rest => true,
        }
    }
}

fn are_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `İ` stays, since few databases take it to equal the two characters of its lower case.
pub(crate) fn lower(letter: char) -> char {
    let mut lower = letter.to_lowercase();
    lower.next().filter(|_| lower.next().is_none()).unwrap_or(letter)
}

impl FromStr for Kind {
    type Err = TemplateError;

    fn from_str(name: &str) -> Result<Self, TemplateError> {
        Self::NAMED.into_iter().find(|kind| kind.name() == Some(name)).ok_or_else(|| {
            let [others @ .., last] = Self::NAMED.map(|kind| kind.name().unwrap_or_default());
            TemplateError(format!(
                "`{name}` is not a type; use `{}` or `{last}`, or leave it out for text",
                others.join("`, `")
            ))
        })
    }
}
