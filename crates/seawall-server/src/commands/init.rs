//! `seawall init`: prints a config that serves a database's tables.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use seawall_origins::sql::{Class, Collation, Column, TableName};
use seawall_origins::template::{Kind, Template};
use seawall_origins::{Address, Client};

use crate::config::secrets::expand_url;

const PASSWORD_VARIABLE: &str = "DATABASE_PASSWORD";

/// Prints a route for each table that has a primary key.
pub async fn run(url: &str) -> Result<()> {
    let url = if Path::new(url).is_file() { format!("sqlite://{url}") } else { url.to_owned() };
    let in_url = |problem| anyhow!("the URL: {problem}");
    let url = expand_url(&url, &|name| std::env::var(name).ok()).map_err(in_url)?;
    let address = Address::parse(&url, Path::new(""), None);
    let address = address.and_then(Address::read_authority).map_err(in_url)?;
    let Client::Sql(database) = Client::new(&address, &Default::default()).map_err(in_url)? else {
        bail!(
            "only a database has tables to list; \
             give a URL that begins with postgres://, mysql:// or sqlite://"
        );
    };
    let tables = database.tables().await.map_err(|failure| match failure.is_passing() {
        true => anyhow!(
            "the database can't be reached ({failure}); check its address, and that it is running"
        ),
        false => failure.into(),
    })?;
    if tables.is_empty() {
        bail!("the database has no tables; check its name in the URL");
    }

    let (origin, origin_url) = origin(&address, &url);
    let needs_password = origin_url.contains(PASSWORD_VARIABLE);
    let mut config = format!(
        "# Start with `seawall serve FILE`, then GET a key from port 6479 with any Redis client.\n\
         # Every client can read the columns listed here: remove what they shouldn't see.\n\n\
         # To share the cache among several servers:\n\
         # store = \"redis://127.0.0.1:6379\"\n\n\
         [origin.{}]\nurl = {origin_url}\n",
        toml_key(&origin)
    );
    let mut names = HashSet::new();
    for table in &tables {
        let columns = match database.columns(&table.name).await {
            Err(failure) if failure.is_passing() => return Err(failure.into()),
            columns => columns.map_err(|failure| format!("it can't be read ({failure})")),
        };
        let name = unique(&mut names, identifier(&table.name));
        config += &columns
            .and_then(|columns| route(&name, &origin, table, &columns))
            .unwrap_or_else(|reason| {
                format!(
                    "\n# No route for {}: {}.\n",
                    table.name.escape_debug(),
                    reason.replace(char::is_control, " ")
                )
            });
    }
    std::io::stdout().write_all(config.as_bytes())?;
    if needs_password {
        eprintln!(
            "The password is left out. Set {PASSWORD_VARIABLE} to it when you start Seawall."
        );
    }
    Ok(())
}

/// The origin's name, and its URL as TOML that works from any folder, with a variable for any
/// password.
fn origin(address: &Address, url: &str) -> (String, String) {
    const STAND_IN: &str = "seawall-password";
    let name = identifier(&address.database_name());
    if let Address::Sqlite(path) = address {
        return (name, toml_text(&format!("sqlite://{}", path.display())));
    }
    let url = toml_text(&seawall_origins::url_for_config(url, STAND_IN));
    (name, url.replace(STAND_IN, &format!("${{{PASSWORD_VARIABLE}}}")))
}

fn route(
    name: &str,
    origin: &str,
    table: &TableName,
    columns: &[Column],
) -> Result<String, String> {
    if table.key.is_empty() {
        return Err("it has no primary key".into());
    }
    let mut key = name.to_owned();
    for part in &table.key {
        let column = columns
            .iter()
            .find(|column| column.name == *part)
            .ok_or("its primary key can't be read")?;
        let kind = match column.class {
            Class::Integer { .. } => Kind::Int,
            Class::Decimal { .. } => Kind::Decimal,
            Class::Uuid => Kind::Uuid,
            Class::Text(Collation::Caseless) => Kind::Lower,
            Class::Text(Collation::AsciiCaseless | Collation::PartlyCaseless)
            | Class::Untyped(Collation::AsciiCaseless) => Kind::AsciiLower,
            Class::Bytes => return Err("its primary key holds bytes, which takes a `query`".into()),
            _ if table.key.last() == Some(part) => Kind::Rest,
            Class::Text(_) | Class::Untyped(_) | Class::Other => Kind::Text,
        };
        key += &format!(":{}", kind.placeholder(part));
    }
    if !Template::parse(&key)
        .is_ok_and(|key| key.placeholders().map(|placeholder| &placeholder.name).eq(&table.key))
    {
        return Err("the name of its primary key can't be a placeholder".into());
    }
    let mut names: Vec<_> = columns.iter().map(|column| toml_text(&column.name)).collect();
    if names.iter().map(|name| name.len() + 2).sum::<usize>() > 88 {
        names = vec![format!("\n    {},\n", names.join(",\n    "))];
    }
    Ok(format!(
        "\n[route.{}]\nkey = {}\norigin = {}\ntable = {}\ncolumns = [{}]\nttl = \"5m\"\n",
        toml_key(name),
        toml_text(&key),
        toml_text(origin),
        toml_text(&table.name),
        names.join(", ")
    ))
}

/// `Order Lines` becomes `order_lines`.
fn identifier(name: &str) -> String {
    let name = name.to_lowercase();
    let words: Vec<_> = name
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.is_empty() { "main".into() } else { words.join("_") }
}

fn unique(taken: &mut HashSet<String>, mut name: String) -> String {
    while !taken.insert(name.clone()) {
        name.push('_');
    }
    name
}

fn toml_key(name: &str) -> String {
    if name.is_ascii() { name.to_owned() } else { toml_text(name) }
}

/// A TOML string that the config reads back as `text`.
fn toml_text(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}
