//! What is said when a setting is wrong.

use crate::vocabulary::MAX_NAME_BYTES;

pub(crate) fn check_name(name: &str) -> Result<(), SettingError> {
    if name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    let (start, bytes) = (shorten(name), name.len());
    let message = format!("the name {start:?}... has {bytes} bytes: at most {MAX_NAME_BYTES}");
    Err(SettingError::new(SettingErrorKind::BadValue, "name", message))
}

/// Keeps a message, and the search for a near name, short whatever was typed.
pub(crate) fn shorten(text: &str) -> &str {
    &text[..text.floor_char_boundary(80)]
}

/// The candidate that `misspelt` most likely stands for, if any is close.
pub fn nearest<'a>(misspelt: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let likeness = |candidate| strsim::jaro_winkler(shorten(misspelt), shorten(candidate));
    known
        .into_iter()
        .map(|candidate| (likeness(candidate), candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Why a setting was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingErrorKind {
    /// There is no such key.
    UnknownKey,
    /// The key takes another type of value.
    WrongType,
    /// The value is out of range or cannot be read.
    BadValue,
    /// The value contradicts another key.
    Conflict,
    /// The store of shared limits could not be opened.
    Store,
}

/// A setting that was refused. The message names the key, the value and what is allowed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SettingError {
    kind: SettingErrorKind,
    key: String,
    message: String,
}

impl SettingError {
    pub(crate) fn new(kind: SettingErrorKind, key: &str, message: String) -> Self {
        Self { kind, key: shorten(key).to_owned(), message }
    }

    pub(crate) fn conflict(key: &str, message: impl Into<String>) -> Self {
        Self::new(SettingErrorKind::Conflict, key, message.into())
    }

    pub(crate) fn unknown_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        let hint = match nearest(key, known.iter().copied()) {
            Some(meant) => format!("did you mean {meant:?}?"),
            None => format!("the keys are {}", known.join(", ")),
        };
        let message = format!("unknown key {:?}: {hint}", shorten(key));
        Self::new(SettingErrorKind::UnknownKey, key, message)
    }

    /// What kind of mistake it was.
    pub fn kind(&self) -> SettingErrorKind {
        self.kind
    }

    /// The key at fault.
    pub fn key(&self) -> &str {
        &self.key
    }
}
