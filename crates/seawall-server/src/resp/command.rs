//! Checks a request's arguments, and names what it asks for.

use std::time::Duration;

use arrayvec::ArrayVec;
use seawall::MAX_KEY_LEN;

use super::errors::{coded, invalid, quoted, usage};
use super::parser::Arguments;
use super::reply::{Protocol, Reply};
use super::unsupported;

const MAX_KEYS: usize = 10_000;
const DEFAULT_HOT_KEYS: usize = 10;

pub(super) enum Command<'a> {
    Get(&'a [u8]),
    Mget(Arguments<'a>),
    Exists(Arguments<'a>),
    Del(Arguments<'a>),
    DelTag(Arguments<'a>),
    Clear(&'a [u8]),
    Lease {
        key: &'a [u8],
        wait: Option<Duration>,
    },
    Finish {
        key: &'a [u8],
        token: &'a [u8],
        outcome: Outcome<&'a [u8]>,
    },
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

/// How a client's own load ended.
pub(super) enum Outcome<V> {
    Found { value: V, ttl: Option<Duration> },
    Absent,
    Failed,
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

/// What `COMMAND` and usage errors say of a command.
pub(super) struct Spec {
    pub name: &'static str,
    pub syntax: &'static str,
    /// As in Redis: the number of words, with the name; negative for "at least".
    pub arity: i64,
    /// The position of the last key: 0 for none, and -1 for the last argument.
    pub last_key: i64,
    pub summary: &'static str,
}

const fn spec(
    name: &'static str,
    syntax: &'static str,
    arity: i64,
    last_key: i64,
    summary: &'static str,
) -> Spec {
    Spec { name, syntax, arity, last_key, summary }
}

/// The busiest come first, since a name is looked up from the top.
pub(super) const COMMANDS: &[Spec] = &[
    spec("GET", "key", 2, 1, "Reads a key, and loads it on a miss"),
    spec("MGET", "key [key ...]", -2, -1, "Reads many keys"),
    spec("DEL", "key [key ...]", -2, -1, "Invalidates keys"),
    spec("SW.LEASE", "key [WAIT ms]", -2, 1, "Gives a key's value, or the right to load it"),
    spec("SW.FILL", "key token value [PX ms]", -4, 1, "Ends a lease with a value"),
    spec("SW.ABSENT", "key token", 3, 1, "Ends a lease: the key doesn't exist"),
    spec("SW.FAIL", "key token", 3, 1, "Ends a lease: the load failed"),
    spec("EXISTS", "key [key ...]", -2, -1, "Counts the keys that have a value"),
    spec("UNLINK", "key [key ...]", -2, -1, "Invalidates keys"),
    spec("SW.DELTAG", "tag [tag ...]", -2, 0, "Invalidates every key that has one of the tags"),
    spec("SW.CLEAR", "route", 2, 0, "Invalidates every key of a route"),
    spec("SW.HOTKEYS", "[count]", -1, 0, "Lists the hottest keys with their reads a second"),
    spec("SW.EXPLAIN", "key", 2, 1, "Gives a key's route, state and remaining life"),
    spec("MULTI", "", 1, 0, "Starts a transaction"),
    spec("EXEC", "", 1, 0, "Runs the transaction, without isolation"),
    spec("DISCARD", "", 1, 0, "Drops the transaction"),
    spec("UNWATCH", "", 1, 0, "Answers OK, as no key is ever watched"),
    spec("PING", "[message]", -1, 0, "Answers PONG, or the message"),
    spec("ECHO", "message", 2, 0, "Answers the message"),
    spec("HELLO", "[2|3 [AUTH user password] [SETNAME name]]", -1, 0, "Chooses the protocol"),
    spec("AUTH", "[user] password", -2, 0, "Authenticates the connection"),
    spec(
        "CLIENT",
        "ID | INFO | GETNAME | SETNAME name | SETINFO attribute value",
        -2,
        0,
        "Names the connection",
    ),
    spec("SELECT", "0", 2, 0, "Selects the only database"),
    spec("INFO", "[section ...]", -1, 0, "Describes the server"),
    spec(
        "COMMAND",
        "[COUNT | LIST | INFO [name ...] | DOCS [name ...]]",
        -1,
        0,
        "Describes the commands",
    ),
    spec(
        "CONFIG",
        "GET parameter [parameter ...]",
        -3,
        0,
        "Gives the settings that Redis tools ask for",
    ),
    spec("RESET", "", 1, 0, "Drops the transaction, the name, the protocol and the login"),
    spec("QUIT", "", 1, 0, "Closes the connection"),
];

impl Spec {
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        COMMANDS.iter().find(|spec| is(name, spec.name))
    }

    fn takes(&self, arguments: usize) -> bool {
        let words = arguments as i64 + 1;
        if self.arity < 0 { words >= -self.arity } else { words == self.arity }
    }

    fn usage_error(&self, problem: &str) -> Reply {
        let form = format!("{} {}", self.name, self.syntax);
        usage(format_args!(
            "{problem} for '{}' command; use {}",
            self.name.to_lowercase(),
            form.trim_end()
        ))
    }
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
            ("DEL" | "UNLINK", _) => Self::Del(all),
            ("SW.DELTAG", _) => Self::DelTag(all),
            ("SW.CLEAR", &[route]) => Self::Clear(route),
            ("SW.LEASE", &[key]) => Self::Lease { key, wait: None },
            ("SW.LEASE", &[key, option, ms]) if is(option, "WAIT") => {
                Self::Lease { key, wait: Some(millis(ms, 0)?) }
            }
            ("SW.FILL", &[key, token, value]) => {
                Self::Finish { key, token, outcome: Outcome::Found { value, ttl: None } }
            }
            ("SW.FILL", &[key, token, value, option, ms]) if is(option, "PX") => Self::Finish {
                key,
                token,
                outcome: Outcome::Found { value, ttl: Some(millis(ms, 1)?) },
            },
            ("SW.ABSENT", &[key, token]) => Self::Finish { key, token, outcome: Outcome::Absent },
            ("SW.FAIL", &[key, token]) => Self::Finish { key, token, outcome: Outcome::Failed },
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

fn millis(text: &[u8], least: u64) -> Result<Duration, Reply> {
    number(text, least).map(Duration::from_millis)
}

fn number(text: &[u8], least: u64) -> Result<u64, Reply> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.filter(|&number| number >= least).ok_or_else(|| {
        usage(format_args!("{} is not a whole number of {least} or more", quoted(text)))
    })
}

#[inline]
fn is(word: &[u8], keyword: &str) -> bool {
    word.eq_ignore_ascii_case(keyword.as_bytes())
}
