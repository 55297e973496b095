//! A guarded call that runs in steps: a coroutine, a generator, or an async generator's next item.

mod ending;

use std::mem;
use std::sync::{Mutex, PoisonError};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyList, PyString};
use pyo3::{PyTraverseError, PyVisit};
use tripword::raw::{Decision, Patience, Ticket};
use tripword::{Attempt, Outcome};

use super::Plan;
use super::stream::AsyncGenerator;
use crate::breaker::Breaker;
use crate::cpython::{
    Entered, Exclusive, Flow, Input, Object, Raised, Step, advance, give_up, none,
};
use crate::errors::is_rejection;
use crate::nesting::Moment;
use crate::package::{STEP_WITHIN, WITHIN};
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

#[derive(Clone, Copy)]
pub(super) enum Asked {
    Send,
    Throw,
}

/// What is being run.
pub(super) enum Role {
    Coroutine(Plan),
    Generator(Plan),
    /// An async generator's `asend` or `athrow`, which borrows its stage.
    Item(Py<AsyncGenerator>, Asked),
    /// Its `aclose`.
    Closing(Py<AsyncGenerator>),
}

impl Role {
    #[inline(always)]
    fn plan(&self) -> &Plan {
        match self {
            Self::Coroutine(plan) | Self::Generator(plan) => plan,
            Self::Item(stream, _) | Self::Closing(stream) => &stream.get().plan,
        }
    }
}

struct Progress {
    stage: Stage,
    /// When the call, or its latest item, was asked for.
    began: Moment,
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

/// Held by whoever enters a [`Progress`] only to look, so that it is not taken for a second runner.
static LOOKING: Mutex<()> = Mutex::new(());

#[cold]
fn busy<'py>() -> Raised<'py> {
    PyValueError::new_err("the guarded call is already executing").into()
}

impl Run {
    #[inline(always)]
    pub fn new(role: Role, body: Object<'_>, stage: Stage) -> Self {
        let progress =
            Progress { stage, began: Moment::now(), detour: None, expired: None, borrowing: false };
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
        let entered = self.progress.enter(py).or_else(|| self.enter_after_lookers(py));
        let Some(mut now) = entered else { return Err(busy()) };
        match &self.role {
            Role::Coroutine(_) | Role::Generator(_) => self.step(py, &mut now, input),
            Role::Item(stream, _) | Role::Closing(stream) => {
                self.step_item(stream.bind(py), &mut now, input)
            }
        }
    }

    #[cold]
    fn enter_after_lookers<'a>(&'a self, py: Python<'a>) -> Option<Entered<'a, Progress>> {
        let _alone = LOOKING.lock().unwrap_or_else(PoisonError::into_inner);
        self.progress.enter(py)
    }

    /// An item of an ordinary call that is ready at once changes nothing, so nothing is moved.
    #[inline(always)]
    fn step_item<'py>(
        &self,
        stream: &Bound<'py, AsyncGenerator>,
        now: &mut Progress,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let py = stream.py();
        let step = if let (Stage::Fresh, Input::Send(_)) = (&now.stage, input)
            && matches!(self.role, Role::Item(..))
            && let Some(ticket) = stream.get().lend_if_ordinary(py)
        {
            now.began = Moment::now();
            let step = advance(self.body.bind(py), input);
            if let Ok(Step::Return(_)) = step {
                now.stage = Stage::Over;
                stream.get().give_back(py, None);
                return step;
            }
            (now.stage, now.borrowing) = (Stage::Running(ticket), true);
            self.stepped(py, now, step, input)
        } else {
            self.step_item_slowly(stream, now, input)
        };
        if now.borrowing && !matches!(step, Ok(Step::Yield(_))) {
            now.borrowing = false;
            stream.get().give_back(py, Some(mem::replace(&mut now.stage, Stage::Over)));
        }
        step
    }

    #[inline(never)]
    fn step_item_slowly<'py>(
        &self,
        stream: &Bound<'py, AsyncGenerator>,
        now: &mut Progress,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let py = stream.py();
        if !now.borrowing && matches!(now.stage, Stage::Fresh) {
            if let Input::Close = input {
                // Before 3.13, closing a step that has not begun leaves the generator as it was.
                let closed = advance(self.body.bind(py), input);
                if closed.is_err() || !stream.get().has_ended(py) {
                    now.stage = Stage::Over;
                    return closed;
                }
            }
            let (stage, started) = stream.get().lend(py)?;
            (now.stage, now.borrowing) = (stage, true);
            if !started && !matches!(self.role, Role::Item(_, Asked::Send)) {
                self.forgo(now);
            }
        }
        self.step(py, now, input)
    }

    /// A generator that is ended before its first step has called nothing.
    #[cold]
    fn forgo(&self, now: &mut Progress) {
        if let Stage::Admitted(ticket) = mem::replace(&mut now.stage, Stage::Over) {
            self.plan().breaker.get().drop_call(ticket, Outcome::Abandoned);
        }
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
            (Stage::Running(ticket), _) if matches!(self.role, Role::Generator(_)) => {
                if ticket.is_probe() || ticket.is_timed() {
                    return self.step_slowly(py, now, input);
                }
                now.began = Moment::now();
            }
            (Stage::Running(ticket), _) if !ticket.is_probe() => {}
            (Stage::Admitted(_), Input::Close | Input::Throw(_))
                if matches!(self.role, Role::Generator(_)) =>
            {
                self.forgo(now);
                return self.step_slowly(py, now, input);
            }
            (&Stage::Admitted(ticket), _) if !ticket.is_probe() && !ticket.is_timed() => {
                (now.stage, now.began) = (Stage::Running(ticket), Moment::now());
            }
            (Stage::Fresh, Input::Send(value)) if value.is_none() => {
                match self.plan().breaker.get().raw().admit_fast().map(|fast| fast.ticket()) {
                    Some(ticket) => {
                        (now.stage, now.began) = (Stage::Running(ticket), Moment::now())
                    }
                    None => return self.step_slowly(py, now, input),
                }
            }
            _ => return self.step_slowly(py, now, input),
        }
        let step = advance(self.target(py, now), input);
        self.stepped(py, now, step, input)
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
                        Decision::Admitted(ticket) => breaker.get().admitted(py, ticket),
                        Decision::Refused(refusal) => Err(breaker.get().rejected(py, refusal)),
                        Decision::Waiting(waiting) => {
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
            (Stage::Running(ticket), _) if matches!(self.role, Role::Generator(_)) => {
                return self.start(py, now, ticket, input);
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
                        self.fall_back(now, fallback, error.into_value())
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
            Role::Item(stream, _) => stream.get().discard(py),
            _ => Ok(()),
        }
    }

    /// Starts the call, or its next item, under a timer if the call is async and has a `call_timeout`.
    fn start<'py>(
        &self,
        py: Python<'py>,
        now: &mut Progress,
        mut ticket: Ticket,
        input: Input<'_, 'py>,
    ) -> Flow<'py, Step<'py>> {
        let core = self.plan().breaker.get().raw();
        core.item_awaited(&mut ticket);
        (now.stage, now.began) = (Stage::Running(ticket), Moment::now());
        let timer = match (&self.role, input) {
            (Role::Coroutine(_), Input::Send(_)) => Some(&WITHIN),
            (Role::Item(_, Asked::Send), Input::Send(_)) => Some(&STEP_WITHIN),
            _ => None,
        };
        if let Some(timer) = timer
            && let Some(left) = core.time_left(ticket)
        {
            let (left, expired) = (PyFloat::new(py, left.as_secs_f64()), PyList::empty(py));
            let class = self.plan().breaker.get().timeout_class(py);
            now.turn_to(py, Some(timer.call(py, [&left, self.body.bind(py), &expired, &class])?));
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
        let step =
            self.plan().breaker.get().run(py, ticket, || advance(self.target(py, now), input));
        if let (Role::Generator(_), Ok(Step::Yield(_))) = (&self.role, &step) {
            now.stage = Stage::Running(self.item_arrived(ticket));
        }
        self.stepped(py, now, step, input)
    }

    fn item_arrived(&self, mut ticket: Ticket) -> Ticket {
        self.plan().breaker.get().raw().item_arrived(&mut ticket);
        ticket
    }

    /// An attribute, such as `cr_frame`, of whatever would be resumed.
    pub fn attribute<'py>(&self, name: &Bound<'py, PyString>) -> PyResult<Object<'py>> {
        let py = name.py();
        let is_own = name.to_str()?.starts_with("__");
        let target = {
            let _alone = LOOKING.lock().unwrap_or_else(PoisonError::into_inner);
            self.progress.enter(py).filter(|_| !is_own).map(|now| self.target(py, &now).clone())
        };
        target.as_ref().unwrap_or(self.body.bind(py)).getattr(name)
    }

    pub fn traverse(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        match &self.role {
            Role::Coroutine(plan) | Role::Generator(plan) => plan.traverse(&visit),
            Role::Item(stream, _) | Role::Closing(stream) => visit.call(stream),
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
        let Progress { stage, detour, expired, borrowing, .. } = self.progress.into_inner();
        give_up(py, detour);
        give_up(py, expired);
        self.body.drop_ref(py);
        if let Stage::Admitted(ticket) | Stage::Running(ticket) = stage {
            let has_yielded =
                matches!((&self.role, stage), (Role::Generator(_), Stage::Running(_)));
            let outcome = if has_yielded { Outcome::Success } else { Outcome::Abandoned };
            self.role.plan().breaker.get().drop_call(ticket, outcome);
        }
        match self.role {
            Role::Coroutine(plan) | Role::Generator(plan) => plan.dispose(py),
            Role::Item(stream, _) | Role::Closing(stream) => {
                if borrowing {
                    let never_began = matches!(stage, Stage::Waiting);
                    stream
                        .get()
                        .give_back(py, Some(if never_began { Stage::Fresh } else { Stage::Over }));
                }
                stream.drop_ref(py);
            }
        }
    }
}
