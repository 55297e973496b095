//! What the header's inline path asks of the library.

use tripword::raw::Core;

/// For this header's inline functions: the numbers of this library's view. The first is a version.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_view_numbers() -> *const usize {
    const { &Core::VIEW }.as_ptr()
}

/// For this header's inline functions: where the library keeps the calling thread's index.
#[unsafe(no_mangle)]
pub extern "C" fn tripword_view_thread() -> *const usize {
    Core::thread_index()
}
