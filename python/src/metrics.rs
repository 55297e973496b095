//! Scrapes, as text or as samples.

use std::collections::HashMap;
use std::mem::MaybeUninit;

use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit, ffi};
use tripword::metrics::{FAMILIES, Family, Kind, Page, Scrape};

use crate::breaker::Breaker;
use crate::convert::wrong_type;
use crate::limits::Limits;
use crate::pool::Pool;
use crate::registry::Registry;

fn scrape(sources: &Bound<'_, PyTuple>) -> PyResult<Scrape> {
    sources.iter().try_fold(Scrape::new(), |scrape, source| {
        if let Ok(breaker) = source.cast::<Breaker>() {
            Ok(scrape.breaker(&breaker.get().core))
        } else if let Ok(registry) = source.cast::<Registry>() {
            Ok(scrape.registry(&registry.get().core))
        } else if let Ok(pool) = source.cast::<Pool>() {
            Ok(scrape.pool(&pool.get().core))
        } else if let Ok(limits) = source.cast::<Limits>() {
            Ok(scrape.limits(&limits.get().core))
        } else {
            Err(wrong_type("a source", &source, "a Breaker, a Registry, a Pool or Limits"))
        }
    })
}

/// The metrics of breakers, registries and limits, in Prometheus's text format.
#[pyfunction]
#[pyo3(signature = (*sources))]
pub fn prometheus_text<'py>(sources: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyString>> {
    let (py, scrape) = (sources.py(), scrape(sources)?);
    let page = py.detach(|| Page::of(scrape));
    if !page.is_ascii() {
        return Ok(PyString::new(py, &py.detach(|| page.into_string())));
    }
    // Written in place, since a second copy of a large page costs more than all the rest.
    let length = py.detach(|| page.length());
    // SAFETY: `PyUnicode_New` gives a new reference or null, with room for `length` ASCII characters
    // that its maker may write until it is shared.
    let (text, room) = unsafe {
        let text = Bound::from_owned_ptr_or_err(py, ffi::PyUnicode_New(length as _, 127))?;
        let start = ffi::PyUnicode_DATA(text.as_ptr()).cast::<MaybeUninit<u8>>();
        (text, std::slice::from_raw_parts_mut(start, length))
    };
    py.detach(|| page.write_to(room));
    Ok(text.cast_into()?)
}

/// Every family of metrics, with the samples that these breakers, registries and limits have.
#[pyfunction]
#[pyo3(signature = (*sources))]
pub fn collect_metrics(sources: &Bound<'_, PyTuple>) -> PyResult<Vec<MetricFamily>> {
    let (py, scrape) = (sources.py(), scrape(sources)?);
    let mut texts = HashMap::<String, Bound<'_, PyString>>::new();
    let mut shared = |text: &&str| match texts.get(*text) {
        Some(known) => known.clone(),
        None => texts.entry((*text).into()).or_insert(PyString::new(py, text)).clone(),
    };
    let read = |family| {
        let (samples, mut added) = (PyList::empty(py), Ok(()));
        scrape.samples(family, |labels, value| {
            if added.is_ok() {
                added = PyTuple::new(py, labels.iter().map(&mut shared))
                    .and_then(|labels| samples.append((labels, value)));
            }
        });
        added.map(|()| MetricFamily { family, samples: samples.unbind() })
    };
    FAMILIES.iter().map(read).collect()
}

/// One metric, with its samples.
#[pyclass(frozen, module = "tripword")]
pub struct MetricFamily {
    family: &'static Family,
    #[pyo3(get)]
    samples: Py<PyList>,
}

#[pymethods]
impl MetricFamily {
    #[getter]
    fn name(&self) -> &str {
        self.family.name
    }

    #[getter]
    fn help(&self) -> &str {
        self.family.help
    }

    #[getter]
    fn kind(&self) -> &str {
        if self.family.kind == Kind::Counter { "counter" } else { "gauge" }
    }

    #[getter]
    fn labels<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.family.labels)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        format!("<MetricFamily {}: {} samples>", self.family.name, self.samples.bind(py).len())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.samples)
    }
}
