//! Finds the password where `psql` does when the URL has none: in `PGPASSWORD`, or in `.pgpass`.

use std::env;
use std::path::PathBuf;

use super::settings::{Host, Settings};

pub(super) async fn find(settings: &Settings, host: &Host) -> Option<String> {
    if let Some(password) = env::var("PGPASSWORD").ok().filter(|password| !password.is_empty()) {
        return Some(password);
    }
    let named = settings.password_file.clone().or_else(|| env::var("PGPASSFILE").ok());
    let path = named.map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".pgpass")))?;
    let text = tokio::fs::read_to_string(path).await.ok()?;

    let user = settings.config.get_user().map(str::to_owned).or_else(|| env::var("USER").ok())?;
    let database = settings.config.get_dbname().unwrap_or(&user);
    let name = if host.name.starts_with('/') { "localhost" } else { &host.name };
    let wanted = [name, &host.port.to_string(), database, &user];
    text.lines().map(fields).find_map(|fields| {
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| fits)
    })
}

/// A line is `HOST:PORT:DATABASE:USER:PASSWORD`, in which a backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
