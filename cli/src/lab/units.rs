//! Virtual time, and the numbers that flags hold.

use std::ops::Range;
use std::time::Duration;

use jiff::SignedDuration;

/// Virtual time, in picoseconds, so that rounding each call's time adds up to nothing visible.
pub type Time = u64;
pub const SECOND: Time = 1_000_000_000_000;
pub const MILLISECOND: Time = SECOND / 1000;
pub const MICROSECOND: Time = MILLISECOND / 1000;
pub const NEVER: Time = Time::MAX;

pub const MAX_SECONDS: u32 = 86_400;

/// Saturates at [`NEVER`].
pub fn from_seconds(seconds: f64) -> Time {
    (seconds * SECOND as f64) as Time
}

pub fn from_duration(duration: Duration) -> Time {
    (duration.as_nanos() * 1000).try_into().unwrap_or(NEVER)
}

/// Rounded to the millisecond.
pub fn to_seconds(time: Time) -> f64 {
    (time as f64 / 1e9).round() / 1e3
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

pub fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    // `abs` is for -0.
    number.map(f64::abs).ok_or_else(|| format!("expected a number from {least} to {most}"))
}

pub fn rate(text: &str) -> Result<f64, String> {
    number(text, 0.0, 1e9)
}

pub fn factor(text: &str) -> Result<f64, String> {
    number(text, 1.0, 1e6)
}

pub fn fraction(text: &str) -> Result<f64, String> {
    number(text, 0.0, 1.0)
}

pub fn duration(text: &str) -> Result<Time, String> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|signed| signed.try_into().ok());
    duration
        .map(from_duration)
        .filter(|time| (MICROSECOND..=Time::from(MAX_SECONDS) * SECOND).contains(time))
        .ok_or_else(|| "expected a duration from 1us to 24h, such as 250ms or 5s".into())
}

pub fn span(text: &str) -> Result<Range<Time>, String> {
    let moment = |text: &str| {
        let seconds = text.strip_suffix('s').unwrap_or(text);
        number(seconds, 0.0, MAX_SECONDS.into()).ok().map(from_seconds)
    };
    text.split_once("..")
        .and_then(|(from, to)| Some(moment(from)?..moment(to)?))
        .filter(|span| !span.is_empty())
        .ok_or_else(|| {
            "expected two rising times in seconds, from 0 to 86400, such as 10..30".into()
        })
}
