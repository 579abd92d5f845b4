//! The options of a command that asks for leases, or that reads inside a load.

use std::time::Duration;

use seawall::{LeaseOptions, LeaseToken};

use crate::resp::errors::{quoted, usage};
use crate::resp::parser::Arguments;
use crate::resp::reply::Reply;
use crate::resp::words::{is, millis, parsed};

type Keys<'a> = Vec<&'a [u8]>;

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::resp) struct Terms {
    pub wait: Option<Duration>,
    /// The load that this read is nested in.
    pub within: Option<LeaseToken>,
    /// Whether that load takes on none of the tags of what it reads.
    pub inherits_nothing: bool,
}

impl Terms {
    /// Gives `None` for words that aren't these options.
    pub fn parse(mut words: Arguments<'_>) -> Result<Option<Self>, Reply> {
        let mut terms = Self::default();
        while let Some(word) = words.next() {
            if is(word, "NOINHERIT") && terms.within.is_some() {
                terms.inherits_nothing = true;
                continue;
            }
            match words.next() {
                Some(ms) if is(word, "WAIT") => terms.wait = Some(millis(ms, 0)?),
                Some(token) if is(word, "WITHIN") => {
                    let refusal = || usage(format_args!("{} is not a token", quoted(token)));
                    terms.within = Some(parsed(token).ok_or_else(refusal)?);
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(terms))
    }

    /// The arguments of `SW.MLEASE`. After the first key, `WITHIN` in capitals begins the options.
    pub fn parse_after_keys(mut words: Arguments<'_>) -> Result<Option<(Keys<'_>, Self)>, Reply> {
        let count = 1 + words.skip(1).take_while(|word| *word != b"WITHIN").count();
        let keys = words.by_ref().take(count).collect();
        Ok(Self::parse(words)?.map(|terms| (keys, terms)))
    }

    pub fn options(&self) -> LeaseOptions {
        let mut options = LeaseOptions::new();
        if let Some(wait) = self.wait {
            options = options.wait(wait);
        }
        if let Some(token) = self.within {
            options = options.within(token);
        }
        if self.inherits_nothing { options.without_inheriting() } else { options }
    }
}
