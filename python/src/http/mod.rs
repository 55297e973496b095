//! What the HTTP clients do for every request: find the origin's breaker, and judge the status.

mod body;

use std::fmt::Write;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::Core;
use tripword::{Attempt, Outcome};

use self::body::Body;
pub use self::body::install;
use crate::breaker::Breaker;
use crate::convert::Named;
use crate::cpython::{Lean, Object, intern};
use crate::permit::Permit;
use crate::registry::Registry;
use crate::verdict::Verdict;

/// No longer host resolves, and a redirect to one must not overflow a breaker's name.
const LONGEST_HOST: usize = 255;
pub const MOST_NAMES: usize = 1024;

/// A breaker's name, such as `https://a.example` or `http://[::1]:8080`.
#[pyfunction]
#[pyo3(signature = (scheme, host, port, /))]
pub fn origin<'py>(
    py: Python<'py>,
    scheme: &str,
    host: &str,
    port: Option<i64>,
) -> Bound<'py, PyString> {
    let end = (0..=host.len().min(LONGEST_HOST)).rfind(|&end| host.is_char_boundary(end));
    let (host, mut name) = (&host[..end.unwrap_or(0)], String::with_capacity(64));
    let (open, close) = if host.contains(':') { ("://[", "]") } else { ("://", "") };
    name.extend([scheme, open, host, close]);
    match (scheme, port) {
        (_, None) | ("http", Some(80)) | ("https", Some(443)) => {}
        (_, Some(port)) => write!(name, ":{port}").expect("a string takes any text"),
    }
    PyString::new(py, &name)
}

/// Ends a call that has failed by its status. Otherwise it gives the outcome that holds unless the
/// body breaks, and stops the call's clock until that is read.
#[inline(always)]
fn judge(permit: &Permit, response: &Object<'_>, status: &Object<'_>) -> PyResult<Option<Outcome>> {
    let (py, breaker) = (response.py(), permit.breaker.get());
    let mut verdict = Verdict::parse("status", status)?;
    if verdict.is_failure() || breaker.classifies {
        let usual = verdict.hinted(header(response, intern!(py, "retry-after"))?.as_ref())?;
        verdict = breaker.judge_value(response, usual);
    }
    if verdict.is_failure() {
        permit.report(py, verdict, None)?;
        return Ok(None);
    }
    permit.progress(py, Core::item_paused)?;
    Ok(Some(verdict.outcome))
}

fn header<'py>(
    message: &Object<'py>,
    name: &Bound<'py, PyString>,
) -> PyResult<Option<Object<'py>>> {
    let py = message.py();
    let headers = message.getattr(intern!(py, "headers"))?;
    Ok(Some(headers.call_method1(intern!(py, "get"), (name,))?).filter(|it| !it.is_none()))
}

/// [`judge`], for a client that watches the body itself.
#[pyfunction]
#[pyo3(signature = (permit, response, status, /))]
pub fn respond<'py>(
    permit: &Permit,
    response: &Object<'py>,
    status: &Object<'py>,
) -> PyResult<Option<Object<'py>>> {
    judge(permit, response, status)?.map(|outcome| outcome.member(response.py())).transpose()
}

/// Admits the requests of an httpx or httpx2 transport, and watches their responses.
#[pyclass(frozen, module = "tripword._native")]
pub struct Gate {
    breakers: Py<PyAny>,
    /// Its `raised` judges an error, and its `within` cuts a read short.
    guard: Py<PyAny>,
    /// What the library wants a response's stream to be an instance of.
    stream_class: Py<PyAny>,
    /// Given the request when a body is closed, it may name an error that ends the call.
    closing: Option<Py<PyAny>>,
    /// For each recent host: a scheme, a port and the name that they make.
    names: Py<PyDict>,
}

impl Gate {
    #[inline(always)]
    fn name<'py>(
        &self,
        scheme: &Object<'py>,
        host: &Object<'py>,
        port: &Object<'py>,
    ) -> PyResult<Bound<'py, PyString>> {
        let names = self.names.bind(host.py());
        if let Some(known) = names.get_item(host)?
            && let [its_scheme, its_port, name] = known.cast_exact::<PyTuple>()?.as_slice()
            && (its_port.is(port) || its_port.eq(port)?)
            && its_scheme.eq(scheme)?
        {
            return Ok(name.cast_exact::<PyString>()?.clone());
        }
        let name = origin(host.py(), scheme.extract()?, host.extract()?, port.extract()?);
        if names.len() >= MOST_NAMES {
            names.clear();
        }
        names.set_item(host, (scheme, port, &name)).map(|()| name)
    }

    #[inline(always)]
    fn route<'py>(
        &self,
        request: &Object<'py>,
        url: &Bound<'py, PyTuple>,
    ) -> PyResult<(Bound<'py, Breaker>, Attempt)> {
        let (py, breakers) = (request.py(), self.breakers.bind(request.py()));
        let breaker = match (breakers.cast_exact::<Registry>(), url.as_slice()) {
            (Ok(registry), [scheme, _, host, port, ..]) => {
                Registry::for_call(registry, self.name(scheme, host, port)?, None)?
            }
            _ => breakers.cast::<Breaker>()?.clone(),
        };
        // The model SDKs number their attempts.
        let is_retry = breaker.get().core.limits().is_some()
            && header(request, intern!(py, "x-stainless-retry-count"))?
                .map_or(Ok(false), |count| count.ne(intern!(py, "0")))?;
        Ok((breaker, Attempt::new().retry(is_retry)))
    }
}

#[pymethods]
impl Gate {
    #[new]
    #[pyo3(signature = (breakers, guard, stream_class, closing, /))]
    fn new(
        py: Python<'_>,
        breakers: Py<PyAny>,
        guard: Py<PyAny>,
        stream_class: Py<PyAny>,
        closing: Option<Py<PyAny>>,
    ) -> Self {
        Self { breakers, guard, stream_class, closing, names: PyDict::new(py).unbind() }
    }

    /// A permit for `request`. `url` is its scheme, user, host and port, and whatever follows.
    #[pyo3(signature = (request, url, /))]
    fn acquire<'py>(
        &self,
        request: &Object<'py>,
        url: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, Permit>> {
        let (breaker, attempt) = self.route(request, url)?;
        Ok(Permit::new(&breaker, Breaker::admit(&breaker, attempt)?)?)
    }

    /// A permit that has no `call_timeout` and needed no wait, or else an awaitable for one.
    #[pyo3(signature = (request, url, /))]
    fn begin<'py>(
        &self,
        request: &Object<'py>,
        url: &Bound<'py, PyTuple>,
    ) -> PyResult<Object<'py>> {
        let (breaker, attempt) = self.route(request, url)?;
        Ok(Breaker::begin(&breaker, attempt)?.permit_or_turn()?)
    }

    /// Ends the call, or stands in for the response's stream, to end the call when that does.
    /// Python reads attributes several times faster than this could.
    #[pyo3(signature = (permit, request, response, status, stream, is_closed, /))]
    fn watch<'py>(
        this: &Bound<'py, Self>,
        permit: &Bound<'py, Permit>,
        request: &Object<'py>,
        response: &Object<'py>,
        status: &Object<'py>,
        stream: Object<'py>,
        is_closed: bool,
    ) -> PyResult<Object<'py>> {
        let py = this.py();
        let Some(outcome) = judge(permit.get(), response, status)? else { return Ok(stream) };
        if is_closed {
            permit.get().report(py, outcome.into(), None)?;
            return Ok(stream);
        }
        Ok(Body::new(this, permit, outcome, request, stream).create(py)?.into_any())
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.breakers)?;
        visit.call(&self.guard)?;
        visit.call(&self.stream_class)?;
        visit.call(&self.closing)
    }
}
