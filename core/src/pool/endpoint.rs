//! One endpoint: its breaker, and the record of its calls.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Shared;
use crate::breaker::{Breaker, Core, Ending, Observer};
use crate::rules::pool::ejection::{Peers, Ruling, Standing};
use crate::rules::pool::health::{Health, Outcomes};
use crate::rules::pool::pick::Candidate;
use crate::scope::Member as _;
use crate::storage::tally::Tally;
use crate::vocabulary::{Millis, Sample, State};

/// How one endpoint of a pool is doing, as this process has seen it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its breaker, whose name it has.
    pub breaker: Breaker,
    /// The state of that breaker.
    pub state: State,
    /// Whether it gets only trial calls.
    pub ejected: bool,
    /// Calls that have not ended.
    pub in_flight: u32,
    /// The typical time to its answer of late, once there is one.
    pub latency: Option<Duration>,
    /// The share of its recent calls that succeeded; 1 before the first.
    pub success_rate: f64,
    /// How often it has been ejected.
    pub ejections: u64,
    /// How often it has been taken back.
    pub returns: u64,
}

impl Endpoint {
    /// Its name.
    pub fn name(&self) -> &str {
        self.breaker.name()
    }
}

#[derive(Clone)]
pub(super) struct Member {
    pub breaker: Breaker,
    pub record: Arc<Record>,
}

impl Member {
    pub fn describe(&self) -> Endpoint {
        let Candidate { health, standing, in_flight, .. } = self.record.candidate();
        Endpoint {
            breaker: self.breaker.clone(),
            state: self.breaker.state(),
            ejected: standing.is_ejected(),
            in_flight,
            latency: (health.latency > 0.0).then(|| Duration::from_secs_f32(health.latency)),
            success_rate: health.success_rate.into(),
            ejections: self.record.ejections.load(Relaxed),
            returns: self.record.returns.load(Relaxed),
        }
    }
}

/// The standing and the counts are exact. The rest are estimates that guard no other memory: of two
/// calls that end at the same instant one may be left out, and the other is as good a sample.
// In this order, so that a pick and a success touch one cache line.
#[repr(C, align(64))]
pub(super) struct Record {
    pub standing: AtomicU64,
    pub in_flight: AtomicU32,
    /// These three are each an `f32`.
    latency: AtomicU32,
    success_rate: AtomicU32,
    suspicion: AtomicU32,
    tried_at: AtomicU64,
    heard_at: AtomicU64,
    outcomes: AtomicU64,
    /// When its latest pause began. Calls from before are no trials.
    paused_at: AtomicU64,
    pub ejections: AtomicU64,
    pub returns: AtomicU64,
    pub pool: Weak<Shared>,
}

impl Record {
    pub fn new(pool: Weak<Shared>, standing: Standing, now: Millis) -> Self {
        let [in_flight, latency, success_rate, suspicion] = Default::default();
        let [heard_at, outcomes, paused_at, ejections, returns] = Default::default();
        let standing = standing.0.into();
        let record = Self {
            standing,
            in_flight,
            latency,
            success_rate,
            suspicion,
            tried_at: now.into(),
            heard_at,
            outcomes,
            paused_at,
            ejections,
            returns,
            pool,
        };
        record.set_health(Health::new(now));
        record
    }

    #[inline]
    pub fn health(&self) -> Health {
        Health {
            latency: f32::from_bits(self.latency.load(Relaxed)),
            success_rate: f32::from_bits(self.success_rate.load(Relaxed)),
            heard_at: self.heard_at.load(Relaxed),
            outcomes: Outcomes(self.outcomes.load(Relaxed)),
        }
    }

    #[inline]
    fn set_health(&self, health: Health) {
        self.latency.store(health.latency.to_bits(), Relaxed);
        self.success_rate.store(health.success_rate.to_bits(), Relaxed);
        self.heard_at.store(health.heard_at, Relaxed);
        self.outcomes.store(health.outcomes.0, Relaxed);
    }

    #[inline]
    pub fn ruling(&self) -> Ruling {
        let suspicion = f32::from_bits(self.suspicion.load(Relaxed));
        Ruling { standing: Standing(self.standing.load(Relaxed)), suspicion }
    }

    #[inline]
    pub fn candidate(&self) -> Candidate {
        let (Ruling { standing, suspicion }, health) = (self.ruling(), self.health());
        let (in_flight, tried_at) = (self.in_flight.load(Relaxed), self.tried_at.load(Relaxed));
        Candidate { health, standing, suspicion, in_flight, tried_at }
    }

    /// Whether this thread made the change, and not another first.
    pub fn change_standing(&self, old: Standing, new: Standing) -> bool {
        self.standing.compare_exchange(old.0, new.0, SeqCst, Relaxed).is_ok()
    }

    /// Ends its ejection, if it is ejected.
    pub fn take_back(&self, core: &Core) {
        let now = core.clock().now();
        let back = |bits| Standing(bits).is_ejected().then(|| Standing(bits).rejoining(now).0);
        if self.standing.fetch_update(SeqCst, SeqCst, back).is_ok() {
            self.returned(core);
        }
    }

    fn returned(&self, core: &Core) {
        self.suspicion.store(0, Relaxed);
        self.announce(core, None);
        self.set_health(self.health().recovered());
    }

    /// A sample of the others that take calls. There are none for one that has left the list.
    fn peers(&self, core: &Core) -> Peers {
        let Some(pool) = self.pool.upgrade() else { return Peers::default() };
        let (table, is_self) = (pool.table.load(), |it: &Member| std::ptr::eq(&*it.record, self));
        if !table.find(core.name()).is_some_and(is_self) {
            return Peers::default();
        }
        let others = table.circle.order(pool.random().u64(..)).map(|index| &table.members[index]);
        others
            .filter(|it| !is_self(it) && !it.record.ruling().standing.is_ejected())
            .filter(|it| it.breaker.raw().foresee().is_ok())
            .take(Peers::ENOUGH)
            .fold(Peers::default(), |peers, it| {
                peers.and(it.record.health().outcomes, it.record.ruling().suspicion)
            })
    }

    #[cold]
    fn enforce(
        &self,
        core: &Core,
        old: Standing,
        new: Ruling,
        ending: Ending,
        sample: &Sample<'_>,
    ) {
        if !self.change_standing(old, new.standing) {
            return;
        }
        if new.standing.is_ejected() && matches!(ending.tally, Tally::Failures) {
            self.paused_at.store(ending.now, Relaxed);
        }
        match (old.is_ejected(), new.standing.is_ejected()) {
            (false, true) => {
                self.announce(core, Some(sample));
                self.pool.upgrade().inspect(|pool| pool.keep_one_serving());
            }
            (true, false) => self.returned(core),
            _ => {}
        }
    }
}

fn seconds(nanos: u64) -> f32 {
    nanos as f32 * 1e-9
}

impl Observer for Record {
    fn began(&self, now: Millis) {
        self.tried_at.store(now, Relaxed);
        self.in_flight.fetch_add(1, Relaxed);
    }

    fn answered(&self, core: &Core, nanos: u64) {
        let now = core.clock().recent().now;
        self.set_health(Health { heard_at: now, ..self.health().timed(seconds(nanos), true, now) });
    }

    fn ended(&self, core: &Core, ending: Ending, sample: &Sample<'_>) {
        let Ending { tally, took, now, is_current, has_closed } = ending;
        // It is 0 already for a call that a forked child inherited.
        let _ = self.in_flight.fetch_update(Relaxed, Relaxed, |calls| calls.checked_sub(1));
        let (health, old) = (self.health(), self.ruling());
        let timed = |answered| took.map_or(health, |it| health.timed(seconds(it), answered, now));
        let health = match tally {
            Tally::Successes => timed(true).counted(true, now),
            Tally::Failures if health.latency > 0.0 => timed(false).counted(false, now),
            Tally::Failures => health.counted(false, now),
            Tally::Abandoned => timed(false),
            _ => return,
        };
        self.set_health(Health { heard_at: now, ..health });
        let began = || now.saturating_sub(took.unwrap_or(0) / 1_000_000);
        let mut new = match tally {
            _ if old.standing.is_ejected() && began() < self.paused_at.load(Relaxed) => return,
            Tally::Successes => old.after_success(now),
            // Calls that fail together, as when a connection breaks, are the breaker's business.
            Tally::Failures if is_current => old.after_failure(self.peers(core), now),
            _ => return,
        };
        if has_closed && !old.standing.is_ejected() {
            self.set_health(self.health().recovered());
            new.standing = new.standing.rejoining(now);
        }
        self.suspicion.store(new.suspicion.to_bits(), Relaxed);
        if new.standing != old.standing {
            self.enforce(core, old.standing, new, ending, sample);
        }
    }

    fn reset(&self, core: &Core) {
        self.take_back(core);
        self.suspicion.store(0, Relaxed);
        self.set_health(Health::new(core.clock().now()));
    }
}
