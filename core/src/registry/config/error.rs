//! What is said about a config file that cannot be used.

use std::fmt;
use std::path::{Path, PathBuf};

/// A config file that was refused, with the place and the cause.
#[derive(Debug)]
pub struct ConfigError {
    file: PathBuf,
    line: Option<usize>,
    key: Option<String>,
    message: String,
}

impl ConfigError {
    pub(crate) fn new(file: &Path, message: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), line: None, key: None, message: message.to_string() }
    }

    /// Places the error at byte `offset` of `text`.
    pub(super) fn at(self, text: &[u8], offset: usize) -> Self {
        let breaks = text.iter().take(offset).filter(|byte| **byte == b'\n').count();
        Self { line: Some(breaks + 1), ..self }
    }

    pub(crate) fn about(self, key: &str) -> Self {
        Self { key: Some(key.to_owned()), ..self }
    }

    /// The file.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// The line at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The key at fault.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        if let Some(line) = self.line {
            write!(f, ":{line}")?;
        }
        write!(f, ": {}", self.message)
    }
}

impl std::error::Error for ConfigError {}
