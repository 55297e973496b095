//! Wrappers that acquire, make the call and report it.

use std::future::poll_fn;
use std::hint::cold_path;
use std::pin::pin;

use super::{Breaker, FastCall, Patience, Permit, native_task};
use crate::vocabulary::{Attempt, Error, Outcome};

impl Breaker {
    /// Guards `call`: `Ok` is a success, and `Err` or a panic a failure. It is never repeated.
    #[inline(always)]
    pub fn call<T, E>(&self, call: impl FnOnce() -> Result<T, E>) -> Result<T, Error<E>> {
        self.call_with(call, Outcome::of)
    }

    /// Guards `call`, whose result `classify` turns into an outcome.
    ///
    /// ```
    /// use tripword::{Breaker, Outcome, Policy};
    ///
    /// let supplier = Breaker::new("supplier", Policy::default());
    /// let get_status = || Ok::<u16, std::io::Error>(503);
    /// let status = supplier.call_with(get_status, |result| match result {
    ///     Ok(status) => Outcome::of_http_status(*status),
    ///     Err(_) => Outcome::Failure,
    /// });
    /// assert_eq!(status.unwrap(), 503);
    /// assert_eq!(supplier.snapshot().failures, 1);
    /// ```
    #[inline(always)]
    pub fn call_with<T, E>(
        &self,
        call: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> Outcome,
    ) -> Result<T, Error<E>> {
        let Some(fast) = self.0.admit_fast() else { return self.admit_and_call(call, classify) };
        let if_unwinding = Permit::new(&self.0, fast.ticket());
        let result = call();
        let outcome = classify(&result);
        std::mem::forget(if_unwinding);
        if !(outcome == Outcome::Success && fast.succeed()) {
            cold_path();
            self.0.finish(fast.ticket(), &outcome.into());
        }
        result.map_err(Error::Inner)
    }

    #[inline(never)]
    fn admit_and_call<T, E>(
        &self,
        call: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> Outcome,
    ) -> Result<T, Error<E>> {
        let permit = match self.0.admit(&Attempt::new(), Patience::Full, &native_task).block() {
            Ok(ticket) => Permit::new(&self.0, ticket),
            Err(refusal) => return Err(Error::Rejected(self.0.rejection(refusal))),
        };
        let result = permit.run(call);
        permit.record(classify(&result));
        result.map_err(Error::Inner)
    }

    /// Guards the future that `call` makes. Dropping this future abandons the call.
    ///
    /// With the feature `tokio`, a call that runs past `call_timeout` is cancelled, which needs a
    /// Tokio runtime. Without it, the call runs on and counts as a failure.
    #[inline]
    pub fn call_async<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        call: impl FnOnce() -> F,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        self.call_async_with(call, Outcome::of)
    }

    /// [`call_async`](Self::call_async), with a classifier.
    #[inline]
    pub async fn call_async_with<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        call: impl FnOnce() -> F,
        classify: impl FnOnce(&Result<T, E>) -> Outcome,
    ) -> Result<T, Error<E>> {
        let permit = match self.0.admit_fast().map(FastCall::ticket) {
            Some(ticket) => Permit::new(&self.0, ticket),
            None => {
                let answer = self.0.admit(&Attempt::new(), Patience::Full, &native_task).awaited();
                match answer.await {
                    Ok(ticket) => Permit::new(&self.0, ticket),
                    Err(refusal) => return Err(Error::Rejected(self.0.rejection(refusal))),
                }
            }
        };
        let mut future = pin!(permit.run(call));
        let running = poll_fn(
            #[inline(always)]
            |context| permit.run(|| future.as_mut().poll(context)),
        );
        #[cfg(not(feature = "tokio"))]
        let result = running.await;
        #[cfg(feature = "tokio")]
        let result = match permit.time_left() {
            None => running.await,
            // Boxed, so that a timer that is off does not swell every future.
            Some(left) => match Box::pin(tokio::time::timeout(left, running)).await {
                Ok(result) => result,
                Err(_) => {
                    permit.failure();
                    return Err(Error::TimedOut);
                }
            },
        };
        permit.record(classify(&result));
        result.map_err(Error::Inner)
    }
}
