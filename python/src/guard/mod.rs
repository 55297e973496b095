//! Guarded calls, of the four kinds of function.

mod function;
mod kind;
mod pooled;
mod rest;
mod run;
mod runners;
mod stream;

pub use function::guard;
pub use kind::{Kind, kind_of};
pub use pooled::PoolCall;
use pyo3::prelude::*;
use pyo3::types::PyBool;
use pyo3::{PyTraverseError, PyVisit};
pub use rest::Rest;
use rest::is_known_plain;
use run::{Role, Stage};
use runners::{Coroutine, Generator};
use stream::AsyncGenerator;
use tripword::raw::{Patience, Ticket};
use tripword::{Attempt, Outcome, Priority};

use crate::breaker::Breaker;
use crate::convert::{self, Named};
use crate::cpython::{
    Arguments, AsyncItems, Flow, Lean, Object, Raised, Resumable, SavedArguments, none,
};
use crate::errors::is_rejection;
use crate::nesting::{Caller, Moment};
use crate::package::DECORATE;

pub fn install(py: Python<'_>) -> PyResult<()> {
    <Coroutine as Lean>::install(py);
    <Coroutine as Resumable>::install(py);
    <Generator as Lean>::install(py);
    <Generator as Resumable>::install(py);
    <AsyncGenerator as Lean>::install(py);
    <AsyncGenerator as AsyncItems>::install(py);
    pooled::install(py)?;
    function::install(py)
}

/// What `owner(function, ...)` returns, for a breaker or a pool.
pub fn decorate<'py>(
    owner: &Object<'py>,
    function: Option<Object<'py>>,
    fallback: Option<Object<'py>>,
    fallback_on_failure: bool,
    priority: Option<&Object<'py>>,
) -> PyResult<Object<'py>> {
    let py = owner.py();
    let [function, fallback] = [function, fallback].map(|it| it.unwrap_or_else(|| none(py)));
    let on_failure = PyBool::new(py, fallback_on_failure);
    let priority = convert::priority(priority)?.member(py)?;
    Ok(DECORATE.call(py, [owner, &fallback, &on_failure, &priority, &function])?)
}

/// What answers in place of a call.
#[derive(Clone, Copy)]
pub struct Fallback<'a, 'py> {
    function: &'a Object<'py>,
    on_failure: bool,
}

impl<'py> Fallback<'_, 'py> {
    /// `cause` is the rejection, or what a failing call raised or returned.
    fn answer(self, cause: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        args.pass_after(cause, self.function).map_err(|error| error.during(cause))
    }

    fn save(self, args: Arguments<'_>) -> Box<SavedFallback> {
        let (function, args) = (self.function.clone().unbind(), args.save(self.function.py()));
        Box::new(SavedFallback { function, on_failure: self.on_failure, args })
    }
}

/// How calls are guarded.
#[derive(Clone, Copy)]
pub struct Guard<'a, 'py> {
    breaker: &'a Bound<'py, Breaker>,
    priority: Priority,
    fallback: Option<Fallback<'a, 'py>>,
}

impl<'a, 'py> Guard<'a, 'py> {
    #[inline(always)]
    pub fn plain(breaker: &'a Bound<'py, Breaker>) -> Self {
        Self { breaker, priority: Priority::Default, fallback: None }
    }

    #[inline(always)]
    pub fn call(self, kind: Kind, function: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        if kind != Kind::Plain {
            return self.call_later(kind, function, args);
        }
        let breaker = self.breaker.get();
        let Some(fast) = breaker.raw().admit_fast() else {
            return self.call_slowly(function, args);
        };
        let began = Moment::now();
        match args.pass_to(function) {
            Ok(value) if !breaker.classifies && is_known_plain(&value) && fast.succeed() => {
                Ok(value)
            }
            Ok(value) => self.returned(fast.ticket(), value, args),
            Err(error) => self.raised(fast.ticket(), began, error, args),
        }
    }

    #[inline(never)]
    fn call_slowly(self, function: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        let (py, breaker) = (function.py(), self.breaker.get());
        let attempt = Attempt::new().priority(self.priority);
        match Breaker::wait_out(self.breaker, attempt, breaker.decide(py, attempt, Patience::Full))
        {
            Ok(ticket) => self.run(ticket, args, || args.pass_to(function)),
            Err(error) => match self.fallback {
                Some(fallback) if is_rejection(&error) => fallback.answer(error.value(), args),
                _ => Err(error),
            },
        }
    }

    /// Makes a call that has been admitted. `args` are for the fallback.
    #[inline(always)]
    pub fn run(
        self,
        ticket: Ticket,
        args: Arguments<'_>,
        call: impl FnOnce() -> Flow<'py>,
    ) -> Flow<'py> {
        let began = Moment::now();
        match self.breaker.get().run(self.breaker.py(), ticket, call) {
            Ok(value) => self.returned(ticket, value, args),
            Err(error) => self.raised(ticket, began, error, args),
        }
    }

    #[inline(never)]
    fn returned(self, ticket: Ticket, value: Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        let breaker = self.breaker.get();
        if !is_known_plain(&value)
            && let Some(rest) = rest::follow(breaker, &|| self.plan(args), ticket, &value, false)?
        {
            return Ok(rest);
        }
        let verdict = breaker.judge_value(&value, Outcome::Success.into());
        breaker.finish(value.py(), ticket, verdict, None)?;
        match self.fallback {
            Some(it) if verdict.is_failure() && it.on_failure => it.answer(&value, args),
            _ => Ok(value),
        }
    }

    #[inline(never)]
    fn raised(
        self,
        ticket: Ticket,
        began: Moment,
        error: Raised<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        let (breaker, caller) =
            (self.breaker.get(), Caller { began: Some(began), may_suspend: false });
        let verdict = breaker.judge_raised(error.value());
        let finished = breaker.finish_raised(ticket, error.value(), verdict, None, caller);
        finished.map_err(|interruption| interruption.during(error.value()))?;
        match self.fallback {
            Some(it) if verdict.is_failure() && it.on_failure => it.answer(error.value(), args),
            _ => Err(error),
        }
    }

    /// Guards a coroutine that has not started, with no fallback.
    pub fn coroutine(self, body: Object<'py>) -> Flow<'py> {
        let plan = Plan {
            breaker: self.breaker.clone().unbind(),
            priority: self.priority,
            fallback: None,
        };
        Coroutine::run(Role::Coroutine(plan), body, Stage::Fresh)
    }

    /// Calling such a function runs none of it, so admission waits for its first step.
    #[inline(never)]
    fn call_later(self, kind: Kind, function: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        self.runner(kind, args.pass_to(function)?, Stage::Fresh, args)
    }

    /// Guards the `body` that a function of that `kind` gave.
    #[inline(always)]
    fn runner(self, kind: Kind, body: Object<'py>, stage: Stage, args: Arguments<'_>) -> Flow<'py> {
        match kind {
            Kind::Generator => Generator::run(Role::Generator(self.plan(args)), body, stage),
            Kind::AsyncGenerator => AsyncGenerator::of_call(self.plan(args), body, stage),
            _ => Coroutine::run(Role::Coroutine(self.plan(args)), body, stage),
        }
    }

    #[inline(always)]
    fn plan(self, args: Arguments<'_>) -> Plan {
        let (breaker, fallback) =
            (self.breaker.clone().unbind(), self.fallback.map(|it| it.save(args)));
        Plan { breaker, priority: self.priority, fallback }
    }
}

/// A [`Guard`] and one call's arguments, kept until the call is made.
struct Plan {
    breaker: Py<Breaker>,
    priority: Priority,
    fallback: Option<Box<SavedFallback>>,
}

struct SavedFallback {
    function: Py<PyAny>,
    on_failure: bool,
    args: SavedArguments,
}

impl SavedFallback {
    fn borrow<'a, 'py>(&'a self, py: Python<'py>) -> Fallback<'a, 'py> {
        Fallback { function: self.function.bind(py), on_failure: self.on_failure }
    }

    fn answer<'py>(&self, cause: &Object<'py>) -> Flow<'py> {
        self.borrow(cause.py()).answer(cause, self.args.borrow())
    }
}

impl Plan {
    fn clone_ref(&self, py: Python<'_>) -> Self {
        let fallback = self.fallback.as_ref().map(|it| it.borrow(py).save(it.args.borrow()));
        Self { breaker: self.breaker.clone_ref(py), priority: self.priority, fallback }
    }

    #[inline(always)]
    fn dispose(self, py: Python<'_>) {
        self.breaker.drop_ref(py);
        if let Some(fallback) = self.fallback {
            fallback.function.drop_ref(py);
            fallback.args.dispose(py);
        }
    }

    fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.breaker)?;
        self.fallback.iter().try_for_each(|fallback| {
            visit.call(&fallback.function)?;
            fallback.args.traverse(visit)
        })
    }
}
