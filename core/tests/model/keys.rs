//! A policy as the manual describes it: keys, defaults and the rules between them.

use std::collections::BTreeMap;
use std::time::Duration;

use tripword::{Policy, PolicyBuilder, Value};

/// A key and its value, or `None` for `off`. Durations are in milliseconds.
pub type Key = (&'static str, Option<f64>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Window {
    Millis(u64),
    Calls(u64),
}

#[derive(Clone, Debug, Default)]
pub struct Keys(BTreeMap<&'static str, Option<f64>>);

impl Keys {
    /// The keys after an update, unless it must be refused.
    pub fn with(&self, (name, value): Key) -> Option<Self> {
        let mut next = self.clone();
        if value.is_some() && name.starts_with("window") {
            next.0.retain(|name, _| !name.starts_with("window"));
        }
        next.0.insert(name, value);
        let can_trip = next.consecutive_failures().is_some() || next.has_window_rule();
        let min_calls = next.get("failure_rate").map(|_| next.min_calls());
        let needed = min_calls.max(next.whole("min_calls")).max(next.whole("failure_count"));
        let fits = next.whole("window_calls").is_none_or(|calls| needed <= Some(calls));
        let lease_covers_call = Some(next.probe_lease()) >= next.whole("call_timeout");
        (can_trip && fits && lease_covers_call).then_some(next)
    }

    pub fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied().flatten()
    }

    pub fn whole(&self, name: &str) -> Option<u64> {
        self.get(name).map(|value| value as u64)
    }

    pub fn has_window_rule(&self) -> bool {
        self.get("failure_count").or(self.get("failure_rate")).is_some()
    }

    pub fn consecutive_failures(&self) -> Option<u64> {
        let named = self.0.contains_key("consecutive_failures") || self.has_window_rule();
        if named { self.whole("consecutive_failures") } else { Some(5) }
    }

    pub fn min_calls(&self) -> u64 {
        self.whole("min_calls").unwrap_or(self.whole("window_calls").unwrap_or(20).min(20))
    }

    pub fn window(&self) -> Window {
        let by_time = Window::Millis(self.whole("window").unwrap_or(60_000));
        self.whole("window_calls").map_or(by_time, Window::Calls)
    }

    /// How long a success may take.
    pub fn too_slow(&self) -> Option<u64> {
        self.whole("slow_call").into_iter().chain(self.whole("call_timeout")).min()
    }

    pub fn cool_down(&self) -> u64 {
        self.whole("cool_down").unwrap_or(5_000)
    }

    pub fn probes(&self) -> u64 {
        self.whole("probes").unwrap_or(2)
    }

    pub fn close_after(&self) -> u64 {
        self.whole("close_after").unwrap_or(self.probes())
    }

    pub fn probe_lease(&self) -> u64 {
        self.whole("probe_lease").unwrap_or(self.whole("call_timeout").unwrap_or(0).max(30_000))
    }

    pub fn stall_after(&self) -> Option<u64> {
        if self.0.contains_key("stall_after") { self.whole("stall_after") } else { Some(3_000) }
    }
}

/// The same key, for the real breaker.
pub fn builder((name, value): Key) -> PolicyBuilder {
    let value = value.map_or(Value::Off, |value| match name {
        "failure_rate" | "jitter" => Value::Float(value),
        "dry_run" => Value::Bool(value > 0.0),
        "consecutive_failures"
        | "failure_count"
        | "min_calls"
        | "window_calls"
        | "probes"
        | "close_after" => Value::Integer(value as i64),
        _ => Value::Duration(Duration::from_millis(value as u64)),
    });
    let mut builder = Policy::builder();
    builder.set(name, value).unwrap();
    builder
}
