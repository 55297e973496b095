//! Guarded calls, of the four kinds of function.

mod function;
mod kind;
mod run;
mod runners;
mod stream;
mod unfinished;

use std::sync::atomic::AtomicBool;

pub use function::guard;
pub use kind::{Kind, kind_of};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use run::{Role, Stage};
use runners::{Coroutine, Generator};
use stream::AsyncGenerator;
use tripword::raw::{Decision, Patience, Ticket};
use tripword::{Attempt, Priority};
use unfinished::only_makes_coroutine;

use crate::breaker::Breaker;
use crate::cpython::{
    Arguments, AsyncIterator, Flow, Lean, Object, Raised, Resumable, SavedArguments,
    may_be_unfinished, release,
};
use crate::package::REJECTED;
use crate::waiting::current_task;

pub fn install(py: Python<'_>) -> PyResult<()> {
    <Coroutine as Lean>::install(py);
    <Coroutine as Resumable>::install(py);
    <Generator as Lean>::install(py);
    <Generator as Resumable>::install(py);
    <AsyncGenerator as Lean>::install(py);
    <AsyncGenerator as AsyncIterator>::install(py);
    function::install(py)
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
}

/// Whether a call that never started was rejected, and not interrupted while it waited.
fn is_rejection(error: &Raised<'_>) -> bool {
    REJECTED.get(error.value().py()).is_ok_and(|class| Raised::matches(error.value(), class))
}

/// How calls are guarded.
#[derive(Clone, Copy)]
pub struct Guard<'a, 'py> {
    pub breaker: &'a Bound<'py, Breaker>,
    pub priority: Priority,
    pub fallback: Option<Fallback<'a, 'py>>,
    /// Whether a decorated plain function is known to return something to await.
    pub awaited: Option<&'a AtomicBool>,
}

impl<'py> Guard<'_, 'py> {
    #[inline(always)]
    pub fn call(self, kind: Kind, function: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        if kind != Kind::Plain {
            return self.call_later(kind, function, args);
        }
        let breaker = self.breaker.get();
        let Some(fast) = breaker.raw().admit_fast() else {
            return self.call_slowly(function, args);
        };
        match args.pass_to(function) {
            Ok(value) if !breaker.classifies && !may_be_unfinished(&value) && fast.succeed() => {
                Ok(value)
            }
            Ok(value) => self.returned(fast.ticket(), function, value, args),
            Err(error) => self.raised(fast.ticket(), error, args),
        }
    }

    #[inline(never)]
    fn call_slowly(self, function: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        let (py, breaker) = (function.py(), self.breaker.get());
        let attempt = Attempt::new().priority(self.priority);
        let admission = match breaker.raw().admit(&attempt, Patience::Full, &|| current_task(py)) {
            Decision::Waiting(waiting) if self.must_not_block(function) => {
                drop(waiting);
                return self.call_when_awaited(function, args);
            }
            Decision::Waiting(waiting) if only_makes_coroutine(function)? => {
                drop(waiting);
                return self.call_later(Kind::Coroutine, function, args);
            }
            entry => Breaker::wait_out(self.breaker, entry),
        };
        match admission {
            Ok(ticket) => match breaker.run(py, ticket, || args.pass_to(function)) {
                Ok(value) => self.returned(ticket, function, value, args),
                Err(error) => self.raised(ticket, error, args),
            },
            Err(error) => match self.fallback {
                Some(fallback) if is_rejection(&error) => {
                    self.fall_back(fallback, error.into_value(), args)
                }
                _ => Err(error),
            },
        }
    }

    #[inline(never)]
    fn returned(
        self,
        ticket: Ticket,
        function: &Object<'py>,
        value: Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        if may_be_unfinished(&value)
            && let Some(rest) = self.rest_of_call(ticket, function, &value, args)?
        {
            return Ok(rest);
        }
        let outcome = self.breaker.get().outcome_of_value(&value);
        self.breaker.get().finish(value.py(), ticket, outcome)?;
        match self.fallback {
            Some(fallback) if outcome.is_failure() && fallback.on_failure => {
                self.fall_back(fallback, value, args)
            }
            _ => Ok(value),
        }
    }

    #[inline(never)]
    fn raised(self, ticket: Ticket, error: Raised<'py>, args: Arguments<'_>) -> Flow<'py> {
        let outcome = self.breaker.get().outcome_of_error(error.value());
        let finished = self.breaker.get().finish(error.value().py(), ticket, outcome);
        finished.map_err(|interruption| interruption.during(error.value()))?;
        match self.fallback {
            Some(fallback) if outcome.is_failure() && fallback.on_failure => {
                self.fall_back(fallback, error.into_value(), args)
            }
            _ => Err(error),
        }
    }

    fn fall_back(
        self,
        with: Fallback<'_, 'py>,
        cause: Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        let answer = with.answer(&cause, args);
        release(cause);
        self.in_place_of_result(answer?)
    }

    /// Calling such a function runs none of it, so admission waits for its first step.
    #[inline(never)]
    fn call_later(self, kind: Kind, function: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        let body = args.pass_to(function)?;
        match kind {
            Kind::Generator => Generator::run(Role::Generator(self.plan(args)), body, Stage::Fresh),
            Kind::AsyncGenerator => AsyncGenerator::of_call(self.plan(args), body, Stage::Fresh),
            _ => Coroutine::run(Role::Coroutine(self.plan(args)), body, Stage::Fresh),
        }
    }

    #[inline(always)]
    fn plan(self, args: Arguments<'_>) -> Plan {
        let save = |Fallback { function, on_failure }: Fallback<'_, '_>| {
            let args = args.save(function.py());
            Box::new(SavedFallback { function: function.clone().unbind(), on_failure, args })
        };
        let (breaker, fallback) = (self.breaker.clone().unbind(), self.fallback.map(save));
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
    fn answer<'py>(&self, cause: &Object<'py>) -> Flow<'py> {
        Fallback { function: self.function.bind(cause.py()), on_failure: self.on_failure }
            .answer(cause, self.args.borrow())
    }
}

impl Plan {
    #[inline(always)]
    fn dispose(self, py: Python<'_>) {
        self.breaker.drop_ref(py);
        if let Some(fallback) = self.fallback {
            release(fallback.function.into_bound(py));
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
