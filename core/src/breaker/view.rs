//! Where the fast entries find what they read and write, for the C header's inline copy of them.

use std::mem::offset_of;

use super::Core;
use super::fast::{SAY_IN_ADMISSION, SAY_IN_SUCCESS};
use crate::platform::threads;
use crate::storage::tally::{Tallies, Tally, ThreadTallies};
use crate::storage::word::Word;

/// Raise it with any change to these numbers, or to what the fast entries do with them.
const REVISION: usize = 1;

// A header with another view reads three words at its own offsets before it knows that.
const _: () = assert!(size_of::<Core>() >= 128);

impl Core {
    /// Offsets in bytes, counts and masks, in the order of the header's `TRIPWORD_VIEW`.
    pub const VIEW: [usize; 17] = {
        let (tallies, table) = (offset_of!(Self, tallies), Tallies::LAYOUT);
        [
            REVISION,
            offset_of!(Self, word),
            offset_of!(Self, mode),
            offset_of!(Self, stall),
            Word::TAG_MASK as usize,
            Word::EPOCH_MASK as usize,
            SAY_IN_ADMISSION as usize,
            SAY_IN_SUCCESS as usize,
            tallies + table.near_at,
            table.near_stride,
            table.near,
            tallies + table.direct_at,
            table.direct,
            tallies + table.below_at,
            table.width,
            ThreadTallies::offset_of(Tally::Admitted),
            ThreadTallies::offset_of(Tally::Successes),
        ]
    };

    /// Where this thread's index is kept, for as long as the thread lives. It reads `usize::MAX`
    /// before the thread's first count, and once the thread has begun to end.
    pub fn thread_index() -> *const usize {
        threads::index_address()
    }
}
