//! `seawall init`: prints a config that serves a database's tables.

mod follow;
mod route;
mod secrets;

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use seawall_origins::follow::Subject;
use seawall_origins::{Address, Client};

use self::follow::Following;
use self::route::{NoRoute, Route};
use crate::config::secrets::expand_url;

const PASSWORD_VARIABLE: &str = "DATABASE_PASSWORD";

/// Prints a route for each table whose rows can be read through its primary key.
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
    let (mut names, mut choices, mut subjects) = (HashSet::new(), Vec::new(), Vec::new());
    for table in &tables {
        let name = unique(&mut names, identifier(&table.name));
        choices.push(match Route::choose(&database, &name, table).await {
            Ok(route) => {
                subjects.push(Subject::table_route(&name, &route.key, &table.name));
                Ok((name, &table.name, route))
            }
            Err(NoRoute::Unreachable(failure)) => return Err(failure.into()),
            Err(NoRoute::Because(reason)) => {
                Err(one_line(&format!("No route for {}: {reason}.", table.name)))
            }
        });
    }
    if subjects.is_empty() {
        let reasons = Vec::from_iter(choices.into_iter().filter_map(Result::err));
        bail!("no table can have a route; write one with a `query`\n{}", reasons.join("\n"));
    }

    let Following { origin_lines, is_route_followed } =
        Following::choose(&address, &subjects).await;
    let mut config = format!(
        "# Start with `seawall serve FILE`, then GET a key from port 6479 with any Redis client.\n\
         # Every client can read the columns listed here: remove what they shouldn't see.\n\n\
         # To share the cache among several servers:\n\
         # store = \"redis://127.0.0.1:6379\"\n\n\
         [origin.{}]\nurl = {origin_url}\n{origin_lines}",
        toml_key(&origin)
    );
    let mut is_route_followed = is_route_followed.into_iter();
    for choice in choices {
        match choice {
            Ok((name, table, route)) => {
                config += &route_section(&name, &origin, table, &route);
                // Only following makes a filter safe from rows that are inserted without a DEL.
                config += match is_route_followed.next() {
                    Some(true) if route.can_filter => "filter = true\n",
                    Some(false) => "follow = false\n",
                    Some(true) | None => "",
                };
            }
            Err(reason) => config += &format!("\n# {reason}\n"),
        }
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

fn route_section(name: &str, origin: &str, table: &str, route: &Route) -> String {
    let note = match route.secret_columns.join(", ") {
        names if names.is_empty() => String::new(),
        names => format!("# Left out, as they look like secrets: {}.\n", one_line(&names)),
    };
    let mut names: Vec<_> = route.columns.iter().map(|column| toml_text(column)).collect();
    if names.iter().map(|name| name.len() + 2).sum::<usize>() > 88 {
        names = vec![format!("\n    {},\n", names.join(",\n    "))];
    }
    format!(
        "\n[route.{}]\nkey = {}\norigin = {}\ntable = {}\n{note}columns = [{}]\nttl = \"5m\"\n",
        toml_key(name),
        toml_text(&route.key.to_string()),
        toml_text(origin),
        toml_text(table),
        names.join(", ")
    )
}

/// Keeps a name or a message from ending the comment that it is in.
fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// `Order Lines` becomes `order_lines`.
fn identifier(name: &str) -> String {
    // A cache's name has at most 200 bytes, and Seawall may add to this one.
    const MAX_LEN: usize = 160;
    let name = name.to_lowercase();
    let name: String =
        name.char_indices().take_while(|(at, _)| *at < MAX_LEN).map(|(_, it)| it).collect();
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
