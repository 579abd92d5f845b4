//! Gets passwords from the environment into URLs, and keeps them out of messages.

use std::ops::Range;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use seawall_origins::escape;

/// Where the value of each `${VAR}` comes from.
pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What would end a user or password early. `%` is left alone, since it may already be an escape.
const DELIMITERS: &AsciiSet =
    &CONTROLS.add(b'@').add(b'/').add(b'?').add(b'#').add(b'\\').add(b',').add(b' ');

/// Replaces each `${VAR}`. `$${` stands for `${`.
pub(super) fn expand(text: &str, environment: Environment) -> Result<String, String> {
    substitute(text, environment, |_| false)
}

/// As [`expand`], but a variable in the credentials or in an option is escaped, so that any password
/// works there. Credentials that are written out get the escapes that they lack.
pub(crate) fn expand_url(text: &str, environment: Environment) -> Result<String, String> {
    let written = credentials(text)?.unwrap_or_default();
    let is_data =
        |at| written.contains(&at) || (text[..at].ends_with('=') && text[..at].contains('?'));
    let mut url = substitute(text.trim_end(), environment, is_data)?.trim().to_owned();
    if let Some(range) = credentials(&url)? {
        let escaped = utf8_percent_encode(&url[range.clone()], DELIMITERS).to_string();
        url.replace_range(range, &escaped);
    }
    Ok(url)
}

fn substitute(
    text: &str,
    environment: Environment,
    needs_escape_at: impl Fn(usize) -> bool,
) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            rest = after;
            continue;
        }
        let is_name = |name: &str| {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let Some((name, tail)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
            return Err("`${` doesn't begin a variable here; \
                 write `${NAME}`, or `$${` for the characters themselves"
                .into());
        };
        let value = environment(name).ok_or_else(|| {
            format!("the environment variable {name} is not set; set it before starting Seawall")
        })?;
        let at = text.len() - after.len() - "${".len();
        expanded.push_str(&if needs_escape_at(at) { escape(&value) } else { value });
        rest = tail;
    }
    Ok(expanded + rest)
}

fn credentials(url: &str) -> Result<Option<Range<usize>>, String> {
    if url.starts_with("sqlite") {
        return Ok(None);
    }
    seawall::url::credentials(url).map_err(|mistake| format!("it {mistake}"))
}

/// Hides the credentials of any URL that a message quotes.
pub(super) fn redact(message: &str) -> String {
    let words = message.split_inclusive(char::is_whitespace).map(|word| {
        match (word.find("://"), word.rfind('@')) {
            (Some(scheme), Some(at)) if scheme < at => {
                format!("{}://***{}", &word[..scheme], &word[at..])
            }
            _ => word.to_owned(),
        }
    });
    words.collect()
}
