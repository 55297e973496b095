//! The one schema behind the Rust builder, Python keywords, C pairs and TOML.

mod builder;
mod key;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use builder::PolicyBuilder;
use key::{Given, Key};

use crate::settings::{SettingError, Value};
use crate::vocabulary::PolicySource;

type Keys = [Given; Key::ALL.len()];

/// When a breaker opens, and how it recovers. Always valid, and cheap to clone.
///
/// ```
/// use std::time::Duration;
///
/// let policy = tripword::Policy::builder().failure_rate(0.5).cool_down(Duration::from_secs(60)).build()?;
/// assert_eq!(policy.min_calls(), 20);
/// assert_eq!(policy.consecutive_failures(), None);
/// # Ok::<(), tripword::SettingError>(())
/// ```
// Only what was given is stored, so that an update derives the defaults again.
#[derive(Clone, PartialEq, Eq)]
pub struct Policy(Arc<Keys>);

/// The outcomes that `failure_count` and `failure_rate` look at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WindowSize {
    /// Those of this much recent time.
    Time(Duration),
    /// This many of the latest.
    Calls(u32),
}

impl Policy {
    /// The streak that opens a breaker whose dependency has been healthy, unless a rule is named.
    pub(crate) const LEAST_STREAK: u32 = 5;

    /// No keys yet.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// The keys that this policy was given.
    pub fn to_builder(&self) -> PolicyBuilder {
        PolicyBuilder { keys: *self.0, error: None }
    }

    /// The name of every key.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        Key::ALL.iter().map(|key| key.as_str())
    }

    /// Every key with the value in effect, defaults included.
    pub fn entries(&self) -> impl Iterator<Item = (&'static str, Value)> {
        Key::ALL.iter().map(|&key| (key.as_str(), self.effective(key)))
    }

    #[inline]
    fn given(&self, key: Key) -> Given {
        self.0[key as usize]
    }

    /// The streak that opens the breaker, if that rule is on. Where it is learned, the least.
    #[inline]
    pub fn consecutive_failures(&self) -> Option<u32> {
        match self.given(Key::ConsecutiveFailures) {
            Given::UNSET if !self.has_window_rule() => Some(Self::LEAST_STREAK),
            given => given.count(),
        }
    }

    /// The failures in the window that open the breaker, if that rule is on.
    #[inline]
    pub fn failure_count(&self) -> Option<u32> {
        self.given(Key::FailureCount).count()
    }

    /// The share of failures in the window that opens the breaker, if that rule is on.
    #[inline]
    pub fn failure_rate(&self) -> Option<f64> {
        self.given(Key::FailureRate).fraction()
    }

    /// The calls that the window must hold for `failure_rate` to apply.
    #[inline]
    pub fn min_calls(&self) -> u32 {
        let default = || self.given(Key::WindowCalls).count().unwrap_or(20).min(20);
        self.given(Key::MinCalls).count().unwrap_or_else(default)
    }

    /// The window of `failure_count` and `failure_rate`.
    #[inline]
    pub fn window(&self) -> WindowSize {
        let time = || self.given(Key::Window).duration().unwrap_or(Duration::from_secs(60));
        let calls = self.given(Key::WindowCalls).count();
        calls.map_or_else(|| WindowSize::Time(time()), WindowSize::Calls)
    }

    /// How long a success may take before it counts as a failure.
    pub fn slow_call(&self) -> Option<Duration> {
        self.given(Key::SlowCall).duration()
    }

    /// How long a call may take.
    pub fn call_timeout(&self) -> Option<Duration> {
        self.given(Key::CallTimeout).duration()
    }

    /// How long the breaker stays open at first.
    pub fn cool_down(&self) -> Duration {
        let default = || Duration::from_millis(if self.adaptive() { 50 } else { 5000 });
        self.given(Key::CoolDown).duration().unwrap_or_else(default)
    }

    /// How far failed rounds can double the cool-down.
    pub fn max_cool_down(&self) -> Duration {
        let grows = self.adaptive() && self.given(Key::CoolDown).duration().is_none();
        let default = Duration::from_secs(if grows { 2 } else { 0 });
        self.given(Key::MaxCoolDown).duration().unwrap_or(default).max(self.cool_down())
    }

    /// The largest fraction that is added to a cool-down.
    pub fn jitter(&self) -> f64 {
        self.given(Key::Jitter).fraction().unwrap_or(0.0)
    }

    /// The longest Retry-After that is honoured.
    pub fn max_retry_after(&self) -> Duration {
        self.given(Key::MaxRetryAfter).duration().unwrap_or(Duration::from_secs(600))
    }

    /// Probes in flight at once.
    pub fn probes(&self) -> u32 {
        self.given(Key::Probes).count().unwrap_or_else(|| if self.adaptive() { 1 } else { 2 })
    }

    /// Successful probes that close the breaker.
    pub fn close_after(&self) -> u32 {
        self.given(Key::CloseAfter).count().unwrap_or_else(|| self.probes())
    }

    /// How long a probe holds its slot.
    pub fn probe_lease(&self) -> Duration {
        let default = || Duration::from_secs(30).max(self.call_timeout().unwrap_or_default());
        self.given(Key::ProbeLease).duration().unwrap_or_else(default)
    }

    /// How long calls may be abandoned, with no success, before they count as failures.
    pub fn stall_after(&self) -> Option<Duration> {
        match self.given(Key::StallAfter) {
            Given::UNSET => Some(Duration::from_secs(3)),
            given => given.duration(),
        }
    }

    /// Whether calls that `open` or `probing` would reject are let through.
    pub fn dry_run(&self) -> bool {
        self.given(Key::DryRun).bits() == Some(1)
    }

    /// Whether the breaker learns from its calls.
    pub fn adaptive(&self) -> bool {
        self.given(Key::Adaptive).bits().map_or_else(|| !self.names_trip_rule(), |on| on == 1)
    }

    pub(crate) fn learns_streak(&self) -> bool {
        self.adaptive() && !self.names_trip_rule()
    }

    fn names_trip_rule(&self) -> bool {
        self.given(Key::ConsecutiveFailures).count().is_some() || self.has_window_rule()
    }

    #[inline]
    pub(crate) fn has_window_rule(&self) -> bool {
        self.failure_count().is_some() || self.failure_rate().is_some()
    }

    /// `source`, unless no key was given at all.
    pub(crate) fn source_if_given(&self, source: PolicySource) -> PolicySource {
        if *self.0 == [Given::UNSET; _] { PolicySource::BuiltIn } else { source }
    }

    fn effective(&self, key: Key) -> Value {
        match (key, self.window()) {
            (Key::ConsecutiveFailures, _) => self.consecutive_failures().into(),
            (Key::FailureCount, _) => self.failure_count().into(),
            (Key::FailureRate, _) => self.failure_rate().into(),
            (Key::MinCalls, _) => self.min_calls().into(),
            (Key::Window, WindowSize::Time(length)) => length.into(),
            (Key::WindowCalls, WindowSize::Calls(calls)) => calls.into(),
            (Key::Window | Key::WindowCalls, _) => Value::Off,
            (Key::SlowCall, _) => self.slow_call().into(),
            (Key::CallTimeout, _) => self.call_timeout().into(),
            (Key::CoolDown, _) => self.cool_down().into(),
            (Key::MaxCoolDown, _) => self.max_cool_down().into(),
            (Key::Jitter, _) => self.jitter().into(),
            (Key::MaxRetryAfter, _) => self.max_retry_after().into(),
            (Key::Probes, _) => self.probes().into(),
            (Key::CloseAfter, _) => self.close_after().into(),
            (Key::ProbeLease, _) => self.probe_lease().into(),
            (Key::StallAfter, _) => self.stall_after().into(),
            (Key::DryRun, _) => self.dry_run().into(),
            (Key::Adaptive, _) => self.adaptive().into(),
        }
    }

    /// Refuses keys that contradict each other.
    fn check(&self) -> Result<(), SettingError> {
        let conflict = |key: Key, value: Value, why: fmt::Arguments<'_>| {
            Err(SettingError::conflict(key.as_str(), format!("{key} = {value} {why}")))
        };
        if self.consecutive_failures().is_none() && !self.has_window_rule() {
            let why = format_args!("could never trip: set it, failure_count or failure_rate");
            return conflict(Key::ConsecutiveFailures, Value::Off, why);
        }
        if let WindowSize::Calls(calls) = self.window() {
            if let Some(window) = self.given(Key::Window).duration() {
                let why = format_args!("cannot stand beside window_calls = {calls}: set only one");
                return conflict(Key::Window, window.into(), why);
            }
            for (key, needed) in
                [(Key::MinCalls, Some(self.min_calls())), (Key::FailureCount, self.failure_count())]
            {
                if needed > Some(calls) {
                    let why = format_args!("could never be met: at most window_calls = {calls}");
                    return conflict(key, needed.into(), why);
                }
            }
        }
        if self.call_timeout() > Some(self.probe_lease()) {
            let timeout = Value::from(self.call_timeout());
            let why = format_args!("is too short: at least call_timeout = {timeout}");
            return conflict(Key::ProbeLease, self.probe_lease().into(), why);
        }
        Ok(())
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self(Arc::new([Given::UNSET; _]))
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Policy");
        for (key, value) in self.entries() {
            fields.field(key, &format_args!("{value}"));
        }
        fields.finish()
    }
}
