//! Guarded calls, of the four kinds of function.

mod function;
mod kind;
mod run;
mod stream;

pub use function::guard;
pub use kind::{Kind, kind_of};
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use run::{Coroutine, Generator, Stage};
use stream::AsyncGenerator;
use tripword::Attempt;
use tripword::raw::Ticket;

use crate::breaker::Breaker;
use crate::cpython::{Arguments, Flow, Object, Raised, Resumable, SavedArguments};
use crate::package::REJECTED;

pub fn install(py: Python<'_>) -> PyResult<()> {
    Coroutine::install(py);
    Generator::install(py);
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
    pub attempt: Attempt,
    pub fallback: Option<Fallback<'a, 'py>>,
}

impl<'py> Guard<'_, 'py> {
    #[inline(always)]
    pub fn call(self, kind: Kind, function: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        if kind != Kind::Plain {
            return self.call_later(kind, function, args);
        }
        let breaker = self.breaker.get();
        let ticket = match Breaker::admit(self.breaker, self.attempt) {
            Ok(ticket) => ticket,
            Err(error) => return self.not_started(error, args),
        };
        match breaker.run(function.py(), ticket, || args.pass_to(function)) {
            Ok(value) if run::is_coroutine(&value) => self.carry_on(ticket, value, args),
            Ok(value) => {
                let outcome = breaker.outcome_of_value(&value);
                breaker.raw().finish(ticket, outcome);
                match self.fallback {
                    Some(fallback) if outcome.is_failure() && fallback.on_failure => {
                        fallback.answer(&value, args)
                    }
                    _ => Ok(value),
                }
            }
            Err(error) => self.raised(ticket, error, args),
        }
    }

    #[inline(never)]
    fn not_started(self, error: Raised<'py>, args: Arguments<'_>) -> Flow<'py> {
        match self.fallback {
            Some(fallback) if is_rejection(&error) => fallback.answer(error.value(), args),
            _ => Err(error),
        }
    }

    #[inline(never)]
    fn raised(self, ticket: Ticket, error: Raised<'py>, args: Arguments<'_>) -> Flow<'py> {
        let outcome = self.breaker.get().outcome_of_error(error.value());
        self.breaker.get().raw().finish(ticket, outcome);
        match self.fallback {
            Some(fallback) if outcome.is_failure() && fallback.on_failure => {
                fallback.answer(error.value(), args)
            }
            _ => Err(error),
        }
    }

    /// A plain function returned a coroutine, so the call is not over until that is.
    #[cold]
    fn carry_on(self, ticket: Ticket, body: Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        Coroutine::of_call(self.plan(args), body, Stage::Admitted(ticket))
    }

    /// Calling such a function runs none of it, so admission waits for its first step.
    #[inline(never)]
    fn call_later(self, kind: Kind, function: &Object<'py>, args: Arguments<'_>) -> Flow<'py> {
        let body = args.pass_to(function)?;
        match kind {
            Kind::Generator => Generator::of_call(self.plan(args), body),
            Kind::AsyncGenerator => AsyncGenerator::of_call(self.plan(args), body),
            _ => Coroutine::of_call(self.plan(args), body, Stage::Fresh),
        }
    }

    #[inline(always)]
    fn plan(self, args: Arguments<'_>) -> Plan {
        let save = |Fallback { function, on_failure }: Fallback<'_, '_>| {
            let args = args.save(function.py());
            SavedFallback { function: function.clone().unbind(), on_failure, args }
        };
        let (breaker, fallback) = (self.breaker.clone().unbind(), self.fallback.map(save));
        Plan { breaker, attempt: self.attempt, fallback }
    }
}

/// A [`Guard`] and one call's arguments, kept until the call is made.
struct Plan {
    breaker: Py<Breaker>,
    attempt: Attempt,
    fallback: Option<SavedFallback>,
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
    fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.breaker)?;
        self.fallback.iter().try_for_each(|fallback| {
            visit.call(&fallback.function)?;
            fallback.args.traverse(visit)
        })
    }
}
