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

/// As [`expand`], but a variable among the credentials or parameters is escaped, so any password
/// works there.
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
    escaped_at: impl Fn(usize) -> bool,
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
        expanded.push_str(&if escaped_at(at) { escape(&value) } else { value });
        rest = tail;
    }
    Ok(expanded + rest)
}

/// Where `user:password` stands in a URL, even if the password holds `@`, `/` or `#` unescaped.
fn credentials(url: &str) -> Result<Option<Range<usize>>, String> {
    let Some((scheme, mut rest)) = url.split_once("://").filter(|_| !url.starts_with("sqlite"))
    else {
        return Ok(None);
    };
    let (start, is_web) = (scheme.len() + "://".len(), scheme.starts_with("http"));
    // An `@` is at home in a parameter's value, as in `/shop?user=me@example`.
    for (at, _) in rest.match_indices('?') {
        if begins_parameters(rest.split_at(at), is_web)? {
            rest = &rest[..at];
            break;
        }
    }
    // And in the path of a web address.
    let end = rest.find('/').filter(|_| is_web).unwrap_or(rest.len());
    Ok(rest[..end].rfind('@').map(|at| start..start + at))
}

/// Whether the `?` that begins `after` ends an address, and is not part of a password.
fn begins_parameters((before, after): (&str, &str), is_web: bool) -> Result<bool, String> {
    let host = before.rsplit('@').next().and_then(|it| it.split('/').next()).unwrap_or_default();
    let is_host = host.ends_with(']')
        || host.rsplit_once(':').is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    let (parameter, tail) = after.split_once('@').unwrap_or((after, ""));
    let has_value = parameter.contains('=');
    if before.contains('/') {
        return Ok(has_value && (is_host || !after[1..].contains('?')));
    }
    if !is_host || tail.is_empty() {
        return Ok(is_host && has_value);
    }
    // As in `app:2024?x=1@cache/0`.
    let has_password = before.contains(':') && !before.starts_with('[');
    let has_later_address = tail.split('@').any(|address| {
        address.split_once('/').is_some_and(|(host, _)| !host.contains(['&', '=', '?']))
    });
    if has_value && !(has_password && has_later_address) {
        return Ok(true);
    }
    // Here parameters are as likely, and a wrong guess would give secrets to another host.
    if is_web || before.contains("${") || (has_value && parameter.contains('&')) {
        return Err("its `?` could be part of a password, or begin the parameters; \
            write `?` as %3F in a password, and `@` as %40 in a parameter"
            .into());
    }
    Ok(false)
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
