//! A breaker's tie to its fleet: the scope's operations, as far as they need no lock.
//!
//! Relaxed unless said otherwise: the values guard no other memory.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};

use super::hub::Source;
use super::protocol::MEMORY;
use super::replica::{Replica, Want};
use super::{StoreError, process};
use crate::platform::{Clock, Lock, fork};
use crate::rules::machine::{Evidence, Role, Verdict};
use crate::scope::{Answer, Member, StoreWait};
use crate::settings::ScopeKeys;
use crate::storage::word::Word;
use crate::vocabulary::{Millis, Refusal};

/// What callers and the replica tell each other without a lock. Times are local.
#[derive(Default)]
pub(super) struct Signals {
    /// One more than the tick of the coarse clock in which a closed word is enough to admit a call.
    /// So each tick's first call goes the slow way, notes the use, and has its success dated.
    armed: AtomicU64,
    fresh_until: AtomicU64,
    /// Until then the snapshot is refreshed for callers.
    used_until: AtomicU64,
    /// It is refreshed for the replica's own sake.
    pub owes_store: AtomicBool,
    /// The replica has a lease or a trial for the next caller.
    wants_caller: AtomicBool,
    /// In microseconds, or zero.
    pub dated_success: AtomicU64,
    pub store_errors: AtomicU64,
    /// The fork generation whose replica speaks through these signals.
    generation: AtomicU32,
}

impl Signals {
    /// Acquire: whoever sees a date finds a word at least as new.
    pub fn fresh_until(&self) -> Millis {
        self.fresh_until.load(Acquire)
    }

    pub fn set_fresh_until(&self, time: Millis) {
        self.fresh_until.store(time, Release);
    }

    pub fn is_fresh(&self, clock: &Clock) -> bool {
        clock.is_before(self.fresh_until())
    }

    pub fn is_wanted(&self, now: Millis) -> bool {
        now < self.used_until.load(Relaxed) || self.owes_store.load(Relaxed)
    }

    /// It writes once a tick, however many threads call.
    pub fn keep_fresh(&self, until: Millis) {
        if self.used_until.load(Relaxed) < until {
            self.used_until.fetch_max(until, Relaxed);
        }
    }

    pub fn wants_caller(&self) -> bool {
        self.wants_caller.load(Relaxed)
    }

    pub fn set_wants_caller(&self, wants: bool) {
        self.wants_caller.store(wants, Relaxed);
        if wants {
            self.armed.store(0, Relaxed);
        }
    }
}

pub(crate) struct Link {
    signals: Arc<Signals>,
    cold: Box<Cold>,
}

struct Cold {
    replica: ArcSwap<Replica>,
    max_staleness: Millis,
    drop_waits: AtomicBool,
}

impl Link {
    /// Checks the URL, and makes no request.
    pub fn open(name: &str, keys: &ScopeKeys, clock: &Clock) -> Result<Self, StoreError> {
        let hub = process::hub_for(Source::new(keys, clock))?;
        let signals =
            Arc::new(Signals { generation: fork::generation().into(), ..Signals::default() });
        let max_staleness = hub.source.max_staleness;
        let replica = Replica::new(name, keys, hub, signals.clone()).into();
        Ok(Self {
            signals,
            cold: Box::new(Cold { replica, max_staleness, drop_waits: false.into() }),
        })
    }

    /// Tells the worker whose word to keep fresh.
    pub fn attach(&self, member: Weak<dyn Member>) {
        self.replica().attach(member);
    }

    /// Has the drop wait until the store has what is unwritten.
    pub fn wait_on_drop(&self) {
        self.cold.drop_waits.store(true, Relaxed);
    }

    /// Whether a closed word is enough to admit a call. Wait-free.
    #[inline(always)]
    pub fn is_armed(&self, clock: &Clock) -> bool {
        self.signals.armed.load(Relaxed) == clock.coarse() + 1
    }

    /// Notes that the circuit is in use, and says whether its word is fresh.
    fn note_use(&self, clock: &Clock) -> bool {
        self.follow_fork();
        let (tick, fresh_until) = (clock.coarse(), self.signals.fresh_until());
        self.signals.keep_fresh(tick + self.cold.max_staleness);
        tick + Clock::MAX_LAG < fresh_until || clock.now() < fresh_until
    }

    /// The word, if a call may be refused on it without asking further.
    pub fn known_word(&self, member: &dyn Member) -> Result<Option<Word>, Refusal> {
        if self.note_use(member.clock()) {
            return Ok((!self.signals.wants_caller()).then(|| Word::load(member.word())));
        }
        self.replica().ask_for_state(member).map(|()| None)
    }

    /// Keeps the word fresh for someone who only reads it.
    pub fn observe(&self, member: &dyn Member) {
        let _ = self.known_word(member);
    }

    /// A wait that ends once the word is fresh or the store is down, which may be at once.
    pub fn refresh(&self) -> StoreWait {
        self.replica().wait(Want::Reading, None).into()
    }

    pub fn admit(&self, member: &dyn Member, waits: bool, at_most: Option<Duration>) -> Answer {
        let (signals, tick) = (&self.signals, member.clock().coarse());
        if !waits {
            // A caller who will not wait for a refresh needs it made beforehand.
            signals.keep_fresh(tick + MEMORY / 1000);
        }
        let (lasts, word) =
            (tick + Clock::MAX_LAG < signals.fresh_until(), Word::load(member.word()));
        if lasts && word.is_closed() && !signals.wants_caller() {
            if signals.armed.load(Relaxed) != tick + 1 {
                signals.armed.store(tick + 1, Relaxed);
            }
            return Answer::Admit(Role::Closed(word.unpack().epoch));
        }
        let replica = self.replica();
        replica.answer(member, waits).unwrap_or_else(|lack| match waits {
            true => Answer::Wait(replica.wait(Want::Admission, at_most).into()),
            false => replica.ask_for_next_caller(member, lack),
        })
    }

    pub fn mark(&self, role: Role) -> u8 {
        if self.signals.wants_caller() { self.replica().mark(role) } else { 0 }
    }

    /// Counts a call's verdict, and says whether events are owed.
    pub fn record(&self, member: &dyn Member, call: (Role, Verdict, Evidence), mark: u8) -> bool {
        let (clock, dated) = (member.clock(), &self.signals.dated_success);
        let quiet = match (call.0, call.1) {
            (Role::Uncounted, _) | (Role::Closed(_), Verdict::Neutral) => true,
            (role, Verdict::Success) => {
                if dated.load(Relaxed) <= clock.coarse() * 1000 {
                    dated.store(clock.micros(), Relaxed);
                }
                // A call that outlasts its circuit's activity may still end a streak.
                let circuit = member.circuit();
                circuit.counts_closed(role) && circuit.streak() == 0 && self.note_use(clock)
            }
            _ => false,
        };
        if quiet && mark == 0 && call.2 == Evidence::None {
            return false;
        }
        // A store keeps whole milliseconds, so a cool-down starts at the next. Reading `now` also
        // brings the cheap clock up to date, from which its hints are worked out.
        let micros_past = if clock.now() * 1_000_000 < clock.nanos() { 1000 } else { 0 };
        self.replica().record(crate::scope::report(member, call, micros_past), mark)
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
            for time in
                [&self.signals.fresh_until, &self.signals.armed, &self.signals.dated_success]
            {
                time.store(0, Relaxed);
            }
            self.cold.replica.store(self.cold.replica.load().for_child());
            self.signals.generation.store(fork::generation(), Release);
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.signals.generation.load(Acquire) == fork::generation() {
            self.cold.replica.load_full().depart(self.cold.drop_waits.load(Relaxed));
        }
    }
}
