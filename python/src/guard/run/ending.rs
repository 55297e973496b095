//! The outcome of a call that ran in steps, and its fallback.

use pyo3::exceptions::{
    PyException, PyGeneratorExit, PyRuntimeError, PyStopAsyncIteration, PyStopIteration,
};
use pyo3::prelude::*;
use tripword::Outcome;
use tripword::raw::Ticket;

use super::{Asked, Progress, Role, Run, Stage};
use crate::cpython::{Flow, Input, Object, Raised, Step, advance, none};
use crate::guard::rest::is_known_plain;
use crate::guard::runners::is_coroutine;
use crate::guard::{SavedFallback, rest};
use crate::nesting::Caller;
use crate::package::AS_GENERATOR;
use crate::verdict::Verdict;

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
            Ok(Step::Return(value)) if self.succeed_fast(now, &value, input) => {
                now.stage = Stage::Over;
                Ok(Step::Return(value))
            }
            stopped => self.stopped(py, now, stopped.map(Step::value), &input),
        }
    }

    #[inline(always)]
    fn succeed_fast(&self, now: &Progress, value: &Object<'_>, input: Input<'_, '_>) -> bool {
        let (Role::Coroutine(plan), Stage::Running(ticket), Input::Send(_)) =
            (&self.role, &now.stage, input)
        else {
            return false;
        };
        let breaker = plan.breaker.get();
        !breaker.classifies && is_known_plain(value) && breaker.raw().succeed_fast(*ticket)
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
        now.stage = Stage::Over;
        let report = |verdict| breaker.finish(py, ticket, verdict, None).map(|()| verdict);
        let verdict = match (&result, &self.role, input) {
            (Ok(_), Role::Generator(_), _) => report(Outcome::Success.into()),
            (Ok(_), _, Input::Close) => report(Outcome::Ignored.into()),
            (Ok(value), Role::Coroutine(plan), _) => {
                if !is_known_plain(value)
                    && let Some(rest) =
                        rest::follow(breaker, &|| plan.clone_ref(py), ticket, value, true)?
                {
                    return Ok(Step::Return(rest));
                }
                report(breaker.judge_value(value, Outcome::Success.into()))
            }
            (Ok(_), Role::Item(..), _) => {
                now.stage = Stage::Admitted(self.item_arrived(ticket));
                return result.map(Step::Return);
            }
            (Ok(_), Role::Closing(_), _) => report(Outcome::Success.into()),
            (Err(error), ..) => self.raised(now, ticket, error),
        }?;
        if verdict.is_failure() {
            self.failed(now, result, *input)
        } else {
            result.map(Step::Return)
        }
    }

    #[inline(never)]
    fn raised<'py>(
        &self,
        now: &Progress,
        ticket: Ticket,
        error: &Raised<'py>,
    ) -> Flow<'py, Verdict> {
        let (py, breaker) = (error.value().py(), self.plan().breaker.get());
        let timed_out = now.expired.as_ref().is_some_and(|it| !it.bind(py).is_empty());
        let verdict = match self.role {
            _ if timed_out => Outcome::Failure.into(),
            Role::Item(..) if error.is::<PyStopAsyncIteration>() => Outcome::Success.into(),
            Role::Item(..) | Role::Generator(_) if error.is::<PyGeneratorExit>() => {
                Outcome::Success.into()
            }
            _ => breaker.judge_raised(error.value()),
        };
        let (label, caller) =
            (timed_out.then_some("timeout"), Caller { began: Some(now.began), may_suspend: true });
        breaker.finish_raised(ticket, error.value(), verdict, label, caller).map(|()| verdict)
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
        drop(cause);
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
