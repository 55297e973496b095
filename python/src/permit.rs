//! `Permit`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{PyTraverseError, PyVisit};
use tripword::Outcome;
use tripword::raw::{Core, ProbeScope, Ticket};

use crate::blocks::{Held, held_methods};
use crate::breaker::Breaker;
use crate::cpython::{Exclusive, Flow, Lean, Object, pool};
use crate::nesting::{Caller, Moment};
use crate::tasks::current_task;
use crate::verdict::Verdict;
use crate::{events, interruption};

/// An admitted call. The first report ends it; dropping it without one abandons it.
#[pyclass(frozen, module = "tripword")]
pub struct Permit {
    #[pyo3(get)]
    pub breaker: Py<Breaker>,
    #[pyo3(get)]
    is_probe: bool,
    call: Exclusive<Option<InFlight>>,
}

struct InFlight {
    ticket: Ticket,
    /// When its block began.
    began: Option<Moment>,
    /// While it lives, the calls in a probe's block ride on it.
    riders: Option<Box<ProbeScope<Arc<Core>>>>,
}

impl Permit {
    #[inline(always)]
    pub fn new<'py>(breaker: &Bound<'py, Breaker>, ticket: Ticket) -> Flow<'py, Bound<'py, Self>> {
        let permit = Self::create_with(
            breaker.py(),
            #[inline(always)]
            || Self {
                breaker: breaker.clone().unbind(),
                is_probe: ticket.is_probe(),
                call: Exclusive::new(Some(InFlight { ticket, began: None, riders: None })),
            },
        )?;
        interruption::check(breaker.py()).map(|()| permit)
    }

    /// Takes over the call of a permit that nobody else has seen.
    pub fn redeem<'py>(permit: &Object<'py>) -> Flow<'py, Ticket> {
        let this = permit.cast::<Self>().map_err(PyErr::from)?.get();
        Ok(this.take(permit.py()).expect("it has not ended").0)
    }

    #[inline(always)]
    fn take(&self, py: Python<'_>) -> Option<(Ticket, Option<Moment>)> {
        let InFlight { ticket, began, riders } = self.call.briefly(py, Option::take)?;
        // Apart, since the compiler would otherwise call a function to drop nothing.
        if let Some(riders) = riders {
            drop(riders);
        }
        Some((ticket, began))
    }

    #[inline(always)]
    fn ticket(&self, py: Python<'_>) -> Option<Ticket> {
        self.call.briefly(py, |call| call.as_ref().map(|call| call.ticket))
    }

    #[cold]
    fn take_riders(&self, py: Python<'_>) {
        let riders = ProbeScope::enter(self.breaker.get().raw().clone(), current_task(py));
        self.call.briefly(py, |call| call.as_mut().map(|it| it.riders = Some(Box::new(riders))));
    }

    /// Ends the call, whatever the breaker's classifiers would say.
    #[inline(always)]
    pub fn report<'py>(
        &self,
        py: Python<'py>,
        verdict: Verdict,
        label: Option<&str>,
    ) -> Flow<'py, ()> {
        let Some((ticket, _)) = self.take(py) else { return Ok(()) };
        self.breaker.get().finish(py, ticket, verdict, label)
    }

    /// Ends a call that returned `value`. `usual` holds unless the breaker's classifiers object.
    #[inline]
    pub fn returned<'py>(
        &self,
        value: &Object<'py>,
        usual: Verdict,
        label: Option<&str>,
    ) -> Flow<'py, ()> {
        let Some((ticket, _)) = self.take(value.py()) else { return Ok(()) };
        let breaker = self.breaker.get();
        breaker.finish(value.py(), ticket, breaker.judge_value(value, usual), label)
    }

    /// The same for a call that raised `error`.
    pub fn raised<'py>(
        &self,
        error: &Object<'py>,
        usual: Verdict,
        label: Option<&str>,
    ) -> Flow<'py, ()> {
        let Some((ticket, began)) = self.take(error.py()) else { return Ok(()) };
        let breaker = self.breaker.get();
        let caller = Caller { began, may_suspend: true };
        breaker.finish_raised(ticket, error, breaker.judge_error(error, usual), label, caller)
    }

    /// Whether the core wants to hear of a stream's items.
    #[inline]
    pub fn follows_items(&self, py: Python<'_>) -> bool {
        self.ticket(py).is_some_and(|ticket| ticket.is_timed() || ticket.is_probe())
    }

    /// Has `change` tell the core of a timed call's or a probe's progress.
    #[inline]
    pub fn progress(&self, py: Python<'_>, change: fn(&Core, &mut Ticket)) -> PyResult<()> {
        if self.follows_items(py) {
            let core = self.breaker.get().raw();
            let change =
                |call: &mut Option<InFlight>| call.as_mut().map(|it| change(core, &mut it.ticket));
            events::after(py, || self.call.briefly(py, change));
            interruption::check(py)?;
        }
        Ok(())
    }
}

impl Held for Permit {
    #[inline(always)]
    fn begin(&self, py: Python<'_>) {
        self.call.briefly(py, |call| call.as_mut().map(|it| it.began = Some(Moment::now())));
        if self.is_probe {
            self.take_riders(py);
        }
    }

    #[inline(always)]
    fn leave<'py>(&self, error: &Object<'py>) -> Flow<'py, ()> {
        match error.is_none() {
            true => self.report(error.py(), Outcome::Success.into(), None),
            false => self.raised(error, Outcome::Failure.into(), None),
        }
    }
}

/// Ends the call of `permit`, which returned `value`, with `outcome` unless `classify` is named.
#[pyfunction]
#[pyo3(signature = (permit, value, outcome=None, retry_after=None, label=None))]
pub fn settle(
    permit: &Permit,
    value: &Object<'_>,
    outcome: Option<&Object<'_>>,
    retry_after: Option<&Object<'_>>,
    label: Option<&str>,
) -> PyResult<()> {
    let usual = outcome.map_or(Ok(Outcome::Success.into()), |it| Verdict::parse("outcome", it))?;
    Ok(permit.returned(value, usual.hinted(retry_after)?, label)?)
}

/// Ends the call of `permit`, which raised `error`, with `outcome` unless a named setting objects.
#[pyfunction]
#[pyo3(signature = (permit, error, outcome, retry_after=None, label=None))]
pub fn settle_error(
    permit: &Permit,
    error: &Object<'_>,
    outcome: &Object<'_>,
    retry_after: Option<&Object<'_>>,
    label: Option<&str>,
) -> PyResult<()> {
    Ok(permit.raised(error, Verdict::parse("outcome", outcome)?.hinted(retry_after)?, label)?)
}

held_methods! {
    impl Permit {
        /// The dependency answered.
        fn success(&self, py: Python<'_>) -> PyResult<()> {
            Ok(self.report(py, Outcome::Success.into(), None)?)
        }

        /// The dependency timed out, could not be reached, or failed.
        #[pyo3(signature = (retry_after=None, *, label=None))]
        fn failure(
            &self,
            py: Python<'_>,
            retry_after: Option<&Object<'_>>,
            label: Option<&str>,
        ) -> PyResult<()> {
            Ok(self.report(py, Verdict::from(Outcome::Failure).hinted(retry_after)?, label)?)
        }

        /// The dependency asked for fewer calls.
        #[pyo3(signature = (retry_after=None, *, label=None))]
        fn throttled(
            &self,
            py: Python<'_>,
            retry_after: Option<&Object<'_>>,
            label: Option<&str>,
        ) -> PyResult<()> {
            let verdict = Verdict::from(Outcome::Throttled(None)).hinted(retry_after)?;
            Ok(self.report(py, verdict, label)?)
        }

        /// The call says nothing about the dependency.
        fn ignore(&self, py: Python<'_>) -> PyResult<()> {
            Ok(self.report(py, Outcome::Ignored.into(), None)?)
        }

        /// The call was given up without a verdict.
        fn abandon(&self, py: Python<'_>) -> PyResult<()> {
            Ok(self.report(py, Outcome::Abandoned.into(), None)?)
        }

        /// Ends the call with `outcome`, or with that of an HTTP status.
        #[pyo3(signature = (outcome, retry_after=None, *, label=None))]
        fn record(
            &self,
            outcome: &Object<'_>,
            retry_after: Option<&Object<'_>>,
            label: Option<&str>,
        ) -> PyResult<()> {
            let verdict = Verdict::parse("outcome", outcome)?.hinted(retry_after)?;
            Ok(self.report(outcome.py(), verdict, label)?)
        }

        /// The call is a stream, which has given an item.
        pub fn item_arrived(&self, py: Python<'_>) -> PyResult<()> {
            self.progress(py, Core::item_arrived)
        }

        /// The stream's reader asks for the next item.
        pub fn item_awaited(&self, py: Python<'_>) -> PyResult<()> {
            self.progress(py, Core::item_awaited)
        }

        /// The stream has begun, but its reader has not asked for an item yet.
        fn item_paused(&self, py: Python<'_>) -> PyResult<()> {
            self.progress(py, Core::item_paused)
        }

        /// The call waits by design, so its duration says nothing.
        fn untimed(&self, py: Python<'_>) -> PyResult<()> {
            self.progress(py, Core::untime)
        }

        #[getter]
        fn name(&self) -> &Py<PyString> {
            &self.breaker.get().name
        }

        #[getter]
        pub fn time_left(&self, py: Python<'_>) -> Option<f64> {
            self.breaker.get().raw().time_left(self.ticket(py)?).map(|left| left.as_secs_f64())
        }

        fn __repr__(&self, py: Python<'_>) -> String {
            let role = if self.is_probe { "probe" } else { "call" };
            let stage = if self.ticket(py).is_some() { "in flight" } else { "ended" };
            format!("<Permit of {:?}: {role} {stage}>", self.name().bind(py))
        }

        fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
            visit.call(&self.breaker)
        }
    }
}

impl Lean for Permit {
    pool!();

    #[inline]
    fn dispose(self, py: Python<'_>) {
        if let Some((ticket, _)) = self.take(py) {
            self.breaker.get().drop_call(ticket, Outcome::Abandoned);
        }
        self.breaker.drop_ref(py);
    }
}
