//! Reads the arguments of the commands that change a set value.

use std::time::{Duration, SystemTime};

use seawall::SetOptions;

use crate::resp::errors::{not_an_integer, usage};
use crate::resp::parser::Arguments;
use crate::resp::reply::Reply;
use crate::resp::words::{is, parsed, tag};

/// A change to one key.
pub(in crate::resp) enum Write {
    Set(Vec<u8>, SetOptions),
    /// `SET … NX`, which answers `OK` or nil.
    Add(Vec<u8>, SetOptions),
    /// `SETNX`, which answers 1 or 0.
    AddAndCount(Vec<u8>),
    Incr(i64),
    /// `None` is the longest TTL.
    Touch(Option<Duration>),
    Delete,
    DeleteIf(Vec<u8>),
}

#[derive(Clone, Copy)]
pub(in crate::resp) enum Unit {
    Seconds = 1000,
    Millis = 1,
}

impl Write {
    /// `words` follow the key. Gives `None` if they don't fit the command's syntax.
    pub fn parse(name: &str, mut words: Arguments<'_>) -> Result<Option<Self>, Reply> {
        let expiry_option = match name {
            "SETEX" | "EXPIRE" => "EX",
            "PSETEX" | "PEXPIRE" => "PX",
            "EXPIREAT" => "EXAT",
            "PEXPIREAT" => "PXAT",
            _ => "",
        };
        Ok(Some(match (name, words.next()) {
            ("SET", Some(value)) => return parse_set(value, words),
            ("SETEX" | "PSETEX", Some(time)) => {
                let options = SetOptions::new().ttl(ttl_to_set(expiry_option, time)?);
                Self::Set(words.next().unwrap_or_default().to_vec(), options)
            }
            ("SETNX", Some(value)) => Self::AddAndCount(value.to_vec()),
            ("INCR", _) => Self::Incr(1),
            ("DECR", _) => Self::Incr(-1),
            ("INCRBY", Some(amount)) => Self::Incr(integer(amount)?),
            ("DECRBY", Some(amount)) => {
                Self::Incr(integer(amount)?.checked_neg().ok_or_else(not_an_integer)?)
            }
            ("EXPIRE" | "PEXPIRE" | "EXPIREAT" | "PEXPIREAT", Some(time)) => {
                if words.len() > 0 {
                    return Err(Reply::Unsupported(format!(
                        "Seawall's {name} has no NX, XX, GT or LT"
                    )));
                }
                match time_left(expiry_option, integer(time)?) {
                    Duration::ZERO => Self::Delete,
                    ttl => Self::Touch(Some(ttl)),
                }
            }
            ("PERSIST", _) => Self::Touch(None),
            ("SW.DELIF", Some(value)) => Self::DeleteIf(value.to_vec()),
            _ => return Ok(None),
        }))
    }
}

fn parse_set(value: &[u8], mut words: Arguments<'_>) -> Result<Option<Write>, Reply> {
    let (mut options, mut has_ttl) = (SetOptions::new(), false);
    let mut write: fn(_, _) -> Write = Write::Set;
    while let Some(word) = words.next() {
        let among = |names: &[&'static str]| names.iter().copied().find(|name| is(word, name));
        if is(word, "NX") {
            write = Write::Add;
        } else if is(word, "TAGS") {
            options = options.tags(words.by_ref().map(tag).collect::<Result<Vec<_>, _>>()?);
        } else if let Some(option) = among(&["EX", "PX", "EXAT", "PXAT"]).filter(|_| !has_ttl) {
            let Some(time) = words.next() else { return Ok(None) };
            (options, has_ttl) = (options.ttl(ttl_to_set(option, time)?), true);
        } else if let Some(option) =
            among(&["XX", "GET", "KEEPTTL", "IFEQ", "IFNE", "IFDEQ", "IFDNE"])
        {
            return Err(Reply::Unsupported(format!("Seawall's SET has no {option}")));
        } else {
            return Ok(None);
        }
    }
    Ok(Some(write(value.to_vec(), options)))
}

fn ttl_to_set(option: &str, time: &[u8]) -> Result<Duration, Reply> {
    match integer(time)? {
        ..=0 => Err(usage("invalid expire time; it must be 1 or more")),
        // A time that has passed still replaces the old value.
        time => Ok(time_left(option, time).max(Duration::from_millis(1))),
    }
}

/// `option` is `EX`, `PX`, `EXAT` or `PXAT`. Gives zero for a time that has passed.
fn time_left(option: &str, time: i64) -> Duration {
    let time = time.try_into().unwrap_or(0);
    let time = if option.starts_with('P') {
        Duration::from_millis(time)
    } else {
        Duration::from_secs(time)
    };
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    if option.ends_with("AT") { time.saturating_sub(now()) } else { time }
}

fn integer(text: &[u8]) -> Result<i64, Reply> {
    parsed(text).ok_or_else(not_an_integer)
}
