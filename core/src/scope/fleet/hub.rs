//! The replicas that share a store in this process, and which of them are due a request.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use log::Level;

use super::process::{self, Starting};
use super::replica::Replica;
use super::worker::Worker;
use super::{Store, StoreError};
use crate::platform::{Clock, Lock, fork};
use crate::scope::leases::Lessee;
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

    /// Longer than a caller waits, so that a store which is only slow is not taken to be down.
    pub fn request_timeout(&self) -> Duration {
        4 * self.timeout
    }
}

#[derive(Default)]
struct Agenda {
    members: HashMap<usize, Arc<Replica>>,
    active: HashMap<usize, Arc<Replica>>,
    lessees: Vec<Arc<Lessee>>,
    urgent: VecDeque<Arc<Replica>>,
    /// What is left of the sweep under way.
    sweep: Vec<Arc<Replica>>,
    sweep_at: Millis,
    worker: Option<Thread>,
    /// The log has heard that the worker cannot start.
    lacks_worker: bool,
    /// Why the store is being left alone, and until when.
    outage: Option<(StoreError, Millis)>,
    /// When the worker's latest request ended.
    answered_at: Option<Instant>,
    impatient_until: Option<Instant>,
}

pub(super) struct Hub {
    pub source: Source,
    pub store: Arc<dyn Store>,
    /// The store has failed, and no caller waits for it before this local time.
    pub down_until: AtomicU64,
    pub generation: u32,
    /// A test's manual clock is the fleet's time too, so that it can skip a cool-down.
    pub in_real_time: bool,
    agenda: Lock<Agenda>,
}

fn key(replica: &Arc<Replica>) -> usize {
    Arc::as_ptr(replica).addr()
}

impl Hub {
    pub fn new(store: Arc<dyn Store>, source: Source) -> Self {
        let (down_until, agenda) = Default::default();
        let (generation, in_real_time) = (fork::generation(), !source.clock.is_manual());
        Self { source, store, down_until, generation, in_real_time, agenda }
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

    /// Wakes the worker for `lessee`, and says whether there is one.
    pub fn call(self: &Arc<Self>, lessee: &Arc<Lessee>) -> bool {
        let mut agenda = self.agenda.lock();
        if !agenda.lessees.iter().any(|known| Arc::ptr_eq(known, lessee)) {
            agenda.lessees.push(lessee.clone());
        }
        agenda.worker.iter().for_each(Thread::unpark);
        self.start_worker(&mut agenda).is_ok()
    }

    pub fn dismiss(&self, lessee: &Arc<Lessee>) {
        self.agenda.lock().lessees.retain(|it| !Arc::ptr_eq(it, lessee) || it.is_giving_back());
    }

    pub fn lessees(&self) -> Vec<Arc<Lessee>> {
        self.agenda.lock().lessees.clone()
    }

    /// Has it read at each sweep for as long as it is in use, and at once if it is `urgent`.
    pub fn schedule(self: &Arc<Self>, replica: &Arc<Replica>, urgent: bool) {
        let mut agenda = self.agenda.lock();
        let was_idle = agenda.active.is_empty();
        if was_idle {
            // Replicas that start together must not read together: the first to read a false trip
            // ends it for all.
            let (clock, period) = (&self.source.clock, self.source.refresh_period());
            let early = if self.in_real_time { period as f64 * clock.random() } else { 0.0 };
            agenda.sweep_at = clock.now() + period - early as Millis;
        }
        agenda.active.entry(key(replica)).or_insert_with(|| replica.clone());
        agenda.urgent.extend(urgent.then(|| replica.clone()));
        if urgent || was_idle {
            let _ = self.start_worker(&mut agenda);
            agenda.worker.iter().for_each(Thread::unpark);
        }
    }

    /// Tries again to start a worker that could not be, and logs why not. So the caller must hold
    /// no lock, which those of `join` and `schedule` do.
    pub fn ensure_worker(self: &Arc<Self>) {
        let mut agenda = self.agenda.lock();
        let error = self.start_worker(&mut agenda).err();
        let logged = std::mem::replace(&mut agenda.lacks_worker, error.is_some());
        drop(agenda);
        if let Some(error) = error.filter(|_| !logged) {
            process::log(Level::Error, format_args!("no thread for the fleet: {error}"));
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

    /// Waits for the next replicas that are due, or for a lessee. `None` tells the worker to end.
    pub fn next_batch(&self) -> Option<Vec<Arc<Replica>>> {
        let idle_since = Instant::now();
        loop {
            let mut agenda = self.agenda.lock();
            let is_unused = agenda.members.is_empty() && agenda.lessees.is_empty();
            let lease_in = agenda.lessees.iter().map(|it| it.due_at()).min();
            let lease_in = lease_in.filter(|at| *at != Millis::MAX);
            let lease_in = lease_in.map(|at| at.saturating_sub(self.source.clock.now()));
            let wait = match self.take_due(&mut agenda) {
                Ok(batch) => return Some(batch),
                Err(_) if lease_in == Some(0) => return Some(Vec::new()),
                Err(_) if is_unused && idle_since.elapsed() >= LINGER => {
                    // Entries left in a queue would keep the hub alive.
                    *agenda = Agenda::default();
                    return None;
                }
                Err(_) if is_unused => Some(LINGER),
                Err(left) => (left.into_iter().chain(lease_in).min())
                    .map(|left| self.source.clock.nap(Duration::from_millis(left))),
            };
            drop(agenda);
            wait.map_or_else(thread::park, thread::park_timeout);
        }
    }

    /// The replicas that are due, or else how long it is until one will be.
    fn take_due(&self, agenda: &mut Agenda) -> Result<Vec<Arc<Replica>>, Option<Millis>> {
        let (Agenda { active, urgent, sweep, sweep_at, outage, .. }, clock) =
            (agenda, &self.source.clock);
        let now = clock.now();
        if sweep.is_empty() && now >= *sweep_at {
            *sweep_at = now + self.source.refresh_period();
            active.retain(|_, replica| {
                // An outage is followed to its end, whether or not anyone calls.
                let wanted = outage.is_some() || replica.signals.is_wanted(now);
                sweep.extend(wanted.then(|| replica.clone()));
                // While its snapshot lasts, a call can bring it back without a lock.
                wanted || replica.signals.is_fresh(clock)
            });
        }
        let mut batch: Vec<_> = urgent.drain(..urgent.len().min(MAX_BATCH)).collect();
        batch.extend(sweep.drain(sweep.len().saturating_sub(MAX_BATCH - batch.len())..));
        let next = (!active.is_empty()).then(|| sweep_at.saturating_sub(now));
        if batch.is_empty() { Err(next) } else { Ok(batch) }
    }

    pub fn outage(&self) -> Option<StoreError> {
        self.agenda.lock().outage.clone().map(|(error, _)| error)
    }

    /// Refuses a read while the store is left alone, unless it is for an order.
    pub fn begin_read(&self, ordered: impl FnOnce() -> bool) -> Result<(), StoreError> {
        let Some((error, retry_at)) = self.agenda.lock().outage.clone() else { return Ok(()) };
        let now = self.source.clock.now();
        // While an outage goes on, nobody waits for a retry. After a long silence they do.
        if (retry_at..retry_at + self.source.retry_delay).contains(&now) {
            self.down_until.store(now + millis(self.source.request_timeout()), Ordering::Relaxed);
        }
        if now < retry_at && !ordered() { Err(error) } else { Ok(()) }
    }

    /// Begins, prolongs or ends an outage. The delay runs from when the read was `sent`, so a store
    /// that hangs always has a request to answer when it wakes.
    pub fn end_read(&self, failure: Option<&StoreError>, sent: Millis) {
        let (mut agenda, now) = (self.agenda.lock(), self.source.clock.now());
        let retry_at = (sent + self.source.retry_delay).max(now);
        let was_down = agenda.outage.is_some();
        agenda.outage = failure.map(|error| (error.clone(), retry_at));
        let down_until = failure.map_or(0, |_| retry_at.max(now + Clock::MAX_LAG));
        self.down_until.store(down_until, Ordering::Relaxed);
        if failure.is_some() {
            (agenda.sweep, agenda.sweep_at) = (Vec::new(), retry_at);
        }
        drop(agenda);
        match (failure, was_down) {
            (Some(error), false) => {
                process::log(
                    Level::Error,
                    format_args!("the fleet's store is unavailable: {error}"),
                );
            }
            (None, true) => process::log(Level::Warn, "the fleet's store answers again"),
            _ => {}
        }
    }

    pub fn note_answer(&self) {
        self.agenda.lock().answered_at = Some(Instant::now());
    }

    pub fn answered_at(&self) -> Option<Instant> {
        self.agenda.lock().answered_at
    }

    /// Whether a drop or the exit may wait. One that has waited in vain spares those after it.
    pub fn is_patient(&self) -> bool {
        self.agenda.lock().impatient_until.is_none_or(|until| until <= Instant::now())
    }

    pub fn lose_patience(&self) {
        self.agenda.lock().impatient_until = Some(Instant::now() + LINGER);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For the simulation, which runs the worker step by step.
    impl Hub {
        pub fn without_thread(self) -> Self {
            self.agenda.lock().worker = Some(thread::current());
            Self { in_real_time: true, ..self }
        }

        pub fn due(&self) -> Result<Vec<Arc<Replica>>, Option<Millis>> {
            self.take_due(&mut self.agenda.lock())
        }
    }
}
