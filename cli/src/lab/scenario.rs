//! What happens to the service, whatever protects it.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use tripword::{SettingError, Value};

/// Virtual time, in picoseconds, so that rounding each call's time adds up to nothing visible.
pub type Time = u64;
pub const SECOND: Time = 1_000_000_000_000;
pub const NEVER: Time = Time::MAX;

const MAX_CALLS: f64 = 20e6;
const MAX_SECONDS: u32 = 86_400;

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

#[derive(clap::Args)]
pub struct Scenario {
    /// New calls a second, over all replicas
    #[arg(long, default_value = "4", value_name = "RATE", value_parser = rate, help_heading = LOAD)]
    pub arrivals: f64,
    /// Calls a second that the dependency answers, one after another
    #[arg(long, default_value = "3", value_name = "RATE", value_parser = rate, help_heading = LOAD)]
    pub service: f64,
    /// Calls that are there at the start
    #[arg(long, default_value = "0", value_name = "CALLS", help_heading = LOAD)]
    pub backlog: u32,
    /// The length of the run, at most 86400
    #[arg(long, default_value = "10", value_name = "N", help_heading = LOAD)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_SECONDS)))]
    pub seconds: u32,
    /// Space arrivals and answers at random (exponentially), not evenly
    #[arg(long, help_heading = LOAD)]
    pub random: bool,
    /// Decides everything that is random; the same seed gives the same run
    #[arg(long, default_value = "0", value_name = "N", help_heading = LOAD)]
    pub seed: u64,

    /// Seconds in which the dependency answers nothing, such as 10..30
    #[arg(long, value_name = "FROM..TO", value_parser = span, help_heading = TROUBLE)]
    pub outage: Option<Range<Time>>,
    /// Seconds in which the dependency is slow, such as 10..30
    #[arg(long, value_name = "FROM..TO", value_parser = span, help_heading = TROUBLE)]
    pub slowdown: Option<Range<Time>>,
    /// How many times as long an answer takes in the slowdown
    #[arg(long, default_value = "4", value_name = "TIMES", help_heading = TROUBLE)]
    #[arg(requires = "slowdown", value_parser = factor)]
    pub slowdown_factor: f64,
    /// The fraction of answers that are errors, throughout the run
    #[arg(long, default_value = "0", value_name = "FRACTION", help_heading = TROUBLE)]
    #[arg(value_parser = fraction)]
    pub error_rate: f64,

    /// How long a client waits for an answer [default: for ever, or 1s in an outage]
    #[arg(long, value_name = "DURATION", value_parser = duration("timeout"), help_heading = CLIENTS)]
    pub timeout: Option<Duration>,
    /// How often a client tries a failed call again; it never retries a rejection
    #[arg(long, default_value = "0", value_name = "N", help_heading = CLIENTS)]
    pub retries: u8,
    /// The pause before each retry
    #[arg(long, default_value = "100ms", value_name = "DURATION", help_heading = CLIENTS)]
    #[arg(requires = "retries", value_parser = duration("retry-delay"))]
    pub retry_delay: Duration,
    /// Processes that share the calls, each with its own breaker and limits; at most 1000
    #[arg(long, default_value = "1", value_name = "N", help_heading = CLIENTS)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    pub replicas: u16,
}

const LOAD: &str = "Load";
const TROUBLE: &str = "Trouble";
const CLIENTS: &str = "Clients";

impl Scenario {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.most_calls() <= MAX_CALLS,
            "the run could make {:.0} calls, and the most is {MAX_CALLS}: \
             lower --arrivals, --seconds, --backlog or --retries",
            self.most_calls()
        );
        for (name, span) in self.troubles() {
            let seconds = self.seconds;
            ensure!(span.start < self.end(), "--{name} must start within the {seconds} --seconds");
        }
        Ok(())
    }

    pub fn most_calls(&self) -> f64 {
        let first_attempts = self.arrivals * f64::from(self.seconds) + f64::from(self.backlog);
        first_attempts * (1.0 + f64::from(self.retries))
    }

    pub fn end(&self) -> Time {
        Time::from(self.seconds) * SECOND
    }

    pub fn troubles(&self) -> impl Iterator<Item = (&'static str, &Range<Time>)> {
        let spans = [("outage", &self.outage), ("slowdown", &self.slowdown)];
        spans.into_iter().filter_map(|(name, span)| Some((name, span.as_ref()?)))
    }

    /// From the start of the first trouble to the end of the last.
    pub fn trouble(&self) -> Option<Range<Time>> {
        let spans = self.troubles().map(|(_, span)| span.clone());
        spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// Whether the rates are even, and no call can fail.
    pub fn is_steady(&self) -> bool {
        self.trouble().is_none() && !self.random && self.error_rate == 0.0 && self.timeout.is_none()
    }

    /// The time until the next of `rate` events a second, in seconds.
    pub fn gap(&self, rate: f64, random: &mut fastrand::Rng) -> f64 {
        let draw = if self.random { -(1.0 - random.f64()).ln() } else { 1.0 };
        if rate > 0.0 { draw / rate } else { f64::INFINITY }
    }
}

fn number(text: &str, least: f64, most: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    // `abs` is for -0.
    number.map(f64::abs).ok_or_else(|| format!("expected a number from {least} to {most}"))
}

fn rate(text: &str) -> Result<f64, String> {
    number(text, 0.0, 1e9)
}

fn factor(text: &str) -> Result<f64, String> {
    number(text, 1.0, 1e6)
}

fn fraction(text: &str) -> Result<f64, String> {
    number(text, 0.0, 1.0)
}

fn duration(key: &'static str) -> impl Fn(&str) -> Result<Duration, SettingError> + Clone {
    move |text| Value::from(text).duration(key)
}

fn span(text: &str) -> Result<Range<Time>, &'static str> {
    let moment = |text: &str| {
        let seconds = text.strip_suffix('s').unwrap_or(text);
        number(seconds, 0.0, MAX_SECONDS.into()).ok().map(from_seconds)
    };
    text.split_once("..")
        .and_then(|(from, to)| Some(moment(from)?..moment(to)?))
        .filter(|span| !span.is_empty())
        .ok_or("expected two rising times in seconds, from 0 to 86400, such as 10..30")
}
