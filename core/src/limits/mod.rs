//! Resource limits: how much of a dependency a process, a host or a fleet may use.

mod builder;
mod claim;
mod counts;
#[cfg(feature = "fleet")]
mod fleet;
mod learned;
mod line;
#[cfg(not(all(feature = "host", any(target_os = "linux", target_os = "macos"))))]
mod no_host;
mod queue;
mod retry_rate;
mod sharing;
#[cfg(all(test, feature = "fleet", not(loom)))]
mod simulation;
mod slot;
mod waiter;
mod watcher;

use std::fmt;
use std::sync::Arc;

pub use builder::LimitsBuilder;
use builder::{Key, Keys};
pub use claim::Claim;
use counts::Counts;
#[cfg(not(all(feature = "host", any(target_os = "linux", target_os = "macos"))))]
use no_host::HostLimits;
use sharing::Sharing;
pub use slot::{OwnedSlot, Slot};
pub use waiter::Waiter;

use crate::platform::{Clock, Lock};
#[cfg(all(feature = "host", any(target_os = "linux", target_os = "macos")))]
use crate::scope::host::HostLimits;
use crate::settings::{ScopeKeys, SettingError, Value};
use crate::storage::tally::{HostCounts, HostReadings};
use crate::vocabulary::{Attempt, Name, Priority, Resource, Scope};

/// Hard ceilings on requests, waiting callers, connections, pools and retries, for each
/// [`Priority`]. Use them alone, or give them to one or several breakers. Clones share the counts.
///
/// Taking a free slot is lock-free, and giving one back is wait-free unless somebody waits for it.
///
/// ```
/// use tripword::{Attempt, Limits, Resource};
///
/// let limits = Limits::builder().max_connections(1).build()?;
/// let slot = limits.try_acquire(Resource::Connection, Attempt::new())?;
/// let rejection = limits.try_acquire(Resource::Connection, Attempt::new()).unwrap_err();
/// assert_eq!(rejection.resource(), Some(Resource::Connection));
/// drop(slot);
/// assert!(limits.try_acquire(Resource::Connection, Attempt::new()).is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Limits(Arc<Shared>);

struct Shared {
    by_priority: [Counts; Priority::ALL.len()],
    settings: Lock<[Keys; Priority::ALL.len()]>,
    name: Name,
    scope: ScopeKeys,
    clock: Clock,
    /// The process in which the thread of host scope runs, if any.
    watched_in: Lock<Option<u32>>,
}

/// How much of one resource is used, at one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Slots taken now: in host scope, by all processes. It is above `limit` only if that has fallen since they were taken.
    pub in_use: u64,
    /// The limit, if there is one: in fleet scope, this replica's share of it. A retry budget's moves with the traffic.
    pub limit: Option<u64>,
    /// Slots left under the limit, if there is one.
    pub remaining: Option<u64>,
    /// The most that this process ever saw in use at once.
    pub peak: u64,
    /// This process's rejections that named this resource.
    pub overflows: u64,
}

impl Limits {
    /// Starts from no limits and no queue.
    pub fn builder() -> LimitsBuilder {
        LimitsBuilder::default()
    }

    fn new(builder: LimitsBuilder, sharing: Sharing) -> Self {
        let clock = builder.clock.map(Clock::from).unwrap_or_default();
        let counts = |priority| Counts::new(priority, sharing.clone(), &clock);
        let limits = Self(Arc::new(Shared {
            by_priority: [Priority::Default, Priority::High].map(counts),
            settings: Lock::default(),
            name: builder.name.as_deref().unwrap_or("limits").into(),
            scope: builder.scope,
            clock,
            watched_in: Lock::default(),
        }));
        limits.configure(builder.settings, Keys::merge);
        sharing.lease().inspect(|lease| lease.start(&limits));
        limits
    }

    /// The name of every key that a priority has.
    pub fn keys() -> impl Iterator<Item = &'static str> + Clone {
        Key::ALL.iter().map(|key| key.as_str())
    }

    /// The name in these limits' own rejections and metrics.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Who shares the ceilings.
    pub fn scope(&self) -> Scope {
        self.0.scope.scope
    }

    /// The keys of the scope that were given, as [`LimitsBuilder::set`] takes them. The store's URL
    /// may hold a password.
    #[doc(hidden)]
    pub fn scope_entries(&self) -> impl Iterator<Item = (&'static str, Value)> + use<> {
        let keys = self.0.scope.clone();
        let entries = [
            ("scope", Some(Value::Text(keys.scope.to_string()))),
            ("store", keys.store.map(Value::Text)),
            ("max_staleness", keys.max_staleness.map(Value::from)),
            ("store_retry_delay", keys.store_retry_delay.map(Value::from)),
            ("store_timeout", keys.store_timeout.map(Value::from)),
            ("lease", keys.lease.map(Value::from)),
            ("replica", keys.replica.map(Value::Text)),
            ("on_store_outage", keys.goes_local.then(|| Value::Text("local".into()))),
        ];
        entries.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }

    pub(crate) fn scope_keys(&self) -> &ScopeKeys {
        &self.0.scope
    }

    /// Whether the two are clones of each other.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Changes the keys that `changes` names, and keeps the others and every count.
    ///
    /// A raised limit serves waiting callers at once. A lowered one takes no slot or place away.
    pub fn update(&self, changes: LimitsBuilder) -> Result<(), SettingError> {
        self.check(&changes)?;
        self.configure(changes.settings, Keys::merge);
        self.serve_all();
        Ok(())
    }

    /// [`update`](Self::update), but keys that `keys` does not name go back to their defaults.
    pub fn replace(&self, keys: LimitsBuilder) -> Result<(), SettingError> {
        self.replace_keys(keys).map(|()| self.serve_all())
    }

    /// For a caller who holds a lock. It owes a [`serve_all`](Self::serve_all), which runs wakers.
    pub(crate) fn replace_keys(&self, keys: LimitsBuilder) -> Result<(), SettingError> {
        self.check(&keys).map(|()| self.configure(keys.settings, |old, new| *old = new))
    }

    fn check(&self, keys: &LimitsBuilder) -> Result<(), SettingError> {
        if keys.scope != ScopeKeys::default() && keys.scope != self.0.scope {
            return Err(SettingError::conflict(
                "scope",
                "scope and store are fixed at construction",
            ));
        }
        keys.check()
    }

    fn configure(&self, given: [Keys; 2], apply: fn(&mut Keys, Keys)) {
        let mut settings = self.0.settings.lock();
        for ((counts, settings), given) in
            self.0.by_priority.iter().zip(settings.iter_mut()).zip(given)
        {
            apply(settings, given);
            counts.configure(settings);
        }
    }

    pub(crate) fn serve_all(&self) {
        Priority::ALL.iter().for_each(|&priority| self.serve(priority));
    }

    /// Every key with the value in effect. [`Value::Off`] is no limit, or no budget.
    pub fn entries(
        &self,
        priority: Priority,
    ) -> impl Iterator<Item = (&'static str, Value)> + use<> {
        let settings = self.0.settings.lock()[priority as usize].clone();
        Key::ALL.iter().map(move |&key| (key.as_str(), settings.get(key)))
    }

    /// The counts of one resource. In process scope it is wait-free.
    pub fn usage(&self, resource: Resource, priority: Priority) -> Usage {
        self.counts(priority).usage(resource)
    }

    /// In host scope, the refusals of all processes.
    pub(crate) fn host_overflows(&self, readings: &mut HostReadings) -> Option<HostCounts> {
        let Sharing::Host(host) = &self.counts(Priority::Default).sharing else { return None };
        host.overflows(readings)
    }

    /// For bindings: [`try_acquire`](Self::try_acquire) with no guard. After `Ok` the caller owes
    /// one [`release`](Self::release).
    #[inline(always)]
    pub fn take(&self, claim: Claim) -> Result<(), Resource> {
        let counts = self.counts(claim.priority);
        counts.take(claim).map_err(|full| counts.overflow(full))
    }

    /// For bindings: one try for a request slot of the default priority, which cannot panic. On
    /// `false` nothing was done, and [`take`](Self::take) or [`begin`](Self::begin) has the answer.
    #[inline(always)]
    pub fn take_fast(&self) -> bool {
        self.take_at_once(Claim::new(Resource::Request, Attempt::new()))
    }

    /// [`take_fast`](Self::take_fast), for any claim.
    #[inline(always)]
    pub(crate) fn take_at_once(&self, claim: Claim) -> bool {
        self.counts(claim.priority).take_once(claim) == Some(Ok(()))
    }

    /// For bindings: the start of [`acquire`](Self::acquire), with no guard. `Ok(None)` took the
    /// [`Claim`] at once.
    #[inline(always)]
    pub fn begin(&self, resource: Resource, attempt: Attempt) -> Result<Option<Waiter>, Resource> {
        Ok(self.begin_borrowed(resource, attempt)?.map(Waiter::into_owned))
    }

    #[inline(always)]
    fn begin_borrowed(
        &self,
        resource: Resource,
        attempt: Attempt,
    ) -> Result<Option<Waiter<&Self>>, Resource> {
        let claim = Claim::new(resource, attempt);
        match self.counts(claim.priority).take(claim) {
            Ok(()) => Ok(None),
            Err(lacking) => self.enqueue(claim, attempt.timeout, lacking),
        }
    }

    /// For bindings: gives back what [`take`](Self::take) or [`begin`](Self::begin) gave.
    /// Releasing what was not taken corrupts the count.
    #[inline(always)]
    pub fn release(&self, claim: Claim) {
        let counts = self.counts(claim.priority);
        if claim.is_inherited() || counts.sharing.host().is_some() {
            self.release_elsewhere(claim);
        } else if counts.gate(claim.resource).give_back(claim.amount()).is_queued() {
            self.serve(claim.priority);
        }
    }

    #[inline(never)]
    fn release_elsewhere(&self, claim: Claim) {
        let counts = self.counts(claim.priority);
        if claim.is_inherited() || counts.give_back(claim.resource, claim.amount()) {
            self.serve(claim.priority);
        }
    }

    #[inline]
    fn counts(&self, priority: Priority) -> &Counts {
        &self.0.by_priority[priority as usize]
    }
}

impl fmt::Debug for Limits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut limits = f.debug_struct("Limits");
        limits.field("name", &self.0.name);
        for &priority in Priority::ALL {
            let usage = Resource::LIMITED.iter().map(|&each| (each, self.usage(each, priority)));
            let map = fmt::from_fn(|f| f.debug_map().entries(usage.clone()).finish());
            limits.field(priority.as_str(), &map);
        }
        limits.finish()
    }
}
