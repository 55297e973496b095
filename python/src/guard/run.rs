//! A guarded call that runs in steps: a coroutine, a generator, or an async generator's next item.

use std::mem;

use pyo3::exceptions::{PyGeneratorExit, PyStopAsyncIteration, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyString, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};
use tripword::Outcome;
use tripword::raw::{Entry, Patience, Ticket};

use super::stream::AsyncGenerator;
use super::{Plan, SavedFallback, is_rejection};
use crate::breaker::Breaker;
use crate::cpython::{
    Exclusive, Flow, Input, Object, Raised, Resumable, Step, advance, is_native_coroutine, none,
    resumable_methods,
};
use crate::package::{AS_GENERATOR, DEADLINE};
use crate::permit::Permit;
use crate::waiting::{Wait, await_turn};

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Nobody has asked the breaker yet.
    Fresh,
    /// The detour is waiting for a permit.
    Waiting,
    /// The call is admitted, and no timer runs for it.
    Admitted(Ticket),
    Running(Ticket),
    /// Nothing is left to report, so steps are passed on as they are.
    Over,
}

/// What is being run.
pub(super) enum Role {
    Coroutine(Plan),
    Generator(Plan),
    /// An async generator's `asend` or `athrow`, which borrows its stage.
    Item(Py<AsyncGenerator>),
    /// Its `aclose`.
    Closing(Py<AsyncGenerator>),
}

struct Progress {
    stage: Stage,
    /// What is resumed in place of the body: a wait, the body under a timer, or a fallback.
    detour: Option<Py<PyAny>>,
    /// The timer of `call_timeout`.
    deadline: Option<Py<PyAny>>,
    /// Whether it has an async generator's stage, and must give it back.
    borrowing: bool,
}

impl Progress {
    fn turn_to(&mut self, py: Python<'_>, detour: Option<Object<'_>>) {
        if let Some(old) = mem::replace(&mut self.detour, detour.map(Bound::unbind)) {
            old.drop_ref(py);
        }
    }
}

pub(super) struct Run {
    role: Role,
    body: Py<PyAny>,
    progress: Exclusive<Progress>,
}

/// Whether a function that returned `value` has yet to do its work.
#[inline(always)]
pub(super) fn is_coroutine(value: &Object<'_>) -> bool {
    is_native_coroutine(value) || Coroutine::is_class_of(value)
}

impl Run {
    #[inline(always)]
    pub fn new(role: Role, body: Object<'_>, stage: Stage) -> Self {
        let progress = Progress { stage, detour: None, deadline: None, borrowing: false };
        Self { role, body: body.unbind(), progress: Exclusive::new(progress) }
    }

    #[inline(always)]
    fn plan(&self) -> &Plan {
        match &self.role {
            Role::Coroutine(plan) | Role::Generator(plan) => plan,
            Role::Item(stream) | Role::Closing(stream) => &stream.get().plan,
        }
    }

    #[inline(always)]
    fn target<'a, 'py>(&'a self, py: Python<'py>, now: &'a Progress) -> &'a Object<'py> {
        now.detour.as_ref().unwrap_or(&self.body).bind(py)
    }

    #[inline(always)]
    fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        let busy = || PyValueError::new_err("the guarded call is already executing");
        let now = &mut *self.progress.enter(py).ok_or_else(busy)?;
        let (Role::Item(stream) | Role::Closing(stream)) = &self.role else {
            return self.step(py, now, input);
        };
        if !now.borrowing && matches!(now.stage, Stage::Fresh) {
            (now.stage, now.borrowing) = (stream.get().lend(py)?, true);
        }
        let step = self.step_item(py, now, input);
        if now.borrowing && !matches!(step, Ok(Step::Yield(_))) {
            now.borrowing = false;
            stream.get().give_back(py, mem::replace(&mut now.stage, Stage::Over));
        }
        step
    }

    #[inline(never)]
    fn step_item<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        self.step(py, now, input)
    }

    #[inline(always)]
    fn step<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let quick = match (now.stage, input) {
            (Stage::Running(ticket), _) => Some(ticket),
            (Stage::Fresh, Input::Send(value)) if value.is_none() => {
                self.plan().breaker.get().raw().enter_quickly()
            }
            _ => None,
        };
        match quick {
            Some(ticket) => self.run(py, now, ticket, input),
            None => self.step_slowly(py, now, input),
        }
    }

    #[inline(never)]
    fn step_slowly<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let (plan, nothing) = (self.plan(), none(py));
        let breaker = plan.breaker.bind(py);
        let admission = match (now.stage, input) {
            (Stage::Fresh, Input::Send(value)) if value.is_none() => {
                if let Role::Generator(_) = self.role {
                    Breaker::admit(breaker, plan.attempt)
                } else {
                    match breaker.get().enter(py, plan.attempt, Patience::Full) {
                        Entry::Admitted(ticket) => Ok(ticket),
                        Entry::Refused(refusal) => Err(breaker.get().rejected(py, refusal)),
                        Entry::Waiting(waiting) => {
                            now.turn_to(py, Some(await_turn(Wait::for_permit(breaker, waiting)?)?));
                            now.stage = Stage::Waiting;
                            return self.step_slowly(py, now, input);
                        }
                    }
                }
            }
            (Stage::Waiting, _) => {
                let waited = advance(self.target(py, now), input);
                if !matches!(waited, Ok(Step::Yield(_))) {
                    now.turn_to(py, None);
                }
                match (waited, input) {
                    (Ok(Step::Yield(signal)), _) => return Ok(Step::Yield(signal)),
                    (Ok(closed), Input::Close) => return self.discard(py, now).map(|()| closed),
                    (Ok(Step::Return(permit)), _) => Permit::redeem(&permit),
                    (Err(error), _) => Err(error),
                }
            }
            (Stage::Admitted(ticket), _) => return self.start(py, now, ticket, input),
            // The body's own `TypeError`, which does not start it.
            (Stage::Fresh, Input::Send(_)) => return advance(self.body.bind(py), input),
            _ => {
                now.stage = Stage::Over;
                return advance(self.target(py, now), input);
            }
        };
        match admission {
            Ok(ticket) => self.start(py, now, ticket, Input::Send(&nothing)),
            Err(error) => {
                self.discard(py, now)?;
                match &plan.fallback {
                    Some(fallback) if is_rejection(&error) => {
                        self.fall_back(now, fallback, error.value())
                    }
                    _ => Err(error),
                }
            }
        }
    }

    /// Closes a body that never started, so that it cannot run unguarded.
    fn discard<'py>(&self, py: Python<'py>, now: &mut Progress) -> Flow<'py, ()> {
        now.stage = Stage::Over;
        advance(self.body.bind(py), Input::Close)?;
        match &self.role {
            Role::Item(stream) => stream.get().discard(py),
            _ => Ok(()),
        }
    }

    /// Runs the first step, under a timer if the call is async and has a `call_timeout`.
    fn start<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        ticket: Ticket,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        now.stage = Stage::Running(ticket);
        let left = self.plan().breaker.get().raw().time_left(ticket);
        if let (Some(left), Input::Send(_), Role::Coroutine(_) | Role::Item(_)) =
            (left, input, &self.role)
        {
            let deadline = DEADLINE.call(py, [&PyFloat::new(py, left.as_secs_f64())])?;
            now.turn_to(py, Some(deadline.call_method1(intern!(py, "run"), (&self.body,))?));
            now.deadline = Some(deadline.unbind());
        }
        self.run(py, now, ticket, input)
    }

    #[inline(always)]
    fn run<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        ticket: Ticket,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let breaker = self.plan().breaker.get();
        let step = breaker.run(py, ticket, || advance(self.target(py, now), input));
        let outcome = match (&step, &self.role, input) {
            (Ok(Step::Yield(_)), ..) => {
                now.stage = Stage::Running(ticket);
                return step;
            }
            (Ok(_), Role::Generator(_), _) => Outcome::Success,
            (Ok(_), _, Input::Close) => Outcome::Ignored,
            (Ok(Step::Return(value)), Role::Coroutine(_), _) => breaker.outcome_of_value(value),
            (Ok(_), Role::Item(_), _) => {
                now.stage = Stage::Admitted(ticket);
                return step;
            }
            (Ok(_), Role::Closing(_), _) => Outcome::Success,
            (Err(error), ..) => self.outcome_of_error(now, error),
        };
        now.stage = Stage::Over;
        breaker.raw().finish(ticket, outcome);
        if outcome.is_failure() { self.failed(now, step, input) } else { step }
    }

    #[inline(never)]
    fn outcome_of_error(&self, now: &Progress, error: &Raised<'_>) -> Outcome {
        let py = error.value().py();
        let has_expired = |deadline: &Py<PyAny>| {
            deadline.bind(py).getattr(intern!(py, "expired")).and_then(|it| it.is_truthy())
        };
        if now.deadline.as_ref().is_some_and(|deadline| has_expired(deadline).unwrap_or(false)) {
            return Outcome::Failure;
        }
        match self.role {
            Role::Item(_) if error.is::<PyStopAsyncIteration>() => Outcome::Success,
            Role::Item(_) | Role::Generator(_) if error.is::<PyGeneratorExit>() => Outcome::Success,
            _ => self.plan().breaker.get().outcome_of_error(error.value()),
        }
    }

    #[inline(never)]
    fn failed<'py>(
        &self,
        now: &mut Progress,
        step: Flow<'py, Step<'py>>,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let is_closing = matches!(input, Input::Close) || matches!(self.role, Role::Closing(_));
        let fallback = self.plan().fallback.as_ref().filter(|it| it.on_failure && !is_closing);
        match (fallback, step) {
            (Some(fallback), Ok(step)) => self.fall_back(now, fallback, &step.value()),
            // A task that is being cancelled must not go on as if it were not.
            (Some(fallback), Err(error)) if error.is::<pyo3::exceptions::PyException>() => {
                self.fall_back(now, fallback, error.value())
            }
            (_, step) => step,
        }
    }

    fn fall_back<'py>(
        &self,
        now: &mut Progress,
        fallback: &SavedFallback,
        cause: &Object<'py>,
    ) -> Flow<'py, Step<'py>> {
        let (py, answer) = (cause.py(), fallback.answer(cause)?);
        let detour = match &self.role {
            Role::Coroutine(_) if is_coroutine(&answer) => answer,
            Role::Coroutine(_) => return Ok(Step::Return(answer)),
            Role::Generator(_) => AS_GENERATOR.call(py, [&answer])?,
            Role::Item(stream) | Role::Closing(stream) => stream.get().replace(&answer)?,
        };
        now.turn_to(py, Some(detour));
        advance(self.target(py, now), Input::Send(&none(py)))
    }

    /// An attribute, such as `cr_frame`, of whatever would be resumed.
    fn attribute<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        let py = name.py();
        let is_own = name.to_str()?.starts_with("__");
        let target =
            self.progress.enter(py).filter(|_| !is_own).map(|now| self.target(py, &now).clone());
        target.as_ref().unwrap_or(self.body.bind(py)).getattr(name)
    }

    fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match &self.role {
            Role::Coroutine(plan) | Role::Generator(plan) => plan.traverse(&visit),
            Role::Item(stream) | Role::Closing(stream) => visit.call(stream),
        }?;
        visit.call(&self.body)?;
        self.progress.traverse(&visit, |now| {
            visit.call(&now.detour)?;
            visit.call(&now.deadline)
        })
    }
}

impl Drop for Run {
    #[inline]
    fn drop(&mut self) {
        let Progress { stage, borrowing, .. } = *self.progress.get_mut();
        if let Stage::Admitted(ticket) | Stage::Running(ticket) = stage {
            let has_yielded = matches!(self.role, Role::Generator(_));
            let outcome = if has_yielded { Outcome::Success } else { Outcome::Abandoned };
            self.plan().breaker.get().raw().finish(ticket, outcome);
        }
        if let (true, Role::Item(stream) | Role::Closing(stream)) = (borrowing, &self.role) {
            let stage = if let Stage::Waiting = stage { Stage::Fresh } else { Stage::Over };
            Python::try_attach(|py| stream.get().give_back(py, stage));
        }
    }
}

/// A class that runs a [`Run`], and poses as its body.
macro_rules! runner {
    ($(#[$doc:meta])* $class:ident { $($own:tt)* }) => {
        $(#[$doc])*
        #[pyclass(frozen, weakref, immutable_type, module = "tripword._native")]
        pub struct $class(pub(super) Run);

        impl Resumable for $class {
            #[inline(always)]
            fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
                self.0.resume(py, input)
            }
        }

        resumable_methods! {
            impl $class {
                #[getter(__class__)]
                fn class<'py>(&self, py: Python<'py>) -> Bound<'py, PyType> {
                    self.0.body.bind(py).get_type()
                }

                fn __getattr__<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
                    self.0.attribute(name)
                }

                fn __repr__(&self, py: Python<'_>) -> String {
                    format!("<guarded {:?}>", self.0.body.bind(py))
                }

                fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
                    self.0.traverse(visit)
                }

                $($own)*
            }
        }
    };
}

runner! {
    /// A guarded coroutine.
    Coroutine {
        fn __await__(this: Bound<'_, Self>) -> Bound<'_, Self> {
            this
        }
    }
}

runner! {
    /// A guarded generator.
    Generator {}
}

impl Coroutine {
    #[inline(always)]
    pub(super) fn of_call(plan: Plan, body: Object<'_>, stage: Stage) -> Flow<'_> {
        Ok(Bound::new(body.py(), Self(Run::new(Role::Coroutine(plan), body, stage)))?.into_any())
    }

    #[inline(always)]
    fn is_class_of(value: &Object<'_>) -> bool {
        value.is_exact_instance_of::<Self>()
    }
}

impl Generator {
    #[inline(always)]
    pub(super) fn of_call(plan: Plan, body: Object<'_>) -> Flow<'_> {
        let py = body.py();
        Ok(Bound::new(py, Self(Run::new(Role::Generator(plan), body, Stage::Fresh)))?.into_any())
    }
}
