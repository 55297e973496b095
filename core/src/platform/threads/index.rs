//! A small number for each live thread, taken and given back without a lock.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use once_cell::race::OnceBox;

/// The index of a thread that has none: no table has an entry for it.
const NONE: usize = usize::MAX;

/// 64 indices, a set bit for each that is taken.
#[derive(Default)]
struct Row {
    taken: AtomicU64,
    next: OnceBox<Row>,
}

static FIRST_ROW: Row = Row { taken: AtomicU64::new(0), next: OnceBox::new() };

struct TakenIndex {
    row: &'static Row,
    index: usize,
}

impl TakenIndex {
    /// Takes the lowest free index, so that tables stay as small as the most threads ever alive.
    fn new() -> Self {
        let (mut row, mut first) = (&FIRST_ROW, 0);
        loop {
            let take_lowest = |taken: u64| taken.checked_add(1).map(|next| taken | next);
            // Acquire: the last holder's plain writes to its entries come before ours.
            match row.taken.fetch_update(Ordering::Acquire, Ordering::Relaxed, take_lowest) {
                Ok(taken) => return Self { row, index: first + taken.trailing_ones() as usize },
                Err(_) => (row, first) = (row.next.get_or_init(Box::default), first + 64),
            }
        }
    }
}

impl Drop for TakenIndex {
    fn drop(&mut self) {
        INDEX.set(NONE);
        self.row.taken.fetch_and(!(1 << (self.index % 64)), Ordering::Release);
    }
}

thread_local! {
    // Apart from `TAKEN`, because a value with no destructor is read in one instruction.
    static INDEX: Cell<usize> = const { Cell::new(NONE) };
    static TAKEN: TakenIndex = TakenIndex::new();
}

/// This thread's index, if [`with`] has given it one.
#[inline]
pub(super) fn current() -> usize {
    INDEX.get()
}

/// Where [`current`] reads it.
pub(crate) fn address() -> *const usize {
    INDEX.with(Cell::as_ptr)
}

/// Runs `work` on an index that no other thread has meanwhile.
pub(super) fn with<R>(work: impl FnOnce(usize) -> R) -> R {
    match TAKEN.try_with(|taken| taken.index) {
        Ok(index) => {
            INDEX.set(index);
            work(index)
        }
        // The thread is ending and has given up its own, so it borrows one.
        Err(_) => work(TakenIndex::new().index),
    }
}
