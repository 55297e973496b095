//! Processes that are killed and stopped.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::*;

#[test]
fn a_stopped_process_keeps_its_slot_and_a_killed_one_does_not() {
    alone(|store| {
        let limits = slots(store, 2);
        let (mut stopped, killed) = (holder(&limits), holder(&limits));
        stopped.stop();
        killed.kill();
        std::thread::sleep(Duration::from_millis(100));
        let _slot = take(&limits, Request, PLAIN).expect("the first to ask gets it");
        assert!(take(&slots(store, 2), Request, PLAIN).is_err());
        stopped.resume();
        stopped.line.meet();
        stopped.finish();
        assert!(take(&limits, Request, PLAIN).is_ok());
    });
}

#[test]
fn sixteen_processes_on_ten_slots_outlast_a_thousand_kills_and_stops() {
    alone(|store| {
        let keys = Limits::builder().max_requests(10).max_pending_requests(16);
        let limits = share(store, keys.pending_timeout(Duration::from_millis(20)));
        // A bit for each process that is inside its slot, and the most bits that any has seen.
        let page = tempfile::tempfile().unwrap();
        page.set_len(16).unwrap();
        let page = memmap2::MmapRaw::map_raw(&page).unwrap();
        // SAFETY: the page is aligned, zeroed and long enough, and outlives both.
        let [inside, most] = unsafe { &*page.as_ptr().cast::<[AtomicU64; 2]>() };
        let start = |number: usize| {
            let work = |_: &_| loop {
                let slot = match number % 2 {
                    0 => limits.acquire(Request, PLAIN),
                    _ => limits.try_acquire(Request, PLAIN),
                };
                let pause = || std::thread::sleep(Duration::from_micros(500));
                let Ok(_slot) = slot.inspect_err(|_| pause()) else { continue };
                let all = inside.fetch_or(1 << number, SeqCst) | 1 << number;
                most.fetch_max(all.count_ones().into(), SeqCst);
                // Some never rest, so that signals often come in the middle of a take or a release.
                if number > 1 {
                    pause();
                }
                inside.fetch_and(!(1 << number), SeqCst);
            };
            (Child::fork(work), false)
        };
        let mut workers: Vec<_> = (0..16).map(start).collect();
        eventually(|| most.load(SeqCst) == 10);
        let (mut random, mut faults) = (fastrand::Rng::with_seed(18), 0);
        while faults < 1000 {
            let number = random.usize(..16);
            let (child, is_stopped) = &mut workers[number];
            if std::mem::take(is_stopped) {
                child.resume();
                continue;
            }
            child.stop();
            (*is_stopped, faults) = (true, faults + 1);
            if random.bool() {
                // Its slot may be taken as soon as it is dead, so it must be outside by then.
                inside.fetch_and(!(1 << number), SeqCst);
                workers[number] = start(number);
            }
            std::thread::sleep(Duration::from_micros(random.u64(..2000)));
        }
        assert_eq!(most.load(SeqCst), 10);

        drop(workers);
        std::thread::sleep(Duration::from_millis(100));
        let held: Vec<_> = (0..11).filter_map(|_| take(&limits, Request, PLAIN).ok()).collect();
        assert_eq!((held.len(), in_use(&limits, Pending)), (10, 0));
    });
}

#[cfg(target_os = "linux")]
mod traced {
    use super::*;

    /// A child that has its row, and is about to take a slot and give it back.
    fn about_to_call(limits: &Limits) -> Child {
        let call = || drop(limits.try_acquire(Request, PLAIN).unwrap());
        Child::traced(call, |(), _| {
            call();
            // SAFETY: no pointers. It ends at once, so that no more than the call is traced.
            unsafe { libc::_exit(0) }
        })
    }

    #[test]
    fn a_free_slot_is_taken_and_given_back_with_no_system_call() {
        alone(|store| assert!(!about_to_call(&slots(store, 1)).system_call(), "but for its exit"));
    }

    #[test]
    fn a_stop_or_a_kill_after_any_instruction_of_a_call_leaves_the_count_right() {
        alone(|store| {
            let limits = slots(store, 3);
            let _own = take(&limits, Request, PLAIN).unwrap();
            let file = crate::file_of(store, limits.name()).with_extension("limits");
            let file = std::fs::File::open(file).unwrap();
            // SAFETY: it is only copied from, while the one other writer is stopped.
            let bytes = unsafe { memmap2::MmapOptions::new().len(16_384).map(&file) }.unwrap();
            // Others can tell only those instructions that write to the file.
            let mut counts = Vec::new();
            for writes in 1..=4 {
                let mut child = about_to_call(&limits);
                for _ in 0..writes {
                    let before = bytes.to_vec();
                    while *std::hint::black_box(&bytes[..]) == before {
                        assert!(child.instruction());
                    }
                }
                let joined = slots(store, 3);
                counts.push(in_use(&joined, Request));
                assert!(take(&joined, Request, PLAIN).is_ok());
                drop((joined, child));
                eventually(|| in_use(&limits, Request) == 1);
            }
            assert_eq!(counts, [1, 2, 1, 1]);
        });
    }
}
