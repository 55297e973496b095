//! Metrics, as Prometheus text or sample by sample.

use std::ffi::{c_char, c_void};
use std::mem::{MaybeUninit, take};

use tripword::metrics::{FAMILIES, Kind, PROMETHEUS_CONTENT_TYPE, Scrape};

use crate::boundary::{boxed, c_string, cleared, free, given, guard, terminated};
use crate::breaker::{borrow, tripword_breaker};
use crate::limits::tripword_limits;
use crate::pool::tripword_pool;
use crate::registry::tripword_registry;
use crate::status::{Result, tripword_status};
use crate::units::tripword_text;

/// One reading of some breakers, registries and limits. Whatever is added twice is read once.
pub struct tripword_scrape(Scrape);

/// One label of a sample.
#[repr(C)]
pub struct tripword_label {
    pub name: tripword_text,
    pub value: tripword_text,
}

/// One number of a metric. It lasts until the callback returns.
#[repr(C)]
pub struct tripword_sample {
    pub name: tripword_text,
    pub help: tripword_text,
    pub labels: *const tripword_label,
    pub label_count: usize,
    pub value: f64,
    /// Whether it only ever grows; otherwise it is a gauge.
    pub is_counter: bool,
}

/// Is shown one sample.
pub type tripword_sample_visitor =
    Option<unsafe extern "C" fn(user_data: *mut c_void, sample: &tripword_sample)>;

fn add(scrape: Option<&mut tripword_scrape>, read: impl FnOnce(Scrape) -> Scrape) -> Result {
    let scrape = &mut given(scrape, "scrape")?.0;
    *scrape = read(take(scrape));
    Ok(())
}

/// A scrape of nothing yet.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_scrape_new() -> *mut tripword_scrape {
    boxed(tripword_scrape(Scrape::new()))
}

/// Frees the scrape.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_scrape_free(scrape: Option<Box<tripword_scrape>>) {
    free(scrape);
}

/// Adds a breaker, and its limits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_scrape_breaker(
    scrape: Option<&mut tripword_scrape>,
    breaker: *const tripword_breaker,
) -> tripword_status {
    // SAFETY: the handle is null or live.
    guard(|| unsafe { borrow(breaker) }.and_then(|live| add(scrape, |to| to.breaker(&live))))
}

/// Adds a registry's present breakers, and its limits.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_scrape_registry(
    scrape: Option<&mut tripword_scrape>,
    registry: Option<&tripword_registry>,
) -> tripword_status {
    guard(|| given(registry, "registry").and_then(|live| add(scrape, |to| to.registry(&live.0))))
}

/// Adds a pool, the breakers of its present endpoints, and its limits.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_scrape_pool(
    scrape: Option<&mut tripword_scrape>,
    pool: Option<&tripword_pool>,
) -> tripword_status {
    guard(|| given(pool, "pool").and_then(|live| add(scrape, |to| to.pool(&live.0))))
}

/// Adds limits that are used alone.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_scrape_limits(
    scrape: Option<&mut tripword_scrape>,
    limits: Option<&tripword_limits>,
) -> tripword_status {
    guard(|| given(limits, "limits").and_then(|live| add(scrape, |to| to.limits(&live.0))))
}

/// Hands over every sample in Prometheus's text format, and leaves the scrape empty.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_scrape_prometheus(
    scrape: Option<&mut tripword_scrape>,
    page: Option<&mut MaybeUninit<*mut c_char>>,
) -> tripword_status {
    guard(|| {
        let out = cleared(page, "page")?;
        *out = c_string(take(&mut given(scrape, "scrape")?.0).prometheus()).into_raw();
        Ok(())
    })
}

/// The Content-Type of that format. It is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_prometheus_content_type() -> *const c_char {
    static CONTENT_TYPE: [u8; 64] = terminated(PROMETHEUS_CONTENT_TYPE);
    CONTENT_TYPE.as_ptr().cast()
}

/// Shows `visitor` every sample, metric by metric, for a metrics library of your own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_scrape_samples(
    scrape: Option<&tripword_scrape>,
    visitor: tripword_sample_visitor,
    user_data: *mut c_void,
) -> tripword_status {
    guard(|| {
        let (scrape, visitor) = (given(scrape, "scrape")?, given(visitor, "visitor")?);
        let (text, mut labels) = (tripword_text::of, Vec::new());
        for family in FAMILIES {
            scrape.0.samples(family, |values, value| {
                let pairs = family.labels.iter().zip(values);
                labels.clear();
                labels.extend(
                    pairs.map(|(name, value)| tripword_label {
                        name: text(name),
                        value: text(value),
                    }),
                );
                let sample = tripword_sample {
                    name: text(family.name),
                    help: text(family.help),
                    labels: labels.as_ptr(),
                    label_count: labels.len(),
                    value,
                    is_counter: family.kind == Kind::Counter,
                };
                // SAFETY: the contract of `tripword_sample_visitor`; the sample outlives the call.
                unsafe { visitor(user_data, &sample) };
            });
        }
        Ok(())
    })
}
