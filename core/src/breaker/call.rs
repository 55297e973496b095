//! Wrappers that acquire, make the call and report it.

use super::{Breaker, GuardedFuture, Patience, Permit, native_task};
use crate::vocabulary::{Attempt, Error, Rejection, Sample};

impl Breaker {
    /// Guards `call`: `Ok` is a success, and `Err` or a panic a failure. It is never repeated.
    ///
    /// An error that carries another breaker's [`Rejection`], made during the call, is ignored.
    #[inline(always)]
    pub fn call<T, E>(&self, call: impl FnOnce() -> Result<T, E>) -> Result<T, Error<E>> {
        self.guard(call, Sample::of)
    }

    /// Guards `call`, whose result `classify` turns into an [`Outcome`](crate::Outcome) or a
    /// [`Sample`].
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
    pub fn call_with<T, E, S: Into<Sample<'static>>>(
        &self,
        call: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>) -> S,
    ) -> Result<T, Error<E>> {
        self.guard(call, |result, _| classify(result).into())
    }

    /// `classify` is also told how many rejections the call made and still holds.
    #[inline(always)]
    fn guard<T, E>(
        &self,
        call: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>, isize) -> Sample<'static>,
    ) -> Result<T, Error<E>> {
        let Some(fast) = self.0.admit_fast() else { return self.admit_and_call(call, classify) };
        let (if_unwinding, mut rejections) = (Permit::new(&self.0, fast.ticket()), 0);
        let result = Rejection::count_new::<E, _>(&mut rejections, call);
        let sample = classify(&result, rejections);
        std::mem::forget(if_unwinding);
        fast.end(&sample);
        result.map_err(Error::Inner)
    }

    #[inline(never)]
    fn admit_and_call<T, E>(
        &self,
        call: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>, isize) -> Sample<'static>,
    ) -> Result<T, Error<E>> {
        let permit =
            match self.0.admit(&const { Attempt::new() }, Patience::Full, &native_task).block() {
                Ok(ticket) => Permit::new(&self.0, ticket),
                Err(refusal) => return Err(Error::Rejected(self.0.rejection(refusal))),
            };
        permit.guard(call, classify)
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
        GuardedFuture::new(self, call, Sample::of)
    }

    /// [`call_async`](Self::call_async), with a classifier.
    #[inline]
    pub fn call_async_with<T, E, F: Future<Output = Result<T, E>>, S: Into<Sample<'static>>>(
        &self,
        call: impl FnOnce() -> F,
        classify: impl FnOnce(&Result<T, E>) -> S,
    ) -> impl Future<Output = Result<T, Error<E>>> {
        GuardedFuture::new(self, call, |result: &Result<T, E>, _| classify(result).into())
    }
}

impl Permit<'_> {
    /// Makes the call that it admits, and reports it.
    #[inline(always)]
    pub(crate) fn guard<T, E>(
        self,
        call: impl FnOnce() -> Result<T, E>,
        classify: impl FnOnce(&Result<T, E>, isize) -> Sample<'static>,
    ) -> Result<T, Error<E>> {
        let mut rejections = 0;
        let result = Rejection::count_new::<E, _>(&mut rejections, || self.run(call));
        self.record(classify(&result, rejections));
        result.map_err(Error::Inner)
    }
}
