//! Hazard pointers: a thread says which breaker it is reading, and that one is not freed.
//!
//! A reader writes the address and then reads its slot again. A remover empties the slot and then
//! reads the addresses. Both fence in between, so one sees the other. A thread that stops for
//! good, as all but one do in a forked child, keeps one breaker from being freed and no more.

use std::hint::cold_path;
use std::iter::successors;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::breaker::{Breaker, Core};
use crate::platform::barrier;
use crate::platform::sync::{AtomicUsize, Ordering, fence};
use crate::platform::threads::PerThread;

/// In a slot or a hazard: no breaker.
pub(super) const NONE: usize = 0;

pub(super) fn address_of(breaker: &Breaker) -> usize {
    Arc::as_ptr(breaker.raw()).expose_provenance()
}

#[derive(Default)]
struct Hazard {
    address: AtomicUsize,
    /// For a read within a read, as by a logger that a scrape calls.
    inner: OnceBox<Hazard>,
}

impl Hazard {
    #[inline(always)]
    fn is_unused(&self) -> bool {
        self.address.load(Ordering::Relaxed) == NONE
    }

    fn first_unused(&self) -> &Self {
        if self.is_unused() { self } else { self.inner.get_or_init(Box::default).first_unused() }
    }
}

/// One thread's turn at reading, one breaker after another.
pub(super) struct Reader<'a> {
    hazard: &'a Hazard,
    latest: Option<ManuallyDrop<Breaker>>,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    fn new(hazard: &'a Hazard) -> Self {
        Self { hazard, latest: None }
    }

    /// The breaker in `slot`, unless there is none or it is being removed. Wait-free.
    ///
    /// Safety: each breaker that the slot has held lives until it has left the slot and
    /// [`Hazards::take_unread`] has then given it up.
    #[inline(always)]
    pub unsafe fn read(&mut self, slot: &AtomicUsize) -> Option<&Breaker> {
        let address = slot.load(Ordering::Relaxed);
        // Release, here and in `drop`: the last breaker is read before it is freed.
        self.hazard.address.store(address, Ordering::Release);
        barrier::fence_on_demand();
        if !barrier::is_available() {
            cold_path();
            fence(Ordering::SeqCst);
        }
        if address == NONE || slot.load(Ordering::Acquire) != address {
            return None;
        }
        // SAFETY: it was in the slot after the hazard was set, so it lives. No count is given up.
        let core = unsafe { Arc::from_raw(std::ptr::with_exposed_provenance::<Core>(address)) };
        Some(self.latest.insert(ManuallyDrop::new(core.into())))
    }
}

impl Drop for Reader<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.hazard.address.store(NONE, Ordering::Release);
    }
}

pub(super) struct Hazards(PerThread<Hazard>);

impl Hazards {
    pub fn new() -> Self {
        barrier::prepare();
        Self(PerThread::default())
    }

    /// `None` for a thread's first read, and for a read within a read.
    #[inline(always)]
    pub fn reader(&self) -> Option<Reader<'_>> {
        self.0.mine().filter(|hazard| hazard.is_unused()).map(Reader::new)
    }

    /// Lock-free, on any thread.
    #[cold]
    pub fn with_reader<R>(&self, work: impl FnOnce(Reader<'_>) -> R) -> R {
        self.0.with(|hazard| work(Reader::new(hazard.first_unused())))
    }

    /// Takes those of `removed`, which are in no slot, that no thread is reading.
    pub fn take_unread(&self, removed: &mut Vec<Breaker>) -> Vec<Breaker> {
        fence(Ordering::SeqCst);
        if barrier::is_available() && !barrier::fence_all() {
            // Readers fence for themselves from now on. These wait for the next batch.
            return Vec::new();
        }
        let in_use = self.0.fold(Vec::new(), &|mut all, first| {
            let hazards = successors(Some(first), |hazard| hazard.inner.get());
            let addresses = hazards.map(|hazard| hazard.address.load(Ordering::Acquire));
            all.extend(addresses.filter(|address| *address != NONE));
            all
        });
        removed.extract_if(.., |breaker| !in_use.contains(&address_of(breaker))).collect()
    }
}
