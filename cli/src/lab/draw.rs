//! Scenarios drawn at random, each as the lab's own flags. Times are in seconds.

use std::ops::Range;

use anyhow::Result;
use fastrand::Rng;
use indicatif::ProgressBar;
use serde::Serialize;

use super::Experiment;
use super::simulation::{self, Guard};
use super::units::MAX_SECONDS;

const RATES: Range<f64> = 1.0..50_000.0;
const LATENCIES: Range<f64> = 0.0002..5.0;
/// The timeout, in latencies. It holds for long calls too, and through a slowdown.
const PATIENCE: Range<f64> = 3.0..250.0;
const CLIENTS: Range<f64> = 1.0..51.0;
const INCIDENTS: Range<f64> = 15.0..900.0;
/// No client knows of a growing queue before a timeout has passed, so an incident lasts many.
const LEAST_TIMEOUTS: f64 = 30.0;
/// With fewer calls to serve, in all or for each client, a ratio would be mostly noise.
const LEAST_CALLS: f64 = 5000.0;
const LEAST_CALLS_EACH: f64 = 250.0;
/// The calm after the incident has this many stretches.
const STRETCHES: u32 = 4;

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// Errors and losses that do not depend on load
    Chance,
    /// More calls than the workers can serve
    Overload,
    /// Every kind of trouble
    Mixed,
}

impl Family {
    pub fn of(number: u32) -> Self {
        match number % 5 {
            0 | 1 => Self::Chance,
            2 | 3 => Self::Overload,
            _ => Self::Mixed,
        }
    }
}

pub struct Draw {
    pub flags: String,
    pub clients: u32,
    pub workers: u32,
    /// The rows of the last two stretches of calm.
    pub last_stretches: [Range<usize>; 2],
}

impl Draw {
    /// The first candidate from the seed `number` that keeps to the ranges and to `most_calls`.
    pub fn new(number: u32, most_calls: u32) -> Result<Self> {
        let (mut dice, family) = (Dice(Rng::with_seed(number.into())), Family::of(number));
        loop {
            let service = Service::new(&mut dice, family);
            let count = dice.0.usize(1..=3);
            let episodes = (0..count).flat_map(|_| service.episodes(&mut dice, family)).collect();
            if let Some(draw) = service.schedule(&mut dice, episodes, most_calls)
                && service.is_healthy()?
            {
                return Ok(draw);
            }
        }
    }
}

struct Dice(Rng);

impl Dice {
    fn one_in(&mut self, times: u8) -> bool {
        self.0.u8(..times) == 0
    }

    fn evenly(&mut self, range: Range<f64>) -> f64 {
        range.start + (range.end - range.start) * self.0.f64()
    }

    /// Each order of magnitude is as likely as the next.
    fn widely(&mut self, range: Range<f64>) -> f64 {
        self.evenly(range.start.ln()..range.end.ln()).exp()
    }
}

/// The clients and the dependency while all is well.
struct Service {
    rate: f64,
    clients: u32,
    workers: u32,
    /// Calls a second that the workers can serve.
    capacity: f64,
    timeout: f64,
    most_slowdown: f64,
    /// Flags for all but the workers.
    flags: String,
}

/// Troubles that come together.
struct Episode {
    troubles: Vec<String>,
    surge: f64,
    slowdown: f64,
}

impl Episode {
    fn of(trouble: impl Into<String>) -> Self {
        Self { troubles: vec![trouble.into()], surge: 1.0, slowdown: 1.0 }
    }
}

impl Service {
    fn new(dice: &mut Dice, family: Family) -> Self {
        let (latency, patience) = (dice.widely(LATENCIES), dice.widely(PATIENCE));
        let (timeout, clients) = (latency * patience, dice.widely(CLIENTS) as u32);
        let spread = [0.1, 0.3, 0.6, 1.0, 1.5][dice.0.usize(..5)];
        let mut flags = format!("--latency {:.3}ms --spread {spread}", latency * 1e3);
        let (mut mean, mut most_slowdown) = (latency, patience / PATIENCE.start);
        if most_slowdown > 3.0 && dice.one_in(3) {
            let (share, factor) = (dice.widely(0.02..0.5), dice.widely(3.0..most_slowdown));
            flags += &format!(" --long-calls {share:.3} --long-factor {factor:.2}");
            mean *= 1.0 + share * (factor - 1.0);
            most_slowdown /= factor;
        }
        let (rate, workers) = if family == Family::Chance {
            let rate = dice.widely(RATES);
            (rate, (2.0 * rate * mean + 20.0) as u32)
        } else {
            let workers = dice.widely(1.0..500.0).floor();
            (dice.evenly(0.2..0.7) * workers / mean, workers as u32)
        };
        flags += &format!(" --timeout {:.3}ms --arrivals {rate:.2} --random", timeout * 1e3);
        flags += &format!(" --replicas {clients} --seed {}", dice.0.u16(..));
        flags += if dice.one_in(2) { " --no-wait" } else { "" };
        let capacity = f64::from(workers) / mean;
        Self { rate, clients, workers, capacity, timeout, most_slowdown, flags }
    }

    /// Whether the queue costs at most one call in 1,000 while all is well. If it cost more,
    /// shedding after the incident could be right.
    fn is_healthy(&self) -> Result<bool> {
        let seconds = (LEAST_CALLS / self.rate).max(3.0 * self.timeout).ceil() as usize;
        let calm = |workers: u32| {
            let flags = format!("{} --workers {workers} --seconds {seconds}", self.flags);
            let scenario = Experiment::from_flags(&flags)?.scenario;
            let run =
                simulation::run(&scenario, Guard::Nothing, seconds + 1, &ProgressBar::hidden());
            run.map(|run| run.summary)
        };
        let (bounded, unbounded) = (calm(self.workers)?, calm(u32::MAX)?);
        Ok(bounded.timed_out.0 - unbounded.timed_out.0 <= bounded.arrived.0 / 1000.0)
    }

    fn episodes(&self, dice: &mut Dice, family: Family) -> Vec<Episode> {
        let mut episodes = match (family, dice.0.u8(..8)) {
            (Family::Chance, _) => return vec![chance(dice, 0.6)],
            (Family::Overload, _) | (_, 0) => return vec![self.overload(dice)],
            (_, 1) => vec![Episode::of("outage")],
            (_, 2) => vec![Episode::of("refusals")],
            (_, 3) => vec![Episode::of("refusals"), Episode::of("cold")],
            (_, 4) => {
                let every = dice.widely(1e3..1e4);
                let lasting = every * dice.widely(0.01..0.2);
                vec![Episode::of(format!("blips={lasting:.0}ms/{every:.0}ms"))]
            }
            (_, 5) => vec![Episode::of(format!("stray-429s={:.3}", dice.widely(0.01..0.2)))],
            _ => vec![Episode::of(format!("quota={:.2}", self.rate * dice.evenly(0.1..0.8)))],
        };
        if dice.one_in(3) {
            let background = chance(dice, 0.3).troubles;
            episodes.iter_mut().for_each(|episode| episode.troubles.extend(background.clone()));
        }
        episodes
    }

    /// A surge, a slowdown or both bring the load to between 1.3 and 5 times the capacity.
    fn overload(&self, dice: &mut Dice) -> Episode {
        let growth = dice.widely(1.3..5.0) * self.capacity / self.rate;
        let most = growth.min(self.most_slowdown);
        let slowdown = [1.0, dice.widely(1.0..most), most][dice.0.usize(..3)];
        let surge = growth / slowdown;
        let causes = [("surge", surge), ("slowdown", slowdown)].into_iter();
        let mut troubles: Vec<_> = causes
            .filter(|cause| cause.1 > 1.0)
            .map(|(kind, by)| format!("{kind}={by:.2}"))
            .collect();
        if dice.one_in(5) {
            let queue = f64::from(self.workers) * dice.widely(20.0..200.0);
            troubles.push(format!("thrashing={queue:.0}"));
        }
        if dice.one_in(4) {
            troubles.extend(chance(dice, 0.2).troubles);
        }
        Episode { troubles, surge, slowdown }
    }

    /// Calm, the episodes one after another, and calm again. None if that is too much.
    fn schedule(&self, dice: &mut Dice, episodes: Vec<Episode>, most_calls: u32) -> Option<Draw> {
        let Self { rate, clients, workers, capacity, timeout, .. } = *self;
        let most = |of: fn(&Episode) -> f64| episodes.iter().map(of).fold(1.0, f64::max);
        let served = rate.min(capacity / most(|episode| episode.slowdown));
        let enough = LEAST_CALLS.max(LEAST_CALLS_EACH * f64::from(clients)) / served;
        let wanted = if dice.one_in(6) { INCIDENTS.end } else { dice.widely(INCIDENTS) };
        let count = episodes.len() as f64;
        let each = (wanted.max(LEAST_TIMEOUTS * timeout).max(enough) / count).ceil();
        let start = (2.0 * timeout).max(2.0).ceil();
        let stretch = (5.0 * timeout).max(30.0 * f64::from(clients) / rate).max(10.0).ceil();
        let end = start + each * count;
        let seconds = end + stretch * f64::from(STRETCHES);

        let surplus: f64 = episodes.iter().map(|episode| (episode.surge - 1.0) * each).sum();
        let is_in_range = rate >= RATES.start && rate * most(|episode| episode.surge) <= RATES.end;
        if !is_in_range
            || rate * (seconds + surplus) > most_calls.into()
            || seconds > MAX_SECONDS.into()
        {
            return None;
        }

        // A longer share of calm would flatter the score.
        let scored = end + (each * count / 4.0).min(2.0 * stretch).floor();
        let mut flags = format!("{} --workers {workers} --seconds {seconds}", self.flags);
        for (index, episode) in episodes.iter().enumerate() {
            let from = start + each * index as f64;
            for trouble in &episode.troubles {
                flags += &format!(" --trouble {trouble}@{from}..{}", from + each);
            }
        }
        flags += &format!(" --score {start}..{scored} --breaker");
        let (rows, stretch) = (seconds as usize + 1, stretch as usize);
        let last_stretches = [rows - 2 * stretch..rows - stretch, rows - stretch..rows];
        Some(Draw { flags, clients, workers, last_stretches })
    }
}

/// Errors, losses or both, which together take up to `most` of the calls.
fn chance(dice: &mut Dice, most: f64) -> Episode {
    let share = dice.evenly(0.005..most);
    let losses = share * [0.0, dice.0.f64(), 1.0][dice.0.usize(..3)];
    let parts = [("errors", (share - losses) / (1.0 - losses)), ("losses", losses)].into_iter();
    let troubles =
        parts.filter(|part| part.1 > 0.0).map(|(kind, part)| format!("{kind}={part:.3}"));
    Episode { troubles: troubles.collect(), surge: 1.0, slowdown: 1.0 }
}
