//! How a typed key is spelled, named in the store, and hashed.

use std::fmt::{self, Display, Write};
use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use arrayvec::ArrayString;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Error;

/// The longest key, in bytes, without the namespace.
pub const MAX_KEY_LEN: usize = 4096;

/// How many names are tried to find one that the store puts on a given node.
pub(crate) const SALTS: usize = 256;

/// A cache key: one or more parts, which are joined with `:`.
///
/// Integers, strings, `bool`, `char`, IP and socket addresses, and tuples of keys are keys; so is
/// `Uuid`, with the `uuid` feature. Two keys with the same parts are the same key.
///
/// ```
/// struct Listing {
///     shop: u32,
///     sku: String,
/// }
///
/// impl seawall::Key for Listing {
///     const FIXED_PARTS: bool = true;
///
///     fn write(&self, parts: &mut seawall::KeyParts) {
///         parts.push(self.shop);
///         parts.push(&self.sku);
///     }
/// }
/// ```
pub trait Key {
    /// Whether every value pushes the same number of parts, as a struct does, and a path or most
    /// enums don't.
    ///
    /// If so, the key is spelled as a tuple of those parts is, and as the server spells it. If
    /// not, every `:` and `\` in a part is escaped, so that no part can pass for two.
    const FIXED_PARTS: bool;

    /// Pushes the key's parts, in order.
    fn write(&self, parts: &mut KeyParts);

    #[doc(hidden)]
    fn spell<R>(&self, then: impl FnOnce(Spelling<'_>) -> R) -> R {
        let mut parts = KeyParts { text: ArrayString::new(), count: 0, escape: !Self::FIXED_PARTS };
        self.write(&mut parts);
        let colons = || parts.text.bytes().filter(|&byte| byte == b':').count();
        if parts.escape && parts.count == 0 {
            // No parts at all must differ from one empty part.
            parts.text.push('\\');
        } else if !parts.escape && parts.count > 1 && colons() >= parts.count {
            // Escaping only when a part holds a colon leaves other keys as the server spells them.
            // The two forms can't collide: the escaped one has more colons than separators.
            parts.text.clear();
            (parts.count, parts.escape) = (0, true);
            self.write(&mut parts);
        }
        then(Spelling::of(&parts.text))
    }
}

/// Collects the parts of a [`Key`].
#[derive(Debug)]
pub struct KeyParts {
    /// A little over the limit, so that a key that is cut off here is still too long.
    text: ArrayString<{ MAX_KEY_LEN + 8 }>,
    count: usize,
    escape: bool,
}

impl KeyParts {
    /// Adds one part. It may hold any text.
    pub fn push(&mut self, part: impl Display) {
        if self.count > 0 {
            let _ = self.text.try_push(':');
        }
        self.count += 1;
        let _ = write!(Part(self), "{part}");
    }
}

struct Part<'a>(&'a mut KeyParts);

impl Write for Part<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let Self(KeyParts { text: out, escape, .. }) = self;
        if !*escape && out.try_push_str(text).is_ok() {
            return Ok(());
        }
        text.chars().try_for_each(|letter| {
            if *escape && matches!(letter, ':' | '\\') {
                out.write_char('\\')?;
            }
            out.write_char(letter)
        })
    }
}

/// A key's text. Whole numbers stay numbers, so a local hit needn't print them.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling<'a> {
    Number(u64),
    Text(&'a str),
}

impl<'a> Spelling<'a> {
    #[inline]
    pub(crate) fn of(text: &'a str) -> Self {
        match text.as_bytes() {
            [b'0'] | [b'1'..=b'9', ..] => text.parse().map_or(Self::Text(text), Self::Number),
            _ => Self::Text(text),
        }
    }
}

impl Display for Spelling<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(out),
            Self::Text(text) => out.write_str(text),
        }
    }
}

macro_rules! integer_keys {
    ($($integer:ty)*) => {$(
        impl Key for $integer {
            const FIXED_PARTS: bool = true;

            fn write(&self, parts: &mut KeyParts) {
                parts.push(self);
            }

            #[inline]
            fn spell<R>(&self, then: impl FnOnce(Spelling<'_>) -> R) -> R {
                let mut digits = itoa::Buffer::new();
                then(match u64::try_from(*self) {
                    Ok(number) => Spelling::Number(number),
                    Err(_) => Spelling::Text(digits.format(*self)),
                })
            }
        }
    )*};
}
integer_keys!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

macro_rules! text_keys {
    ($($text:ty),*) => {$(
        impl Key for $text {
            const FIXED_PARTS: bool = true;

            fn write(&self, parts: &mut KeyParts) {
                parts.push(self);
            }

            #[inline]
            fn spell<R>(&self, then: impl FnOnce(Spelling<'_>) -> R) -> R {
                then(Spelling::of(self))
            }
        }
    )*};
}
text_keys!(str, String, std::borrow::Cow<'_, str>);

macro_rules! displayed_keys {
    ($($displayed:ty),*) => {$(
        impl Key for $displayed {
            const FIXED_PARTS: bool = true;

            fn write(&self, parts: &mut KeyParts) {
                parts.push(self);
            }
        }
    )*};
}
displayed_keys!(bool, char, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr);
#[cfg(feature = "uuid")]
displayed_keys!(uuid::Uuid);

macro_rules! pointer_keys {
    ($($pointer:ty),*) => {$(
        impl<T: Key + ?Sized> Key for $pointer {
            const FIXED_PARTS: bool = T::FIXED_PARTS;

            fn write(&self, parts: &mut KeyParts) {
                T::write(self, parts);
            }

            #[inline]
            fn spell<R>(&self, then: impl FnOnce(Spelling<'_>) -> R) -> R {
                T::spell(self, then)
            }
        }
    )*};
}
pointer_keys!(&T, Box<T>, Arc<T>);

macro_rules! tuple_keys {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Key),*> Key for ($($part,)*) {
            const FIXED_PARTS: bool = true $(&& $part::FIXED_PARTS)*;

            fn write(&self, _parts: &mut KeyParts) {
                $(self.$index.write(_parts);)*
            }
        }
    )*};
}
tuple_keys!(() (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));

/// The keys of one namespace. A key is hashed as its text up to the first colon and
/// the rest, so a typed key and the name in a store's push give the same hash.
#[derive(Clone, Debug)]
pub(crate) struct Keyspace {
    /// The namespace and its colon.
    prefix: String,
    /// Seeded at random: clients choose keys, and mustn't be able to choose collisions.
    hasher: foldhash::quality::RandomState,
}

fn split(key: &str) -> (&str, Spelling<'_>) {
    let (head, rest) = key.split_once([':']).unwrap_or((key, ""));
    (head, Spelling::of(rest))
}

fn fleet_hash(head: u64, rest: Spelling<'_>) -> u64 {
    match rest {
        Spelling::Number(number) => xxh3_64_with_seed(&number.to_le_bytes(), !head),
        Spelling::Text(text) => xxh3_64_with_seed(text.as_bytes(), head),
    }
}

impl Keyspace {
    pub fn new(namespace: &str) -> Self {
        Self { prefix: format!("{namespace}:"), hasher: Default::default() }
    }

    /// The name of one of Seawall's own records: a second colon, and then `name`, which never
    /// begins with one.
    pub fn record(&self, name: impl Display) -> String {
        format!("{}:{name}", self.prefix)
    }

    /// A name in the store without its namespace, and without the colon that
    /// [`Naming::stored`] may have added.
    pub fn strip<'a>(&self, stored: &'a str) -> &'a str {
        let name = stored.strip_prefix(&self.prefix).unwrap_or(stored);
        if name.starts_with("::") { &name[1..] } else { name }
    }

    pub fn is_record(&self, stored: &str) -> bool {
        let name = stored.strip_prefix(&self.prefix).unwrap_or(stored);
        name.starts_with(':') && !name.starts_with("::")
    }

    /// The hash that this process files an entry under.
    pub fn hash(&self, stored: &str) -> u64 {
        self.hash_whole(self.strip(stored))
    }

    /// The hash that every process agrees on.
    pub fn fleet_hash(&self, stored: &str) -> u64 {
        let (head, rest) = split(self.strip(stored));
        fleet_hash(xxh3_64(head.as_bytes()), rest)
    }

    fn hash_whole(&self, key: &str) -> u64 {
        let (head, rest) = split(key);
        self.hash_rest(self.hasher.hash_one(head), rest)
    }

    #[inline]
    fn hash_rest(&self, head: u64, rest: Spelling<'_>) -> u64 {
        match rest {
            Spelling::Number(number) => self.hasher.hash_one((head, number)),
            Spelling::Text(text) => self.hasher.hash_one((head, text)),
        }
    }
}

/// The keys of one cache.
#[derive(Clone, Debug)]
pub(crate) struct Naming {
    space: Keyspace,
    prefix: String,
    /// The two hashes of the cache's name, unless its keys are whole.
    head: Option<(u64, u64)>,
}

impl Naming {
    pub fn new(space: &Keyspace, name: Option<&str>) -> Self {
        Self {
            prefix: space.prefix.clone() + &name.map_or(String::new(), |name| format!("{name}:")),
            head: name.map(|name| (space.hasher.hash_one(name), xxh3_64(name.as_bytes()))),
            space: space.clone(),
        }
    }

    /// Equals [`Keyspace::hash`] of the key's name in the store.
    #[inline]
    pub fn hash(&self, key: Spelling<'_>) -> u64 {
        match (self.head, key) {
            (Some((head, _)), _) => self.space.hash_rest(head, key),
            (None, Spelling::Text(text)) => self.space.hash_whole(text),
            (None, Spelling::Number(number)) => {
                self.space.hash_whole(itoa::Buffer::new().format(number))
            }
        }
    }

    /// Equals [`Keyspace::fleet_hash`] of the key's name in the store.
    #[inline]
    pub fn fleet_hash(&self, key: Spelling<'_>) -> u64 {
        let mut digits = itoa::Buffer::new();
        let (head, rest) = match (self.head, key) {
            (Some((_, head)), _) => return fleet_hash(head, key),
            (None, Spelling::Text(text)) => split(text),
            (None, Spelling::Number(number)) => split(digits.format(number)),
        };
        fleet_hash(xxh3_64(head.as_bytes()), rest)
    }

    /// The key's name in the store. A whole key that begins with a colon gets a second one, which
    /// keeps it apart from Seawall's own records.
    pub fn stored(&self, key: Spelling<'_>) -> Result<String, Error> {
        let mut digits = itoa::Buffer::new();
        let key = match key {
            Spelling::Text(text) => text,
            Spelling::Number(number) => digits.format(number),
        };
        if self.prefix.len() - self.space.prefix.len() + key.len() > MAX_KEY_LEN {
            return Err(Error::InvalidKey("it is longer than 4 KiB"));
        }
        let colon = if self.head.is_none() && key.starts_with(':') { ":" } else { "" };
        Ok([&self.prefix, colon, key].concat())
    }

    /// The reverse of [`stored`](Self::stored).
    pub fn spelling<'a>(&self, stored: &'a str) -> Spelling<'a> {
        Spelling::of(&self.space.strip(stored)[self.prefix.len() - self.space.prefix.len()..])
    }

    /// The key as clients and operators write it.
    pub fn display(&self, key: Spelling<'_>, out: &mut String) {
        let _ = write!(out, "{}{key}", self.space.strip(&self.prefix));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn text(key: &impl Key) -> String {
        key.spell(|spelling| spelling.to_string())
    }

    #[test]
    fn parts_are_escaped_only_when_one_holds_a_colon() {
        assert_eq!(text(&(7, "a\\b")), "7:a\\b");
        assert_eq!(text(&("a:b", "c")), "a\\:b:c");
        assert_eq!(text(&("a", "b:c")), "a:b\\:c");
        assert_eq!(text(&"a:b"), "a:b");
        assert_eq!(text(&-5), "-5");
    }

    struct Path<'a>(&'a [&'a str]);

    impl Key for Path<'_> {
        const FIXED_PARTS: bool = false;

        fn write(&self, parts: &mut KeyParts) {
            self.0.iter().for_each(|part| parts.push(part));
        }
    }

    #[test]
    fn keys_with_different_numbers_of_parts_have_different_spellings() {
        let parts = ["", "a", ":", "\\", "a:a", "a\\", "\\:"];
        let mut paths = vec![vec![]];
        for index in 0..1 + 7 + 7 * 7 {
            paths.extend(parts.map(|part| [&paths[index][..], &[part]].concat()));
        }
        let spellings = paths.iter().map(|path| text(&Path(path)));
        assert_eq!(spellings.collect::<std::collections::HashSet<_>>().len(), paths.len());
        assert_ne!(text(&(1, &Path(&["x:y"]))), text(&(1, &Path(&["x\\", "y"]))));
        assert_eq!(text(&Path(&["a", "b"])), "a:b");
    }

    #[test]
    fn other_types_are_spelled_as_their_text_is() {
        assert_eq!(text(&(&7, true, 'é', Box::<str>::from("x"))), "7:true:é:x");
        assert_eq!(text(&IpAddr::from(Ipv6Addr::LOCALHOST)), "::1");
        assert_eq!(text(&(Ipv6Addr::LOCALHOST, 1)), text(&("::1", 1)));
    }

    #[test]
    #[cfg(feature = "uuid")]
    fn a_uuid_is_spelled_in_lower_case_with_hyphens() {
        let uuid = uuid::Uuid::from_u128(0x0123_4567_89AB_CDEF_0123_4567_89AB_CDEF);
        assert_eq!(text(&uuid), "01234567-89ab-cdef-0123-456789abcdef");
    }

    #[test]
    fn an_overlong_composite_key_is_refused_not_cut() {
        let naming = Naming::new(&Keyspace::new("sw"), None);
        let key = ("é".repeat(MAX_KEY_LEN), 1);
        assert!(matches!(key.spell(|key| naming.stored(key)), Err(Error::InvalidKey(_))));
    }

    #[test]
    fn a_key_that_begins_with_a_colon_is_never_one_of_the_records() {
        let space = Keyspace::new("sw");
        let stored = |name, key| Naming::new(&space, name).stored(Spelling::of(key)).unwrap();
        assert_eq!(stored(None, ":1:item:7"), "sw:::1:item:7");
        assert_eq!(stored(Some("item"), ":7"), "sw:item::7");
        assert!(space.is_record(&space.record("tag:a")));
        for key in [":tag:a", "::tag:a", ":"] {
            assert!(!space.is_record(&stored(None, key)), "{key}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn different_tuples_have_different_spellings(
            a in ("[a:\\\\]{0,3}", "[a:\\\\]{0,3}"),
            others in prop::collection::vec(("[a:\\\\]{0,3}", "[a:\\\\]{0,3}"), 50),
        ) {
            for b in others {
                prop_assert_eq!(text(&a) == text(&b), a == b);
            }
        }

        #[test]
        fn a_key_hashes_as_its_name_in_the_store_does(key in "[0-9]{1,22}|[a0-9:][a0-9:+]{0,6}") {
            let space = Keyspace::new("s:w");
            for name in [Some("product"), None] {
                let (naming, key) = (Naming::new(&space, name), Spelling::of(&key));
                let stored = naming.stored(key).unwrap();
                prop_assert_eq!(naming.hash(key), space.hash(&stored));
                prop_assert_eq!(naming.fleet_hash(key), space.fleet_hash(&stored));
                prop_assert_eq!(naming.spelling(&stored), key);
            }
        }
    }
}
