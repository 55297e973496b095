//! Waiting across processes. Each keeps its own line, and shows the others who is first in it.
//!
//! A free slot is due to the process whose first caller has waited longest. Nothing is handed
//! over: that process is woken and takes it, so one that is dead or stopped can lose no slot.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::HostLimits;
use super::layout::{Row, Want, gate_of};
use crate::platform::Clock;
use crate::vocabulary::{Millis, Priority, Resource};

/// A waiting process that has said nothing for this long is passed over, until it speaks again.
const SILENT_AFTER: Millis = 30;

impl HostLimits {
    /// How often a process with callers in line must [`announce`](Self::announce) them.
    pub const BEAT: Duration = Duration::from_millis(10);

    /// A caller's place in the machine's order of arrival. Never zero.
    pub fn draw_turn(&self) -> u64 {
        self.mapped.head().turns.fetch_add(1, Ordering::Relaxed).wrapping_add(1).max(1)
    }

    /// The processes that wait at `gate`, each with its turn and its row's number.
    fn waiting(&self, gate: usize) -> impl Iterator<Item = (u64, usize, &Row, &Want)> {
        let now = Clock::default().now();
        self.mapped.rows().filter_map(move |(number, row)| {
            let want = &row.wants[gate / 2];
            // Acquire: pairs with `announce`, which wrote the rest before.
            let turn = want.turn.load(Ordering::Acquire);
            (turn != 0 && now.abs_diff(row.heard_at.load(Ordering::Relaxed)) <= SILENT_AFTER)
                .then_some((turn, number, row, want))
        })
    }

    /// The slots that are due to others before the caller with this `turn`, or before a newcomer.
    #[cold]
    pub(super) fn ahead(&self, own_row: usize, gate: usize, turn: Option<u64>) -> u64 {
        let due = |(theirs, row, _, want): (u64, usize, &Row, &Want)| match turn {
            Some(turn) => u64::from(row != own_row && theirs < turn),
            None => want.callers.load(Ordering::Relaxed),
        };
        self.waiting(gate).map(due).fold(0, u64::saturating_add)
    }

    /// Shows the turn of this process's `first` in line, and wakes those to whom a slot is due.
    pub fn announce(
        &self,
        (priority, resource): (Priority, Resource),
        first: Option<u64>,
        callers: u64,
        ceiling: u64,
    ) {
        let Some(row) = self.own_row().map(|row| self.mapped.row(row)) else { return };
        let index = gate_of(priority, resource);
        let (gate, want) = (self.gate(index), &row.wants[index / 2]);
        if first.is_some() {
            row.heard_at.store(Clock::default().now(), Ordering::Relaxed);
            want.callers.store(callers, Ordering::Relaxed);
            want.ceiling.store(ceiling, Ordering::Relaxed);
        }
        want.turn.store(first.unwrap_or(0), Ordering::Release);
        if first.is_none() && !gate.load().is_queued() {
            return;
        }
        if self.waiting(index).next().is_none() {
            gate.flag_queued(false);
            // Somebody may have come between the look and the clearing.
            if self.waiting(index).next().is_none() {
                return;
            }
        }
        let in_use = gate.flag_queued(true).slots();
        let mut waiting: Vec<_> = self.waiting(index).collect();
        waiting.sort_unstable_by_key(|&(turn, ..)| turn);
        for (ahead, (_, _, row, want)) in (0..).zip(waiting) {
            if in_use + ahead < want.ceiling.load(Ordering::Relaxed) {
                row.bell.fetch_add(1, Ordering::Release);
                wake(&row.bell);
            }
        }
    }

    /// Runs `serve`, and then sleeps for a [`BEAT`](Self::BEAT), or until a slot is due to this
    /// process. Gives whether it has callers in line.
    pub fn serve_and_sleep(&self, serve: impl FnOnce()) -> bool {
        let Some(row) = self.own_row().map(|row| self.mapped.row(row)) else { return false };
        let rung = row.bell.load(Ordering::Acquire);
        serve();
        sleep(&row.bell, rung, Self::BEAT);
        self.has_callers_in_line()
    }

    pub fn has_callers_in_line(&self) -> bool {
        let waits = |want: &Want| want.turn.load(Ordering::Relaxed) != 0;
        self.own_row().is_some_and(|row| self.mapped.row(row).wants.iter().any(waits))
    }
}

#[cfg(target_os = "linux")]
fn wake(bell: &AtomicU32) {
    // SAFETY: the address is valid, and the kernel only uses it as a name.
    unsafe { libc::syscall(libc::SYS_futex, bell.as_ptr(), libc::FUTEX_WAKE, 1) };
}

#[cfg(target_os = "linux")]
fn sleep(bell: &AtomicU32, rung: u32, at_most: Duration) {
    // SAFETY: it is a struct of integers.
    let mut timeout: libc::timespec = unsafe { std::mem::zeroed() };
    timeout.tv_nsec = at_most.subsec_nanos() as _;
    // SAFETY: both addresses are valid for the call, and are only read.
    unsafe { libc::syscall(libc::SYS_futex, bell.as_ptr(), libc::FUTEX_WAIT, rung, &timeout) };
}

/// macOS before 14.4 has no public way to wait on shared memory, so the sleeper looks for itself.
#[cfg(not(target_os = "linux"))]
fn wake(_: &AtomicU32) {}

#[cfg(not(target_os = "linux"))]
fn sleep(bell: &AtomicU32, rung: u32, at_most: Duration) {
    for _ in (0..at_most.as_millis()).take_while(|_| bell.load(Ordering::Relaxed) == rung) {
        std::thread::sleep(Duration::from_millis(1));
    }
}
