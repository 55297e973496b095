//! Why a call was not let through, and when to come back.

use std::fmt;
use std::time::{Duration, SystemTime};

use crate::vocabulary::{Millis, Name, Reading, millis, named_enum};

named_enum! {
    /// Why a call was rejected.
    Reason {
        /// The breaker is cooling down.
        Open = "open",
        /// The breaker is half-open, and every probe slot is taken.
        Probing = "probing",
        /// An operator opened the breaker.
        ForcedOpen = "forced_open",
        /// A limit is full; [`Rejection::resource`] names it.
        Overloaded = "overloaded",
        /// Every candidate of [`Registry::acquire_any`](crate::Registry::acquire_any) refused.
        NoEndpoint = "no_endpoint",
        /// Fleet scope: no fresh state can be had from the store.
        Unavailable = "unavailable",
    }
}

named_enum! {
    /// Something that [`Limits`](crate::Limits) bounds.
    Resource {
        /// Calls in flight.
        Request = "request",
        /// Callers waiting for a request or connection slot.
        Pending = "pending",
        /// Open connections.
        Connection = "connection",
        /// Connection pools.
        ConnectionPool = "connection_pool",
        /// Retries in flight.
        Retry = "retry",
    }
}

/// The named breaker did not let the call start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    name: Name,
    refusal: Refusal,
}

/// A [`Rejection`] before it is given its name: small, and free to make or drop.
// Two whole words, which stay in registers. As bytes it is written and read back in different
// widths, which stalls the processor for longer than the rest of a rejection takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    /// Milliseconds since the Unix epoch.
    not_before: u64,
    /// The reason in the lowest byte, then the resource, then a flag and `retry_after`.
    packed: u64,
}

impl Refusal {
    const RESOURCE_SHIFT: u32 = 8;
    const HINTED: u64 = 1 << 16;
    const RETRY_AFTER_SHIFT: u32 = 17;

    #[inline]
    fn of(reason: Reason, resource: Option<Resource>) -> Self {
        let resource = resource.map_or(u8::MAX, |resource| resource as u8);
        Self { not_before: 0, packed: reason as u64 | u64::from(resource) << Self::RESOURCE_SHIFT }
    }

    #[inline]
    pub(crate) fn new(reason: Reason) -> Self {
        Self::of(reason, None)
    }

    /// A refusal for want of `resource`.
    #[inline]
    pub fn overloaded(resource: Resource) -> Self {
        Self::of(Reason::Overloaded, Some(resource))
    }

    /// Gives a refusal that has no hint the one to come back `wait` after `at`.
    #[inline]
    pub(crate) fn hint(self, wait: Millis, at: Reading) -> Self {
        let retry_after = wait.min(u64::MAX >> Self::RETRY_AFTER_SHIFT);
        let packed = self.packed | Self::HINTED | retry_after << Self::RETRY_AFTER_SHIFT;
        Self { not_before: at.wall.saturating_add(wait), packed }
    }

    pub(crate) fn with_reason(self, reason: Reason) -> Self {
        Self { packed: self.packed & !(Self::HINTED - 1) | Self::new(reason).packed, ..self }
    }

    /// The hint in whole milliseconds: `retry_after`, and `not_before` since the Unix epoch.
    #[inline]
    pub fn hint_millis(&self) -> Option<(u64, u64)> {
        let retry_after = self.packed >> Self::RETRY_AFTER_SHIFT;
        (self.packed & Self::HINTED != 0).then_some((retry_after, self.not_before))
    }

    /// See [`Rejection::reason`].
    #[inline]
    pub fn reason(&self) -> Reason {
        Reason::ALL[usize::from(self.packed as u8)]
    }

    /// See [`Rejection::resource`].
    #[inline]
    pub fn resource(&self) -> Option<Resource> {
        Resource::ALL.get(usize::from((self.packed >> Self::RESOURCE_SHIFT) as u8)).copied()
    }

    /// See [`Rejection::retry_after`].
    #[inline]
    pub fn retry_after(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.hint_millis()?.0))
    }

    /// See [`Rejection::not_before`].
    #[inline]
    pub fn not_before(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(self.hint_millis()?.1))
    }

    /// The rejection of the breaker called `name`.
    pub fn named(self, name: &str) -> Rejection {
        Rejection::of(&name.into(), self)
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("reason", &self.reason())
            .field("resource", &self.resource())
            .field("retry_after", &self.retry_after())
            .finish_non_exhaustive()
    }
}

impl Rejection {
    #[inline]
    pub(crate) fn of(name: &Name, refusal: Refusal) -> Self {
        Self { name: name.clone(), refusal }
    }

    /// Rebuilds a rejection from its fields, for one that crossed a process or a language.
    /// `hint` is `retry_after` and `not_before`.
    pub fn from_parts(
        name: &str,
        reason: Reason,
        resource: Option<Resource>,
        hint: Option<(Duration, SystemTime)>,
    ) -> Self {
        let mut refusal = Refusal::of(reason, resource);
        if let Some((retry_after, not_before)) = hint {
            let since_epoch = not_before.duration_since(SystemTime::UNIX_EPOCH);
            refusal = refusal.hint(millis(retry_after), Reading { now: 0, wall: 0 });
            refusal.not_before = millis(since_epoch.unwrap_or_default());
        }
        refusal.named(name)
    }

    /// The breaker, or the limits, that refused.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Why it refused.
    pub fn reason(&self) -> Reason {
        self.refusal.reason()
    }

    /// The limit that was full, if the reason is [`Reason::Overloaded`].
    pub fn resource(&self) -> Option<Resource> {
        self.refusal.resource()
    }

    /// How long to stay away, if that is known. A hint is not a reservation.
    pub fn retry_after(&self) -> Option<Duration> {
        self.refusal.retry_after()
    }

    /// The same hint as wall-clock time, for work that is stored.
    pub fn not_before(&self) -> Option<SystemTime> {
        self.refusal.not_before()
    }

    /// Everything but the name.
    pub fn refusal(&self) -> Refusal {
        self.refusal
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} rejected the call: {}", self.name, self.reason())?;
        if let Some(resource) = self.resource() {
            write!(f, " (no {resource} slot)")?;
        }
        match self.retry_after() {
            Some(wait) => write!(f, "; retry after {wait:?}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Rejection {}
