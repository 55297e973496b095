//! The policy's keys, and the values that each accepts.

use std::time::Duration;

use crate::settings::{SettingError, Value};
use crate::vocabulary::{named_enum, nanos};

named_enum! {
    /// A key of the policy.
    Key {
        ConsecutiveFailures = "consecutive_failures",
        FailureCount = "failure_count",
        FailureRate = "failure_rate",
        MinCalls = "min_calls",
        Window = "window",
        WindowCalls = "window_calls",
        SlowCall = "slow_call",
        CallTimeout = "call_timeout",
        CoolDown = "cool_down",
        MaxCoolDown = "max_cool_down",
        Jitter = "jitter",
        MaxRetryAfter = "max_retry_after",
        Probes = "probes",
        CloseAfter = "close_after",
        ProbeLease = "probe_lease",
        StallAfter = "stall_after",
        DryRun = "dry_run",
        Adaptive = "adaptive",
    }
}

/// The most probes that the word can count.
const MAX_PROBES: u32 = 31;
const MAX_STREAK_RULE: u32 = 65_535;
const MAX_WINDOW_CALLS: u32 = 100_000;
const MAX_IN_WINDOW: u32 = 1_000_000_000;

/// What was given for one key: nothing, `off`, or a checked value of the key's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Given(u64);

impl Given {
    // No count, duration or fraction that a key accepts has these bits.
    pub const UNSET: Self = Self(u64::MAX);
    pub const OFF: Self = Self(u64::MAX - 1);

    pub fn parse(key: Key, value: &Value) -> Result<Self, SettingError> {
        if value.is_off() {
            return Ok(Self::OFF);
        }
        let name = key.as_str();
        let count = |most| value.count(name, 1..=most).map(u64::from);
        let fraction = |allowed, least: f64| {
            value.number(name, allowed, |number| (least..=1.0).contains(&number)).map(f64::to_bits)
        };
        let bits = match key {
            Key::ConsecutiveFailures => count(MAX_STREAK_RULE),
            Key::FailureCount | Key::MinCalls => count(MAX_IN_WINDOW),
            Key::WindowCalls => count(MAX_WINDOW_CALLS),
            Key::Probes | Key::CloseAfter => count(MAX_PROBES),
            Key::FailureRate => fraction("a fraction above 0, up to 1", f64::MIN_POSITIVE),
            Key::Jitter => fraction("a fraction from 0 to 1", 0.0),
            Key::DryRun | Key::Adaptive => value.switch(name).map(u64::from),
            Key::Window
            | Key::SlowCall
            | Key::CallTimeout
            | Key::CoolDown
            | Key::MaxCoolDown
            | Key::MaxRetryAfter
            | Key::ProbeLease
            | Key::StallAfter => value.duration(name).map(nanos),
        };
        bits.map(Self)
    }

    #[inline]
    pub fn bits(self) -> Option<u64> {
        (self.0 < Self::OFF.0).then_some(self.0)
    }

    #[inline]
    pub fn count(self) -> Option<u32> {
        self.bits().map(|bits| bits as u32)
    }

    #[inline]
    pub fn fraction(self) -> Option<f64> {
        self.bits().map(f64::from_bits)
    }

    #[inline]
    pub fn duration(self) -> Option<Duration> {
        self.bits().map(Duration::from_nanos)
    }
}
