//! Checks a request's arguments, and names what it asks for.

use std::time::Duration;

use arrayvec::ArrayVec;
use seawall::MAX_KEY_LEN;

use super::errors::{coded, invalid, quoted, usage};
use super::invalidations::Remove;
use super::leases::{Finish, Terms};
use super::parser::Arguments;
use super::reply::{Protocol, Reply};
use super::set_values::{Unit, Write};
use super::specs::Spec;
use super::unsupported;
use super::words::{is, millis, number};

const MAX_KEYS: usize = 10_000;
const MAX_HEARTBEAT: Duration = Duration::from_secs(3600);
const DEFAULT_HOT_KEYS: usize = 10;

pub(super) enum Command<'a> {
    Get(&'a [u8]),
    Mget(Arguments<'a>),
    Exists(Arguments<'a>),
    Del(Arguments<'a>, Remove),
    DelTag(Arguments<'a>),
    Clear(&'a [u8]),
    Lease(&'a [u8], Terms),
    Mlease(Vec<&'a [u8]>, Terms),
    NestedGet(&'a [u8], Terms),
    Finish(Finish<'a>),
    Write(&'a [u8], Write),
    Mset(Arguments<'a>),
    Ttl(&'a [u8], Unit),
    /// Another command, and how often to show that its reply is still coming.
    Heartbeat(Duration, Box<Command<'a>>),
    Continue,
    HotKeys(usize),
    Explain(&'a [u8]),
    Hello {
        protocol: Option<Protocol>,
        credentials: Option<Credentials<'a>>,
        name: Option<&'a [u8]>,
    },
    Auth(Credentials<'a>),
    Ping(Option<&'a [u8]>),
    Echo(&'a [u8]),
    Client(Client<'a>),
    Info,
    ConfigGet(Arguments<'a>),
    Describe(Describe<'a>),
    Select,
    Unwatch,
    Reset,
    Multi,
    Exec,
    Discard,
    Quit,
}

pub(super) struct Credentials<'a> {
    pub user: Option<&'a [u8]>,
    pub password: &'a [u8],
}

/// The forms of `CLIENT`.
pub(super) enum Client<'a> {
    Id,
    Info,
    GetName,
    SetName(&'a [u8]),
    /// A setting that changes nothing here.
    Accepted,
}

/// The forms of `COMMAND`.
pub(super) enum Describe<'a> {
    Count,
    List,
    Info(Arguments<'a>),
    Docs(Arguments<'a>),
}

impl<'a> Command<'a> {
    #[inline]
    pub fn parse(name: &[u8], mut arguments: Arguments<'a>) -> Result<Self, Reply> {
        if arguments.len() == 1
            && is(name, "GET")
            && let Some(key) = arguments.next()
        {
            return Ok(Self::Get(key));
        }
        let spec = Spec::named(name).ok_or_else(|| unknown(name))?;
        if !spec.takes(arguments.len()) {
            return Err(spec.usage_error("wrong number of arguments"));
        }
        if arguments.len() > MAX_KEYS {
            return Err(invalid(format_args!("a command takes at most {MAX_KEYS} keys; split it")));
        }
        Self::from_arguments(spec.name, arguments)?.ok_or_else(|| spec.usage_error("syntax error"))
    }

    /// Gives `None` for arguments that don't fit the command's syntax.
    fn from_arguments(name: &str, all: Arguments<'a>) -> Result<Option<Self>, Reply> {
        let first: ArrayVec<&[u8], 6> = all.take(6).collect();
        let mut rest = all;
        rest.next();
        Ok(Some(match (name, first.as_slice()) {
            ("MGET", _) => Self::Mget(all),
            ("EXISTS", _) => Self::Exists(all),
            ("DEL" | "UNLINK", _) => Self::Del(all, Remove::Any),
            ("SW.DELLOADED", _) => Self::Del(all, Remove::Loaded),
            ("SW.DELTAG", _) => Self::DelTag(all),
            ("SW.CLEAR", &[route]) => Self::Clear(route),
            ("SW.LEASE", &[key, ..]) => {
                return Ok(Terms::parse(rest)?.map(|it| Self::Lease(key, it)));
            }
            ("SW.GET", &[key, option, ..]) if is(option, "WITHIN") => {
                return Ok(Terms::parse(rest)?.map(|it| Self::NestedGet(key, it)));
            }
            ("SW.MLEASE", _) => {
                return Ok(Terms::parse_after_keys(all)?.map(|(keys, it)| Self::Mlease(keys, it)));
            }
            ("SW.FILL" | "SW.ABSENT" | "SW.FAIL" | "SW.RELEASE", _) => {
                return Ok(Finish::parse(name, all)?.map(Self::Finish));
            }
            ("MSET", _) if all.len().is_multiple_of(2) => Self::Mset(all),
            ("TTL", &[key]) => Self::Ttl(key, Unit::Seconds),
            ("PTTL", &[key]) => Self::Ttl(key, Unit::Millis),
            ("SW.HEARTBEAT", &[ms, name, ..]) => {
                if ["SW.HEARTBEAT", "SW.CONTINUE", "MULTI", "QUIT"].iter().any(|it| is(name, it)) {
                    return Ok(None);
                }
                rest.next();
                let period = millis(ms, 1)?.min(MAX_HEARTBEAT);
                Self::Heartbeat(period, Box::new(Self::parse(name, rest)?))
            }
            ("SW.CONTINUE", _) => Self::Continue,
            ("SW.HOTKEYS", []) => Self::HotKeys(DEFAULT_HOT_KEYS),
            ("SW.HOTKEYS", &[count]) => {
                Self::HotKeys(number(count, 0)?.try_into().unwrap_or(usize::MAX))
            }
            ("SW.EXPLAIN", &[key]) => Self::Explain(key),
            ("HELLO", []) => Self::Hello { protocol: None, credentials: None, name: None },
            ("HELLO", [version, options @ ..]) if all.len() == first.len() => {
                return hello(version, options);
            }
            ("AUTH", &[password]) => Self::Auth(Credentials { user: None, password }),
            ("AUTH", &[user, password]) => Self::Auth(Credentials { user: Some(user), password }),
            ("PING", [] | [_]) => Self::Ping(first.first().copied()),
            ("ECHO", &[message]) => Self::Echo(message),
            ("CLIENT", [verb, arguments @ ..]) => Self::Client(client(verb, arguments)?),
            ("SELECT", [b"0"]) => Self::Select,
            ("SELECT", _) => {
                return Err(usage("DB index is out of range: Seawall has only database 0"));
            }
            ("INFO", _) => Self::Info,
            ("COMMAND", []) => Self::Describe(Describe::Info(all)),
            ("COMMAND", [verb]) if is(verb, "COUNT") => Self::Describe(Describe::Count),
            ("COMMAND", [verb]) if is(verb, "LIST") => Self::Describe(Describe::List),
            ("COMMAND", [verb, ..]) if is(verb, "INFO") => Self::Describe(Describe::Info(rest)),
            ("COMMAND", [verb, ..]) if is(verb, "DOCS") => Self::Describe(Describe::Docs(rest)),
            ("CONFIG", [verb, ..]) if is(verb, "GET") => Self::ConfigGet(rest),
            ("MULTI", _) => Self::Multi,
            ("EXEC", _) => Self::Exec,
            ("DISCARD", _) => Self::Discard,
            ("UNWATCH", _) => Self::Unwatch,
            ("RESET", _) => Self::Reset,
            ("QUIT", _) => Self::Quit,
            (_, &[key, ..]) => return Ok(Write::parse(name, rest)?.map(|it| Self::Write(key, it))),
            _ => return Ok(None),
        }))
    }
}

fn hello<'a>(version: &[u8], mut options: &[&'a [u8]]) -> Result<Option<Command<'a>>, Reply> {
    let protocol = Some(match version {
        b"2" => Protocol::Resp2,
        b"3" => Protocol::Resp3,
        _ => return Err(coded("NOPROTO", "unsupported protocol version; use 2 or 3")),
    });
    let (mut credentials, mut name) = (None, None);
    loop {
        options = match options {
            [] => return Ok(Some(Command::Hello { protocol, credentials, name })),
            [option, user, password, rest @ ..] if is(option, "AUTH") => {
                credentials = Some(Credentials { user: Some(user), password });
                rest
            }
            [option, given, rest @ ..] if is(option, "SETNAME") => {
                name = Some(client_name(given)?);
                rest
            }
            _ => return Ok(None),
        };
    }
}

fn client<'a>(verb: &[u8], arguments: &[&'a [u8]]) -> Result<Client<'a>, Reply> {
    Ok(match arguments {
        [] if is(verb, "ID") => Client::Id,
        [] if is(verb, "INFO") => Client::Info,
        [] if is(verb, "GETNAME") => Client::GetName,
        [name] if is(verb, "SETNAME") => Client::SetName(client_name(name)?),
        [_, _] if is(verb, "SETINFO") => Client::Accepted,
        [_] if is(verb, "NO-EVICT") || is(verb, "NO-TOUCH") => Client::Accepted,
        _ => {
            let known = "CLIENT has ID, INFO, GETNAME, SETNAME and SETINFO";
            return Err(usage(format_args!(
                "unknown subcommand or wrong arguments for {}; {known}",
                quoted(verb)
            )));
        }
    })
}

fn client_name(name: &[u8]) -> Result<&[u8], Reply> {
    if name.len() <= MAX_KEY_LEN && name.iter().all(u8::is_ascii_graphic) {
        Ok(name)
    } else {
        Err(usage(format_args!(
            "a client's name is at most {MAX_KEY_LEN} ASCII characters, without spaces"
        )))
    }
}

fn unknown(name: &[u8]) -> Reply {
    unsupported::refusal(name).unwrap_or_else(|| {
        usage(format_args!("unknown command {}; COMMAND LIST names those that exist", quoted(name)))
    })
}
