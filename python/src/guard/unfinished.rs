//! Plain functions that return before their work is done: with an awaitable, or with a generator.

use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::{ffi, intern};
use tripword::Outcome;
use tripword::raw::Ticket;

use super::run::{Role, Stage};
use super::runners::{Coroutine, Generator, is_coroutine};
use super::stream::AsyncGenerator;
use super::{Guard, Kind};
use crate::cpython::{Arguments, Flow, Lean, Object, is_awaitable, is_true};
use crate::package::{AS_AWAITABLE, FOLLOW, IN_TASK, ONLY_MAKES_COROUTINE, PENDING, SHAPE_OF};
use crate::permit::Permit;

fn in_task(py: Python<'_>) -> bool {
    IN_TASK.call(py, []).and_then(is_true).unwrap_or(false)
}

/// Whether a task may call `function` before it is admitted, as it would an `async def`.
#[cold]
pub(super) fn only_makes_coroutine<'py>(function: &Object<'py>) -> Flow<'py, bool> {
    ONLY_MAKES_COROUTINE.call(function.py(), [function]).and_then(is_true)
}

/// The kind of function that makes `value`, if that is a generator of either kind.
fn generator_kind(value: &Object<'_>) -> Option<Kind> {
    let class = value.get_type_ptr();
    if class == &raw mut ffi::PyGen_Type || Generator::is_class_of(value) {
        Some(Kind::Generator)
    } else if class == &raw mut ffi::PyAsyncGen_Type || AsyncGenerator::is_class_of(value) {
        Some(Kind::AsyncGenerator)
    } else {
        None
    }
}

impl<'py> Guard<'_, 'py> {
    /// What to return in place of `value`, if the call is not over until that is.
    pub(super) fn rest_of_call(
        self,
        ticket: Ticket,
        function: &Object<'py>,
        value: &Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py, Option<Object<'py>>> {
        let (py, stage) = (value.py(), Stage::Admitted(ticket));
        let give_up = || self.breaker.get().raw().finish(ticket, &Outcome::Abandoned.into());
        let rest = if is_coroutine(value) {
            Coroutine::run(Role::Coroutine(self.plan(args)), value.clone(), stage)?
        } else if is_awaitable(value) {
            let shape = SHAPE_OF.call(py, [value]).inspect_err(|_| give_up())?;
            if shape.is_none() {
                return Ok(None);
            } else if shape.eq(intern!(py, "future"))? {
                FOLLOW.call(py, [Permit::new(self.breaker, ticket)?.as_any(), value])?
            } else {
                let pending = AS_AWAITABLE.call(py, [value]).inspect_err(|_| give_up())?;
                self.guard_pending(pending, stage, args)?
            }
        } else {
            return match generator_kind(value).filter(|kind| *kind == Kind::behind(function)) {
                Some(Kind::Generator) => {
                    Generator::run(Role::Generator(self.plan(args)), value.clone(), stage).map(Some)
                }
                Some(_) => AsyncGenerator::of_call(self.plan(args), value.clone(), stage).map(Some),
                None => Ok(None),
            };
        };
        if let Some(awaited) = self.awaited.filter(|awaited| !awaited.load(Relaxed)) {
            awaited.store(true, Relaxed);
        }
        Ok(Some(rest))
    }

    #[inline]
    fn is_awaited(self) -> bool {
        self.awaited.is_some_and(|awaited| awaited.load(Relaxed))
    }

    /// Whether the caller is a task that will await the result. Outside one, a function that wraps
    /// an `async def` may well run it to its end.
    #[cold]
    pub(super) fn must_not_block(self, function: &Object<'py>) -> bool {
        (self.is_awaited() || Kind::behind(function) == Kind::Coroutine) && in_task(function.py())
    }

    /// Puts off the admission, and with it the call, until the first `await`.
    pub(super) fn call_when_awaited(
        self,
        function: &Object<'py>,
        args: Arguments<'_>,
    ) -> Flow<'py> {
        let pending = args.pass_after(function, PENDING.get(function.py())?)?;
        self.guard_pending(pending, Stage::Fresh, args)
    }

    fn guard_pending(self, pending: Object<'py>, stage: Stage, args: Arguments<'_>) -> Flow<'py> {
        let name = intern!(pending.py(), "coroutine");
        let role = Role::Coroutine(self.plan(args));
        pending.setattr(name, Coroutine::run(role, pending.getattr(name)?, stage)?)?;
        Ok(pending)
    }

    /// A fallback's answer, made awaitable if the function's own result would have been.
    #[inline]
    pub(super) fn in_place_of_result(self, answer: Object<'py>) -> Flow<'py> {
        if self.is_awaited() && !is_awaitable(&answer) && in_task(answer.py()) {
            return AS_AWAITABLE.call(answer.py(), [&answer]);
        }
        Ok(answer)
    }
}
