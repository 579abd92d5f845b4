//! Whether two templates could claim one key.

use super::{Kind, Segment, Template};

impl Template {
    /// True if some key fits both templates, types included. In rare cases it is true without such
    /// a key.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (shorter, longer) =
            if self.segments.len() <= other.segments.len() { (self, other) } else { (other, self) };
        (shorter.segments.len() == longer.segments.len() || shorter.is_open_ended())
            && shorter.segments.iter().zip(&longer.segments).all(|(one, other)| one.overlaps(other))
    }
}

impl Segment {
    fn overlaps(&self, other: &Self) -> bool {
        let takes = |segment: &Self, kind: Kind, text| {
            segment.value(text).and_then(|value| kind.canonical(value)).is_some()
        };
        match (self.kind(), other.kind()) {
            (None, None) => self.prefix == other.prefix,
            (Some(kind), None) => takes(self, kind, &other.prefix),
            (None, Some(kind)) => takes(other, kind, &self.prefix),
            (Some(Kind::Int), Some(Kind::Uuid)) | (Some(Kind::Uuid), Some(Kind::Int))
                if self.prefix == other.prefix && self.suffix == other.suffix =>
            {
                false
            }
            (Some(_), Some(_)) => {
                (self.may_begin_like(other) || other.may_begin_like(self))
                    && (self.may_end_like(other) || other.may_end_like(self))
            }
        }
    }

    fn may_begin_like(&self, other: &Self) -> bool {
        other
            .prefix
            .strip_prefix(&self.prefix)
            .is_some_and(|more| self.may_hold(more.chars().next()))
    }

    fn may_end_like(&self, other: &Self) -> bool {
        other
            .suffix
            .strip_suffix(&self.suffix)
            .is_some_and(|more| self.may_hold(more.chars().next_back()))
    }

    fn may_hold(&self, character: Option<char>) -> bool {
        self.kind().zip(character).is_none_or(|(kind, character)| kind.may_hold(character))
    }
}
