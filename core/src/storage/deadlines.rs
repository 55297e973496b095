//! The deadlines of calls in flight, so that one which hangs can be counted while it does.
//! Lock-free.
//!
//! A call owns its row from `enter` to `leave`. Anyone may turn a deadline that has passed into
//! `COUNTED`, and so exactly one thread counts each call.

use crate::platform::sync::{AtomicU64, OnceBox, Ordering};
use crate::platform::{Clock, fork};
use crate::vocabulary::Millis;

const FREE: Millis = 0;
const COUNTED: Millis = Millis::MAX;
/// The deadline of a stream whose reader has not asked for an item.
pub(crate) const NO_DEADLINE: Millis = Millis::MAX - 1;

/// Each level is twice the last, and is made when a call finds its row in each earlier one taken.
const LEVELS: usize = 9;
const FIRST_LEVEL: usize = 8;
/// The bits of a row's number.
pub(crate) const ROW_BITS: u32 = 12;

#[derive(Default)]
#[repr(align(64))]
struct Row {
    deadline: AtomicU64,
    call: [AtomicU64; 2],
    /// A forked child has its parent's rows, but not their threads.
    generation: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Deadlines {
    /// No deadline is earlier, but for one that a scan has just raced.
    next_scan: AtomicU64,
    levels: [OnceBox<Vec<Row>>; LEVELS],
}

thread_local!(static ANCHOR: u8 = const { 0 });

impl Deadlines {
    /// Notes a call, and gives its row's number, which is never zero. Thousands of calls may find
    /// no row; the rest are then evidence enough.
    pub fn enter(&self, call: [u64; 2], deadline: Millis) -> Option<u32> {
        fork::watch();
        // A thread's first try is always the same row, so that it keeps the cache line.
        let mut place =
            fastrand::Rng::with_seed(ANCHOR.with(std::ptr::from_ref).addr() as u64).usize(..);
        for (level, rows) in self.levels.iter().enumerate() {
            let size = FIRST_LEVEL << level;
            let rows = rows.get_or_init(|| Box::new((0..size).map(|_| Row::default()).collect()));
            let row = &rows[place % size];
            // Acquire: the row's last owner has left it.
            if row
                .deadline
                .compare_exchange(FREE, NO_DEADLINE, Ordering::Acquire, Ordering::Relaxed)
                .is_ok()
            {
                row.call
                    .iter()
                    .zip(call)
                    .for_each(|(half, bits)| half.store(bits, Ordering::Relaxed));
                row.generation.store(fork::generation().into(), Ordering::Relaxed);
                // Release: whoever sees the deadline sees whose it is.
                row.deadline.store(deadline, Ordering::Release);
                self.scan_by(deadline);
                return Some((size + place % size) as u32);
            }
            place = fastrand::usize(..);
        }
        None
    }

    fn row(&self, number: u32) -> Option<&Row> {
        let level = (number as usize / FIRST_LEVEL).checked_ilog2()? as usize;
        self.levels.get(level)?.get()?.get(number as usize - (FIRST_LEVEL << level))
    }

    fn scan_by(&self, deadline: Millis) {
        let sooner = |next| (deadline < next).then_some(deadline);
        let _ = self.next_scan.fetch_update(Ordering::Relaxed, Ordering::Relaxed, sooner);
    }

    /// Gives the call another deadline, unless it has been counted.
    pub fn reset(&self, number: u32, deadline: Millis) {
        if let Some(row) = self.row(number) {
            let unless_counted = |old| (old != COUNTED).then_some(deadline);
            let _ = row.deadline.fetch_update(Ordering::Release, Ordering::Relaxed, unless_counted);
            self.scan_by(deadline);
        }
    }

    /// Frees the row, and says whether its call has been counted already.
    pub fn leave(&self, number: u32) -> bool {
        self.row(number).is_some_and(|row| row.deadline.swap(FREE, Ordering::Release) == COUNTED)
    }

    /// Passes each call that is overdue to `count`, once. No later call's deadline is before `horizon`.
    #[inline]
    pub fn collect(&self, clock: &Clock, horizon: Millis, mut count: impl FnMut([u64; 2])) {
        if clock.is_before(self.next_scan.load(Ordering::Relaxed)) {
            return;
        }
        self.next_scan.store(horizon, Ordering::Relaxed);
        let now = clock.now();
        for row in self.levels.iter().filter_map(OnceBox::get).flatten() {
            let deadline = row.deadline.load(Ordering::Acquire);
            let call = row.call.each_ref().map(|half| half.load(Ordering::Relaxed));
            if deadline == FREE
                || row.generation.load(Ordering::Relaxed) != u64::from(fork::generation())
            {
                continue;
            }
            if deadline > now {
                self.scan_by(deadline);
            } else if row
                .deadline
                .compare_exchange(deadline, COUNTED, Ordering::AcqRel, Ordering::Relaxed)
                .is_ok()
            {
                count(call);
            }
        }
    }
}
