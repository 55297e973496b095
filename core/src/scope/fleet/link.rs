//! A breaker's tie to its fleet, which outlives a fork.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use arc_swap::{ArcSwap, Guard};

use super::hub::Source;
use super::replica::Replica;
use super::signals::{Pulse, Signals};
use super::time::Micros;
use super::{StoreError, process};
use crate::platform::fork;
use crate::platform::{Clock, Lock};
use crate::rules::machine::Command;
use crate::scope::Member;
use crate::settings::ScopeKeys;

pub(crate) struct Link {
    signals: Arc<Signals>,
    cold: Box<Cold>,
}

struct Cold {
    replica: ArcSwap<Replica>,
    drop_waits: AtomicBool,
}

impl Link {
    /// Checks the URL, and makes no request.
    pub fn open(name: &str, keys: &ScopeKeys, clock: &Clock) -> Result<Self, StoreError> {
        let hub = process::hub_for(Source::new(keys, clock))?;
        let signals = Arc::new(Signals::new(hub.source.max_staleness));
        Ok(Self::of(Replica::new(name, hub, signals)))
    }

    pub(super) fn of(replica: Arc<Replica>) -> Self {
        let signals = replica.signals.clone();
        signals.generation.store(fork::generation(), Relaxed);
        Self { signals, cold: Box::new(Cold { replica: replica.into(), drop_waits: false.into() }) }
    }

    /// Tells the worker whose word to keep fresh.
    pub fn attach(&self, core: Weak<dyn Member>) {
        self.replica().attach(core);
    }

    /// Has the drop wait until the store has what is unwritten.
    pub fn wait_on_drop(&self) {
        self.cold.drop_waits.store(true, Relaxed);
    }

    /// Notes that the circuit is in use, and says whether its word is fresh.
    pub fn admits(&self, clock: &Clock) -> bool {
        self.follow_fork();
        self.signals.note_use(clock);
        self.signals.is_fresh(clock)
    }

    /// This thread's pulse, once it has used the breaker.
    #[inline(always)]
    pub fn pulse(&self) -> Option<&Pulse> {
        self.signals.pulse()
    }

    /// Counts a success that changes nothing. On `false` nothing was done.
    #[inline(always)]
    pub fn count_success(&self, pulse: &Pulse, clock: &Clock) -> bool {
        self.signals.count_success(pulse, || self.stamp(clock))
    }

    #[cold]
    #[inline(never)]
    fn stamp(&self, clock: &Clock) -> Micros {
        let now = clock.micros();
        self.signals.success_times.note(now);
        // A call that outlasts its circuit's activity may still end a streak.
        if self.signals.used_at.load(Relaxed) + Clock::MAX_LAG < now / 1000 {
            self.signals.used_at.fetch_max(now / 1000, Relaxed);
        }
        if self.signals.fresh_until() <= now / 1000 {
            self.replica().activate();
        }
        now
    }

    /// Keeps the word fresh for someone who only reads it.
    pub fn observe(&self, clock: &Clock) {
        if !self.admits(clock) {
            self.replica().ask_in_background(false);
        }
    }

    /// Writes the backlog and reads the record, with a command or without. It blocks.
    pub fn order(&self, command: Option<Command>) -> Result<(), StoreError> {
        Arc::clone(&self.replica()).order(command)
    }

    pub fn has_spare_lease(&self) -> bool {
        self.signals.spare_leases.load(Relaxed) > 0
    }

    /// This process's replica.
    pub fn replica(&self) -> Guard<Arc<Replica>> {
        self.follow_fork();
        self.cold.replica.load()
    }

    #[inline]
    fn follow_fork(&self) {
        // Acquire: pairs with `start_afresh`.
        if self.signals.generation.load(Acquire) != fork::generation() {
            self.start_afresh();
        }
    }

    /// The parent's backlog and leases stay the parent's.
    #[cold]
    fn start_afresh(&self) {
        static RENEWING: Lock<()> = Lock::new(());
        let _alone = RENEWING.lock();
        if self.signals.generation.load(Acquire) != fork::generation() {
            self.signals.set_fresh_until(0);
            self.signals.spare_leases.store(0, Relaxed);
            let child = self.cold.replica.load().for_child();
            self.cold.replica.store(child);
            self.signals.generation.store(fork::generation(), Release);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let replica = self.cold.replica.load_full();
        if self.signals.generation.load(Acquire) == fork::generation() {
            replica.depart(self.cold.drop_waits.load(Relaxed));
        }
    }
}
