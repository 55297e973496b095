//! Status codes, and the message that goes with an error.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;

use tripword::{BuildError, RegistryError, ScopeError, SettingError, SettingErrorKind};

use crate::boundary::c_string;

/// What a function that can fail returns.
pub type tripword_status = i32;

/// It was done.
pub const TRIPWORD_OK: tripword_status = 0;
/// The call may not start. This is no error, and leaves `tripword_last_error` as it was.
pub const TRIPWORD_REJECTED: tripword_status = 1;
/// A NULL pointer, a number that is none of its type's constants, or text that is not UTF-8.
pub const TRIPWORD_ERROR_ARGUMENT: tripword_status = 2;
/// An unknown key, a bad value, keys that contradict each other, or too long a name.
pub const TRIPWORD_ERROR_SETTING: tripword_status = 3;
/// The permit, slot or wait was ended already, was never granted, or is another handle's.
pub const TRIPWORD_ERROR_NOT_HELD: tripword_status = 4;
/// The scope could not be set up, or its store did not take a command.
pub const TRIPWORD_ERROR_SCOPE: tripword_status = 5;
/// The config file could not be read, or is wrong.
pub const TRIPWORD_ERROR_CONFIG: tripword_status = 6;
/// The registry has no room: every breaker in it is open, forced or held.
pub const TRIPWORD_ERROR_FULL: tripword_status = 7;
/// The registry has nothing of that name.
pub const TRIPWORD_ERROR_NOT_FOUND: tripword_status = 8;
/// The job has been put off for its whole `max_deferral`.
pub const TRIPWORD_DEFERRAL_EXHAUSTED: tripword_status = 9;
/// A fault in tripword itself.
pub const TRIPWORD_ERROR_INTERNAL: tripword_status = 10;
/// A wait has no answer yet. This is no error, and only a poll gives it.
pub const TRIPWORD_PENDING: tripword_status = 11;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// A status other than `TRIPWORD_OK`, whose message has been stored.
pub(crate) struct Failed(pub tripword_status);

pub(crate) type Result<T = ()> = std::result::Result<T, Failed>;

#[cold]
pub(crate) fn fail(status: tripword_status, message: impl Display) -> Failed {
    let message = c_string(message);
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    Failed(status)
}

impl From<SettingError> for Failed {
    fn from(error: SettingError) -> Self {
        let is_store = error.kind() == SettingErrorKind::Store;
        fail(if is_store { TRIPWORD_ERROR_SCOPE } else { TRIPWORD_ERROR_SETTING }, error)
    }
}

impl From<ScopeError> for Failed {
    fn from(error: ScopeError) -> Self {
        fail(TRIPWORD_ERROR_SCOPE, error)
    }
}

impl From<BuildError> for Failed {
    fn from(error: BuildError) -> Self {
        RegistryError::from(error).into()
    }
}

impl From<RegistryError> for Failed {
    fn from(error: RegistryError) -> Self {
        let status = match error {
            RegistryError::Full { .. } => TRIPWORD_ERROR_FULL,
            RegistryError::Setting(error) => return error.into(),
            RegistryError::Config(_) => TRIPWORD_ERROR_CONFIG,
            RegistryError::Scope(_) => TRIPWORD_ERROR_SCOPE,
            _ => TRIPWORD_ERROR_INTERNAL,
        };
        fail(status, error)
    }
}

/// The message of this thread's latest error, valid until its next one. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn tripword_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
