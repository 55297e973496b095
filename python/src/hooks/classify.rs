//! The verdict on what a call returned or raised.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use pyo3::exceptions::{
    PyException, PyGeneratorExit, PyKeyboardInterrupt, PyRecursionError, PySystemExit,
};
use pyo3::prelude::*;
use tripword::Outcome;

use super::{Hooks, Matcher};
use crate::convert;
use crate::cpython::{Classes, Flow, Object, Raised, attached, call};
use crate::events::contained;
use crate::package::{BLAMES_THE_REQUEST, REJECTED};
use crate::verdict::Verdict;

#[derive(Clone, Copy)]
pub enum Hook {
    Value,
    Error,
    RetryAfter,
}

#[cfg(Py_3_11)]
#[inline(always)]
fn is_group_class(class: &Object<'_>) -> bool {
    use pyo3::PyTypeInfo;
    class.as_ptr().cast() == pyo3::exceptions::PyBaseExceptionGroup::type_object_raw(class.py())
}

/// Before 3.11, trio and anyio raise the class of the `exceptiongroup` package.
#[cfg(not(Py_3_11))]
fn is_group_class(class: &Object<'_>) -> bool {
    let name = class.cast::<pyo3::types::PyType>().ok().and_then(|class| class.name().ok());
    name.is_some_and(|name| name == "BaseExceptionGroup")
}

fn is_group(error: &Object<'_>) -> bool {
    error.get_type().mro().as_slice().iter().any(is_group_class)
}

/// The subclasses of `Exception` to which no rule of their own applies.
static COMMONPLACE: Classes = Classes::new();

#[inline(always)]
fn is_known_commonplace(error: &Object<'_>) -> bool {
    COMMONPLACE.has_class_of(error) && Raised::cause_of(error).is_none()
}

/// Whether `error` is a web framework's answer to a bad request. It is an `Exception`, but no group
/// and no rejection.
#[inline]
fn blames_the_request<'py>(error: &Object<'py>) -> Flow<'py, bool> {
    if COMMONPLACE.has_class_of(error) {
        return Ok(false);
    }
    let blames = match BLAMES_THE_REQUEST.call(error.py(), [error]) {
        // There may be no room to ask about a `RecursionError`.
        Err(full) if full.is::<PyRecursionError>() => return Ok(false),
        asked => asked?,
    };
    if blames.is_none() {
        COMMONPLACE.add_class_of(error);
    }
    Ok(blames.is_truthy()?)
}

/// Whether `error` is a rejection, or was raised from one.
#[inline]
fn is_from_rejection<'py>(error: &Object<'py>) -> Flow<'py, bool> {
    let (class, mut link, mut landmark) =
        (REJECTED.get(error.py())?, error.clone(), error.as_ptr());
    for step in 1_usize.. {
        if Raised::matches(&link, class) {
            return Ok(true);
        }
        // The chain may be a loop, which comes back to a landmark that is moved ever less often.
        match Raised::cause_of(&link) {
            Some(cause) if cause.as_ptr() != landmark => link = cause,
            _ => break,
        }
        if step.is_power_of_two() {
            landmark = link.as_ptr();
        }
    }
    Ok(false)
}

impl Hooks {
    /// For a call to the breaker `name` that returned `value`. `usual` holds unless a hook objects.
    pub fn of_value(&self, name: &str, value: &Object<'_>, usual: Verdict) -> Verdict {
        let Some(classify) = &self.classify else { return self.hinted(name, usual, value) };
        let verdict = call(classify.bind(value.py()), [value])
            .and_then(|it| Ok(Verdict::parse("the result of classify", &it)?));
        self.settled(Hook::Value, name, verdict, value, usual)
    }

    /// The same for a call that raised `error`.
    #[inline(always)]
    pub fn of_error(&self, name: &str, error: &Object<'_>, usual: Verdict) -> Verdict {
        if !self.has_any && is_known_commonplace(error) {
            usual
        } else {
            self.sort(name, error, usual)
        }
    }

    #[inline(never)]
    fn sort(&self, name: &str, error: &Object<'_>, usual: Verdict) -> Verdict {
        let verdict = if is_group(error) {
            self.sort_group(error, usual)
        } else {
            self.sort_one(error, usual, false)
        };
        self.settled(Hook::Error, name, verdict, error, usual)
    }

    #[inline(always)]
    fn settled<'py>(
        &self,
        hook: Hook,
        name: &str,
        verdict: Flow<'py, Verdict>,
        result: &Object<'py>,
        usual: Verdict,
    ) -> Verdict {
        let mut verdict = verdict.unwrap_or_else(|error| {
            let is_bug = error.is::<PyException>();
            self.complain(hook, name, error);
            if is_bug { usual } else { Outcome::Ignored.into() }
        });
        verdict.retry_after = usual.retry_after;
        self.hinted(name, verdict, result)
    }

    /// Unless `ignore` or `succeed_on` picks the whole, its members decide, and any failure wins.
    #[cold]
    fn sort_group<'py>(&self, group: &Object<'py>, usual: Verdict) -> Flow<'py, Verdict> {
        let (mut overall, mut unsorted) = (Outcome::Ignored, vec![(group.clone(), false)]);
        while let Some((error, in_failed_group)) = unsorted.pop() {
            let ordinary = error.is_instance_of::<PyException>();
            let verdict = if !is_group(&error) {
                self.sort_one(&error, usual, in_failed_group)?
            } else if let Some(outcome) = self.excuse(&error, ordinary)? {
                outcome.into()
            } else {
                let failed = in_failed_group || picks(&self.fail_on, &error, ordinary)?;
                let members = error.getattr("exceptions")?.extract::<Vec<Object<'py>>>()?;
                unsorted.extend(members.into_iter().map(|it| (it, failed)));
                continue;
            };
            if verdict.is_failure() {
                return Ok(verdict);
            } else if verdict.outcome != Outcome::Ignored && overall != Outcome::Abandoned {
                overall = verdict.outcome;
            }
        }
        Ok(overall.into())
    }

    /// The outcome of an exception that `fail_on` is not asked about.
    #[inline(always)]
    fn excuse<'py>(&self, error: &Object<'py>, ordinary: bool) -> Flow<'py, Option<Outcome>> {
        let says_nothing = if ordinary {
            is_from_rejection(error)?
        } else {
            error.is_instance_of::<PyKeyboardInterrupt>()
                || error.is_instance_of::<PySystemExit>()
                || error.is_instance_of::<PyGeneratorExit>()
        };
        Ok(if says_nothing || picks(&self.ignore, error, ordinary)? {
            Some(Outcome::Ignored)
        } else {
            picks(&self.succeed_on, error, ordinary)?.then_some(Outcome::Success)
        })
    }

    #[inline(always)]
    fn sort_one<'py>(
        &self,
        error: &Object<'py>,
        usual: Verdict,
        in_failed_group: bool,
    ) -> Flow<'py, Verdict> {
        let ordinary = error.is_instance_of::<PyException>();
        if let Some(outcome) = self.excuse(error, ordinary)? {
            return Ok(outcome.into());
        }
        let verdict = match &self.classify_error {
            _ if !ordinary => Outcome::Abandoned.into(),
            Some(classify) => {
                let verdict = call(classify.bind(error.py()), [error])?;
                Verdict::parse("the result of classify_error", &verdict)?
            }
            None if usual.is_failure() && blames_the_request(error)? => Outcome::Ignored.into(),
            None => usual,
        };
        if self.fail_on.is_none() {
            return Ok(verdict);
        }
        // `fail_on` says whether it failed, and the verdict still says in what way.
        Ok(
            match (in_failed_group || picks(&self.fail_on, error, ordinary)?, verdict.is_failure())
            {
                (true, false) => Outcome::Failure.into(),
                (false, true) => Outcome::Ignored.into(),
                _ => verdict,
            },
        )
    }

    /// Adds a failure's Retry-After.
    #[inline(always)]
    fn hinted(&self, name: &str, mut verdict: Verdict, result: &Object<'_>) -> Verdict {
        if let Some(retry_after) = self.retry_after.as_ref().filter(|_| verdict.is_failure()) {
            let wait = call(retry_after.bind(result.py()), [result])
                .and_then(|wait| Ok(attached(wait.py(), |_| convert::retry_after(&wait))?));
            match wait {
                Ok(wait) => verdict.retry_after = wait,
                Err(error) => self.complain(Hook::RetryAfter, name, error),
            }
        }
        verdict
    }

    /// Logs what a hook raised, once a minute, since it may do so on every call.
    #[cold]
    fn complain(&self, hook: Hook, name: &str, error: Raised<'_>) {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let now = self.clock.as_ref().map_or_else(|| START.elapsed(), |it| it.elapsed()).as_secs();
        let is_due = || {
            let next = |until| (now >= until).then_some(now.saturating_add(60));
            self.quiet_until[hook as usize].fetch_update(Relaxed, Relaxed, next).is_ok()
        };
        if !error.is::<PyException>() || is_due() {
            let keys = match hook {
                Hook::Value => "classify",
                Hook::Error => "fail_on, succeed_on, ignore or classify_error",
                Hook::RetryAfter => "retry_after",
            };
            contained::<()>(keys, name, Err(error));
        }
    }
}

#[inline(always)]
fn picks<'py>(matcher: &Option<Matcher>, error: &Object<'py>, ordinary: bool) -> Flow<'py, bool> {
    matcher.as_ref().map_or(Ok(false), |matcher| matcher.matches(error, ordinary))
}
