//! Every synchronisation type that the models must see, from std or from loom.

#[cfg(loom)]
mod model;
#[cfg(loom)]
mod model_atomic;
#[cfg(not(loom))]
mod swap;

#[cfg(loom)]
pub(crate) use {
    loom::sync::atomic::{Ordering, fence},
    model::{OnceBox, Swap},
    model_atomic::{AtomicU8, AtomicU64, AtomicUsize},
};
#[cfg(not(loom))]
pub(crate) use {
    once_cell::race::OnceBox,
    std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering, fence},
    swap::Swap,
};
