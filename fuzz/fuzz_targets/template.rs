//! A key's one spelling is its own spelling, and belongs to the same template as the key.
//!
//! The input is two templates and then keys, a line each.

#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../crates/seawall-origins/src/template/mod.rs"]
mod template;

use std::borrow::Cow;

use self::template::{Index, Match, Template};

fn check_spelling(template: &Template, key: &str) {
    let Match::Key(one) = template.matches(key) else { return };
    assert!(matches!(template.matches(&one), Match::Key(Cow::Borrowed(same)) if same == one));
    assert_eq!(template.values(&one).len(), template.placeholders().count());
    assert_eq!(template.key(template.values(key)).as_deref(), Some(&*one));
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let mut lines = input.split('\n');
    let mut templates = Vec::from_iter(lines.by_ref().take(2).flat_map(Template::parse));
    if let [one, other] = &templates[..] {
        assert_eq!(one.overlaps(other), other.overlaps(one));
        if one.overlaps(other) {
            templates.pop();
        }
    }
    let index = Index::new(templates.clone());
    for text in lines {
        // As it is, and as the placeholders' values, which needn't guess the literal parts.
        let filled = templates.iter().filter_map(|template| template.key(text.split(' ')));
        for key in filled.chain([text.to_owned()]) {
            templates.iter().for_each(|template| check_spelling(template, &key));
            let matches = templates.iter().map(|template| template.matches(&key)).enumerate();
            let fits = Vec::from_iter(matches.filter(|(_, it)| matches!(it, Match::Key(_))));
            let found = index.find(&key).filter(|(_, it)| *it != Match::WrongType);
            assert_eq!(Vec::from_iter(found), fits);
        }
    }
});
