//! Durations, times and borrowed text, as C has them.

use std::ffi::c_char;
use std::time::{Duration, SystemTime};

use tripword::Label;

use crate::status::{Result, TRIPWORD_ERROR_ARGUMENT, fail};

/// In place of a duration, a time or a limit: there is none.
pub const TRIPWORD_NONE: i64 = -1;

/// Borrowed UTF-8 that does not end in NUL. Print it with `"%.*s", (int)text.length, text.data`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tripword_text {
    pub data: *const c_char,
    pub length: usize,
}

impl tripword_text {
    #[inline]
    pub(crate) fn of(text: &str) -> Self {
        Self { data: text.as_ptr().cast(), length: text.len() }
    }

    /// Safety: `data` is null, or has `length` bytes that outlive `'a`.
    pub(crate) unsafe fn read<'a>(self, name: &str) -> Result<&'a str> {
        if self.data.is_null() {
            return Ok("");
        }
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(self.data.cast(), self.length) };
        str::from_utf8(bytes)
            .map_err(|_| fail(TRIPWORD_ERROR_ARGUMENT, format_args!("{name} is not UTF-8")))
    }
}

/// A label as a string that is never freed, and is empty if there is none.
#[inline(always)]
pub(crate) fn label_text(label: Option<Label>) -> *const c_char {
    label.map_or(c"", Label::as_c_str).as_ptr()
}

#[inline]
pub(crate) fn or_none(number: Option<impl TryInto<i64>>) -> i64 {
    number.map_or(TRIPWORD_NONE, |number| number.try_into().unwrap_or(i64::MAX))
}

#[inline]
pub(crate) fn millis(duration: Option<Duration>) -> i64 {
    or_none(duration.map(|duration| duration.as_millis()))
}

#[inline]
pub(crate) fn unix_millis(time: Option<SystemTime>) -> i64 {
    millis(time.map(|time| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()))
}

#[inline]
pub(crate) fn duration(millis: i64) -> Option<Duration> {
    millis.try_into().ok().map(Duration::from_millis)
}

pub(crate) fn time(unix_millis: i64) -> Option<SystemTime> {
    SystemTime::UNIX_EPOCH.checked_add(duration(unix_millis)?)
}
