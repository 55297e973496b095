//! Tells a dependency that is slow from one that is crowded.
//!
//! A queue grows and shrinks with the load. So latency that stays level while calls are held back is
//! taken for the dependency's own, and the limit may grow for as long as latency stays there.
//!
//! Where calls differ widely, a round's mean moves by chance, and "level" must allow for that. Calls
//! that end in one round met much the same queue, so their differences show how much is chance.

use super::Seconds;
use super::round::Round;

/// The first latency after a trip needs no proof, up to this share of the timeout.
const PRESUMED: f64 = 0.66;
/// The level rounds that are proof: just after a calm, and where there may be a queue.
const ROUNDS: f64 = 3.0;
const DOUBTED_ROUNDS: f64 = 16.0;
/// They must have so many successes, and one more for each round.
const SUCCESSES: f64 = 16.0;
/// Lone calls may differ by the queue too, so they count only after so many with no timeout.
const UNTROUBLED: u32 = 64;

#[derive(Clone, Copy, Default)]
pub(super) struct Plateau {
    /// The latency that is taken for the dependency's own.
    pub own: Seconds,
    /// Whether there may be a queue. Clients that share one can hold it level for a while.
    is_doubted: bool,
    /// The mean latency of the rounds that have stayed level, their number and their successes.
    level: Seconds,
    rounds: f64,
    successes: f64,
    /// How far a call is from its round's mean on average, as a share of that.
    spread: f64,
    /// The share by which that may have moved the last round's mean.
    chance: f64,
    samples_since_timeout: u32,
}

impl Plateau {
    /// A call that succeeded in `round`. `mean` is of those before.
    pub fn add_call(&mut self, took: Seconds, round: &Round, mean: Option<Seconds>) {
        self.samples_since_timeout = self.samples_since_timeout.saturating_add(1);
        let apart = match (round.successes, mean) {
            // The call is part of its round's mean, and so nearer to it.
            (count @ 2.0.., _) => (took / round.latency() - 1.0) * (count / (count - 1.0)).sqrt(),
            (_, Some(mean)) if self.samples_since_timeout > UNTROUBLED => took / mean - 1.0,
            _ => return,
        };
        // One straggler must not pass for a wide spread.
        self.spread += (apart.abs().min(2.0) - self.spread) / 16.0;
    }

    pub fn add_timeout(&mut self) {
        self.samples_since_timeout = 0;
    }

    pub fn add_round(&mut self, latency: Seconds, successes: f64, timeout: Seconds) {
        // Few calls give a rough mean.
        self.chance = (5.0 * (self.spread - 0.1)).max(0.3) / (successes + 3.0).sqrt();
        let band = 1.08 + self.chance;
        if self.level == 0.0 {
            (self.own, self.is_doubted) = (PRESUMED * timeout, true);
        }
        self.own = self.own.min(band * latency);
        self.is_doubted |= band * latency < self.level;
        if !(self.level / band..band * self.level).contains(&latency) {
            (self.rounds, self.successes) = (0.0, 0.0);
        }
        (self.rounds, self.successes) = (self.rounds + 1.0, self.successes + successes);
        self.level += (latency - self.level) / self.rounds;
    }

    /// How many times its own latency a round may take, and show no queue.
    pub fn headroom(&self) -> f64 {
        1.0 + self.chance.max(0.2)
    }

    /// Takes the level for the dependency's own latency, if it has held for long enough.
    #[must_use]
    pub fn accept(&mut self, latest: Seconds) -> bool {
        let rounds = if self.is_doubted { DOUBTED_ROUNDS } else { ROUNDS };
        let has_held = self.rounds >= rounds && self.successes >= SUCCESSES + rounds;
        let is_news = has_held && self.own < self.level;
        if is_news {
            // A short proof may have caught latency on its way up.
            self.own = if self.is_doubted { self.level } else { self.level.max(latest) };
            (self.is_doubted, self.rounds, self.successes) = (true, 0.0, 0.0);
        }
        is_news
    }

    /// Nothing has been held back for a while.
    pub fn calm(&mut self) {
        self.is_doubted = false;
    }

    /// Latency has risen past the target, so some of what was taken for its own, or for chance, may be
    /// a queue.
    pub fn cut(&mut self) {
        (self.own, self.spread) = (0.9 * self.own, 0.9 * self.spread);
    }

    /// A trip out of a calm is like the first. Any other, if calls timed out, withdraws the trust.
    pub fn opened(&mut self, timed_out: bool) {
        if !self.is_doubted {
            *self = Self::default();
        } else if timed_out {
            (self.own, self.spread, self.rounds, self.successes) = (0.0, 0.0, 0.0, 0.0);
        }
    }
}
