//! Calls through a pool. `_pool.py` puts them off until their first step, if they have steps.

use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Choice, Patience};
use tripword::{Attempt, Outcome, Priority};

use super::run::Stage;
use super::runners::is_coroutine;
use super::{Fallback, Guard, Kind};
use crate::convert::{self, Named};
use crate::cpython::{Arguments, Flow, Lean, Object, Raised, give_up, pool, shortcut, thread};
use crate::errors::is_rejection;
use crate::package::{AS_ASYNC_GENERATOR, POOL_AFTER_TURN, POOL_FORWARDERS};
use crate::pool::{Admitted, Pool, redeem};
use crate::waiting::{Acquiring, Begun, await_turn};

/// A function, and the pool that gives it an endpoint.
#[pyclass(frozen, module = "tripword._native")]
pub struct PoolCall {
    pool: Py<Pool>,
    kind: Kind,
    function: Py<PyAny>,
    /// How many positional arguments come before the endpoint.
    at: usize,
    fallback: Option<Py<PyAny>>,
    fallback_on_failure: bool,
    priority: Priority,
}

pub fn install(py: Python<'_>) -> PyResult<()> {
    <PoolCall as Lean>::install(py);
    shortcut!(py, PoolCall.start, |this, args, kwargs| {
        PoolCall::start(this, args.cast_exact().ok()?, kwargs.cast_exact().ok()?)
    })
}

impl PoolCall {
    /// One with no options.
    #[inline(always)]
    fn of(pool: &Bound<'_, Pool>, kind: Kind, function: &Object<'_>) -> Self {
        Self {
            pool: pool.clone().unbind(),
            kind,
            function: function.clone().unbind(),
            at: 0,
            fallback: None,
            fallback_on_failure: false,
            priority: Priority::Default,
        }
    }

    /// `pool.call`, for a function that is not plain.
    pub fn later<'py>(
        pool: &Bound<'py, Pool>,
        kind: Kind,
        function: &Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        let py = pool.py();
        let forwarders = POOL_FORWARDERS.get(py)?.cast::<PyTuple>().map_err(PyErr::from)?;
        let call = Self::of(pool, kind, function).create(py)?;
        args.pass_after(&call, &forwarders.as_slice()[kind as usize])
    }

    /// What [`start`](Self::start) gives, once the pool has answered.
    #[inline(always)]
    fn go_on<'py>(
        &self,
        admitted: Flow<'py, Admitted<'py>>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> Flow<'py> {
        let result = Arguments::unpack(args, Some(kwargs), |args| match admitted {
            Ok(admitted) => self.call(admitted, args),
            Err(error) => self.refused(error, args),
        })??;
        match self.kind {
            Kind::Plain | Kind::Generator => Ok(result),
            Kind::Coroutine if is_coroutine(&result) => Ok(result),
            Kind::Coroutine | Kind::AsyncGenerator => Ok(Acquiring::ready(result)?.into_any()),
        }
    }

    #[inline(always)]
    fn call<'py>(&self, (breaker, mut ticket): Admitted<'py>, args: Arguments<'_>) -> Flow<'py> {
        let py = breaker.py();
        let guard =
            Guard { breaker: &breaker, priority: self.priority, fallback: self.fallback(py) };
        let call = || args.pass_with(breaker.get().name.bind(py), self.at, self.function.bind(py));
        if self.kind == Kind::Plain {
            return guard.run(ticket, args, call);
        }
        // None of its code has run, so an error is one of the arguments.
        let body = call().inspect_err(|_| breaker.get().drop_call(ticket, Outcome::Ignored))?;
        if self.kind != Kind::Coroutine {
            breaker.get().raw().item_paused(&mut ticket);
        }
        guard.runner(self.kind, body, Stage::Admitted(ticket), args)
    }

    #[inline(always)]
    fn fallback<'a, 'py>(&'a self, py: Python<'py>) -> Option<Fallback<'a, 'py>> {
        let function = self.fallback.as_ref()?.bind(py);
        Some(Fallback { function, on_failure: self.fallback_on_failure })
    }

    #[inline(never)]
    fn refused<'py>(&self, error: Raised<'py>, args: Arguments<'_>) -> Flow<'py> {
        let py = error.value().py();
        let Some(fallback) = self.fallback(py).filter(|_| is_rejection(&error)) else {
            return Err(error);
        };
        let answer = fallback.answer(error.value(), args)?;
        if self.kind == Kind::AsyncGenerator {
            AS_ASYNC_GENERATOR.call(py, [&answer])
        } else {
            Ok(answer)
        }
    }
}

#[pymethods]
impl PoolCall {
    #[new]
    #[pyo3(signature = (pool, function, at, fallback, fallback_on_failure, priority, /))]
    fn new(
        pool: &Bound<'_, Pool>,
        function: &Object<'_>,
        at: usize,
        fallback: Option<Py<PyAny>>,
        fallback_on_failure: bool,
        priority: &Object<'_>,
    ) -> PyResult<Self> {
        let (kind, priority) = (Kind::of(function)?, convert::priority(Some(priority))?);
        Ok(Self { at, fallback, fallback_on_failure, priority, ..Self::of(pool, kind, function) })
    }

    /// Chooses an endpoint and calls the function. If that is async, the result is to be awaited,
    /// and gives what the coroutine does, or the async generator.
    #[pyo3(signature = (args, kwargs, /))]
    #[inline(always)]
    fn start<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Object<'py>> {
        let (py, call) = (this.py(), this.get());
        let (pool, attempt) = (call.pool.bind(py), Attempt::new().priority(call.priority));
        let admitted = match call.kind {
            Kind::Plain | Kind::Generator => Pool::admit(pool, attempt, &[]),
            _ => match pool.get().choose(py, attempt, Patience::Full, &[]) {
                Choice::Admitted(core, ticket) => Pool::admitted(pool, core, ticket),
                choice => match Pool::follow(pool, choice) {
                    Ok(Begun::Waiting(wait)) => {
                        let turn = await_turn(wait)?;
                        return Ok(POOL_AFTER_TURN.call(py, [this, &turn, args, kwargs])?);
                    }
                    refused => refused.and_then(Begun::block).and_then(|permit| redeem(&permit)),
                },
            },
        };
        Ok(call.go_on(admitted, args, kwargs)?)
    }

    /// `start`, after a wait that has ended with a permit or a rejection.
    #[pyo3(signature = (turn, args, kwargs, /))]
    fn resume<'py>(
        &self,
        turn: Object<'py>,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Object<'py>> {
        thread::adopt(turn.py());
        let is_error = turn.is_instance_of::<PyBaseException>();
        Ok(self.go_on(
            if is_error { Err(Raised::of(turn)) } else { redeem(&turn) },
            args,
            kwargs,
        )?)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let Self { pool, function, at, fallback, fallback_on_failure, priority, .. } = self;
        let args = (pool, function, at, fallback, fallback_on_failure, priority.member(py)?);
        (py.get_type::<Self>(), args).into_pyobject(py)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.pool)?;
        visit.call(&self.function)?;
        visit.call(&self.fallback)
    }
}

impl Lean for PoolCall {
    pool!();

    fn dispose(self, py: Python<'_>) {
        self.pool.drop_ref(py);
        self.function.drop_ref(py);
        give_up(py, self.fallback);
    }
}
