//! A breaker's name, which every rejection carries.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use arrayvec::ArrayString;

/// The longest name, in bytes, that a builder, a registry or a config file accepts.
pub const MAX_NAME_BYTES: usize = 1024;

/// Short names are copied, so that rejected threads do not fight over a reference count.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Name {
    Inline(ArrayString<56>),
    Shared(Arc<str>),
}

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        ArrayString::from(text).map_or_else(|_| Self::Shared(text.into()), Self::Inline)
    }
}

impl Deref for Name {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        match self {
            Self::Inline(text) => text,
            Self::Shared(text) => text,
        }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
