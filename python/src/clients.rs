//! What every protected client does for a call: find its breaker, and speak its library's errors.

use std::collections::HashMap;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyFrozenSet, PyString, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};
use tripword::{Attempt, Outcome};

use crate::breaker::Breaker;
use crate::cpython::{
    Arguments, Callable, Exclusive, Flow, Object, Raised, VectorcallSlot, call, intern, none,
    thread,
};
use crate::errors::is_rejection;
use crate::events::contained;
use crate::guard::{Guard, Kind};
use crate::http::MOST_NAMES;
use crate::package::METHOD;
use crate::permit::Permit;
use crate::registry::Registry;
use crate::verdict::Verdict;

pub fn install(py: Python<'_>) -> PyResult<()> {
    let (name, unusual) = (PyString::new(py, "").unbind(), PyFrozenSet::empty(py)?.unbind());
    let sample = Command::new(none(py).unbind(), name, unusual, none(py).unbind());
    <Command as Callable>::install(&Bound::new(py, sample)?);
    Ok(())
}

/// The errors of a client's library.
#[pyclass(frozen, module = "tripword._native")]
pub struct Client {
    rejected: Py<PyAny>,
    pub timed_out: Py<PyAny>,
    /// Gives an outcome, a Retry-After and a label.
    judge: Py<PyAny>,
}

impl Client {
    /// `error`, or if that is a rejection, the library's form of it.
    #[cold]
    pub fn restated<'py>(&self, error: Raised<'py>) -> Raised<'py> {
        let (py, refusal) = (error.value().py(), error.value());
        let restate = || -> PyResult<Object<'py>> {
            let fields = refusal.getattr(intern!(py, "args"))?.cast_into::<PyTuple>()?;
            let restated = self.rejected.bind(py).call1(fields)?;
            restated.setattr(intern!(py, "__cause__"), refusal).map(|()| restated)
        };
        if !is_rejection(&error) {
            return error;
        }
        thread::adopt(py);
        restate().map_or_else(Raised::from, |it| Raised::of(it).during(refusal))
    }

    /// What the library makes of `error`, unless the settings of the breaker `name` say otherwise.
    #[cold]
    pub fn judge(&self, name: &str, error: &Object<'_>) -> Verdict {
        let ask = || -> Flow<'_, Verdict> {
            let verdict = call(self.judge.bind(error.py()), [error])?;
            Ok(Verdict::parse("outcome", &verdict.get_item(0)?)?
                .hinted(Some(&verdict.get_item(1)?))?)
        };
        let verdict =
            error.is_instance_of::<PyException>().then(|| contained("protect", name, ask()));
        verdict.flatten().unwrap_or(Outcome::Failure.into())
    }
}

#[pymethods]
impl Client {
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.rejected)?;
        visit.call(&self.timed_out)?;
        visit.call(&self.judge)
    }
}

/// Admits a client's calls.
#[pyclass(frozen, module = "tripword._native")]
pub struct Admitter {
    /// A registry, or one breaker as [`Breaker::for_client`] gives it.
    breakers: Py<PyAny>,
    client: Py<Client>,
    /// The origin of each recent URL, less its path.
    origins: Exclusive<HashMap<Box<str>, Py<PyString>>>,
}

#[pymethods]
impl Admitter {
    #[new]
    #[pyo3(signature = (breakers, rejected, timed_out, judge, /))]
    fn new(
        breakers: Object<'_>,
        rejected: Py<PyAny>,
        timed_out: Py<PyAny>,
        judge: Py<PyAny>,
    ) -> PyResult<Self> {
        let client = Bound::new(breakers.py(), Client { rejected, timed_out, judge })?;
        let breakers = match breakers.cast::<Breaker>() {
            Ok(breaker) => Breaker::for_client(breaker, &client)?.into_any(),
            Err(_) => breakers,
        };
        Ok(Self {
            breakers: breakers.unbind(),
            client: client.unbind(),
            origins: Exclusive::new(HashMap::new()),
        })
    }

    /// The breaker for `name`. A full registry raises `Rejected`.
    #[pyo3(signature = (name, /))]
    #[inline(always)]
    fn breaker<'py>(&self, name: Bound<'py, PyString>) -> PyResult<Bound<'py, Breaker>> {
        let (breakers, client) = (self.breakers.bind(name.py()), self.client.bind(name.py()));
        match breakers.cast_exact::<Registry>() {
            Ok(registry) => Registry::for_call(registry, name, Some(client))
                .map_err(|error| client.get().restated(error.into()).into()),
            Err(_) => Ok(breakers.cast::<Breaker>()?.clone()),
        }
    }

    /// A permit from the breaker for `name`. `retry` marks the library's own retries.
    #[pyo3(signature = (name, retry=false, /))]
    #[inline(always)]
    fn acquire<'py>(
        &self,
        name: Bound<'py, PyString>,
        retry: bool,
    ) -> PyResult<Bound<'py, Permit>> {
        let breaker = self.breaker(name)?;
        Ok(Permit::new(&breaker, Breaker::admit(&breaker, Attempt::new().retry(retry))?)?)
    }

    /// `acquire`, for the origin that `parse` finds in `url`.
    #[pyo3(signature = (parse, url, retry=false, /))]
    fn acquire_for_url<'py>(
        &self,
        parse: &Object<'py>,
        url: &str,
        retry: bool,
    ) -> PyResult<Bound<'py, Permit>> {
        let path = url.bytes().enumerate().filter(|it| it.1 == b'/').nth(2);
        let (py, site) = (parse.py(), path.map_or(url, |(at, _)| &url[..at]));
        let known = self.origins.briefly(py, |all| all.get(site).map(|it| it.bind(py).clone()));
        if let Some(origin) = known {
            return self.acquire(origin, retry);
        }
        let origin = call(parse, [&PyString::new(py, site)])?.cast_into_exact::<PyString>()?;
        self.origins.briefly(py, |all| {
            if all.len() >= MOST_NAMES {
                all.clear();
            }
            all.insert(site.into(), origin.clone().unbind());
        });
        self.acquire(origin, retry)
    }

    /// A permit that has no `call_timeout` and needed no wait, or else an awaitable for one.
    #[pyo3(signature = (name, /))]
    fn begin<'py>(&self, name: Bound<'py, PyString>) -> PyResult<Object<'py>> {
        Ok(Breaker::begin(&self.breaker(name)?, Attempt::new())?.permit_or_turn()?)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.breakers)?;
        visit.call(&self.client)
    }
}

/// A method of a client that sends a command, guarded as the decorator would guard it.
///
/// The client's `_tripword_route` is its [`Admitter`] and its breaker's name.
#[pyclass(frozen, immutable_type, module = "tripword._native")]
pub struct Command {
    slot: VectorcallSlot,
    /// The class that has the library's method. It is read each time, since tracers patch it.
    base: Py<PyAny>,
    name: Py<PyString>,
    /// The commands that are left to `other`.
    unusual: Py<PyFrozenSet>,
    /// The same method in Python, which this one poses as.
    other: Py<PyAny>,
}

impl Command {
    #[inline(always)]
    fn breaker<'py>(
        &self,
        py: Python<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py, Option<Bound<'py, Breaker>>> {
        let Some((client, rest)) = args.split_first(py) else { return Ok(None) };
        let Some((command, _)) = rest.split_first(py) else { return Ok(None) };
        let route = client.getattr(intern!(py, "_tripword_route"))?;
        if route.is_none() || self.unusual.bind(py).contains(command)? {
            return Ok(None);
        }
        let (admitter, name): (Bound<'py, Admitter>, _) = route.extract()?;
        match admitter.get().breaker(name).map_err(Raised::from) {
            // `other` meets it again, and if it is async, raises it when it is awaited.
            Err(error) if error.is::<PyException>() => Ok(None),
            found => found.map(Some),
        }
    }
}

impl Callable for Command {
    const BINDS: bool = true;

    fn slot(&self) -> &VectorcallSlot {
        &self.slot
    }

    fn call<'py>(&self, py: Python<'py>, args: Arguments<'_>) -> Flow<'py> {
        let Some(breaker) = self.breaker(py, args)? else {
            return args.pass_to(self.other.bind(py));
        };
        let function = self.base.bind(py).getattr(self.name.bind(py))?;
        Guard::plain(&breaker).call(Kind::of(&function)?, &function, args)
    }
}

#[pymethods]
impl Command {
    #[new]
    #[pyo3(signature = (base, name, unusual, other, /))]
    fn new(
        base: Py<PyAny>,
        name: Py<PyString>,
        unusual: Py<PyFrozenSet>,
        other: Py<PyAny>,
    ) -> Self {
        Self { slot: VectorcallSlot::of::<Self>(), base, name, unusual, other }
    }

    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: Option<&Object<'py>>,
        _owner: Option<&Object<'py>>,
    ) -> PyResult<Object<'py>> {
        let py = this.py();
        match instance {
            Some(instance) => Ok(METHOD.call(py, [&this, instance])?),
            None => Ok(this.get().other.bind(py).clone()),
        }
    }

    #[getter(__class__)]
    fn class<'py>(&self, py: Python<'py>) -> Bound<'py, PyType> {
        self.other.bind(py).get_type()
    }

    fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        self.other.bind(name.py()).getattr(name)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.base)?;
        visit.call(&self.other)
    }
}
