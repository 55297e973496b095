//! An allocator that counts.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

/// What one thread has done to the heap.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub allocations: usize,
    /// Allocated, less freed.
    pub bytes: isize,
}

/// Bytes in use, over all threads.
pub static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

thread_local! {
    pub static USAGE: Cell<Usage> = const { Cell::new(Usage { allocations: 0, bytes: 0 }) };
}

fn note(allocations: usize, bytes: isize) {
    LIVE_BYTES.fetch_add(bytes, Ordering::Relaxed);
    let so_far = USAGE.get();
    USAGE.set(Usage { allocations: so_far.allocations + allocations, bytes: so_far.bytes + bytes });
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work, and `note` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(1, layout.size().cast_signed());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note(0, -layout.size().cast_signed());
        // SAFETY: the caller's promises are passed on, and the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
