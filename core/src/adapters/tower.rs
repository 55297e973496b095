//! A [tower](https://docs.rs/tower) layer that guards a service with a [`Breaker`].
//!
//! ```
//! use tower_layer::Layer;
//! use tower_service::Service;
//! use tripword::tower::BreakerLayer;
//! use tripword::{Breaker, Outcome, Policy};
//!
//! fn guard<S: Service<String, Response = u16> + Clone>(client: S) -> impl Service<String> {
//!     BreakerLayer::new(Breaker::new("supplier", Policy::default()))
//!         .classify(|result: &Result<u16, S::Error>| match result {
//!             Ok(status) => Outcome::of_http_status(*status),
//!             Err(_) => Outcome::Failure,
//!         })
//!         .layer(client)
//! }
//! ```

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use crate::breaker::{Breaker, CallTimer, Decision, OwnedPermit, Patience, Ticket, native_task};
use crate::platform::wait::awaited;
use crate::storage::tally::Tally;
use crate::vocabulary::{Attempt, Error, Outcome, Refusal, Rejection, Sample};

/// Says how a call ended. Any function from `&Result<T, E>` to an [`Outcome`] or a [`Sample`] is one.
pub trait Classify<T, E> {
    /// The outcome that `result` counts as.
    fn classify(&self, result: &Result<T, E>) -> Outcome;

    /// The same with its label. The call made `new_rejections` that are still alive.
    #[doc(hidden)]
    #[inline]
    fn sample(&self, result: &Result<T, E>, _new_rejections: isize) -> Sample<'static> {
        self.classify(result).into()
    }
}

impl<T, E, S: Into<Sample<'static>>, F: Fn(&Result<T, E>) -> S> Classify<T, E> for F {
    #[inline]
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        self(result).into().outcome
    }

    #[inline]
    fn sample(&self, result: &Result<T, E>, _: isize) -> Sample<'static> {
        self(result).into()
    }
}

/// The default classifier: `Ok` succeeds and `Err` fails, unless it carries another breaker's rejection.
#[derive(Clone, Copy, Debug, Default)]
pub struct ByResult;

impl<T, E> Classify<T, E> for ByResult {
    #[inline]
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        Outcome::of(result)
    }

    #[inline]
    fn sample(&self, result: &Result<T, E>, new_rejections: isize) -> Sample<'static> {
        Sample::of(result, new_rejections)
    }
}

/// Says how a request is to be admitted. An [`Attempt`] is one, for every request alike, and so
/// is any `Fn(&Request) -> Attempt`.
pub trait Describe<Request> {
    /// The request's priority, whether it is a retry, and how long it may wait.
    fn describe(&self, request: &Request) -> Attempt;
}

impl<Request> Describe<Request> for Attempt {
    #[inline]
    fn describe(&self, _: &Request) -> Attempt {
        *self
    }
}

impl<Request, F: Fn(&Request) -> Attempt> Describe<Request> for F {
    #[inline]
    fn describe(&self, request: &Request) -> Attempt {
        self(request)
    }
}

/// Wraps services in a [`BreakerService`]. All of them share the one breaker.
#[derive(Clone)]
#[must_use]
pub struct BreakerLayer<C = ByResult, D = Attempt> {
    breaker: Breaker,
    classifier: C,
    describer: D,
}

impl BreakerLayer {
    /// A layer for which `Ok` succeeds and `Err` fails.
    pub fn new(breaker: Breaker) -> Self {
        Self { breaker, classifier: ByResult, describer: Attempt::new() }
    }
}

impl<C, D> BreakerLayer<C, D> {
    /// Has `classifier` turn each result into an outcome. It is cloned for each call.
    pub fn classify<New>(self, classifier: New) -> BreakerLayer<New, D> {
        BreakerLayer { breaker: self.breaker, classifier, describer: self.describer }
    }

    /// Has `describer` give each request its [`Attempt`], for a breaker with limits.
    pub fn attempt<New>(self, describer: New) -> BreakerLayer<C, New> {
        BreakerLayer { breaker: self.breaker, classifier: self.classifier, describer }
    }
}

impl<S, C: Clone, D: Clone> Layer<S> for BreakerLayer<C, D> {
    type Service = BreakerService<S, C, D>;

    fn layer(&self, inner: S) -> Self::Service {
        BreakerService { inner, layer: self.clone(), is_bypassed: false }
    }
}

/// A service that calls its inner one only when the breaker admits the request.
///
/// It is ready when the inner service is, or when the breaker would reject the request anyway. The
/// inner service is cloned only for a request that does not reach it at once.
pub struct BreakerService<S, C = ByResult, D = Attempt> {
    inner: S,
    layer: BreakerLayer<C, D>,
    /// `poll_ready` has said yes while the inner service was not ready.
    is_bypassed: bool,
}

impl<S: Clone, C: Clone, D: Clone> Clone for BreakerService<S, C, D> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S, C, D> BreakerService<S, C, D> {
    /// The breaker that guards the service.
    pub fn breaker(&self) -> &Breaker {
        &self.layer.breaker
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, unguarded.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S, C, D, Request> Service<Request> for BreakerService<S, C, D>
where
    S: Service<Request> + Clone,
    C: Classify<S::Response, S::Error> + Clone,
    D: Describe<Request>,
{
    type Response = S::Response;
    type Error = Error<S::Error>;
    type Future = ResponseFuture<S::Future, S, Request, C>;

    #[inline]
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        let ready = self.inner.poll_ready(context).map_err(Error::Inner);
        // A service that has said yes must go on saying so until it is called.
        self.is_bypassed =
            ready.is_pending() && (self.is_bypassed || refusal(&self.layer.breaker).is_some());
        if self.is_bypassed { Poll::Ready(Ok(())) } else { ready }
    }

    #[inline]
    fn call(&mut self, request: Request) -> Self::Future {
        let BreakerLayer { breaker, classifier, describer } = &self.layer;
        let (attempt, inner) = (describer.describe(&request), &mut self.inner);
        let decision = match std::mem::take(&mut self.is_bypassed) {
            false => Some(admit(breaker, &attempt)),
            true => refuse(breaker),
        };
        let stage = match decision {
            Some(decision) => Stage::after(decision, breaker, inner, request),
            None => Stage::queued(breaker, Awaits::Readiness(attempt), inner, request),
        };
        ResponseFuture { stage, classifier: classifier.clone() }
    }
}

/// What a request would meet now, however long it waited for the inner service.
#[cold]
fn refusal(breaker: &Breaker) -> Option<Refusal> {
    breaker.raw().foresee().err().filter(|_| !breaker.raw().is_inside_probe(&native_task))
}

/// The answer to a request for which the inner service is not ready, if it has one yet.
#[cold]
fn refuse(breaker: &Breaker) -> Option<Decision> {
    let refusal = refusal(breaker)?;
    breaker.raw().tally(Tally::Rejected(refusal.reason()));
    Some(Decision::Refused(refusal))
}

#[inline]
fn admit(breaker: &Breaker, attempt: &Attempt) -> Decision {
    match breaker.raw().admit_fast() {
        Some(call) => Decision::Admitted(call.ticket()),
        None => breaker.raw().admit(attempt, Patience::Full, &native_task),
    }
}

pin_project! {
    /// The future of a [`BreakerService`]. Dropping it abandons the call.
    ///
    /// It allocates only to wait, and for the timer of a `call_timeout`.
    #[must_use = "dropping the future abandons the call"]
    pub struct ResponseFuture<F, S, Request, C> {
        #[pin]
        stage: Stage<F, S, Request>,
        classifier: C,
    }
}

pin_project! {
    // `F` is `S::Future`. Spelt that way, rustc cannot prove `Send` for some request types.
    #[project = Projected]
    enum Stage<F, S, Request> {
        Queued { call: Option<Box<QueuedCall<S, Request>>> },
        Running {
            #[pin]
            future: F,
            permit: Option<OwnedPermit>,
            timer: CallTimer,
            rejections: isize,
        },
        Over { rejection: Option<Rejection> },
    }
}

struct QueuedCall<S, Request> {
    awaits: Awaits,
    breaker: Breaker,
    service: S,
    request: Request,
}

enum Awaits {
    /// The inner service, since the refusal that `poll_ready` foresaw is over.
    Readiness(Attempt),
    Admission(Pin<Box<dyn Future<Output = Result<Ticket, Refusal>> + Send>>),
}

impl<F, S: Service<Request, Future = F> + Clone, Request> Stage<F, S, Request> {
    #[inline]
    fn after(decision: Decision, breaker: &Breaker, service: &mut S, request: Request) -> Self {
        match decision {
            Decision::Admitted(ticket) => Self::start(breaker, ticket, service, request),
            Decision::Refused(refusal) => {
                Self::Over { rejection: Some(breaker.raw().rejection(refusal)) }
            }
            Decision::Waiting(waiting) => {
                let admission = Awaits::Admission(Box::pin(awaited(waiting)));
                Self::queued(breaker, admission, service, request)
            }
        }
    }

    #[inline]
    fn start(breaker: &Breaker, ticket: Ticket, service: &mut S, request: Request) -> Self {
        let permit = OwnedPermit::new(breaker.clone(), ticket);
        let mut rejections = 0;
        let future = Rejection::count_new::<S::Error, _>(&mut rejections, || {
            permit.run(|| service.call(request))
        });
        Self::Running { future, permit: Some(permit), timer: CallTimer::default(), rejections }
    }

    #[cold]
    fn queued(breaker: &Breaker, awaits: Awaits, polled: &mut S, request: Request) -> Self {
        // A clone is not ready, so the request takes the original with it.
        let (service, breaker) = (std::mem::replace(polled, polled.clone()), breaker.clone());
        Self::Queued { call: Some(Box::new(QueuedCall { awaits, breaker, service, request })) }
    }

    #[cold]
    fn poll_queued(
        queued: &mut Option<Box<QueuedCall<S, Request>>>,
        context: &mut Context<'_>,
    ) -> Poll<Result<Self, S::Error>> {
        let QueuedCall { awaits, breaker, service, .. } =
            &mut **queued.as_mut().expect(POLLED_AGAIN);
        let decision = match awaits {
            Awaits::Readiness(attempt) => match service.poll_ready(context)? {
                Poll::Ready(()) => admit(breaker, attempt),
                Poll::Pending => ready!(refuse(breaker).map_or(Poll::Pending, Poll::Ready)),
            },
            Awaits::Admission(admission) => ready!(admission.as_mut().poll(context))
                .map_or_else(Decision::Refused, Decision::Admitted),
        };
        let QueuedCall { breaker, mut service, request, .. } = *queued.take().expect(POLLED_AGAIN);
        Poll::Ready(Ok(Self::after(decision, &breaker, &mut service, request)))
    }
}

const POLLED_AGAIN: &str = "ResponseFuture was polled after it ended";

impl<F, S, Request, C, T, E> Future for ResponseFuture<F, S, Request, C>
where
    F: Future<Output = Result<T, E>>,
    S: Service<Request, Future = F, Error = E> + Clone,
    C: Classify<T, E>,
{
    type Output = Result<T, Error<E>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            match this.stage.as_mut().project() {
                Projected::Running { future, permit: kept, timer, rejections } => {
                    // On the stack, so that a panic fails the call even if this future outlives it.
                    let permit = kept.take().expect(POLLED_AGAIN);
                    let poll = || permit.run(|| future.poll(context));
                    if let Poll::Ready(result) = Rejection::count_new::<E, _>(rejections, poll) {
                        permit.record(this.classifier.sample(&result, *rejections));
                        return Poll::Ready(result.map_err(Error::Inner));
                    }
                    if !timer.has_fired(permit.time_left(), context) {
                        *kept = Some(permit);
                        return Poll::Pending;
                    }
                    this.stage.set(Stage::Over { rejection: None });
                    permit.record(Sample::TIMEOUT);
                    return Poll::Ready(Err(Error::TimedOut));
                }
                Projected::Over { rejection } => {
                    let rejection = rejection.take().expect(POLLED_AGAIN);
                    return Poll::Ready(Err(Error::Rejected(rejection)));
                }
                Projected::Queued { call } => {
                    let next = ready!(Stage::poll_queued(call, context)).map_err(Error::Inner)?;
                    this.stage.set(next);
                }
            }
        }
    }
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

impl<E: Into<BoxError>> Error<E> {
    /// The error as tower's `BoxError`, for `map_err` in a stack whose layers box theirs. It holds
    /// the inner error, the [`Rejection`], or an [`std::io::Error`] of kind `TimedOut`.
    pub fn into_boxed(self) -> BoxError {
        match self {
            Self::Rejected(rejection) => rejection.into(),
            Self::Inner(error) => error.into(),
            Self::TimedOut => {
                let cause = Error::<std::convert::Infallible>::TimedOut;
                std::io::Error::new(std::io::ErrorKind::TimedOut, cause).into()
            }
        }
    }
}

impl<C, D> fmt::Debug for BreakerLayer<C, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BreakerLayer").field(&self.breaker).finish()
    }
}

impl<S: fmt::Debug, C, D> fmt::Debug for BreakerService<S, C, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BreakerService").field(self.breaker()).field(&self.inner).finish()
    }
}

impl<F, S, Request, C> fmt::Debug for ResponseFuture<F, S, Request, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
