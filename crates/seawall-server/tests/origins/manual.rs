//! The manual's snippets and links.

use std::fs;
use std::path::{Path, PathBuf};

use seawall_server::config::Config;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let files = [root(), root().join("docs")].into_iter().flat_map(|it| fs::read_dir(it).unwrap());
    let paths = files.map(|file| file.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn between<'a>(text: &'a str, start: &'a str, end: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(move |rest| rest.split(end).next().unwrap())
}

#[test]
fn every_toml_snippet_is_a_valid_config() {
    let mut checked = 0;
    for (path, text) in pages() {
        for snippet in between(&text, "```toml\n", "```") {
            if let Err(error) = Config::parse_with(snippet, &path, &|_| Some("secret".into())) {
                panic!("{error}");
            }
            checked += 1;
        }
    }
    assert!(checked >= 7);
}

#[test]
fn every_page_with_rust_is_a_doc_test() {
    let listed = fs::read_to_string(root().join("crates/seawall-testkit/src/lib.rs")).unwrap();
    for (path, _) in pages().iter().filter(|(_, text)| text.contains("```rust")) {
        let name = path.strip_prefix(root()).unwrap().display();
        assert!(listed.contains(&format!("../{name}\"")), "{name}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let anchor = |heading: &str| -> String {
        let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        kept.collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    for (path, text) in pages() {
        for link in between(&text, "](", ")").filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            assert!(target.exists(), "{}: {link}", path.display());
            if !heading.is_empty() {
                let page = fs::read_to_string(target).unwrap();
                let mut headings = page.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|it| anchor(it) == heading), "{}: {link}", path.display());
            }
        }
    }
}

#[test]
fn every_test_that_the_promises_name_exists() {
    fn sources(folder: PathBuf) -> String {
        let read = |path: PathBuf| match path.extension() {
            Some(extension) if extension == "rs" => fs::read_to_string(path).unwrap(),
            None if path.is_dir() && !path.ends_with("node_modules") => sources(path),
            _ => String::new(),
        };
        fs::read_dir(folder).unwrap().map(|file| read(file.unwrap().path())).collect()
    }
    let tests = ["seawall", "seawall-server"].map(|it| root().join(format!("crates/{it}/tests")));
    let tests = tests.map(sources).concat();
    let page = fs::read_to_string(root().join("docs/promises.md")).unwrap();
    let names: Vec<_> = between(&page, "\n- `", "`").collect();
    assert!(names.len() >= 8);
    for name in names {
        assert!(tests.contains(&format!("fn {name}(")), "{name}");
    }
}
