//! What happens to the service, whatever protects it.

use std::f64::consts::TAU;
use std::ops::Range;

use anyhow::{Result, ensure};
use clap::value_parser;
use fastrand::Rng;

use super::trouble::{Conditions, KINDS, Kind, Trouble};
use super::units::{
    MAX_SECONDS, NEVER, SECOND, Time, duration, factor, fraction, number, rate, span,
};

pub const MAX_CALLS: u32 = 20_000_000;

#[derive(clap::Args)]
pub struct Scenario {
    /// New calls a second, over all replicas
    #[arg(long, default_value = "4", value_name = "RATE", value_parser = rate, help_heading = LOAD)]
    pub arrivals: f64,
    /// Calls that are there at the start
    #[arg(long, default_value = "0", value_name = "CALLS", help_heading = LOAD)]
    pub backlog: u32,
    /// The length of the run, at most 86400
    #[arg(long, default_value = "10", value_name = "N", help_heading = LOAD)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_SECONDS)))]
    pub seconds: u32,
    /// The seconds that count for goodput and waste [default: from the first trouble on]
    #[arg(long, value_name = "FROM..TO", value_parser = span, help_heading = LOAD)]
    score: Option<Range<Time>>,
    /// Space arrivals and answers at random (exponentially), not evenly
    #[arg(long, help_heading = LOAD)]
    pub random: bool,
    /// Decides everything that is random; the same seed gives the same run
    #[arg(long, default_value = "0", value_name = "N", help_heading = LOAD)]
    pub seed: u64,

    /// Calls a second that all its workers answer together
    #[arg(long, default_value = "3", value_name = "RATE", help_heading = DEPENDENCY)]
    #[arg(value_parser = rate)]
    service: f64,
    /// The mean time that a worker needs for a call, in place of --service
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = DEPENDENCY)]
    #[arg(conflicts_with = "service")]
    latency: Option<Time>,
    /// Calls that it serves at once; the others queue
    #[arg(long, default_value = "1", value_name = "N", help_heading = DEPENDENCY)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub workers: u32,
    /// Make calls' times log-normal: 0.3 is a narrow spread, and 1.5 a heavy tail
    #[arg(long, value_name = "SIGMA", help_heading = DEPENDENCY)]
    #[arg(value_parser = |text: &str| number(text, 0.0, 3.0))]
    spread: Option<f64>,
    /// The fraction of calls that are long ones
    #[arg(long, default_value = "0", value_name = "FRACTION", help_heading = DEPENDENCY)]
    #[arg(value_parser = fraction)]
    long_calls: f64,
    /// How many times as long those take
    #[arg(long, default_value = "10", value_name = "TIMES", help_heading = DEPENDENCY)]
    #[arg(requires = "long_calls", value_parser = factor)]
    long_factor: f64,

    /// Such as surge=4@10..30, or errors=0.1 for the whole run; repeat it for more (see --help)
    #[arg(long, value_name = "KIND[@FROM..TO]", help_heading = TROUBLE)]
    #[arg(long_help = format!("Such as surge=4@10..30, or errors=0.1 for the whole run; repeat it for more\n\n{KINDS}"))]
    trouble: Vec<Trouble>,
    /// Seconds in which the dependency answers nothing, such as 10..30
    #[arg(long, value_name = "FROM..TO", value_parser = span, help_heading = TROUBLE)]
    outage: Option<Range<Time>>,
    /// Seconds in which the dependency is slow, such as 10..30
    #[arg(long, value_name = "FROM..TO", value_parser = span, help_heading = TROUBLE)]
    slowdown: Option<Range<Time>>,
    /// How many times as long an answer takes in the slowdown
    #[arg(long, default_value = "4", value_name = "TIMES", help_heading = TROUBLE)]
    #[arg(requires = "slowdown", value_parser = factor)]
    slowdown_factor: f64,
    /// The fraction of answers that are errors, throughout the run
    #[arg(long, default_value = "0", value_name = "FRACTION", help_heading = TROUBLE)]
    #[arg(value_parser = fraction)]
    error_rate: f64,

    /// How long a client waits for an answer [default: for ever, or 1s if none will come]
    #[arg(long, value_name = "DURATION", value_parser = duration, help_heading = CLIENTS)]
    pub timeout: Option<Time>,
    /// How often a client tries a failed call again; it never retries a rejection
    #[arg(long, default_value = "0", value_name = "N", help_heading = CLIENTS)]
    pub retries: u8,
    /// The pause before each retry
    #[arg(long, default_value = "100ms", value_name = "DURATION", help_heading = CLIENTS)]
    #[arg(requires = "retries", value_parser = duration)]
    pub retry_delay: Time,
    /// Never wait for a slot or a turn, as with `try_acquire`
    #[arg(long, help_heading = CLIENTS)]
    pub no_wait: bool,
    /// Processes that share the calls, each with its own breaker and limits; at most 1000
    #[arg(long, default_value = "1", value_name = "N", help_heading = CLIENTS)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    pub replicas: u16,
}

const LOAD: &str = "Load";
const DEPENDENCY: &str = "The dependency";
const TROUBLE: &str = "Trouble";
const CLIENTS: &str = "Clients";

impl Scenario {
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.most_calls() <= MAX_CALLS.into(),
            "the run could make {:.0} calls, and the most is {MAX_CALLS}: \
             lower --arrivals, --seconds, --backlog, --retries or a surge",
            self.most_calls()
        );
        for (name, span) in self.incidents().chain(self.score.clone().map(|span| ("score", span))) {
            let seconds = self.seconds;
            ensure!(
                span.start < self.end(),
                "the {name} must start within the {seconds} --seconds"
            );
        }
        Ok(())
    }

    pub fn most_calls(&self) -> f64 {
        let mut surges = self.troubles();
        surges.retain(|trouble| matches!(trouble.kind, Kind::Surge(_)));
        let (mut now, mut first_attempts) = (0, f64::from(self.backlog));
        while now < self.end() {
            let Conditions { surge, until, .. } = Conditions::at(now, &surges);
            let seconds = (until.min(self.end()) - now) as f64 / SECOND as f64;
            (now, first_attempts) = (until, first_attempts + self.arrivals * surge * seconds);
        }
        first_attempts * (1.0 + f64::from(self.retries))
    }

    pub fn end(&self) -> Time {
        Time::from(self.seconds) * SECOND
    }

    pub fn troubles(&self) -> Vec<Trouble> {
        let during =
            |kind, span: &Option<_>| span.is_some().then(|| Trouble { kind, span: span.clone() });
        let errors = Trouble { kind: Kind::Errors(self.error_rate), span: None };
        let short_forms = [
            during(Kind::Outage, &self.outage),
            during(Kind::Slowdown(self.slowdown_factor), &self.slowdown),
            (self.error_rate > 0.0).then_some(errors),
        ];
        short_forms.into_iter().flatten().chain(self.trouble.iter().cloned()).collect()
    }

    /// The troubles that begin and end.
    pub fn incidents(&self) -> impl Iterator<Item = (&'static str, Range<Time>)> {
        self.troubles().into_iter().filter_map(|trouble| Some((trouble.kind.name(), trouble.span?)))
    }

    /// From the start of the first incident to the end of the last.
    pub fn troubled(&self) -> Option<Range<Time>> {
        let spans = self.incidents().map(|(_, span)| span);
        spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }

    /// The rows that count for goodput and waste.
    pub fn scored_rows(&self) -> Range<usize> {
        let from_trouble = || self.troubled().map_or(0, |span| span.start)..NEVER;
        let span = self.score.clone().unwrap_or_else(from_trouble);
        let first = if span.start == 0 { 0 } else { span.start / SECOND + 1 };
        first as usize..span.end.min(self.end()).div_ceil(SECOND) as usize + 1
    }

    /// Whether one worker meets even rates, and no call can fail.
    pub fn is_steady(&self) -> bool {
        let is_even = !self.random && self.spread.is_none() && self.long_calls == 0.0;
        is_even && self.workers == 1 && self.troubles().is_empty() && self.timeout.is_none()
    }

    /// Ordinary calls a second that the dependency can answer.
    pub fn service(&self) -> f64 {
        let of_latency = |latency| f64::from(self.workers) * SECOND as f64 / latency as f64;
        self.latency.map_or(self.service, of_latency)
    }

    /// The mean of [`size`](Self::size).
    pub fn mean_size(&self) -> f64 {
        1.0 + self.long_calls * (self.long_factor - 1.0)
    }

    /// The work of one call, as a multiple of an ordinary call's mean.
    pub fn size(&self, random: &mut Rng) -> f64 {
        let size = match self.spread {
            Some(sigma) => {
                let normal = (2.0 * exponential(random)).sqrt() * (TAU * random.f64()).cos();
                (sigma * (normal - sigma / 2.0)).exp()
            }
            None if self.random => exponential(random),
            None => 1.0,
        };
        if random.f64() < self.long_calls { size * self.long_factor } else { size }
    }
}

/// With a mean of 1, and never 0.
pub fn exponential(random: &mut Rng) -> f64 {
    (-(1.0 - random.f64()).ln()).max(f64::MIN_POSITIVE)
}
