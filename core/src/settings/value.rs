//! Values as Python, C and TOML give them.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::SignedDuration;

use super::{SettingError, SettingErrorKind, shorten};
use crate::vocabulary::MAX_DURATION;

const MIN_DURATION: Duration = Duration::from_millis(1);

/// The value of a setting that is given by key.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Turns a rule off, or gives a key that must have a value its default.
    #[default]
    Off,
    /// A switch.
    Bool(bool),
    /// A count, a fraction, or a duration in seconds.
    Integer(i64),
    /// A fraction, or a duration in seconds.
    Float(f64),
    /// A duration.
    Duration(Duration),
    /// A string from a language that has types: `"5s"` is a duration, but `"5"` is no count.
    Text(String),
    /// Text from a source that has only text, read as the key requires. Durations need a unit.
    Untyped(String),
}

impl Value {
    pub(crate) fn is_off(&self) -> bool {
        matches!(self, Self::Off) || self.text() == Some("off")
    }

    pub(crate) fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) | Self::Untyped(text) => Some(text),
            _ => None,
        }
    }

    pub(crate) fn count(&self, key: &str, range: RangeInclusive<u32>) -> Result<u32, SettingError> {
        let allowed = format_args!("a whole number from {} to {}", range.start(), range.end());
        let count = match self {
            Self::Integer(count) => u32::try_from(*count).ok(),
            Self::Untyped(text) => text.parse().ok(),
            _ => return Err(self.wrong_type(key, allowed)),
        };
        count.filter(|count| range.contains(count)).ok_or_else(|| self.bad(key, allowed))
    }

    /// A number that `accept` takes, which `allowed` describes.
    pub(crate) fn number(
        &self,
        key: &str,
        allowed: &str,
        accept: impl Fn(f64) -> bool,
    ) -> Result<f64, SettingError> {
        let number = match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            Self::Untyped(text) => text.parse().ok(),
            _ => return Err(self.wrong_type(key, allowed)),
        };
        number.filter(|number| accept(*number)).ok_or_else(|| self.bad(key, allowed))
    }

    pub(crate) fn switch(&self, key: &str) -> Result<bool, SettingError> {
        const ALLOWED: &str = "true or false";
        match self {
            Self::Bool(on) => Ok(*on),
            Self::Untyped(text) => text.parse().map_err(|_| self.bad(key, ALLOWED)),
            _ => Err(self.wrong_type(key, ALLOWED)),
        }
    }

    /// Reads the value as a duration from 1 ms to 24 h. `key` names it in the error.
    pub fn duration(&self, key: &str) -> Result<Duration, SettingError> {
        const ALLOWED: &str = r#"a duration from 1ms to 24h, such as "250ms", "5s" or "PT1M""#;
        let duration = match self {
            Self::Duration(duration) => Some(*duration),
            Self::Integer(seconds) => u64::try_from(*seconds).ok().map(Duration::from_secs),
            Self::Float(seconds) => Duration::try_from_secs_f64(*seconds).ok(),
            Self::Text(text) | Self::Untyped(text) => {
                text.parse::<SignedDuration>().ok().and_then(|signed| signed.try_into().ok())
            }
            _ => return Err(self.wrong_type(key, ALLOWED)),
        };
        duration
            .filter(|duration| (MIN_DURATION..=MAX_DURATION).contains(duration))
            .ok_or_else(|| self.bad(key, ALLOWED))
    }

    pub(crate) fn bad(&self, key: &str, allowed: impl fmt::Display) -> SettingError {
        let message = format!("{key} = {self} is not allowed: expected {allowed}");
        SettingError::new(SettingErrorKind::BadValue, key, message)
    }

    pub(crate) fn wrong_type(&self, key: &str, allowed: impl fmt::Display) -> SettingError {
        SettingError::new(SettingErrorKind::WrongType, key, self.bad(key, allowed).to_string())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::Bool(on) => write!(f, "{on}"),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Duration(duration) => match SignedDuration::try_from(*duration) {
                Ok(signed) => write!(f, "{signed:#}"),
                Err(_) => write!(f, "{duration:?}"),
            },
            // A store's URL can hold a password, even under the wrong key.
            Self::Text(text) | Self::Untyped(text) if text.contains("://") => {
                f.write_str("<a URL>")
            }
            Self::Text(text) => write!(f, "{:?}", shorten(text)),
            Self::Untyped(text) => write!(f, "{}", shorten(text).escape_debug()),
        }
    }
}

impl From<u32> for Value {
    fn from(count: u32) -> Self {
        Self::Integer(count.into())
    }
}

impl From<i32> for Value {
    fn from(count: i32) -> Self {
        Self::Integer(count.into())
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl From<bool> for Value {
    fn from(on: bool) -> Self {
        Self::Bool(on)
    }
}

impl From<Duration> for Value {
    fn from(duration: Duration) -> Self {
        Self::Duration(duration)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Untyped(text.to_owned())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Off, Into::into)
    }
}

/// A builder's typed setters, which go through `set` and keep the first error in its `error`.
macro_rules! setters {
    ($set:expr; $($(#[$doc:meta])* $method:ident: $type:ty = $key:ident;)+) => {$(
        $(#[$doc])*
        pub fn $method(mut self, value: impl Into<Option<$type>>) -> Self {
            let set: fn(&mut Self, Key, &Value) -> Result<(), SettingError> = $set;
            if let Err(error) = set(&mut self, Key::$key, &value.into().into()) {
                self.error.get_or_insert(error);
            }
            self
        }
    )+};
}

pub(crate) use setters;
