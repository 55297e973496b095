//! How long calls take: the successes, and the failures at which callers give up.

use super::Seconds;

/// The mean is taken over about this many successes, or over one round if that has more.
const SMOOTHING: f64 = 3.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Latency {
    /// Of recent successes.
    pub mean: Option<Seconds>,
    /// The mean when the dependency has no queue, as far as that has been seen.
    pub floor: Option<Seconds>,
    pub longest_success: Seconds,
    /// How long the recent failures took, at most.
    pub failure: Seconds,
    /// The longest failure, and how many took as long. Timeouts all take the same time.
    longest_failure: (Seconds, u32),
    successes: f64,
}

impl Latency {
    /// When callers give up, if that is known.
    pub fn timeout(&self) -> Option<Seconds> {
        let (took, alike) = self.longest_failure;
        let outlasts = |times: f64| took * times > self.longest_success;
        (took > 0.0 && (outlasts(0.5) || (alike >= 3 && outlasts(1.05)))).then_some(took)
    }

    /// Says whether the failure looks like a timeout.
    pub fn failed(&mut self, took: Seconds) -> bool {
        let (longest, alike) = self.longest_failure;
        self.failure = took.max(0.5 * self.failure);
        if took > 1.03 * longest {
            self.longest_failure = (took, 1);
        } else if took >= 0.97 * longest {
            self.longest_failure = (took.max(longest), alike.saturating_add(1));
        }
        took >= 0.97 * longest
    }

    /// The calls that opened the circuit show best when callers give up now.
    pub fn tripped(&mut self) {
        if self.failure > 2.0 * self.floor.unwrap_or(0.0)
            && self.failure < 0.9 * self.longest_failure.0
        {
            (self.longest_failure, self.longest_success) = ((self.failure, 3), 0.0);
        }
    }

    pub fn succeeded(&mut self, count: f64, mean: Seconds) {
        let weight = count / (count + self.successes.min(SMOOTHING));
        let mean = self.mean.map_or(mean, |old| old + weight * (mean - old));
        self.successes += count;
        // A few calls may be quick by luck, so they vouch only for a higher floor.
        let at_most = mean * (1.0 + 1.0 / self.successes.min(count + 2.0 * SMOOTHING).sqrt());
        (self.mean, self.floor) =
            (Some(mean), Some(self.floor.map_or(at_most, |floor| floor.min(at_most))));
    }
}
