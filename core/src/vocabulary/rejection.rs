//! Why a call was not let through, and when to come back.

use std::cell::Cell;
use std::fmt;
use std::time::{Duration, SystemTime};

use crate::vocabulary::{Label, Millis, Name, Reading, millis, named_enum};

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
        /// Every endpoint of a [`Pool`](crate::Pool) refused, or every candidate of
        /// [`Registry::acquire_any`](crate::Registry::acquire_any).
        NoEndpoint = "no_endpoint",
        /// Fleet scope: no fresh state can be had from the store.
        Unavailable = "unavailable",
        /// The learned limit or the pace has no room; [`Rejection::resource`] says which.
        Shed = "shed",
    }
}

named_enum! {
    /// Something that is bounded: by [`Limits`](crate::Limits), or by what a breaker has learned.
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
        /// Calls a second. Only a breaker's learned pace bounds it.
        Rate = "rate",
    }
}

impl Resource {
    /// Those of which [`Limits`](crate::Limits) have slots.
    pub const LIMITED: &'static [Self] = Self::ALL.split_at(Self::Rate as usize).0;
}

thread_local! {
    /// Rejections made on this thread, less those dropped on it.
    static ALIVE: Cell<isize> = const { Cell::new(0) };
}

/// The named breaker did not let the call start.
#[derive(Debug, PartialEq, Eq)]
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
    /// From the lowest bit: the reason, the resource, the label, a flag and `retry_after`.
    packed: u64,
}

impl Refusal {
    const NIBBLE: u64 = 0xf;
    const RESOURCE_SHIFT: u32 = 4;
    const LABEL_SHIFT: u32 = 8;
    const HINTED: u64 = 1 << (Self::LABEL_SHIFT + Label::BITS);
    const RETRY_AFTER_SHIFT: u32 = Self::HINTED.ilog2() + 1;

    #[inline]
    pub(crate) fn of(reason: Reason, resource: Option<Resource>) -> Self {
        let resource = resource.map_or(Self::NIBBLE, |resource| resource as u64);
        Self { not_before: 0, packed: reason as u64 | resource << Self::RESOURCE_SHIFT }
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
        Self { not_before: at.wall.wrapping_add(retry_after), packed }
    }

    /// Gives a refusal that has no label that of the failure behind it.
    #[inline]
    #[must_use]
    pub fn with_label(self, label: Option<Label>) -> Self {
        Self { packed: self.packed | Label::to_bits(label) << Self::LABEL_SHIFT, ..self }
    }

    /// See [`Rejection::label`].
    #[inline]
    pub fn label(&self) -> Option<Label> {
        Label::from_bits(self.packed >> Self::LABEL_SHIFT)
    }

    pub(crate) fn with_reason(self, reason: Reason) -> Self {
        Self { packed: self.packed & !0xff | Self::new(reason).packed, ..self }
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
        Reason::ALL[(self.packed & Self::NIBBLE) as usize]
    }

    /// See [`Rejection::resource`].
    #[inline]
    pub fn resource(&self) -> Option<Resource> {
        Resource::ALL.get((self.packed >> Self::RESOURCE_SHIFT & Self::NIBBLE) as usize).copied()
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
        ALIVE.set(ALIVE.get().wrapping_add(1));
        // Built in each arm, so that a short name is copied once, straight to its place.
        match name {
            Name::Inline(text) => Self { name: Name::Inline(*text), refusal },
            Name::Shared(text) => Self { name: Name::Shared(text.clone()), refusal },
        }
    }

    /// Runs `work`, and adds to `count` the rejections that it made and has not dropped. It costs
    /// nothing if an `E` could hold none.
    #[inline(always)]
    pub(crate) fn count_new<E, R>(count: &mut isize, work: impl FnOnce() -> R) -> R {
        let alive = || if std::mem::needs_drop::<E>() { ALIVE.get() } else { 0 };
        let before = alive();
        let result = work();
        *count += alive().wrapping_sub(before);
        result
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

    /// What was full, if the reason is [`Reason::Overloaded`] or [`Reason::Shed`].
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

    /// The kind of failure that opened the circuit, if this process saw it.
    pub fn label(&self) -> Option<Label> {
        self.refusal.label()
    }

    /// Everything but the name.
    pub fn refusal(&self) -> Refusal {
        self.refusal
    }
}

impl Clone for Rejection {
    fn clone(&self) -> Self {
        Self::of(&self.name, self.refusal)
    }
}

impl Drop for Rejection {
    #[inline]
    fn drop(&mut self) {
        ALIVE.set(ALIVE.get().wrapping_sub(1));
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} rejected the call: {}", self.name, self.reason())?;
        match (self.resource(), self.label()) {
            (Some(Resource::Rate), _) => f.write_str(" (over the learned rate)")?,
            (Some(resource), _) => write!(f, " (no {resource} slot)")?,
            (None, Some(label)) => write!(f, " ({label})")?,
            (None, None) => {}
        }
        match self.retry_after() {
            Some(wait) => write!(f, "; retry after {wait:?}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Rejection {}
