//! What can go wrong, and what it adds up to at one moment.

use std::ops::Range;
use std::str::FromStr;

use super::units::{self, MILLISECOND, NEVER, Time};

pub const KINDS: &str = "\
outage              nothing is answered, and what was queued is lost
refusals            every call fails at once
blips=200ms/5s      refusals for that long, that often
errors=0.3          this fraction of the answers are errors
losses=0.3          this fraction of the calls are never answered
slowdown=5          calls take this many times as long
cold                a tenth of the speed at first, and all of it at the end
surge=4             this many times the calls arrive
thrashing=1000      a queue this long doubles each call's time, twice as long triples it
quota=300           429 above this many calls a second
stray-429s=0.05     429 for this fraction of the calls, at any rate";

/// A cold dependency gains its speed in this many steps.
const WARMING_STEPS: Time = 100;

#[derive(Clone, Copy)]
pub enum Kind {
    Outage,
    Refusals,
    Blips { lasting: Time, every: Time },
    Errors(f64),
    Losses(f64),
    Slowdown(f64),
    Cold,
    Surge(f64),
    Thrashing(f64),
    Quota(f64),
    Stray429s(f64),
}

#[derive(Clone)]
pub struct Trouble {
    pub kind: Kind,
    /// None is the whole run.
    pub span: Option<Range<Time>>,
}

impl FromStr for Trouble {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (text, span) = match text.split_once('@') {
            Some((text, span)) => (text, Some(units::span(span)?)),
            None => (text, None),
        };
        let kind = match text.split_once('=').unwrap_or((text, "")) {
            ("outage", "") => Kind::Outage,
            ("refusals", "") => Kind::Refusals,
            ("blips", rhythm) => blips(rhythm)?,
            ("errors", share) => Kind::Errors(units::fraction(share)?),
            ("losses", share) => Kind::Losses(units::fraction(share)?),
            ("slowdown", times) => Kind::Slowdown(units::factor(times)?),
            ("cold", "") if span.is_some() => Kind::Cold,
            ("cold", "") => return Err("expected the time that it takes, as in cold@10..30".into()),
            ("surge", times) => Kind::Surge(units::factor(times)?),
            ("thrashing", calls) => Kind::Thrashing(units::number(calls, 1.0, 1e9)?),
            ("quota", rate) => Kind::Quota(units::rate(rate)?),
            ("stray-429s", share) => Kind::Stray429s(units::fraction(share)?),
            _ => {
                let examples = KINDS.lines().filter_map(|line| line.split(' ').next());
                return Err(format!(
                    "expected the like of {}",
                    Vec::from_iter(examples).join(", ")
                ));
            }
        };
        Ok(Self { kind, span })
    }
}

fn blips(rhythm: &str) -> Result<Kind, String> {
    let (lasting, every) = rhythm.split_once('/').ok_or("expected the like of blips=200ms/5s")?;
    let (lasting, every) = (units::duration(lasting)?, units::duration(every)?);
    if lasting >= every || every < 10 * MILLISECOND {
        return Err("blips must be shorter than their period, which is at least 10ms".into());
    }
    Ok(Kind::Blips { lasting, every })
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Outage => "outage",
            Self::Refusals => "refusals",
            Self::Blips { .. } => "blips",
            Self::Errors(_) => "errors",
            Self::Losses(_) => "losses",
            Self::Slowdown(_) => "slowdown",
            Self::Cold => "cold",
            Self::Surge(_) => "surge",
            Self::Thrashing(_) => "thrashing",
            Self::Quota(_) => "quota",
            Self::Stray429s(_) => "stray-429s",
        }
    }
}

/// All the troubles of one moment together.
#[derive(Clone, Copy)]
pub struct Conditions {
    /// When they next change.
    pub until: Time,
    pub is_dead: bool,
    pub is_refusing: bool,
    pub errors: f64,
    pub losses: f64,
    pub slowdown: f64,
    pub surge: f64,
    pub thrashing: f64,
    pub quota: f64,
    pub stray_429s: f64,
}

impl Conditions {
    const CALM: Self = Self {
        until: NEVER,
        is_dead: false,
        is_refusing: false,
        errors: 0.0,
        losses: 0.0,
        slowdown: 1.0,
        surge: 1.0,
        thrashing: f64::INFINITY,
        quota: f64::INFINITY,
        stray_429s: 0.0,
    };

    pub fn at(now: Time, troubles: &[Trouble]) -> Self {
        let mut all = Self::CALM;
        for trouble in troubles {
            let span = trouble.span.clone().unwrap_or(0..NEVER);
            if now < span.start {
                all.change_at(span.start);
            } else if now < span.end {
                all.change_at(span.end);
                all.add(trouble.kind, now, span);
            }
        }
        all
    }

    fn change_at(&mut self, time: Time) {
        self.until = self.until.min(time);
    }

    fn add(&mut self, kind: Kind, now: Time, span: Range<Time>) {
        let either = |one: f64, other: f64| one + other - one * other;
        let elapsed = now - span.start;
        match kind {
            Kind::Outage => self.is_dead = true,
            Kind::Refusals => self.is_refusing = true,
            Kind::Blips { lasting, every } => {
                let phase = elapsed % every;
                self.is_refusing |= phase < lasting;
                self.change_at(now - phase + if phase < lasting { lasting } else { every });
            }
            Kind::Errors(share) => self.errors = either(self.errors, share),
            Kind::Losses(share) => self.losses = either(self.losses, share),
            Kind::Slowdown(times) => self.slowdown *= times,
            Kind::Cold => {
                let step = (span.end - span.start).div_ceil(WARMING_STEPS);
                self.slowdown /= 0.1 + 0.9 * (elapsed / step) as f64 / WARMING_STEPS as f64;
                self.change_at(now - elapsed % step + step);
            }
            Kind::Surge(times) => self.surge *= times,
            Kind::Thrashing(calls) => self.thrashing = self.thrashing.min(calls),
            Kind::Quota(rate) => self.quota = self.quota.min(rate),
            Kind::Stray429s(share) => self.stray_429s = either(self.stray_429s, share),
        }
    }
}
