//! The outcome of a call that ran in steps, and its fallback.

use pyo3::exceptions::{
    PyException, PyGeneratorExit, PyRuntimeError, PyStopAsyncIteration, PyStopIteration,
};
use pyo3::prelude::*;
use tripword::Outcome;

use super::{Asked, Progress, Role, Run, Stage};
use crate::cpython::{Flow, Input, Object, Raised, Step, advance, none, release};
use crate::guard::SavedFallback;
use crate::guard::runners::is_coroutine;
use crate::package::AS_GENERATOR;

/// As in a generator's own code, a stray `StopIteration` is an error, and not the call's end.
#[cold]
fn not_an_ending(error: Raised<'_>) -> Raised<'_> {
    if !error.is::<PyStopIteration>() && !error.is::<PyStopAsyncIteration>() {
        return error;
    }
    let message = "the fallback raised StopIteration or StopAsyncIteration";
    Raised::from(PyRuntimeError::new_err(message)).during(error.value())
}

impl Run {
    /// Passes on what a running call has yielded, or else reports it.
    #[inline(always)]
    pub(super) fn stepped<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        step: Flow<'py, Step<'py>>,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        match step {
            Ok(Step::Yield(value)) => Ok(Step::Yield(value)),
            Ok(Step::Return(value)) if self.succeed_quickly(now, input) => {
                now.stage = Stage::Over;
                Ok(Step::Return(value))
            }
            stopped => self.stopped(py, now, stopped.map(Step::value), &input),
        }
    }

    #[inline(always)]
    fn succeed_quickly(&self, now: &Progress, input: Input<'_, '_>) -> bool {
        let (Role::Coroutine(plan), Stage::Running(ticket), Input::Send(_)) =
            (&self.role, &now.stage, input)
        else {
            return false;
        };
        let breaker = plan.breaker.get();
        !breaker.classifies && breaker.raw().succeed_fast(*ticket)
    }

    /// Reports a running call that has returned or raised.
    #[inline(never)]
    fn stopped<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        result: Flow<'py>,
        input: &Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let Stage::Running(ticket) = now.stage else { unreachable!("only a running call stops") };
        let breaker = self.plan().breaker.get();
        let outcome = match (&result, &self.role, input) {
            (Ok(_), Role::Generator(_), _) => Outcome::Success,
            (Ok(_), _, Input::Close) => Outcome::Ignored,
            (Ok(value), Role::Coroutine(_), _) => breaker.outcome_of_value(value),
            (Ok(_), Role::Item(..), _) => {
                now.stage = Stage::Admitted(ticket);
                return result.map(Step::Return);
            }
            (Ok(_), Role::Closing(_), _) => Outcome::Success,
            (Err(error), ..) => self.outcome_of_error(now, error),
        };
        now.stage = Stage::Over;
        breaker.finish(py, ticket, outcome)?;
        if outcome.is_failure() {
            self.failed(now, result, *input)
        } else {
            result.map(Step::Return)
        }
    }

    #[inline(never)]
    fn outcome_of_error(&self, now: &Progress, error: &Raised<'_>) -> Outcome {
        if now.expired.as_ref().is_some_and(|it| !it.bind(error.value().py()).is_empty()) {
            return Outcome::Failure;
        }
        match self.role {
            Role::Item(..) if error.is::<PyStopAsyncIteration>() => Outcome::Success,
            Role::Item(..) | Role::Generator(_) if error.is::<PyGeneratorExit>() => {
                Outcome::Success
            }
            _ => self.plan().breaker.get().outcome_of_error(error.value()),
        }
    }

    #[inline(never)]
    fn failed<'py>(
        &self,
        now: &mut Progress,
        result: Flow<'py>,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        // A fallback does not answer what the consumer itself has thrown in.
        let is_ending = matches!(
            (&self.role, input),
            (_, Input::Close)
                | (Role::Generator(_), Input::Throw(_))
                | (Role::Closing(_) | Role::Item(_, Asked::Throw), _)
        );
        let fallback = self.plan().fallback.as_ref().filter(|it| it.on_failure && !is_ending);
        match (fallback, result) {
            (Some(fallback), Ok(value)) => self.fall_back(now, fallback, value),
            // A task that is being cancelled must not go on as if it were not.
            (Some(fallback), Err(error)) if error.is::<PyException>() => {
                self.fall_back(now, fallback, error.into_value())
            }
            (_, result) => result.map(Step::Return),
        }
    }

    pub(super) fn fall_back<'py>(
        &self,
        now: &mut Progress,
        fallback: &SavedFallback,
        cause: Object<'py>,
    ) -> Flow<'py, Step<'py>> {
        let (py, answer) = (cause.py(), fallback.answer(&cause));
        release(cause);
        let answer = answer.map_err(not_an_ending)?;
        let detour = match &self.role {
            Role::Coroutine(_) if is_coroutine(&answer) => answer,
            Role::Coroutine(_) => return Ok(Step::Return(answer)),
            Role::Generator(_) => AS_GENERATOR.call(py, [&answer])?,
            Role::Item(stream, _) | Role::Closing(stream) => stream.get().replace(&answer)?,
        };
        now.turn_to(py, Some(detour));
        advance(self.target(py, now), Input::Send(&none(py)))
    }
}
