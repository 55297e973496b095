//! The counts of limits that a machine's processes share: one mapped file for each name.
//!
//! 1. No step waits for another process, and any step may be a process's last.
//! 2. Each user of the file owns a row, from which an audit can tell what it holds. A forked child
//!    takes a row of its own.
//! 3. A row is wiped only by its new owner. An audit merely takes the dead's name off it.

mod layout;
mod status;
mod turns;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use self::layout::{GATES, LANES, Mapped, ROWS, WIPING, gate_of};
pub(super) use self::status::last_joined;
pub(in super::super) use self::status::list_limits;
use super::directory::Directory;
use super::holds::Hold;
use super::key::{FileId, Key};
use super::lives::{Descriptor, Lives};
use super::tallies::{self, Counter, Id};
use super::{open_or_create, with_room};
use crate::platform::{Clock, contain, fork, threads};
use crate::scope::host::{HostError, HostErrorKind};
use crate::storage::gate::{Backoff, Held, SLOT, UNLIMITED};
use crate::storage::host_gate::{HostGate, Lane};
use crate::storage::tally::{HostCounts, HostReadings};
use crate::vocabulary::{Millis, Priority, Resource};

/// The least time between two audits on a machine, each of which asks the kernel about every holder.
const AUDIT_EVERY: Millis = 20;

/// One `Limits`' part in the file.
pub(crate) struct HostLimits {
    mapped: Mapped,
    /// The process that took the row in the high half, and the row in the low half.
    row: AtomicU64,
    /// What the row's `ceilings` should say, for a forked child's.
    ceilings: [AtomicU64; GATES / 2],
    has_complained: AtomicBool,
    descriptor: Descriptor,
    overflows: Option<Counter>,
    path: PathBuf,
    /// Declared last, so that the file is unmapped before the hold ends.
    _hold: Hold,
}

impl HostLimits {
    /// Joins the limits, after making them and the directory if need be.
    pub fn open(directory: &Path, name: &str) -> Result<Self, HostError> {
        let (store, key) = (Directory::open_or_create(directory)?, Key::of(name));
        with_room(&store, key, || Self::join(&store, directory, name))
    }

    fn join(store: &Directory, directory: &Path, name: &str) -> Result<Self, HostError> {
        let id = FileId::Limits(Key::of(name));
        let file_name = id.name();
        let open = || Descriptor::open(store, &file_name);
        let (descriptor, _hold) = open_or_create(store, id, || layout::encode(name), open)?;
        let checked = descriptor.with(|Lives { file, .. }| -> Result<_, HostErrorKind> {
            if layout::read_name(file, id.key())?.is_none() {
                layout::write_name(file, name)?;
            }
            Ok((Mapped::new(file)?, file.metadata()?))
        });
        let (mapped, metadata) = checked.map_err(|fault| store.error(&file_name, fault))?;
        let limits = Self {
            mapped,
            row: u64::MAX.into(),
            ceilings: std::array::from_fn(|_| UNLIMITED.into()),
            has_complained: false.into(),
            descriptor,
            overflows: tallies::counter(store, Id::of(id, &metadata)),
            path: directory.join(file_name),
            _hold,
        };
        limits.take_row()?;
        Ok(limits)
    }

    #[cold]
    pub fn count_overflow(&self, priority: Priority, resource: Resource) {
        self.overflows.iter().for_each(|it| it.add(HostCounts::overflow_cell(priority, resource)));
    }

    /// The refusals of all processes.
    pub fn overflows(&self, readings: &mut HostReadings) -> Option<HostCounts> {
        self.overflows.as_ref()?.read(readings)
    }

    /// `None` in a forked child that has not taken one yet.
    #[inline(always)]
    fn own_row(&self) -> Option<usize> {
        // Acquire: pairs with `take_row`.
        let row = self.row.load(Ordering::Acquire);
        ((row >> 32) as u32 == fork::generation()).then_some(row as u32 as usize)
    }

    /// Whether a forked child has its row now. While it can have none, it gets no slot.
    pub fn leave_parent(&self) -> bool {
        let Err(error) = self.take_row() else { return true };
        if !self.has_complained.swap(true, Ordering::Relaxed) {
            contain(|| log::error!(target: "tripword", "this process gets no slots: {error}"));
        }
        false
    }

    fn take_row(&self) -> Result<(), HostError> {
        let taken = self.descriptor.with(|lives| -> Result<(), HostErrorKind> {
            if self.own_row().is_some() {
                return Ok(());
            }
            self.vacate_the_dead(lives, self.mapped.owned());
            let owner = lives.begin()?;
            let row = self.occupy(lives, owner).inspect_err(|_| lives.end(owner))?;
            self.row.store(u64::from(fork::generation()) << 32 | row as u64, Ordering::Release);
            self.show_ceilings();
            self.recount(row);
            Ok(())
        });
        taken.map_err(|fault| HostError::new(&self.path, fault))
    }

    fn occupy(&self, lives: &Lives, owner: u64) -> Result<usize, HostErrorKind> {
        let head = self.mapped.head();
        let is_won = |&row: &usize| {
            head.rows_used.fetch_max(row as u64 + 1, Ordering::AcqRel);
            let wiping = owner | WIPING;
            head.owners[row]
                .compare_exchange(0, wiping, Ordering::AcqRel, Ordering::Relaxed)
                .is_ok()
        };
        let row = (0..ROWS).find(is_won).ok_or(HostErrorKind::TooManyUsers(ROWS))?;
        layout::wipe_row(&lives.file, row)?;
        self.mapped.row(row).pid.store(std::process::id(), Ordering::Relaxed);
        head.owners[row].store(owner, Ordering::Release);
        Ok(row)
    }

    fn vacate_the_dead(&self, lives: &Lives, rows: impl Iterator<Item = (usize, u64)>) {
        for (row, owner) in rows.filter(|(_, owner)| lives.has_ended(owner & !WIPING)) {
            let owners = &self.mapped.head().owners;
            let _ = owners[row].compare_exchange(owner, 0, Ordering::AcqRel, Ordering::Relaxed);
        }
    }

    /// The caller is inside [`Descriptor::with`], and so alone in using its row as a signature.
    fn recount(&self, row: usize) {
        for gate in (0..GATES).filter(|&gate| self.gate(gate).load().held().0 != 0) {
            let living =
                || self.mapped.rows().fold(0, |sum, (_, row)| row.holds(gate).wrapping_add(sum));
            self.gate(gate).recount(row as u64 + 1, living);
        }
    }

    /// Takes back the slots of dead processes, unless somebody has just done so.
    #[inline]
    fn audit_if_due(&self) -> bool {
        let (now, audited_at) = (Clock::default().recent().now, &self.mapped.head().audited_at);
        let last = audited_at.load(Ordering::Relaxed);
        // The last may have been in another boot.
        now.abs_diff(last) >= AUDIT_EVERY
            && self.own_row().is_some_and(|row| {
                let won =
                    audited_at.compare_exchange(last, now, Ordering::Relaxed, Ordering::Relaxed);
                won.inspect(|_| self.audit(row)).is_ok()
            })
    }

    #[cold]
    fn audit(&self, row: usize) {
        self.descriptor.with(|lives| {
            let holds_any = |&(row, owner): &(usize, u64)| {
                owner & WIPING == 0 && (0..GATES).any(|gate| self.mapped.row(row).holds(gate) != 0)
            };
            self.vacate_the_dead(lives, self.mapped.owned().filter(holds_any));
            self.recount(row);
        });
    }

    #[inline(always)]
    fn gate(&self, gate: usize) -> &HostGate {
        &self.mapped.head().gates[gate].0
    }

    /// Runs `work` on this thread's lane, and says whether that is its own.
    #[inline(always)]
    fn in_lane<T>(&self, row: usize, gate: usize, work: impl FnOnce(&Lane, bool) -> T) -> T {
        let index = threads::own_index();
        work(&self.mapped.row(row).lanes[index.min(LANES - 1)][gate], index < LANES - 1)
    }

    /// What all processes hold, the dead among them until the next audit.
    #[inline]
    pub fn held(&self, priority: Priority, resource: Resource) -> Held {
        self.gate(gate_of(priority, resource)).load().held()
    }

    /// What the living hold.
    pub fn audited(&self, priority: Priority, resource: Resource) -> Held {
        self.audit_if_due();
        self.held(priority, resource)
    }

    /// One try for one slot, if nothing but the ceiling has a say. Gives the slots in use then.
    #[inline(always)]
    pub fn take_free(&self, priority: Priority, resource: Resource, ceiling: u64) -> Option<u64> {
        let (row, index) = (self.own_row()?, gate_of(priority, resource));
        let (gate, seen) = (self.gate(index), self.gate(index).load());
        let is_free = !seen.is_queued() && !seen.is_signed() && seen.slots() < ceiling;
        (is_free && self.in_lane(row, index, |lane, own| gate.take(seen, SLOT, lane, own)))
            .then(|| seen.slots() + 1)
    }

    /// Takes `amount` for a newcomer, or for the caller in line who has this `turn`. `lacking` is
    /// told what is held, and how many slots are due to those who wait ahead. Gives what is held
    /// then. Lock-free, and with no system call, unless a refusal finds that an audit is due.
    #[inline(always)]
    pub fn take(
        &self,
        (priority, resource): (Priority, Resource),
        amount: u64,
        turn: Option<u64>,
        lacking: impl Fn(Held, u64) -> Option<Resource>,
    ) -> Result<Held, Resource> {
        let (row, index) = (self.own_row().ok_or(resource)?, gate_of(priority, resource));
        let (gate, mut backoff, mut may_audit) = (self.gate(index), Backoff::new(), true);
        loop {
            let seen = gate.load();
            let ahead = if seen.is_queued() { self.ahead(row, index, turn) } else { 0 };
            let too_many = seen.overflows_with(amount).then_some(Resource::Retry);
            if let Some(resource) = lacking(seen.held(), ahead).or(too_many) {
                if std::mem::take(&mut may_audit) && self.audit_if_due() {
                    continue;
                }
                return Err(resource);
            }
            // A recount is given a moment, but it may have been stopped.
            if (!seen.is_signed() || backoff.has_lasted())
                && self.in_lane(row, index, |lane, own| gate.take(seen, amount, lane, own))
            {
                return Ok(Held(seen.held().0 + amount));
            }
            backoff.spin();
        }
    }

    /// Whether somebody may be waiting for it. Wait-free.
    #[inline(always)]
    pub fn give_back(&self, priority: Priority, resource: Resource, amount: u64) -> bool {
        let gate = gate_of(priority, resource);
        self.own_row().is_some_and(|row| {
            self.in_lane(row, gate, |lane, own| self.gate(gate).give_back(amount, lane, own))
                .is_queued()
        })
    }

    /// Tells operators this process's ceiling on requests or connections.
    pub fn note_ceiling(&self, priority: Priority, resource: Resource, ceiling: u64) {
        self.ceilings[gate_of(priority, resource) / 2].store(ceiling, Ordering::Relaxed);
        self.show_ceilings();
    }

    fn show_ceilings(&self) {
        let Some(row) = self.own_row() else { return };
        for (shown, ceiling) in self.mapped.row(row).ceilings.iter().zip(&self.ceilings) {
            shown.store(ceiling.load(Ordering::Relaxed) as u32, Ordering::Relaxed);
        }
    }
}

impl Drop for HostLimits {
    fn drop(&mut self) {
        if let Some(row) = self.own_row() {
            let owner = self.mapped.head().owners[row].swap(0, Ordering::AcqRel);
            self.descriptor.with(|lives| lives.end(owner));
        }
    }
}
