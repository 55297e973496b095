//! Memory for large results.

use std::mem::MaybeUninit;

/// Asks for huge pages under a buffer that is about to be filled. Faulting in megabytes by the
/// small page takes longer than writing them.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub(crate) fn prepare_to_fill(buffer: &mut [MaybeUninit<u8>]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let before = buffer.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let bytes = buffer.len().saturating_sub(before) / HUGE_PAGE * HUGE_PAGE;
        if bytes > 0 {
            // SAFETY: the range lies in the buffer, and this advice changes no byte of it.
            unsafe {
                libc::madvise(buffer[before..].as_mut_ptr().cast(), bytes, libc::MADV_HUGEPAGE)
            };
        }
    }
}
