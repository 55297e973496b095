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

use std::collections::HashMap;

use arrayvec::ArrayVec;
use families::Reader;
pub use families::{FAMILIES, Family, Kind};
pub use prometheus::PROMETHEUS_CONTENT_TYPE;

use crate::breaker::Breaker;
use crate::limits::Limits;
use crate::registry::Registry;
use crate::vocabulary::Snapshot;

/// One reading of some breakers, registries and limits. Make a new one for each scrape.
///
/// Whatever is added twice is read once. Different things of one name are told apart by `#2`,
/// `#3` and so on, in the order of adding. A name's control characters are spelt out, as `\r` or
/// `\u{1b}`, but for the line feed, which every format can carry.
#[derive(Debug, Default)]
#[must_use]
pub struct Scrape {
    breakers: Vec<(String, Snapshot)>,
    breaker_labels: Labels,
    /// Where each is among `breakers`, by its address.
    seen_breakers: HashMap<usize, usize>,
    limits: Vec<(String, Limits)>,
    limits_labels: Labels,
    pools: Vec<pool::PoolReading>,
    pool_labels: Labels,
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
        let name = label.clone();
        while self.0.contains_key(&label) {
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
        registry.for_each(|breaker| _ = self.read(breaker));
        registry.all_limits().iter().fold(self, Self::limits)
    }

    /// Adds limits that are used alone.
    pub fn limits(mut self, limits: &Limits) -> Self {
        if !self.limits.iter().any(|(_, known)| known.ptr_eq(limits)) {
            self.limits.push((self.limits_labels.unique(limits.name()), limits.clone()));
        }
        self
    }

    /// Gives the breaker's label.
    fn read(&mut self, breaker: &Breaker) -> &str {
        let address = std::sync::Arc::as_ptr(breaker.raw()).addr();
        let index = *self.seen_breakers.entry(address).or_insert(self.breakers.len());
        if index == self.breakers.len() {
            self.breakers.push((self.breaker_labels.unique(breaker.name()), breaker.snapshot()));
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
                    let shared = [label, breaker.scope.as_str(), breaker.policy_source.as_str()];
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
