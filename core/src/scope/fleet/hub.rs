//! The replicas that share a store in this process, and which of them are due a request.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::process::Starting;
use super::replica::Replica;
use super::worker::Worker;
use super::{Store, StoreError};
use crate::platform::{Clock, Lock};
use crate::settings::ScopeKeys;
use crate::vocabulary::{Millis, millis};

/// The most circuits in one read, so that an urgent one is never far from its turn.
const MAX_BATCH: usize = 1000;
/// How long a worker with no breakers keeps its connection.
const LINGER: Duration = Duration::from_secs(5);

/// A store that the program brought, and that has no URL.
#[derive(Clone)]
pub(crate) struct CustomStore(pub Arc<dyn Store>);

impl CustomStore {
    /// What stands in the `store` key.
    pub const URL: &str = "custom://";
}

impl PartialEq for CustomStore {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for CustomStore {}

/// What tells one hub from another.
#[derive(Clone, PartialEq)]
pub(super) struct Source {
    url: String,
    custom: Option<CustomStore>,
    pub clock: Clock,
    pub max_staleness: Millis,
    pub retry_delay: Millis,
    pub timeout: Duration,
}

impl Source {
    pub fn new(keys: &ScopeKeys, clock: &Clock) -> Self {
        let url = keys.store.clone().unwrap_or_default();
        Self {
            custom: keys
                .own_store
                .as_ref()
                .and_then(|own| own.0.downcast_ref().cloned())
                .filter(|_| url == CustomStore::URL),
            url,
            clock: clock.clone(),
            max_staleness: keys.max_staleness.map_or(1000, millis),
            retry_delay: keys.store_retry_delay.map_or(1000, millis),
            timeout: keys.store_timeout.unwrap_or(Duration::from_millis(500)),
        }
    }

    pub fn open(&self) -> Result<Arc<dyn Store>, StoreError> {
        self.custom.clone().map_or_else(|| super::open(&self.url), |custom| Ok(custom.0))
    }

    /// Leaves half of `max_staleness` for the reply to come.
    pub fn refresh_period(&self) -> Millis {
        self.max_staleness.div_ceil(2)
    }

    /// How long outcomes wait for others to join their write.
    pub fn write_pause(&self) -> Millis {
        self.max_staleness.div_ceil(10)
    }
}

/// How soon a replica needs the store.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    /// At each sweep, for as long as it is in use.
    Routine,
    /// After a pause, in which more outcomes can join the write or make it needless.
    Soon,
    Now,
}

#[derive(Default)]
struct Agenda {
    members: HashMap<usize, Arc<Replica>>,
    active: HashMap<usize, Arc<Replica>>,
    urgent: VecDeque<Arc<Replica>>,
    soon: VecDeque<(Millis, Arc<Replica>)>,
    /// What is left of the sweep under way.
    sweep: Vec<Arc<Replica>>,
    sweep_at: Millis,
    worker: Option<Thread>,
    /// The log has heard that the worker cannot start.
    lacks_worker: bool,
    /// Why the store is being left alone.
    outage: Option<StoreError>,
    impatient_until: Option<Instant>,
}

pub(super) struct Hub {
    pub source: Source,
    pub store: Arc<dyn Store>,
    /// The store has failed, and is left alone until this local time. Zero while it answers.
    pub down_until: AtomicU64,
    pub generation: u32,
    agenda: Lock<Agenda>,
}

fn key(replica: &Arc<Replica>) -> usize {
    Arc::as_ptr(replica).addr()
}

impl Hub {
    pub fn new(store: Arc<dyn Store>, source: Source) -> Self {
        let (down_until, agenda) = Default::default();
        Self { source, store, down_until, generation: crate::platform::fork::generation(), agenda }
    }

    /// A hub whose worker the caller runs, step by step.
    #[cfg(test)]
    pub fn without_thread(self) -> Self {
        self.agenda.lock().worker = Some(thread::current());
        self
    }

    pub fn join(self: &Arc<Self>, replica: &Arc<Replica>) {
        let mut agenda = self.agenda.lock();
        agenda.members.insert(key(replica), replica.clone());
        // Now, so that the first call need not wait for the client's configuration as well.
        let _ = self.start_worker(&mut agenda);
    }

    pub fn leave(&self, replica: &Arc<Replica>) {
        let mut agenda = self.agenda.lock();
        agenda.active.remove(&key(replica));
        agenda.members.remove(&key(replica));
        if agenda.members.is_empty() {
            agenda.worker.iter().for_each(Thread::unpark);
        }
    }

    pub fn members(&self) -> Vec<Arc<Replica>> {
        self.agenda.lock().members.values().cloned().collect()
    }

    pub fn schedule(self: &Arc<Self>, replica: &Arc<Replica>, need: Need) {
        let (mut agenda, now) = (self.agenda.lock(), self.source.clock.now());
        let was_idle = agenda.active.is_empty();
        if was_idle {
            agenda.sweep_at = now + self.source.refresh_period();
        }
        agenda.active.entry(key(replica)).or_insert_with(|| replica.clone());
        match need {
            Need::Routine if !was_idle => return,
            Need::Routine => {}
            Need::Soon => {
                let due = replica.yields_until().max(now + self.source.write_pause());
                let place = agenda.soon.partition_point(|(other, _)| *other <= due);
                agenda.soon.insert(place, (due, replica.clone()));
            }
            Need::Now => agenda.urgent.push_back(replica.clone()),
        }
        let _ = self.start_worker(&mut agenda);
        agenda.worker.iter().for_each(Thread::unpark);
    }

    /// Tries again to start a worker that could not be, and logs why not. So the caller must hold
    /// no lock, which those of `join` and `schedule` do.
    pub fn ensure_worker(self: &Arc<Self>) {
        let mut agenda = self.agenda.lock();
        let error = self.start_worker(&mut agenda).err();
        let logged = std::mem::replace(&mut agenda.lacks_worker, error.is_some());
        drop(agenda);
        if let Some(error) = error.filter(|_| !logged) {
            log::error!(target: "tripword", "no thread for the fleet: {error}");
        }
    }

    fn start_worker(self: &Arc<Self>, agenda: &mut Agenda) -> io::Result<()> {
        if agenda.worker.is_none() {
            let (worker, starting) = (Worker::new(self.clone()), Starting::now());
            let thread = thread::Builder::new().name("tripword-fleet".to_owned());
            agenda.worker = Some(thread.spawn(move || worker.run(starting))?.thread().clone());
        }
        Ok(())
    }

    /// Waits for the next replicas that are due. `None` tells the worker to end.
    pub fn next_batch(&self) -> Option<Vec<Arc<Replica>>> {
        let idle_since = Instant::now();
        loop {
            let mut agenda = self.agenda.lock();
            let wait = match self.take_due(&mut agenda) {
                Ok(batch) => return Some(batch),
                Err(_) if agenda.members.is_empty() && idle_since.elapsed() >= LINGER => {
                    // Entries left in a queue would keep the hub alive.
                    *agenda = Agenda::default();
                    return None;
                }
                Err(_) if agenda.members.is_empty() => Some(LINGER),
                Err(left) => left.map(|left| self.source.clock.nap(Duration::from_millis(left))),
            };
            drop(agenda);
            wait.map_or_else(thread::park, thread::park_timeout);
        }
    }

    /// The replicas that are due, if any.
    #[cfg(test)]
    pub fn due(&self) -> Option<Vec<Arc<Replica>>> {
        self.take_due(&mut self.agenda.lock()).ok()
    }

    /// The replicas that are due, or else how long it is until one will be.
    fn take_due(&self, agenda: &mut Agenda) -> Result<Vec<Arc<Replica>>, Option<Millis>> {
        let Agenda { active, urgent, soon, sweep, sweep_at, .. } = agenda;
        let (now, down_until) = (self.source.clock.now(), self.down_until.load(Ordering::Relaxed));
        if sweep.is_empty() && now >= *sweep_at {
            *sweep_at = now + self.source.refresh_period();
            // Callers who are refused during an outage are owed its end, however seldom they call.
            let outage = self.source.retry_delay + millis(self.source.timeout);
            let idle_after = self.source.max_staleness + if down_until > 0 { outage } else { 0 };
            active.retain(|_, replica| {
                let wanted = replica.is_busy(now, idle_after);
                sweep.extend(wanted.then(|| replica.clone()));
                // While its snapshot lasts, a call can bring it back without a lock.
                wanted || now < replica.signals.fresh_until()
            });
        }
        let mut batch: Vec<_> = urgent.drain(..urgent.len().min(MAX_BATCH)).collect();
        while batch.len() < MAX_BATCH
            && let Some((_, replica)) = soon.pop_front_if(|(due, _)| *due <= now)
        {
            // A success, or an earlier turn, may have left nothing to write.
            batch.extend(replica.owes_store().then_some(replica));
        }
        batch.extend(sweep.drain(sweep.len().saturating_sub(MAX_BATCH - batch.len())..));
        let next_sweep = (!active.is_empty()).then_some(*sweep_at);
        let next = next_sweep.into_iter().chain(soon.front().map(|(due, _)| *due)).min();
        if batch.is_empty() { Err(next.map(|at| at.saturating_sub(now))) } else { Ok(batch) }
    }

    pub fn outage(&self) -> Option<StoreError> {
        self.agenda.lock().outage.clone()
    }

    /// Says whether there was one.
    pub fn end_outage(&self) -> bool {
        self.down_until.store(0, Ordering::Relaxed);
        self.agenda.lock().outage.take().is_some()
    }

    /// Leaves the store alone for `store_retry_delay`, and says whether the outage is new.
    pub fn back_off(&self, cause: &StoreError) -> bool {
        let (mut agenda, now) = (self.agenda.lock(), self.source.clock.now());
        agenda.sweep.clear();
        agenda.sweep_at = now + self.source.retry_delay;
        self.down_until.store(agenda.sweep_at, Ordering::Relaxed);
        agenda.outage.replace(cause.clone()).is_none()
    }

    /// Whether a drop or the exit may wait. One that has waited in vain spares those after it.
    pub fn is_patient(&self) -> bool {
        self.agenda.lock().impatient_until.is_none_or(|until| until <= Instant::now())
    }

    pub fn lose_patience(&self) {
        self.agenda.lock().impatient_until = Some(Instant::now() + LINGER);
    }
}
