//! What can go wrong with single endpoints.

use std::ops::{Range, RangeInclusive};
use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::lab::scenario::Scenario;
use crate::lab::trouble::{Kind, Trouble};
use crate::lab::units::{self, NEVER, Time};

pub const HELP: &str = "\
Trouble for some of them, counted from 1, such as 1:errors=0.5 or 2-4:outage@10..30

It takes the kinds of --trouble, but for surge, and these:
speedup=10          calls are this many times as quick
quick-errors=0.5    this fraction of the calls fail at once
absent              the endpoint is not in the list";

#[derive(Clone, Copy)]
pub enum Effect {
    Common(Kind),
    QuickErrors(f64),
    Absent,
}

#[derive(Clone)]
pub struct EndpointTrouble {
    /// Counted from 1.
    which: RangeInclusive<usize>,
    pub effect: Effect,
    pub span: Range<Time>,
}

impl FromStr for EndpointTrouble {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = |(which, trouble): (&str, _)| {
            let (first, last) = which.split_once('-').unwrap_or((which, which));
            Some((first.parse().ok()?..=last.parse().ok()?, trouble))
        };
        let (which, trouble): (_, &str) = (text.split_once(':').and_then(read))
            .filter(|(which, _)| !which.is_empty() && *which.start() > 0)
            .ok_or("expected endpoints, counted from 1, and a trouble, as in 2-4:outage")?;
        let (kind, span) = match trouble.split_once('@') {
            Some((kind, span)) => (kind, units::span(span)?),
            None => (trouble, 0..NEVER),
        };
        let effect = match kind.split_once('=').unwrap_or((kind, "")) {
            ("absent", "") => Effect::Absent,
            ("quick-errors", share) => Effect::QuickErrors(units::fraction(share)?),
            ("speedup", times) => Effect::Common(Kind::Slowdown(1.0 / units::factor(times)?)),
            ("surge", _) => return Err("a surge is of all the calls: use --trouble".into()),
            _ => Effect::Common(trouble.parse::<Trouble>()?.kind),
        };
        Ok(Self { which, effect, span })
    }
}

impl EndpointTrouble {
    pub fn check(&self, endpoints: usize, scenario: &Scenario) -> Result<()> {
        let (last, seconds) = (*self.which.end(), scenario.seconds);
        ensure!(last <= endpoints, "there is no endpoint {last} among the {endpoints} --endpoints");
        ensure!(
            self.span.start < scenario.end(),
            "a trouble must start within the {seconds} --seconds"
        );
        Ok(())
    }

    pub fn strikes(&self, index: usize) -> bool {
        self.which.contains(&(index + 1))
    }
}
