//! Prometheus's text format.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;

use super::{FAMILIES, Kind, Scrape};

/// The `Content-Type` of [`Scrape::prometheus`].
pub const PROMETHEUS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Debug)]
struct Exposition(Scrape);

impl Collector for Exposition {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut result = Ok(());
        for family in FAMILIES {
            let kind =
                if family.kind == Kind::Counter { MetricType::Counter } else { MetricType::Gauge };
            let mut samples = encoder.encode_descriptor(family.name, family.help, None, kind)?;
            self.0.samples(family, |values, value| {
                let labels: arrayvec::ArrayVec<_, 5> =
                    family.labels.iter().copied().zip(values.iter().copied()).collect();
                // As a gauge, which adds no suffix: this format has `_total` in the family's name.
                let written = samples.encode_family(&&labels[..]).and_then(|mut sample| {
                    if value.fract() == 0.0 {
                        sample.encode_gauge(&(value as i64))
                    } else {
                        sample.encode_gauge(&value)
                    }
                });
                result = result.and(written);
            });
        }
        result
    }
}

impl Scrape {
    /// Every sample, in Prometheus's text format.
    pub fn prometheus(self) -> String {
        let mut registry = prometheus_client::registry::Registry::default();
        registry.register_collector(Box::new(Exposition(self)));
        let mut page = String::new();
        text::encode_registry(&mut page, &registry).expect("a String takes any write");
        page
    }
}
