//! The table of commands: each one's name, syntax and number of arguments.

use super::errors::usage;
use super::reply::Reply;
use super::words::is;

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
    spec("SW.HEARTBEAT", "ms command [argument ...]", -3, 0, "Runs a command, with signs of life"),
    spec("DEL", "key [key ...]", -2, -1, "Invalidates keys"),
    spec(
        "SW.LEASE",
        "key [WAIT ms] [WITHIN token [NOINHERIT]]",
        -2,
        1,
        "Gives a key's value, or the right to load it",
    ),
    spec(
        "SW.FILL",
        "key token value [PX ms] [STALE ms] [TAGS tag ...]",
        -4,
        1,
        "Ends a lease with a value",
    ),
    spec(
        "SET",
        "key value [NX] [EX s | PX ms | EXAT s | PXAT ms] [TAGS tag ...]",
        -3,
        1,
        "Sets a value",
    ),
    spec("INCRBY", "key amount", 3, 1, "Adds to a counter"),
    spec("INCR", "key", 2, 1, "Adds 1 to a counter"),
    spec(
        "SW.GET",
        "key WITHIN token [NOINHERIT]",
        -4,
        1,
        "Reads a key for a load, which inherits its tags",
    ),
    spec(
        "SW.MLEASE",
        "key [key ...] [WITHIN token [NOINHERIT]]",
        -2,
        -1,
        "Leases many keys, for one load",
    ),
    spec("SW.ABSENT", "key token [TAGS tag ...]", -3, 1, "Ends a lease: the key doesn't exist"),
    spec("SW.FAIL", "key token [ORIGIN]", -3, 1, "Ends a lease: the load failed"),
    spec("SW.RELEASE", "key token", 3, 1, "Gives a lease to the next caller"),
    spec("SETEX", "key seconds value", 4, 1, "Sets a value with a TTL"),
    spec("PSETEX", "key ms value", 4, 1, "Sets a value with a TTL"),
    spec("SETNX", "key value", 3, 1, "Sets a value if the key has none"),
    spec("MSET", "key value [key value ...]", -3, -1, "Sets many values, each by itself"),
    spec("DECRBY", "key amount", 3, 1, "Subtracts from a counter"),
    spec("DECR", "key", 2, 1, "Subtracts 1 from a counter"),
    spec("EXPIRE", "key seconds", -3, 1, "Gives a value a new TTL"),
    spec("PEXPIRE", "key ms", -3, 1, "Gives a value a new TTL"),
    spec("EXPIREAT", "key unix-seconds", -3, 1, "Gives a value a time to expire at"),
    spec("PEXPIREAT", "key unix-ms", -3, 1, "Gives a value a time to expire at"),
    spec("PERSIST", "key", 2, 1, "Gives a value the longest TTL"),
    spec("TTL", "key", 2, 1, "Gives the seconds that a value has left"),
    spec("PTTL", "key", 2, 1, "Gives the milliseconds that a value has left"),
    spec("SW.DELIF", "key value", 3, 1, "Deletes a value if it is this one"),
    spec("SW.DELLOADED", "key [key ...]", -2, -1, "Invalidates loaded values, and spares set ones"),
    spec("EXISTS", "key [key ...]", -2, -1, "Counts the keys that have a value"),
    spec("UNLINK", "key [key ...]", -2, -1, "Invalidates keys"),
    spec("SW.DELTAG", "tag [tag ...]", -2, 0, "Invalidates every key that has one of the tags"),
    spec("SW.CLEAR", "route", 2, 0, "Invalidates every key of a route"),
    spec("SW.HOTKEYS", "[count]", -1, 0, "Lists the hottest keys with their reads a second"),
    spec("SW.EXPLAIN", "key", 2, 1, "Gives a key's route, state and remaining life"),
    spec("SW.CONTINUE", "", 1, 0, "Does nothing, and has no reply"),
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

    pub fn takes(&self, arguments: usize) -> bool {
        let words = arguments as i64 + 1;
        if self.arity < 0 { words >= -self.arity } else { words == self.arity }
    }

    pub fn usage_error(&self, problem: &str) -> Reply {
        let form = format!("{} {}", self.name, self.syntax);
        usage(format_args!(
            "{problem} for '{}' command; use {}",
            self.name.to_lowercase(),
            form.trim_end()
        ))
    }
}
