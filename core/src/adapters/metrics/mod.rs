//! Metrics, pulled from the tallies at scrape time. They cost a call nothing.
//!
//! ```
//! use tripword::metrics::Scrape;
//!
//! let supplier = tripword::Breaker::new("supplier", tripword::Policy::default());
//! supplier.try_acquire()?.success();
//! let page = Scrape::new().breaker(&supplier).prometheus();
//! assert!(page.contains(r#"breaker="supplier",scope="process",policy_source="built_in",outcome="success"} 1"#));
//! # Ok::<(), tripword::Rejection>(())
//! ```

mod families;
mod pool;
mod prometheus;

use arrayvec::ArrayVec;
pub use families::{FAMILIES, Family, Kind};
use families::{LimitsReading, Reader};
use foldhash::HashMap;
pub use prometheus::{PROMETHEUS_CONTENT_TYPE, Page};

use crate::breaker::Breaker;
use crate::limits::Limits;
use crate::registry::Registry;
use crate::storage::tally::{HostReadings, Source};
use crate::vocabulary::Snapshot;

/// One reading of some breakers, registries and limits. Make a new one for each scrape.
///
/// In host scope the counts are those of the whole host, so a scrape of any one process will do.
///
/// Whatever is added twice is read once, as is a host's circuit. Different things of one name are told apart by `#2`,
/// `#3` and so on, in the order of adding. A name's control characters are spelt out, as `\r` or
/// `\u{1b}`, but for the line feed, which every format can carry.
#[derive(Debug, Default)]
#[must_use]
pub struct Scrape {
    breakers: Vec<(String, Snapshot)>,
    breaker_labels: Labels,
    /// Where each is among `breakers`.
    seen_breakers: HashMap<Seen, usize>,
    limits: Vec<(String, LimitsReading)>,
    limits_labels: Labels,
    pools: Vec<pool::PoolReading>,
    pool_labels: Labels,
    hosts: HostReadings,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Seen {
    Address(usize),
    Host(Source),
}

fn breaker_labels<'a>(label: &'a str, breaker: &Snapshot) -> [&'a str; 3] {
    [label, breaker.scope.as_str(), breaker.policy_source.as_str()]
}

/// The label values given out so far, each with the next suffix to try.
#[derive(Debug, Default)]
struct Labels(HashMap<String, u32>);

impl Labels {
    fn unique(&mut self, name: &str) -> String {
        let is_control = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
        let mut label = String::with_capacity(name.len());
        for c in name.chars() {
            if is_control(c) && c != '\n' {
                label.extend(c.escape_default())
            } else {
                label.push(c)
            }
        }
        let name_bytes = label.len();
        while self.0.contains_key(&label) {
            let name = label[..name_bytes].to_owned();
            let suffix = self.0.entry(name.clone()).and_modify(|last| *last += 1).or_insert(1);
            label = format!("{name}#{suffix}");
        }
        self.0.insert(label.clone(), 1);
        label
    }
}

impl Scrape {
    /// A scrape of nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a breaker, and its limits.
    pub fn breaker(mut self, breaker: &Breaker) -> Self {
        self.read(breaker);
        breaker.limits().into_iter().fold(self, Self::limits)
    }

    /// Adds a registry's present breakers, and its limits.
    pub fn registry(mut self, registry: &Registry) -> Self {
        self.breakers.reserve(registry.len());
        self.seen_breakers.reserve(registry.len());
        self.breaker_labels.0.reserve(registry.len());
        registry.for_each(|breaker| _ = self.read(breaker));
        registry.all_limits().iter().fold(self, Self::limits)
    }

    /// Adds limits that are used alone.
    pub fn limits(mut self, limits: &Limits) -> Self {
        let host = limits.host_overflows(&mut self.hosts);
        let reading = LimitsReading { limits: limits.clone(), host };
        if !self.limits.iter().any(|(_, known)| known.is_same(&reading)) {
            self.limits.push((self.limits_labels.unique(limits.name()), reading));
        }
        self
    }

    /// Gives the breaker's label.
    fn read(&mut self, breaker: &Breaker) -> &str {
        let mut snapshot = breaker.snapshot();
        let address = Seen::Address(std::sync::Arc::as_ptr(breaker.raw()).addr());
        let seen = breaker.raw().widen(&mut snapshot, &mut self.hosts).map_or(address, Seen::Host);
        let index = *self.seen_breakers.entry(seen).or_insert(self.breakers.len());
        if index == self.breakers.len() {
            self.breakers.push((self.breaker_labels.unique(breaker.name()), snapshot));
        }
        &self.breakers[index].0
    }

    /// Calls `visit` with each sample of `family`: a value for each of its labels, and the number.
    pub fn samples(&self, family: &Family, mut visit: impl FnMut(&[&str], f64)) {
        let mut emit = |shared: &[&str], own: &[&'static str], value| {
            let values: ArrayVec<&str, 5> = shared.iter().chain(own).copied().collect();
            visit(&values, value);
        };
        match family.reader {
            Reader::Breaker(read) => {
                for (label, breaker) in &self.breakers {
                    let shared = breaker_labels(label, breaker);
                    read(breaker, &mut |own, value| emit(&shared, own, value));
                }
            }
            Reader::Pool(read) => {
                self.pools.iter().for_each(|it| emit(&[&it.label], &[], read(&it.pool)));
            }
            Reader::Endpoint(read) => {
                for pool in &self.pools {
                    for (label, endpoint) in &pool.endpoints {
                        read(endpoint).inspect(|value| emit(&[&pool.label, label], &[], *value));
                    }
                }
            }
            Reader::Limits(read) => {
                for (label, limits) in &self.limits {
                    read(limits, &mut |own, value| emit(&[label], own, value));
                }
            }
        }
    }
}
