//! Some of a policy's keys: the start of a policy, or a change to one.

use std::sync::Arc;
use std::time::Duration;

use super::key::{Given, Key};
use super::{Keys, Policy};
use crate::settings::{SettingError, Value, setters};

/// Some of a policy's keys. [`build`](Self::build) makes a [`Policy`] of them, and
/// [`Breaker::update`](crate::Breaker::update) merges them into a live one.
///
/// A setter given `None` turns its rule off. A bad value is reported by `build` or `update`.
#[derive(Clone, Debug)]
#[must_use]
pub struct PolicyBuilder {
    pub(super) keys: Keys,
    pub(super) error: Option<SettingError>,
}

impl PolicyBuilder {
    setters! {
            |builder, key, value| builder.set_key(key, value);
            /// Opens on this many failures in a row, up to 65,535. If no rule is named, it is learned.
            consecutive_failures: u32 = ConsecutiveFailures;
            /// Opens on this many failures in the window, whatever succeeded.
            failure_count: u32 = FailureCount;
            /// Opens when this fraction of the window's calls failed, and it holds `min_calls`.
            failure_rate: f64 = FailureRate;
            /// The calls that `failure_rate` needs. With fewer in the window, this many failures in a
            /// row open the breaker. Default: 20, or `window_calls` if that is less.
            min_calls: u32 = MinCalls;
            /// A sliding time window. An outcome stays for at most a tenth longer. Default: 60 s.
            window: Duration = Window;
            /// A window of the last calls, up to 100,000, in place of a time window.
            window_calls: u32 = WindowCalls;
            /// A success that took this long counts as a failure.
            slow_call: Duration = SlowCall;
            /// A call that takes this long counts as a failure, and an async one is cancelled.
            call_timeout: Duration = CallTimeout;
            /// How long the breaker stays open. Default: 50 ms if adaptive, or else 5 s.
            cool_down: Duration = CoolDown;
            /// If larger than `cool_down`, each failed round doubles the cool-down up to this.
    /// Default: 2 s if adaptive and `cool_down` is not named.
            max_cool_down: Duration = MaxCoolDown;
            /// Up to this fraction is added to each cool-down. Default: 0.
            jitter: f64 = Jitter;
            /// The longest Retry-After that is honoured. Default: 10 min.
            max_retry_after: Duration = MaxRetryAfter;
            /// Probes in flight at once, up to 31. Default: 1 if adaptive, or else 2.
            probes: u32 = Probes;
            /// Successful probes that close the breaker, up to 31. Default: `probes`.
            close_after: u32 = CloseAfter;
            /// How long a probe holds its slot. Default: 30 s, or `call_timeout` if longer.
            probe_lease: Duration = ProbeLease;
            /// How long calls may be abandoned, with no success, before they count. Default: 3 s.
            stall_after: Duration = StallAfter;
            /// Lets through, and tallies as rejected, what `open` or `probing` would reject.
            dry_run: bool = DryRun;
            /// Learns the streak, a ramp, a limit and a pace. Default: on, unless a trip rule is named.
            adaptive: bool = Adaptive;
        }

    /// Sets a key by name.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> Result<(), SettingError> {
        let unknown = || SettingError::unknown_key(key, Policy::keys());
        self.set_key(Key::from_name(key).ok_or_else(unknown)?, &value.into())
    }

    fn set_key(&mut self, key: Key, value: &Value) -> Result<(), SettingError> {
        self.keys[key as usize] = Given::parse(key, value)?;
        Ok(())
    }

    /// These keys, with those that `over` names in their place.
    pub fn merged(mut self, over: &Self) -> Self {
        // The two kinds of window replace each other.
        for (named, replaced) in [(Key::Window, Key::WindowCalls), (Key::WindowCalls, Key::Window)]
        {
            if over.keys[named as usize].bits().is_some() {
                self.keys[replaced as usize] = Given::UNSET;
            }
        }
        for (own, given) in self.keys.iter_mut().zip(over.keys) {
            if given != Given::UNSET {
                *own = given;
            }
        }
        self.error = self.error.or_else(|| over.error.clone());
        self
    }

    /// Whether `key` was given, even as `off`.
    pub fn names(&self, key: &str) -> bool {
        Key::from_name(key).is_some_and(|key| self.keys[key as usize] != Given::UNSET)
    }

    /// Checks the keys, each alone and all together.
    pub fn build(self) -> Result<Policy, SettingError> {
        if let Some(error) = self.error {
            return Err(error);
        }
        let policy = Policy(Arc::new(self.keys));
        policy.check()?;
        Ok(policy)
    }
}

impl Default for PolicyBuilder {
    fn default() -> Self {
        Self { keys: [Given::UNSET; _], error: None }
    }
}
