//! The calls that have ended in one round trip, and the load that they add up to.

use super::Seconds;

#[derive(Clone, Copy, Default)]
pub(super) struct Round {
    pub began: Seconds,
    pub successes: f64,
    pub failures: f64,
    pub timeouts: f64,
    /// The calls that were asked for, admitted or not, in this round and fading from earlier ones.
    pub asked: f64,
    /// The time that the successes took, and that all calls did.
    answering: Seconds,
    busy: Seconds,
    /// `busy` and the length of earlier rounds, fading.
    earlier: (Seconds, Seconds),
}

impl Round {
    pub fn at(began: Seconds) -> Self {
        Self { began, ..Self::default() }
    }

    pub fn next(self, now: Seconds) -> Self {
        let (busy, length) = self.recent(now);
        Self { asked: 0.8 * self.asked, earlier: (0.8 * busy, 0.8 * length), ..Self::at(now) }
    }

    pub fn add_successes(&mut self, count: f64, took: Seconds) {
        self.successes += count;
        self.answering += took;
        self.busy += took;
    }

    pub fn add_failure(&mut self, took: Seconds, timed_out: bool) {
        self.failures += 1.0;
        self.timeouts += f64::from(u8::from(timed_out));
        self.busy += took;
    }

    /// Of its successes. It is infinite until there is one.
    pub fn latency(&self) -> Seconds {
        if self.successes > 0.0 { self.answering / self.successes } else { Seconds::INFINITY }
    }

    /// The calls in flight behind this round's latency, by Little's law. Whatever has been let in
    /// since is yet to show in it.
    pub fn load(&self, now: Seconds, latency: Seconds) -> f64 {
        self.busy / (now - self.began).max(latency)
    }

    /// The same over the last few rounds.
    pub fn average_load(&self, now: Seconds) -> f64 {
        let (busy, length) = self.recent(now);
        busy / length.max(1e-6)
    }

    /// The calls that would be in flight if none were turned away.
    pub fn demand(&self, now: Seconds, latency: Seconds) -> f64 {
        latency * self.asked / self.recent(now).1.max(1e-6)
    }

    fn recent(&self, now: Seconds) -> (Seconds, Seconds) {
        (self.earlier.0 + self.busy, self.earlier.1 + now - self.began)
    }
}
