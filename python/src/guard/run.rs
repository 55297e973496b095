//! A guarded call that runs in steps: a coroutine, a generator, or an async generator's next item.

use std::mem;

use pyo3::exceptions::{PyGeneratorExit, PyStopAsyncIteration, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Entry, Patience, Ticket};
use tripword::{Attempt, Outcome};

use super::runners::is_coroutine;
use super::stream::AsyncGenerator;
use super::{Plan, SavedFallback, is_rejection};
use crate::breaker::Breaker;
use crate::cpython::{Exclusive, Flow, Input, Object, Raised, Step, advance, give_up, none};
use crate::package::{AS_GENERATOR, WITHIN};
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

impl Role {
    #[inline(always)]
    fn plan(&self) -> &Plan {
        match self {
            Self::Coroutine(plan) | Self::Generator(plan) => plan,
            Self::Item(stream) | Self::Closing(stream) => &stream.get().plan,
        }
    }
}

struct Progress {
    stage: Stage,
    /// What is resumed in place of the body: a wait, the body under a timer, or a fallback.
    detour: Option<Py<PyAny>>,
    /// Empty until the timer of `call_timeout` has cancelled the call.
    expired: Option<Py<PyList>>,
    /// Whether it has an async generator's stage, and must give it back.
    borrowing: bool,
}

impl Progress {
    fn turn_to(&mut self, py: Python<'_>, detour: Option<Object<'_>>) {
        give_up(py, mem::replace(&mut self.detour, detour.map(Bound::unbind)));
    }
}

pub(super) struct Run {
    role: Role,
    pub body: Py<PyAny>,
    progress: Exclusive<Progress>,
}

#[cold]
fn busy<'py>() -> Raised<'py> {
    PyValueError::new_err("the guarded call is already executing").into()
}

impl Run {
    #[inline(always)]
    pub fn new(role: Role, body: Object<'_>, stage: Stage) -> Self {
        let progress = Progress { stage, detour: None, expired: None, borrowing: false };
        Self { role, body: body.unbind(), progress: Exclusive::new(progress) }
    }

    #[inline(always)]
    fn plan(&self) -> &Plan {
        self.role.plan()
    }

    #[inline(always)]
    fn target<'a, 'py>(&'a self, py: Python<'py>, now: &'a Progress) -> &'a Object<'py> {
        now.detour.as_ref().unwrap_or(&self.body).bind(py)
    }

    #[inline(always)]
    pub fn resume<'py>(&self, py: Python<'py>, input: Input<'_, 'py>) -> Flow<'py, Step<'py>> {
        let Some(mut now) = self.progress.enter(py) else { return Err(busy()) };
        match &self.role {
            Role::Coroutine(_) | Role::Generator(_) => self.step(py, &mut now, input),
            Role::Item(stream) | Role::Closing(stream) => {
                self.step_item(stream.bind(py), &mut now, input)
            }
        }
    }

    #[inline(never)]
    fn step_item<'py>(
        &self,
        stream: &Bound<'py, AsyncGenerator>,
        now: &mut Progress,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let py = stream.py();
        if !now.borrowing && matches!(now.stage, Stage::Fresh) {
            (now.stage, now.borrowing) = (stream.get().lend(py)?, true);
        }
        let step = self.step(py, now, input);
        if now.borrowing && !matches!(step, Ok(Step::Yield(_))) {
            now.borrowing = false;
            stream.get().give_back(py, mem::replace(&mut now.stage, Stage::Over));
        }
        step
    }

    /// The steps of an ordinary call: no probe, no timer to start and nothing to wait for.
    #[inline(always)]
    fn step<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        match (&now.stage, input) {
            (Stage::Running(ticket), _) if !ticket.is_probe() => {}
            (&Stage::Admitted(ticket), _) if !ticket.is_probe() && !ticket.is_timed() => {
                now.stage = Stage::Running(ticket);
            }
            (Stage::Fresh, Input::Send(value)) if value.is_none() => {
                match self.plan().breaker.get().raw().enter_quickly() {
                    Some(ticket) => now.stage = Stage::Running(ticket),
                    None => return self.step_slowly(py, now, input),
                }
            }
            _ => return self.step_slowly(py, now, input),
        }
        match advance(self.target(py, now), input) {
            Ok(Step::Yield(value)) => Ok(Step::Yield(value)),
            stopped => self.stopped(now, stopped.map(Step::value), &input),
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
        let attempt = Attempt::new().priority(plan.priority);
        let admission = match (now.stage, input) {
            (Stage::Fresh, Input::Send(value)) if value.is_none() => {
                if let Role::Generator(_) = self.role {
                    Breaker::admit(breaker, attempt)
                } else {
                    match breaker.get().enter(py, attempt, Patience::Full) {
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
            (Stage::Running(ticket), _) => return self.run(py, now, ticket, input),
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
            let (left, expired) = (PyFloat::new(py, left.as_secs_f64()), PyList::empty(py));
            now.turn_to(py, Some(WITHIN.call(py, [&left, self.body.bind(py), &expired])?));
            now.expired = Some(expired.unbind());
        }
        self.run(py, now, ticket, input)
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        ticket: Ticket,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        match self.plan().breaker.get().run(py, ticket, || advance(self.target(py, now), input)) {
            Ok(Step::Yield(value)) => Ok(Step::Yield(value)),
            stopped => self.stopped(now, stopped.map(Step::value), &input),
        }
    }

    /// Reports a running call that has returned or raised.
    #[inline(never)]
    fn stopped<'py>(
        &self,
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
            (Ok(_), Role::Item(_), _) => {
                now.stage = Stage::Admitted(ticket);
                return result.map(Step::Return);
            }
            (Ok(_), Role::Closing(_), _) => Outcome::Success,
            (Err(error), ..) => self.outcome_of_error(now, error),
        };
        now.stage = Stage::Over;
        breaker.raw().finish(ticket, outcome);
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
            Role::Item(_) if error.is::<PyStopAsyncIteration>() => Outcome::Success,
            Role::Item(_) | Role::Generator(_) if error.is::<PyGeneratorExit>() => Outcome::Success,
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
        let is_closing = matches!(input, Input::Close) || matches!(self.role, Role::Closing(_));
        let fallback = self.plan().fallback.as_ref().filter(|it| it.on_failure && !is_closing);
        match (fallback, result) {
            (Some(fallback), Ok(value)) => self.fall_back(now, fallback, &value),
            // A task that is being cancelled must not go on as if it were not.
            (Some(fallback), Err(error)) if error.is::<pyo3::exceptions::PyException>() => {
                self.fall_back(now, fallback, error.value())
            }
            (_, result) => result.map(Step::Return),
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
    pub fn attribute<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        let py = name.py();
        let is_own = name.to_str()?.starts_with("__");
        let target =
            self.progress.enter(py).filter(|_| !is_own).map(|now| self.target(py, &now).clone());
        target.as_ref().unwrap_or(self.body.bind(py)).getattr(name)
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match &self.role {
            Role::Coroutine(plan) | Role::Generator(plan) => plan.traverse(&visit),
            Role::Item(stream) | Role::Closing(stream) => visit.call(stream),
        }?;
        visit.call(&self.body)?;
        self.progress.traverse(&visit, |now| {
            visit.call(&now.detour)?;
            visit.call(&now.expired)
        })
    }

    /// The body goes first, so that its clean-up runs while the call still holds its slots.
    #[inline(always)]
    pub fn dispose(self, py: Python<'_>) {
        let Progress { stage, detour, expired, borrowing } = self.progress.into_inner();
        give_up(py, detour);
        give_up(py, expired);
        self.body.drop_ref(py);
        if let Stage::Admitted(ticket) | Stage::Running(ticket) = stage {
            let has_yielded = matches!(self.role, Role::Generator(_));
            let outcome = if has_yielded { Outcome::Success } else { Outcome::Abandoned };
            self.role.plan().breaker.get().raw().finish_slowly(ticket, outcome);
        }
        match self.role {
            Role::Coroutine(plan) | Role::Generator(plan) => plan.dispose(py),
            Role::Item(stream) | Role::Closing(stream) => {
                if borrowing {
                    let never_began = matches!(stage, Stage::Waiting);
                    stream
                        .get()
                        .give_back(py, if never_began { Stage::Fresh } else { Stage::Over });
                }
                stream.drop_ref(py);
            }
        }
    }
}
