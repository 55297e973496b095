//! The core's reading of HTTP answers.

use std::ffi::c_char;
use std::time::SystemTime;

use tripword::{Outcome, Sample, parse_retry_after};

use crate::boundary::optional_c_str;
use crate::enums::{
    TRIPWORD_FAILURE, TRIPWORD_IGNORED, TRIPWORD_SUCCESS, TRIPWORD_THROTTLED, tripword_outcome,
};
use crate::units::millis;

pub(crate) fn http_sample(status: i64) -> Sample<'static> {
    Sample::of_http_status(status.try_into().unwrap_or(0))
}

/// Classifies an HTTP status: 408 and 5xx fail; 429 is throttled; 404, 409, 410 and 100 to 399
/// succeed; other 4xx are ignored. What is no status fails, like libcurl's 0 for no answer.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_http_outcome(status: i64) -> tripword_outcome {
    match http_sample(status).outcome {
        Outcome::Success => TRIPWORD_SUCCESS,
        Outcome::Ignored => TRIPWORD_IGNORED,
        Outcome::Throttled(_) => TRIPWORD_THROTTLED,
        _ => TRIPWORD_FAILURE,
    }
}

/// The wait that a Retry-After header's value asks for, as seconds or as a date. It is
/// `TRIPWORD_NONE` if `header` is NULL or cannot be read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_parse_retry_after(header: *const c_char) -> i64 {
    // SAFETY: it is null or a string, and is not kept.
    let header = unsafe { optional_c_str(header) }.and_then(|header| header.to_str().ok());
    millis(header.and_then(|header| parse_retry_after(header, SystemTime::now())))
}
