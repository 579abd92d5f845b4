//! What stock clients and tools ask of a Redis server before they use it.

use super::command::Describe;
use super::parser::Arguments;
use super::reply::{Protocol, Reply};
use super::specs::{COMMANDS, Spec};
use crate::VERSION;
use crate::routes::Routes;
use crate::service::Service;

/// Clients choose their handshake by the version of Redis. This is the one whose handshake Seawall speaks.
const REDIS_VERSION: &str = "7.0.0";

/// The settings that tools such as redis-benchmark ask for.
const SETTINGS: [(&str, &str); 4] =
    [("appendonly", "no"), ("databases", "1"), ("save", ""), ("timeout", "0")];

pub(super) fn hello(id: u64, protocol: Protocol) -> Reply {
    Reply::Map(vec![
        ("server", Reply::text("seawall")),
        ("version", Reply::text(REDIS_VERSION)),
        ("proto", Reply::Integer(protocol as i64)),
        ("id", Reply::count(id)),
        ("mode", Reply::text("standalone")),
        ("role", Reply::text("master")),
        ("modules", Reply::Array(Vec::new())),
    ])
}

pub(super) fn info(service: &Service, routes: &Routes) -> Reply {
    let mut lines = vec![
        "# Server".to_owned(),
        format!("seawall_version:{VERSION}"),
        format!("redis_version:{REDIS_VERSION}"),
        "redis_mode:standalone".to_owned(),
        format!("process_id:{}", std::process::id()),
        format!("uptime_in_seconds:{}", service.uptime().as_secs()),
        "\r\n# Clients".to_owned(),
        format!("connected_clients:{}", service.clients.connected()),
        format!("maxclients:{}", service.clients.limit()),
        "\r\n# Persistence\r\nloading:0".to_owned(),
        "\r\n# Replication\r\nrole:master".to_owned(),
        "\r\n# Cluster\r\ncluster_enabled:0".to_owned(),
        "\r\n# Routes".to_owned(),
    ];
    lines.extend(
        routes
            .iter()
            .map(|route| format!("route_{}:{}", route.name, route.template.escape_debug())),
    );
    Reply::Text(lines.join("\r\n") + "\r\n")
}

pub(super) fn config_get(names: Arguments<'_>) -> Reply {
    let is_asked = |setting: &str| {
        { names }.any(|name| name == b"*" || name.eq_ignore_ascii_case(setting.as_bytes()))
    };
    let asked = SETTINGS.into_iter().filter(|(setting, _)| is_asked(setting));
    Reply::Map(asked.map(|(setting, value)| (setting, Reply::text(value))).collect())
}

pub(super) fn describe(form: Describe<'_>) -> Reply {
    let chosen = |names: Arguments<'_>| -> Vec<Option<&'static Spec>> {
        if names.len() == 0 {
            COMMANDS.iter().map(Some).collect()
        } else {
            names.map(Spec::named).collect()
        }
    };
    match form {
        Describe::Count => Reply::count(COMMANDS.len()),
        Describe::List => Reply::Array(
            COMMANDS.iter().map(|spec| Reply::Text(spec.name.to_lowercase())).collect(),
        ),
        Describe::Info(names) => Reply::Array(
            chosen(names).into_iter().map(|spec| spec.map_or(Reply::Nil, command_info)).collect(),
        ),
        Describe::Docs(names) => Reply::Map(
            chosen(names)
                .into_iter()
                .flatten()
                .map(|spec| (spec.name, command_docs(spec)))
                .collect(),
        ),
    }
}

/// Name, arity, flags, first key, last key and step; then ACL categories, tips, key specs and subcommands.
fn command_info(spec: &Spec) -> Reply {
    let none = || Reply::Array(Vec::new());
    let has_keys = spec.last_key != 0;
    let mut fields =
        vec![Reply::Text(spec.name.to_lowercase()), Reply::Integer(spec.arity), none()];
    let step = if spec.name == "MSET" { 2 } else { has_keys.into() };
    fields.extend([Reply::count(has_keys), Reply::Integer(spec.last_key), Reply::Integer(step)]);
    fields.extend([none(), none(), none(), none()]);
    Reply::Array(fields)
}

/// redis-cli makes its `help` and its hints from this.
fn command_docs(spec: &Spec) -> Reply {
    let syntax =
        Reply::Map(vec![("name", Reply::text(spec.syntax)), ("type", Reply::text("string"))]);
    Reply::Map(vec![
        ("summary", Reply::text(spec.summary)),
        ("since", Reply::text("0.1.0")),
        ("group", Reply::text("seawall")),
        ("arguments", Reply::Array(vec![syntax])),
    ])
}
