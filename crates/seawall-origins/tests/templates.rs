use std::borrow::Cow;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use seawall_origins::template::{Index, Match, Pattern, Respeller, Template};

fn template(text: &str) -> Template {
    Template::parse(text).unwrap()
}

#[test]
fn each_type_has_one_spelling() {
    let uuid = "k:a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let spellings = [
        ("k:{a:int}", "k:42", &["k:042", "k:+42", "k:+0042"][..]),
        ("k:{a:int}", "k:0", &["k:-0", "k:+0", "k:000"]),
        ("k:{a:int}", "k:-7", &["k:-07"]),
        (
            "k:{a:uuid}",
            uuid,
            &["k:A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "k:a0eebc999c0b4ef8bb6d6bb9bd380a11"],
        ),
        ("k:{a:lower}", "k:émile", &["k:ÉMILE", "k:Émile"]),
        ("k:{a:lower}", "k:İpek οδοσ", &["k:İPEK ΟΔΟΣ"]),
        ("k:{a:ascii_lower}", "k:Émile", &["k:ÉMILE", "k:ÉmilE"]),
        ("k:{a:decimal}", "k:40", &["k:40.", "k:40.00", "k:+040.0"]),
        ("k:{a:decimal}", "k:-0.05", &["k:-0.050", "k:-00.05"]),
        ("k:{a:decimal}", "k:0", &["k:-0.0", "k:0.00"]),
        ("p/{a:int}.html:{b:rest}", "p/1.html:X:0", &["p/01.html:X:0"]),
    ];
    for (text, one, others) in spellings {
        assert!(matches!(template(text).matches(one), Match::Key(Cow::Borrowed(_))), "{one}");
        for other in others {
            assert_eq!(template(text).matches(other), Match::Key(one.into()));
        }
    }
    for key in ["k:", "k:4 2", "k:42 ", "k:4.0", "k:1e3", "k:--1", "k:-", "k:٤٢", "k:0x10"] {
        assert_eq!(template("k:{a:int}").matches(key), Match::WrongType, "{key}");
    }
    for key in ["k:", "k:.", "k:.5", "k:1.2.3", "k:1.-2", "k:1e3", "k:1.é"] {
        assert_eq!(template("k:{a:decimal}").matches(key), Match::WrongType, "{key}");
    }
}

#[test]
fn keys_that_applications_have_already_fit_a_template() {
    let keys = [
        (":1:item:{id:int}", ":1:item:7", &["7"][..]),
        (":{version:int}:{key:rest}", ":1:a:b", &["1", "a:b"]),
        ("item:{{{id:int}}}:card", "item:{7}:card", &["7"]),
        ("{{shop}}:{id}", "{shop}:7", &["7"]),
        (
            "paid:{at:rest}:{id:int}",
            "paid:2022-01-29T10:00:00+00:00:7",
            &["2022-01-29T10:00:00+00:00", "7"],
        ),
        ("host:[{ip:rest}]:{port:int}", "host:[::1]:80", &["::1", "80"]),
    ];
    let index = Index::new(keys[1..].iter().map(|(text, ..)| template(text)).collect());
    for (text, key, values) in keys {
        assert_eq!(template(text).values(key), values);
        assert_eq!(template(text).key(values.iter().copied()).unwrap(), key);
        assert_eq!(index.find(key).unwrap().1, Match::Key(key.into()));
    }
    assert_eq!(template("paid:{at:rest}:{id:int}").matches("paid:7"), Match::No);
}

#[test]
fn a_tag_with_braces_is_respelled() {
    let key = template("item:{id:int}");
    let tag = Pattern::parse("item:{{{id}}}", &key).unwrap();
    assert_eq!(Respeller::new([(&tag, &key)]).respellings("item:{07}"), ["item:{7}"]);
}

#[test]
fn a_wrong_template_is_refused_with_a_remedy() {
    let mistakes = [
        ("", "can't be empty"),
        ("k:{a", "no partner"),
        ("k:a}", "no partner"),
        ("k:{}", "no name"),
        ("k:{a:integer}", "use `int`"),
        ("k:{a}:{a}", "twice"),
        ("k:{a}-{b}", "put `:` between"),
        ("k:{a:rest}:{b:rest}", "write `{b}`"),
    ];
    for (text, remedy) in mistakes {
        let error = Template::parse(text).unwrap_err().to_string();
        assert!(error.contains(remedy), "{text}: {error}");
    }
}

#[test]
fn templates_that_no_key_shares_may_stand_together() {
    let apart = [
        ("p:{a:int}", "p:featured"),
        ("p:{a:int}", "p:{a:uuid}"),
        ("p:{a}", "p:{a}:{b}"),
        ("p:{a:int}", "p:v{a:int}"),
        ("p:{a}.json", "p:{a}.html"),
        ("p:{a:rest}", "p"),
        ("p:{a:rest}:x", "p:{a:rest}:y"),
        ("p:{a:rest}:{b:int}", "p:{a}:all"),
    ];
    for (one, other) in apart {
        assert!(!template(one).overlaps(&template(other)), "{one} and {other}");
    }
}

fn templates() -> impl Strategy<Value = Template> {
    let segment = "[a1]{0,2}|[a1]?\\{#(:int|:decimal|:lower|:ascii_lower|:uuid|:rest)?\\}[a1]?";
    prop::collection::vec(segment, 1..4).prop_filter_map("not a template", |segments| {
        let named: Vec<_> = segments
            .iter()
            .zip(0..)
            .map(|(segment, number)| segment.replace('#', &format!("p{number}")))
            .collect();
        Template::parse(&named.join(":")).ok()
    })
}

fn keys() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec("[aA01+İ]{0,3}(:[aA01-]{0,3}){0,3}", 60)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(500) })]

    #[test]
    fn any_text_is_a_template_or_an_error(text in "[{}:aé ]{0,9}(int|rest)?[{}:a]{0,3}") {
        if let Ok(template) = Template::parse(&text) {
            let values = vec!["1"; template.placeholders().count()];
            let key = template.key(values.clone()).unwrap();
            prop_assert_eq!(template.values(&key), values);
        }
    }

    #[test]
    fn the_one_spelling_is_its_own_spelling(template in templates(), keys in keys()) {
        for key in keys {
            if let Match::Key(one) = template.matches(&key) {
                prop_assert!(matches!(template.matches(&one), Match::Key(Cow::Borrowed(_))));
                prop_assert_eq!(template.key(template.values(&one)).unwrap(), one);
            }
        }
    }

    #[test]
    fn templates_that_share_a_key_overlap(one in templates(), other in templates(), keys in keys()) {
        let shared = keys.iter().any(|key| [&one, &other].iter().all(|template| matches!(template.matches(key), Match::Key(_))));
        prop_assert!(!shared || one.overlaps(&other));
        prop_assert_eq!(one.overlaps(&other), other.overlaps(&one));
    }

    #[test]
    fn the_index_finds_what_trying_each_template_finds(offered in prop::collection::vec(templates(), 12), keys in keys()) {
        let mut templates: Vec<Template> = Vec::new();
        for template in offered {
            if !templates.iter().any(|other| other.overlaps(&template)) {
                templates.push(template);
            }
        }
        let index = Index::new(templates.clone());
        for key in &keys {
            let matches: Vec<_> = templates.iter().map(|template| template.matches(key)).collect();
            let best = matches.iter().find(|it| matches!(it, Match::Key(_))).or(matches.iter().find(|it| **it == Match::WrongType));
            let found = index.find(key);
            prop_assert_eq!(found.as_ref().map(|(_, it)| it), best);
            prop_assert!(found.is_none_or(|(position, it)| matches[position] == it));
        }
    }
}
