//! Makes `fork` safe: a child can tell itself from its parent, and inherits no held lock.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use once_cell::race::OnceRef;

static GENERATION: AtomicU32 = AtomicU32::new(0);
static COUNT: AtomicU32 = AtomicU32::new(0);
static FORKER: AtomicUsize = AtomicUsize::new(0);

/// The threads that hold forks off, plus `FORKING` for each fork under way.
static GATE: AtomicUsize = AtomicUsize::new(0);
const FORKING: usize = 1 << (usize::BITS - 12);

thread_local! {
    /// This thread's holds. Only the outermost counts at the gate, so nested ones cannot deadlock.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// Changes in the child of each fork that follows the first [`watch`].
#[inline]
pub(crate) fn generation() -> u32 {
    // Relaxed: it changes only in a new child, which has one thread.
    GENERATION.load(Ordering::Relaxed)
}

/// Changes on both sides of each fork. It holds still under a [`HoldOff`].
#[cfg(feature = "host")]
pub(crate) fn count() -> u32 {
    COUNT.load(Ordering::Relaxed)
}

/// Tells live threads apart. The thread that forks has the same in the child.
#[inline]
pub(crate) fn this_thread() -> usize {
    DEPTH.with(|depth| std::ptr::from_ref(depth).addr())
}

/// In a child, the one thread that came with it.
pub(crate) fn forker() -> usize {
    FORKER.load(Ordering::Relaxed)
}

/// Installs the fork handlers. Racing first callers may each do so, which is harmless.
#[inline]
pub(crate) fn watch() {
    #[cfg(unix)]
    handlers::install();
}

/// What a layer above does at each fork.
#[cfg_attr(not(unix), expect(dead_code))]
pub(crate) struct Hooks {
    /// Runs while other threads can still take locks.
    pub before: fn(),
    /// May take a lock, but must not allocate.
    pub in_child: fn(),
}

/// One for host scope and one for fleet scope.
static HOOKS: [OnceRef<'static, Hooks>; 2] = [const { OnceRef::new() }; 2];

impl Hooks {
    /// Unlike `pthread_atfork`, which may wait for a fork, it can be called under a [`HoldOff`].
    #[cfg_attr(not(any(feature = "host", feature = "fleet")), expect(dead_code))]
    pub fn install(&'static self) {
        watch();
        let has_room = HOOKS.iter().any(|it| std::ptr::eq(it.get_or_init(|| self), self));
        debug_assert!(has_room);
    }
}

/// While it lives, a fork by another thread waits.
pub(crate) struct HoldOff(PhantomData<*const ()>);

impl HoldOff {
    #[inline]
    pub fn new() -> Self {
        watch();
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            let enter = |gate| (gate < FORKING).then_some(gate + 1);
            while GATE.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_err() {
                std::thread::yield_now();
            }
        }
        Self(PhantomData)
    }
}

impl Drop for HoldOff {
    #[inline]
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            GATE.fetch_sub(1, Ordering::Release);
        }
    }
}

#[cfg(unix)]
mod handlers {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::{COUNT, DEPTH, FORKER, FORKING, GATE, GENERATION, HOOKS, this_thread};

    #[inline]
    pub fn install() {
        static INSTALLED: AtomicBool = AtomicBool::new(false);
        if !INSTALLED.load(Ordering::Acquire) {
            // SAFETY: in a new child the handlers touch only atomics, a thread-local that needs no
            // set-up, and locks that the fork has waited for.
            unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
            INSTALLED.store(true, Ordering::Release);
        }
    }

    /// No code of ours forks, or calls a user's, while it holds forks off; so all holders are
    /// other threads. Raising the depth lets other fork handlers on this thread take locks.
    extern "C" fn before() {
        // The handlers may be installed twice.
        if DEPTH.get() == 0 {
            HOOKS.iter().filter_map(|it| it.get()).for_each(|hooks| (hooks.before)());
        }
        DEPTH.set(DEPTH.get() + 1);
        GATE.fetch_add(FORKING, Ordering::Relaxed);
        while !GATE.load(Ordering::Acquire).is_multiple_of(FORKING) {
            std::thread::yield_now();
        }
        COUNT.fetch_add(1, Ordering::Relaxed);
    }

    extern "C" fn in_parent() {
        DEPTH.set(DEPTH.get() - 1);
        GATE.fetch_sub(FORKING, Ordering::Release);
    }

    extern "C" fn in_child() {
        DEPTH.set(DEPTH.get() - 1);
        GATE.store(0, Ordering::Relaxed);
        FORKER.store(this_thread(), Ordering::Relaxed);
        GENERATION.fetch_add(1, Ordering::Relaxed);
        HOOKS.iter().filter_map(|it| it.get()).for_each(|hooks| (hooks.in_child)());
    }
}
