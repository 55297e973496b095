//! The breaker: permits, tallies, windows and listeners around one circuit.

mod acquire;
mod admit;
mod builder;
mod call;
#[cfg(feature = "tokio")]
mod call_timer;
mod events;
mod fast;
mod finish;
mod future;
mod listeners;
mod live;
mod observer;
mod permit;
mod probes;
mod reentry;
mod shared;
mod shed;
mod ticket;
mod timing;
mod view;
mod waiting;
mod watch;
mod window;

use std::fmt;
use std::sync::Arc;

pub use admit::{Decision, Patience};
pub use builder::{BreakerBuilder, BuildError};
pub(crate) use builder::{Recipe, recipe_setters};
#[cfg(feature = "tokio")]
pub(crate) use call_timer::CallTimer;
pub use fast::FastCall;
pub(crate) use future::GuardedFuture;
pub(crate) use listeners::Listeners;
pub(crate) use observer::{Ending, Observer};
pub use permit::{OwnedPermit, Permit};
pub use reentry::{ProbeScope, TaskId, native_task};
pub use shared::Core;
pub(crate) use shared::Parts;
pub use ticket::Ticket;
pub use waiting::Waiting;

use crate::limits::Limits;
use crate::platform::Clock;
use crate::rules::machine::{Command, Phase};
use crate::scope::{Member, OpenScope, ScopeError};
use crate::settings::{Policy, PolicyBuilder, SettingError};
use crate::vocabulary::{PolicySource, Scope, Snapshot, State, Transition};

/// A circuit breaker for one dependency. Clones share it.
///
/// ```
/// use tripword::{Breaker, Error, Policy, Reason};
///
/// let supplier = Breaker::new("supplier", Policy::builder().consecutive_failures(1).build()?);
/// let lookup = || Err::<u32, _>("timed out");
/// assert_eq!(supplier.call(lookup), Err(Error::Inner("timed out")));
/// assert!(matches!(supplier.call(lookup), Err(Error::Rejected(why)) if why.reason() == Reason::Open));
/// # Ok::<(), tripword::SettingError>(())
/// ```
#[derive(Clone)]
#[repr(transparent)]
pub struct Breaker(Arc<Core>);

impl Breaker {
    /// A closed breaker for this process.
    pub fn new(name: impl AsRef<str>, policy: Policy) -> Self {
        let source = policy.source_if_given(PolicySource::Override);
        let (listeners, clock) = (Listeners::default(), Clock::default());
        let parts = Parts { policy, source, listeners, clock, limits: None };
        Self::at(name.as_ref(), OpenScope::default(), parts)
    }

    /// Starts a breaker that has a clock, listeners, limits or a scope.
    pub fn builder(name: impl Into<String>) -> BreakerBuilder {
        BreakerBuilder { name: name.into(), recipe: Recipe::default() }
    }

    /// The name that rejections, events and metrics carry.
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the next caller will meet. It reads half-open as soon as the cool-down is over.
    ///
    /// In fleet scope it is the state last learnt. Reading it never waits, and counts as use of the
    /// circuit, so that a reader who polls sees changes.
    pub fn state(&self) -> State {
        #[cfg(feature = "fleet")]
        if let Some(link) = self.0.scope.link() {
            link.observe(&*self.0);
        }
        self.known_state()
    }

    fn known_state(&self) -> State {
        let circuit = self.0.circuit();
        match circuit.phase {
            Phase::Open { .. } => circuit.state(circuit.time_at(self.0.clock.micros())),
            _ => circuit.stored_state(),
        }
    }

    /// The state and the tallies.
    pub fn snapshot(&self) -> Snapshot {
        self.0.snapshot()
    }

    /// The policy in effect.
    pub fn policy(&self) -> Policy {
        self.0.policy()
    }

    /// Where the policy came from.
    pub fn policy_source(&self) -> PolicySource {
        self.0.live.load().source
    }

    /// Who shares the circuit.
    pub fn scope(&self) -> Scope {
        self.0.mode().scope()
    }

    /// The limits that calls draw on, if any.
    pub fn limits(&self) -> Option<&Limits> {
        self.0.limits.as_ref()
    }

    /// Merges `changes` into the policy and keeps the state. On an error nothing changes.
    ///
    /// A window starts empty if its size or kind changes, and so does a time window that gains or
    /// loses `failure_rate`.
    pub fn update(&self, changes: PolicyBuilder) -> Result<(), SettingError> {
        let merge = |policy: &Policy| policy.to_builder().merged(&changes).build();
        self.0.change_policy(PolicySource::Override, merge)
    }

    /// Calls `listener` after each change of state, on the thread that made the change.
    ///
    /// It may use the breaker, and a panic in it is contained. A listener that owns a clone of
    /// its breaker keeps that breaker alive for good.
    pub fn on_transition(&self, listener: impl Fn(&Transition) + Send + Sync + 'static) {
        let mut added = Listeners::default();
        added.add(listener);
        self.0.add_listeners(&added);
    }

    /// Rejects every call until [`reset`](Self::reset) or [`force_closed`](Self::force_closed).
    ///
    /// Like those two, it fails only if a fleet's store did not take it.
    pub fn force_open(&self) -> Result<(), ScopeError> {
        self.0.command(Command::ForceOpen)
    }

    /// Admits and tallies every call, and never trips, until `reset` or `force_open`.
    pub fn force_closed(&self) -> Result<(), ScopeError> {
        self.0.command(Command::ForceClosed)
    }

    /// Closes the breaker, and clears everything but the tallies.
    pub fn reset(&self) -> Result<(), ScopeError> {
        self.0.command(Command::Reset)
    }

    /// Fleet scope: writes what is unwritten and reads the store's state, blocking for at most
    /// `store_timeout`. In other scopes it does nothing.
    pub fn flush(&self) -> Result<(), ScopeError> {
        #[cfg(feature = "fleet")]
        if let Some(link) = self.0.scope.link() {
            return link.replica().order(None).map_err(ScopeError::new);
        }
        Ok(())
    }

    /// Fleet scope: why the latest request for this circuit failed, until one succeeds. It is what
    /// lies behind an `unavailable` rejection.
    pub fn store_error(&self) -> Option<ScopeError> {
        #[cfg(feature = "fleet")]
        if let Some(link) = self.0.scope.link() {
            return link.replica().error().map(ScopeError::new);
        }
        None
    }

    /// Whether the two are clones of one breaker.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The interface for bindings: see [`raw`](crate::raw).
    #[inline(always)]
    pub fn raw(&self) -> &Arc<Core> {
        &self.0
    }
}

impl From<Arc<Core>> for Breaker {
    #[inline]
    fn from(core: Arc<Core>) -> Self {
        Self(core)
    }
}

impl fmt::Debug for Breaker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Breaker")
            .field("name", &self.name())
            .field("state", &self.known_state())
            .finish()
    }
}
