//! Whether two templates could claim one key.

use super::{Kind, Segment, Template};

impl Template {
    /// True if some key fits both templates, types included. In rare cases it is true without such
    /// a key.
    pub fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.segments, &other.segments);
        let shorter = if ours.len() < theirs.len() { self } else { other };
        let lengths_fit = ours.len() == theirs.len() || shorter.rest.is_some();
        let from_start = ours.iter().zip(theirs);
        let from_end = ours.iter().rev().zip(theirs.iter().rev());
        lengths_fit
            && overlap_up_to_rest(from_start, |rest| rest.suffix.clear())
            && overlap_up_to_rest(from_end, |rest| rest.prefix.clear())
    }
}

/// Compares two templates' segments from one end. They line up only as far as a `rest` segment,
/// whose far side may lie in any later part of the key, so `forget_far_side` takes that off it.
fn overlap_up_to_rest<'a>(
    pairs: impl Iterator<Item = (&'a Segment, &'a Segment)>,
    forget_far_side: fn(&mut Segment),
) -> bool {
    let is_rest = |segment: &Segment| segment.kind() == Some(Kind::Rest);
    for (one, other) in pairs {
        if is_rest(one) || is_rest(other) {
            let mut pair = [one.clone(), other.clone()];
            pair.iter_mut().filter(|segment| is_rest(segment)).for_each(forget_far_side);
            return pair[0].overlaps(&pair[1]);
        }
        if !one.overlaps(other) {
            return false;
        }
    }
    true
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
