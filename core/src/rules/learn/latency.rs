//! How long calls take: the successes, and the failures at which callers give up.

use super::{SECOND, Seconds};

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
    longest_failure: Seconds,
    /// The last failure's time, and how many in a row took as long. Timeouts all take the same.
    alike: (Seconds, u32),
    /// The time of such failures, and whether they came while nothing succeeded.
    repeated: Option<(Seconds, bool)>,
    successes: f64,
}

impl Latency {
    /// When callers give up, if that is known: failures end there, and successes well before.
    pub fn timeout(&self) -> Option<Seconds> {
        let is_plausible = |(timeout, in_outage): &(Seconds, bool)| {
            let most = if *in_outage { 1.0 } else { 0.6 };
            self.longest_success < 1.05 * timeout
                && self.floor.is_none_or(|floor| floor < most * timeout)
        };
        let stands_out = self.longest_failure > 2.0 * self.longest_success;
        let repeated = self.repeated.filter(is_plausible).map(|(timeout, _)| timeout);
        repeated.or(stands_out.then_some(self.longest_failure))
    }

    /// Says whether the failure looks like a timeout.
    pub fn failed(&mut self, took: Seconds, in_outage: bool) -> bool {
        let (last, count) = self.alike;
        self.alike =
            (took, if (took - last).abs() < 0.02 * took { count.saturating_add(1) } else { 1 });
        (self.failure, self.longest_failure) =
            (took.max(0.5 * self.failure), took.max(self.longest_failure));
        if self.alike.1 >= 3 && took > 0.95 * self.longest_success {
            let was_in_outage = self.repeated.is_some_and(|(old, was)| was && took < 1.1 * old);
            self.repeated = Some((took, in_outage || was_in_outage));
        }
        self.timeout().is_some_and(|timeout| took > 0.95 * timeout)
    }

    /// The mean, but at most ten times the `latest` calls'. Rounds and rests last as long as the mean
    /// says, so one that is out of date would take very long to correct itself. One within the timeout
    /// or a second is left alone, since the latest calls may be just the quick ones of a mix.
    pub fn mean_beside(&self, latest: Seconds) -> Option<Seconds> {
        let plausible = self.timeout().unwrap_or(0.0).max(SECOND);
        self.mean.map(|mean| mean.min(plausible.max(10.0 * latest)))
    }

    /// Gives the new mean.
    pub fn succeeded(&mut self, count: f64, mean: Seconds) -> Seconds {
        let weight = count / (count + self.successes.min(SMOOTHING));
        let mean = self.mean_beside(mean).map_or(mean, |old| old + weight * (mean - old));
        self.successes += count;
        // A few calls may be quick by luck, so they vouch only for a higher floor, and the first few
        // not for long.
        let at_most = mean * (1.0 + 1.0 / self.successes.min(count + 2.0 * SMOOTHING).sqrt());
        (self.mean, self.floor) = (
            Some(mean),
            Some(
                self.floor
                    .filter(|_| self.successes - count >= 2.0 * SMOOTHING)
                    .map_or(at_most, |floor| floor.min(at_most)),
            ),
        );
        mean
    }
}
