//! Mistakes in a config file, and where they are.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use super::secrets;

/// A mistake in a config file. It shows as `FILE:LINE: cause; remedy`, and holds no password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfigError {
    file: PathBuf,
    line: Option<usize>,
    message: String,
}

impl ConfigError {
    pub(super) fn new(file: &Path, line: Option<usize>, message: impl Display) -> Self {
        Self { file: file.to_owned(), line, message: secrets::redact(&message.to_string()) }
    }
}

impl Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.file.as_os_str().is_empty() {
            // The config came from flags, and the message begins with the name of one.
            return write!(formatter, "--{}", self.message);
        }
        write!(formatter, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(formatter, ":{line}")?;
        }
        write!(formatter, ": {}", self.message)
    }
}

impl std::error::Error for ConfigError {}

/// Where a section and its keys stand in the file, for mistakes that show only later.
#[derive(Debug, Clone, Default)]
pub(crate) struct Place {
    pub(super) file: PathBuf,
    /// Such as `route.product`. Empty for the top level.
    pub(super) section: String,
    pub(super) line: usize,
    pub(super) keys: HashMap<String, usize>,
}

impl Place {
    /// The line of `key`, or of the section if it lacks that key.
    pub(crate) fn line(&self, key: &str) -> usize {
        self.keys.get(key).copied().unwrap_or(self.line)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.keys.contains_key(key)
    }

    pub(crate) fn error(&self, key: &str, message: impl Display) -> ConfigError {
        let path: Vec<_> =
            [&self.section, key].into_iter().filter(|part| !part.is_empty()).collect();
        ConfigError::new(
            &self.file,
            Some(self.line(key)),
            format_args!("{}: {message}", path.join(".")),
        )
    }

    /// The library's objection to one of this section's keys.
    pub(crate) fn refusal(&self, error: &seawall::SetupError) -> ConfigError {
        self.error(error.option(), format_args!("it {}", error.problem()))
    }

    /// The folder that relative paths start from.
    pub(super) fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}

/// Settings that only moved within the file are the same settings.
impl PartialEq for Place {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
