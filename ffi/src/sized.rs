//! The caller's own structs, which have the size that its header gave them.
//!
//! A struct grows only at its end, and an input's new field means nothing when it is zero. So the
//! library and a program share a prefix, whichever header each was built with.

use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;

use crate::boundary::given;
use crate::status::Result;

/// A struct to fill in, or null.
#[repr(C)]
pub(crate) struct Output<T> {
    pointer: *mut T,
    size: usize,
}

impl<T> Output<T> {
    /// Safety: `pointer` is null, or is aligned and has `size` writable bytes while this lives.
    #[inline(always)]
    pub unsafe fn new(pointer: *mut T, size: usize) -> Self {
        Self { pointer, size }
    }

    /// The output called `name`, unless it is null.
    pub fn required(self, name: &str) -> Result<Self> {
        given((!self.pointer.is_null()).then_some(self), name)
    }

    /// Whether the caller's header has this library's `T`.
    #[inline(always)]
    fn has_own_size(&self) -> bool {
        self.size == size_of::<T>()
    }

    /// Writes as much of the value as fits, and zeroes any room that is left.
    #[inline(always)]
    pub fn fill(self, value: impl FnOnce() -> T) {
        if self.pointer.is_null() {
            return;
        }
        if self.has_own_size() {
            // SAFETY: the promise made to `new`.
            unsafe { self.pointer.write(value()) }
        } else {
            self.fill_other_size(value());
        }
    }

    #[cold]
    #[inline(never)]
    fn fill_other_size(self, value: T) {
        let (to, shared) = (self.pointer.cast::<u8>(), self.size.min(size_of::<T>()));
        // SAFETY: both have `shared` bytes, and the caller's has `size`.
        unsafe {
            to.write_bytes(0, self.size);
            copy_nonoverlapping((&raw const value).cast(), to, shared);
        }
    }
}

/// A struct to read, or null.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Input<T> {
    pointer: *const T,
    size: usize,
}

impl<T: Copy> Input<T> {
    /// Safety: `pointer` is null, or is aligned and has the first `size` bytes of a valid `T` while
    /// this lives. Zero is valid for each of `T`'s fields.
    #[inline(always)]
    pub unsafe fn new(pointer: *const T, size: usize) -> Self {
        Self { pointer, size }
    }

    /// The caller's fields, and zero for those that it lacks.
    #[inline(always)]
    pub fn read(self) -> Option<T> {
        if self.pointer.is_null() {
            None
        } else if self.size >= size_of::<T>() {
            // SAFETY: the promise made to `new`.
            Some(unsafe { self.pointer.read() })
        } else {
            Some(self.read_shorter())
        }
    }

    #[cold]
    #[inline(never)]
    fn read_shorter(self) -> T {
        let mut value = MaybeUninit::<T>::zeroed();
        // Never half of a pointer.
        let whole_fields = self.size - self.size % align_of::<T>();
        // SAFETY: both have that many bytes, and each field is the caller's or zero.
        unsafe {
            copy_nonoverlapping(self.pointer.cast::<u8>(), value.as_mut_ptr().cast(), whole_fields);
            value.assume_init()
        }
    }
}
