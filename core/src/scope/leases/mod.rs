//! Limits of fleet scope: each replica leases a share of every ceiling.
//!
//! 1. In the record, a replica holds at least its share and at least what it has in use.
//! 2. A share falls before the write that says so, and rises after that write has landed.
//! 3. A share is at most the ceiling less what the others hold, in the record that it replaces.
//! 4. A lease ends on the replica's clock before it does on the store's.
//!
//! `allot`, `demand`, `record` and `tenant` are pure. [`Lessee`] joins them to the callers, and the
//! fleet's worker makes its requests.

mod allot;
mod demand;
#[cfg(feature = "_fuzzing")]
pub mod fuzzing;
mod record;
mod tenant;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use demand::Calls;
pub(crate) use demand::Gauge;
pub(crate) use record::{KEY_PREFIX, LIFE, Record, status};
use tenant::{Each, TICK, Tenant};
pub(crate) use tenant::{ReadAt, Terms};

use super::fleet::Landlord;
use crate::platform::{Clock, Lock, fork};
use crate::vocabulary::{Millis, Priority, Resource};

/// What is leased. The pending queue is each replica's own.
const RESOURCES: [Resource; 4] =
    [Resource::Request, Resource::Connection, Resource::ConnectionPool, Resource::Retry];
const GATES: usize = RESOURCES.len() * Priority::ALL.len();

/// The limits that a [`Lessee`] works for.
pub(crate) trait Gates: Send + Sync {
    /// `None` once they have been dropped.
    fn gauge(&self, priority: Priority, resource: Resource) -> Option<Gauge>;
    /// Runs wakers.
    fn serve(&self);
}

/// What callers see of one gate, and leave there.
#[derive(Default)]
struct Board {
    share: AtomicU32,
    is_exhausted: AtomicBool,
    /// Estimates: racing callers may lose a count.
    taken: AtomicU32,
    refused: AtomicU32,
    peak: AtomicU32,
}

struct State {
    tenant: Tenant,
    landlord: Option<Landlord>,
    /// Writes that have lost their race, in a row.
    conflicts: u32,
    /// The read under way began after the demand was forgotten.
    is_giving_back: bool,
}

pub(crate) struct Lessee {
    pub key: String,
    clock: Clock,
    terms: Terms,
    gates: OnceLock<Box<dyn Gates>>,
    boards: Each<CachePadded<Board>>,
    until: AtomicU64,
    /// The process that all this is about.
    process: AtomicU32,
    look_at: AtomicU64,
    not_before: AtomicU64,
    is_urgent: AtomicBool,
    must_give_back: AtomicBool,
    state: Lock<State>,
}

impl Lessee {
    /// With no `landlord`, whoever made it runs its steps.
    pub fn new(name: &str, terms: Terms, clock: &Clock, landlord: Option<Landlord>) -> Self {
        Self {
            key: format!("{KEY_PREFIX}{name}"),
            state: Lock::new(State::new(&terms, clock, landlord)),
            clock: clock.clone(),
            terms,
            gates: OnceLock::new(),
            boards: Default::default(),
            until: AtomicU64::default(),
            process: fork::generation().into(),
            look_at: AtomicU64::default(),
            not_before: AtomicU64::default(),
            is_urgent: AtomicBool::default(),
            must_give_back: AtomicBool::default(),
        }
    }

    pub fn start(self: &Arc<Self>, gates: Box<dyn Gates>) {
        self.gates.get_or_init(|| gates);
        self.hurry();
    }

    #[inline]
    fn board(&self, priority: Priority, resource: Resource) -> Option<&Board> {
        let index = RESOURCES.iter().position(|leased| *leased == resource)?;
        Some(&self.boards[priority as usize * RESOURCES.len() + index])
    }

    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.process.load(Acquire) != fork::generation()
    }

    /// `None` for what is not leased.
    #[inline]
    pub fn share(&self, priority: Priority, resource: Resource) -> Option<u32> {
        let board = self.board(priority, resource)?;
        // Acquire: a new lease is never seen with the share of an old one.
        let lasts = !self.is_inherited() && self.clock.is_before(self.until.load(Acquire));
        Some(if lasts { board.share.load(Relaxed) } else { 0 })
    }

    #[inline]
    pub fn took(&self, priority: Priority, resource: Resource, in_use: u32) {
        let Some(board) = self.board(priority, resource) else { return };
        board.taken.store(board.taken.load(Relaxed).saturating_add(1), Relaxed);
        if in_use > board.peak.load(Relaxed) {
            board.peak.store(in_use, Relaxed);
        }
    }

    pub fn want(self: &Arc<Self>, priority: Priority, resource: Resource) {
        let Some(board) = self.board(priority, resource) else { return };
        if self.is_inherited() {
            self.leave_parent();
        }
        board.refused.store(board.refused.load(Relaxed).saturating_add(1), Relaxed);
        if !board.is_exhausted.load(Relaxed) && !self.is_urgent.load(Relaxed) {
            self.hurry();
        }
    }

    pub fn answer_within(&self, priority: Priority, resource: Resource) -> Millis {
        let board = self.board(priority, resource);
        // Acquire: whoever is told not to wait also sees the share that came with that.
        board.filter(|board| !board.is_exhausted.load(Acquire)).map_or(0, |_| self.terms.patience)
    }

    /// A forked child is a new replica, with no share.
    #[cold]
    fn leave_parent(&self) {
        let mut state = self.state.lock();
        if self.is_inherited() {
            let landlord = state.landlord.as_ref().map(Landlord::for_child);
            // The parent's may be the last to hold a store, whose destructor is not ours to run.
            let new = State::new(&self.terms, &self.clock, landlord);
            std::mem::forget(std::mem::replace(&mut *state, new));
            self.publish(&state.tenant);
            self.is_urgent.store(false, Relaxed);
            self.must_give_back.store(false, Relaxed);
            self.process.store(fork::generation(), Release);
        }
    }

    /// Has the store read as soon as may be.
    fn hurry(self: &Arc<Self>) {
        self.is_urgent.store(true, SeqCst);
        let landlord = self.state.lock().landlord.clone();
        if landlord.is_some_and(|landlord| !landlord.call(self)) {
            // No thread could be started, so the next caller tries again.
            self.is_urgent.store(false, SeqCst);
        }
    }

    /// Starts to give back what is not in use.
    pub fn give_back(self: &Arc<Self>) {
        if !self.is_inherited() {
            self.must_give_back.store(true, SeqCst);
            self.hurry();
        }
    }

    pub fn is_giving_back(&self) -> bool {
        self.must_give_back.load(SeqCst)
    }

    /// When [`look`](Self::look) is next to be called.
    pub fn due_at(&self) -> Millis {
        let at = if self.is_urgent.load(SeqCst) { 0 } else { self.look_at.load(Relaxed) };
        at.max(self.not_before.load(Relaxed))
    }

    /// Whether its limits have been dropped.
    pub fn has_ended(&self) -> bool {
        let is_dropped = |gates: &dyn Gates| gates.gauge(Priority::Default, RESOURCES[3]).is_none();
        self.gates.get().is_some_and(|gates| is_dropped(&**gates))
    }

    fn gauges(&self) -> Each<Gauge> {
        std::array::from_fn(|gate| {
            let (priority, resource) = (gate / RESOURCES.len(), gate % RESOURCES.len());
            let gates = self.gates.get();
            let gauge = gates.and_then(|it| it.gauge(Priority::ALL[priority], RESOURCES[resource]));
            gauge.unwrap_or_default()
        })
    }

    fn observe(&self) -> bool {
        let gauges = self.gauges();
        let calls = self.boards.each_ref().map(|board| Calls {
            taken: board.taken.swap(0, Relaxed),
            refused: board.refused.swap(0, Relaxed),
            peak: board.peak.swap(0, Relaxed),
        });
        self.state.lock().tenant.observe(self.clock.now(), gauges, calls)
    }

    /// The first step of a turn. Says whether the store is to be read.
    pub fn look(&self) -> bool {
        let reads = self.observe() | self.is_urgent.load(SeqCst);
        self.look_at.store(self.state.lock().tenant.next_look(self.clock.now()), Relaxed);
        reads
    }

    /// Gives the record to write. With none, the turn is over.
    pub fn take_reading(&self, mut record: Record, at: ReadAt) -> Option<Record> {
        // Whoever has asked so far is part of this plan, and whoever asks later gets another.
        if self.is_urgent.swap(false, SeqCst) {
            self.observe();
        }
        let mut state = self.state.lock();
        state.is_giving_back = self.is_giving_back();
        if state.is_giving_back {
            state.tenant.forget_demand();
        }
        state.tenant.plan(self.clock.now(), &mut record, at);
        // Shares only fall here. Callers are turned away once those that rise have done so.
        self.publish_shares(&state.tenant);
        drop(state);
        // Either a caller sees the lower share, or this sees its slot in use.
        fence(SeqCst);
        let gauges = self.gauges();
        let draft = self.state.lock().tenant.draft(record, at, gauges);
        if draft.is_none() {
            self.end_turn(Tenant::settle);
        }
        draft
    }

    pub fn take_reply(&self, has_landed: bool, at: ReadAt) {
        if has_landed {
            return self.end_turn(|tenant, now| {
                tenant.confirm(at);
                tenant.settle(now);
            });
        }
        let (mut state, now) = (self.state.lock(), self.clock.now());
        state.conflicts += 1;
        state.tenant.retry();
        let longest = ((now - at.sent + 1) << state.conflicts.min(8)).min(demand::WINDOW);
        self.look_at.store(0, Relaxed);
        self.pause(&state, (longest as f64 * self.clock.random()) as Millis);
    }

    /// The store has failed. Says whether that is news.
    pub fn fail(&self) -> bool {
        let is_news = !self.state.lock().tenant.is_cut_off;
        self.is_urgent.store(false, SeqCst);
        self.end_turn(Tenant::fail);
        is_news
    }

    fn end_turn(&self, step: impl FnOnce(&mut Tenant, Millis)) {
        let (mut state, now) = (self.state.lock(), self.clock.now());
        step(&mut state.tenant, now);
        state.conflicts = 0;
        if std::mem::take(&mut state.is_giving_back) || state.tenant.is_cut_off {
            self.must_give_back.store(false, SeqCst);
        }
        self.publish(&state.tenant);
        self.look_at.store(state.tenant.next_look(now), Relaxed);
        self.pause(&state, TICK);
        drop(state);
        self.gates.get().inspect(|gates| gates.serve());
    }

    /// A test's manual clock may never move, and so sets no pace.
    fn pause(&self, state: &State, pause: Millis) {
        if state.landlord.is_none() || !self.clock.is_manual() {
            self.not_before.store(self.clock.now() + pause, Relaxed);
        }
    }

    fn publish(&self, tenant: &Tenant) {
        self.publish_shares(tenant);
        self.until.store(tenant.until, Release);
        for (board, (_, is_exhausted)) in self.boards.iter().zip(tenant.shares()) {
            board.is_exhausted.store(is_exhausted, Release);
        }
    }

    fn publish_shares(&self, tenant: &Tenant) {
        for (board, (share, _)) in self.boards.iter().zip(tenant.shares()) {
            board.share.store(share, Relaxed);
        }
    }
}

impl State {
    fn new(terms: &Terms, clock: &Clock, landlord: Option<Landlord>) -> Self {
        let mut terms = terms.clone();
        let id = match &landlord {
            Some(landlord) => landlord.sign(&mut terms.replica),
            None => (clock.random() * 1e15) as u64,
        };
        let tenant = Tenant::new(id, terms, clock.now());
        Self { tenant, landlord, conflicts: 0, is_giving_back: false }
    }
}
