//! Admitting a call and finishing it, for every kind of wrapper.

use pyo3::exceptions::PyTimeoutError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use tripword::raw::{Decision, Patience, Refusal, Ticket, Waiting};
use tripword::{Attempt, Label, Outcome};

use super::Breaker;
use crate::cpython::{Flow, Object, Raised, class_name, give_up, intern, is_set};
use crate::errors::{on_a_loop, rejected};
use crate::nesting::{self, Caller};
use crate::permit::Permit;
use crate::tasks::{current_task, runs_a_loop};
use crate::verdict::Verdict;
use crate::waiting::{self, Begun, Wait};
use crate::{interruption, listeners};

/// The `ContextVar` that is true while a library of retries repeats a call.
pub fn retrying(py: Python<'_>) -> PyResult<&Object<'_>> {
    static RETRYING: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let make = || {
        let keywords = pyo3::types::IntoPyDict::into_py_dict([("default", false)], py)?;
        let class = py.import("contextvars")?.getattr(intern!(py, "ContextVar"))?;
        class.call(("tripword.retrying",), Some(&keywords)).map(Bound::unbind)
    };
    Ok(RETRYING.get_or_try_init(py, make)?.bind(py))
}

/// Marks `attempt` as a retry if [`retrying`] says so.
pub fn in_context(py: Python<'_>, attempt: Attempt) -> Attempt {
    let is_retry = retrying(py).map_err(Raised::from).and_then(is_set);
    if is_retry.map_err(Raised::set_aside) == Ok(true) { attempt.retry(true) } else { attempt }
}

impl Breaker {
    #[inline(always)]
    pub fn enter(&self, py: Python<'_>, attempt: Attempt, patience: Patience) -> Decision {
        match self.raw().admit_fast() {
            Some(fast) => Decision::Admitted(fast.ticket()),
            None => self.decide(py, attempt, patience),
        }
    }

    /// [`enter`](Self::enter), once the fast entry has declined.
    #[inline(always)]
    pub fn decide(&self, py: Python<'_>, attempt: Attempt, patience: Patience) -> Decision {
        let attempt = if self.core.limits().is_some() { in_context(py, attempt) } else { attempt };
        self.raw().admit(&attempt, patience, &|| current_task(py))
    }

    /// Admits a call, for which the thread may have to wait.
    #[inline(always)]
    pub fn admit<'py>(this: &Bound<'py, Self>, attempt: Attempt) -> Flow<'py, Ticket> {
        Self::wait_out(this, attempt, this.get().enter(this.py(), attempt, Patience::Full))
    }

    #[inline(always)]
    pub fn wait_out<'py>(
        this: &Bound<'py, Self>,
        attempt: Attempt,
        decision: Decision,
    ) -> Flow<'py, Ticket> {
        match decision {
            Decision::Admitted(ticket) => this.get().admitted(this.py(), ticket),
            Decision::Refused(refusal) => Err(this.get().rejected(this.py(), refusal)),
            Decision::Waiting(waiting) => Self::block(this, attempt, waiting),
        }
    }

    /// A thread that runs an event loop waits for a fleet's store, and for nothing else.
    #[cold]
    fn block<'py>(
        this: &Bound<'py, Self>,
        attempt: Attempt,
        waiting: Box<Waiting>,
    ) -> Flow<'py, Ticket> {
        let block = |waiting| Permit::redeem(&waiting::block(Wait::for_permit(this, waiting)?)?);
        if !runs_a_loop(this.py())? {
            return block(waiting);
        }
        drop(waiting);
        match this.get().decide(this.py(), attempt, Patience::Store) {
            Decision::Waiting(waiting) => block(waiting),
            decided => Self::wait_out(this, attempt, decided),
        }
        .map_err(on_a_loop)
    }

    /// Starts to acquire a permit.
    #[inline(always)]
    pub fn begin<'py>(this: &Bound<'py, Self>, attempt: Attempt) -> Flow<'py, Begun<'py>> {
        match this.get().enter(this.py(), attempt, Patience::Full) {
            Decision::Admitted(ticket) => Ok(Begun::Done(Permit::new(this, ticket)?.into_any())),
            Decision::Refused(refusal) => Err(this.get().rejected(this.py(), refusal)),
            Decision::Waiting(waiting) => Ok(Begun::Waiting(Wait::for_permit(this, waiting)?)),
        }
    }

    #[inline]
    pub fn rejected<'py>(&self, py: Python<'py>, refusal: Refusal) -> Raised<'py> {
        interruption::check(py).err().unwrap_or_else(|| {
            let label = refusal.label().map(|it| self.text_of(py, it));
            let rejection = rejected(self.name.bind(py), refusal, label);
            match &self.client {
                Some(client) => client.get().restated(rejection),
                None => rejection,
            }
        })
    }

    /// All the rejections of an outage have one label, and share its string.
    #[inline]
    fn text_of<'py>(&self, py: Python<'py>, label: Label) -> Bound<'py, PyString> {
        let mut latest = self.latest_label.enter(py);
        if let Some(Some((_, text))) =
            latest.as_deref().filter(|it| matches!(it, Some((known, _)) if *known == label))
        {
            return text.bind(py).clone();
        }
        let text = PyString::new(py, label.as_str());
        let older = latest.as_mut().and_then(|it| it.replace((label, text.clone().unbind())));
        give_up(py, older.map(|it| it.1));
        text
    }

    /// Gives the call up if a listener was interrupted while it was admitted.
    #[inline(always)]
    pub fn admitted<'py>(&self, py: Python<'py>, ticket: Ticket) -> Flow<'py, Ticket> {
        let checked = interruption::check(py);
        checked.map(|()| ticket).inspect_err(|_| self.drop_call(ticket, Outcome::Abandoned))
    }

    /// Runs a call's own code. If the call is a probe, the calls that it makes ride on it.
    #[inline(always)]
    pub fn run<R>(&self, py: Python<'_>, ticket: Ticket, work: impl FnOnce() -> R) -> R {
        let _scope = ticket.is_probe().then(|| self.raw().enter_probe(current_task(py)));
        work()
    }

    #[inline(always)]
    pub fn judge_value(&self, value: &Object<'_>, usual: Verdict) -> Verdict {
        if !self.classifies && !usual.is_failure() {
            return usual;
        }
        self.hooks.get().of_value(self.core.name(), value, usual)
    }

    #[inline(always)]
    pub fn judge_error(&self, error: &Object<'_>, usual: Verdict) -> Verdict {
        self.hooks.get().of_error(self.core.name(), error, usual)
    }

    /// The verdict on an error that nobody has judged yet.
    #[inline(always)]
    pub fn judge_raised(&self, error: &Object<'_>) -> Verdict {
        let usual = match &self.client {
            Some(client) => client.get().judge(self.core.name(), error),
            None => Outcome::Failure.into(),
        };
        self.judge_error(error, usual)
    }

    /// What an async call raises when it is cut short at `call_timeout`.
    pub fn timeout_class<'py>(&self, py: Python<'py>) -> Object<'py> {
        let usual = || py.get_type::<PyTimeoutError>().into_any();
        self.client.as_ref().map_or_else(usual, |it| it.get().timed_out.bind(py).clone())
    }

    /// Records a call's outcome, and then raises what interrupted a hook.
    #[inline(always)]
    pub fn finish<'py>(
        &self,
        py: Python<'py>,
        ticket: Ticket,
        verdict: Verdict,
        label: Option<&str>,
    ) -> Flow<'py, ()> {
        if !(verdict.outcome == Outcome::Success && self.raw().succeed_fast(ticket)) {
            self.raw().finish(ticket, &verdict.sample(label));
        }
        interruption::check(py)
    }

    /// [`finish`](Self::finish) for a call that raised `error`, whose class is the usual label.
    #[inline(always)]
    pub fn finish_raised<'py>(
        &self,
        ticket: Ticket,
        error: &Object<'py>,
        verdict: Verdict,
        label: Option<&str>,
        caller: Caller,
    ) -> Flow<'py, ()> {
        let (py, core) = (error.py(), self.raw());
        if !verdict.is_failure() || ticket.is_rider() {
            return self.finish(py, ticket, verdict, None);
        }
        if nesting::was_counted(core, error, caller) {
            return self.finish(py, ticket, Outcome::Ignored.into(), None);
        }
        // The core has copied the label before it runs a listener or logs.
        let sample =
            verdict.sample(label.or_else(|| (!verdict.has_label()).then(|| class_name(error))));
        if self.hooks.get().listeners.are_some() {
            listeners::showing(self.core.name(), error, || core.finish(ticket, &sample));
        } else {
            core.finish(ticket, &sample);
        }
        interruption::check(py)
    }

    /// Ends a call that has no caller to raise anything in.
    #[inline(never)]
    pub fn drop_call(&self, ticket: Ticket, outcome: Outcome) {
        self.raw().finish(ticket, &outcome.into());
        interruption::dismiss();
    }
}
