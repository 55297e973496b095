//! The future of a guarded call. It is written by hand, so that its caller can inline it.

use std::mem::{ManuallyDrop, forget};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::{Breaker, Decision, Patience, Permit, Ticket, native_task};
use crate::platform::wait;
use crate::vocabulary::{Attempt, Error, Refusal, Rejection, Sample};

type Admission = Pin<Box<dyn Future<Output = Result<Ticket, Refusal>> + Send + Sync>>;

pin_project! {
    /// It asks for admission when it is first polled, unless it was given a permit.
    pub(crate) struct GuardedFuture<'a, Call, F, Classify> {
        breaker: &'a Breaker,
        unasked: Option<(Call, Classify)>,
        // Before the permit, so that the call is gone when its slots are given back.
        #[pin]
        future: Option<F>,
        stage: Kept<'a, Call, Classify>,
    }
}

enum Stage<'a, Call, Classify> {
    Waiting(Admission, Call, Classify),
    Admitted(Running<'a>, Option<Call>, Classify),
}

struct Running<'a> {
    permit: Permit<'a>,
    /// Those that the call has made and still holds.
    rejections: isize,
    #[cfg(feature = "tokio")]
    timer: super::CallTimer,
}

impl<'a> Running<'a> {
    #[inline(always)]
    fn new(permit: Permit<'a>, rejections: isize) -> Self {
        Self {
            permit,
            rejections,
            #[cfg(feature = "tokio")]
            timer: Default::default(),
        }
    }
}

/// The stage between two polls. During one it is on the stack, so that a panic fails the call even
/// if the future outlives it.
// Not dropped by the compiler's own code, which is a call even where there is no stage.
struct Kept<'a, Call, Classify>(ManuallyDrop<Option<Stage<'a, Call, Classify>>>);

impl<'a, Call, Classify> Kept<'a, Call, Classify> {
    /// Only while it is empty.
    #[inline(always)]
    fn put(&mut self, stage: Stage<'a, Call, Classify>) {
        self.0 = ManuallyDrop::new(Some(stage));
    }

    #[inline(never)]
    fn cancel(&mut self) {
        *self.0 = None;
    }
}

impl<Call, Classify> Drop for Kept<'_, Call, Classify> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.cancel();
        }
    }
}

/// Makes the call's future if need be, and polls it.
#[inline(always)]
fn poll_call<T, E, F: Future<Output = Result<T, E>>>(
    mut future: Pin<&mut Option<F>>,
    call: Option<impl FnOnce() -> F>,
    rejections: &mut isize,
    context: &mut Context<'_>,
) -> Poll<Result<T, E>> {
    let result = ready!(Rejection::count_new::<E, _>(
        rejections,
        #[inline(always)]
        || {
            if let Some(call) = call {
                future.set(Some(call()));
            }
            future.as_mut().as_pin_mut().expect("it has begun").poll(context)
        },
    ));
    future.set(None);
    Poll::Ready(result)
}

impl<'a, Call, F, Classify, T, E> GuardedFuture<'a, Call, F, Classify>
where
    Call: FnOnce() -> F,
    F: Future<Output = Result<T, E>>,
    Classify: FnOnce(&Result<T, E>, isize) -> Sample<'static>,
{
    #[inline(always)]
    pub fn new(breaker: &'a Breaker, call: Call, classify: Classify) -> Self {
        let stage = Kept(ManuallyDrop::new(None));
        Self { breaker, unasked: Some((call, classify)), future: None, stage }
    }

    /// For a call that `breaker` has admitted already.
    #[inline]
    pub fn admitted(breaker: &'a Breaker, ticket: Ticket, call: Call, classify: Classify) -> Self {
        let running = Running::new(Permit::new(breaker.raw(), ticket), 0);
        let stage = Kept(ManuallyDrop::new(Some(Stage::Admitted(running, Some(call), classify))));
        Self { breaker, unasked: None, future: None, stage }
    }

    /// Every poll but a first one that the fast entry admits.
    #[inline(never)]
    fn resume(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T, Error<E>>> {
        let mut this = self.project();
        let core = this.breaker.raw();
        let rejected = |refusal| Poll::Ready(Err(Error::Rejected(core.rejection(refusal))));
        let admitted = |ticket| Running::new(Permit::new(core, ticket), 0);
        let stage = match this.unasked.take() {
            None => this.stage.0.take().expect("a guarded call is not polled after it ends"),
            Some((call, classify)) => {
                match core.admit(&const { Attempt::new() }, Patience::Full, &native_task) {
                    Decision::Admitted(it) => Stage::Admitted(admitted(it), Some(call), classify),
                    Decision::Refused(refusal) => return rejected(refusal),
                    Decision::Waiting(it) => {
                        Stage::Waiting(Box::pin(wait::awaited(it)), call, classify)
                    }
                }
            }
        };
        let (mut running, call, classify) = match stage {
            Stage::Admitted(running, call, classify) => (running, call, classify),
            Stage::Waiting(mut admission, call, classify) => {
                match admission.as_mut().poll(context) {
                    Poll::Ready(Ok(ticket)) => (admitted(ticket), Some(call), classify),
                    Poll::Ready(Err(refusal)) => return rejected(refusal),
                    Poll::Pending => {
                        this.stage.put(Stage::Waiting(admission, call, classify));
                        return Poll::Pending;
                    }
                }
            }
        };
        let Running { permit, rejections, .. } = &mut running;
        let polled = permit.run(|| poll_call(this.future.as_mut(), call, rejections, context));
        if let Poll::Ready(result) = polled {
            running.permit.record(classify(&result, running.rejections));
            return Poll::Ready(result.map_err(Error::Inner));
        }
        #[cfg(feature = "tokio")]
        if running.timer.has_fired(running.permit.time_left(), context) {
            this.future.set(None);
            running.permit.record(Sample::TIMEOUT);
            return Poll::Ready(Err(Error::TimedOut));
        }
        this.stage.put(Stage::Admitted(running, None, classify));
        Poll::Pending
    }
}

impl<Call, F, Classify, T, E> Future for GuardedFuture<'_, Call, F, Classify>
where
    Call: FnOnce() -> F,
    F: Future<Output = Result<T, E>>,
    Classify: FnOnce(&Result<T, E>, isize) -> Sample<'static>,
{
    type Output = Result<T, Error<E>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let core = self.breaker.raw();
        let this = self.as_mut().project();
        let Some((call, classify)) = this.unasked.take() else { return self.resume(context) };
        let Some(fast) = core.admit_fast() else {
            *this.unasked = Some((call, classify));
            return self.resume(context);
        };
        let (if_unwinding, mut rejections) = (Permit::new(core, fast.ticket()), 0);
        let Poll::Ready(result) = poll_call(this.future, Some(call), &mut rejections, context)
        else {
            let running = Running::new(if_unwinding, rejections);
            this.stage.put(Stage::Admitted(running, None, classify));
            return Poll::Pending;
        };
        let sample = classify(&result, rejections);
        forget(if_unwinding);
        fast.end(&sample);
        Poll::Ready(result.map_err(Error::Inner))
    }
}
