//! Long runs that look for drift, leaks and hangs. `make soak` runs them all.
//!
//! `soak PERCENT SECONDS PART...` does that share of each part's full work, and stops early when
//! the seconds, which the parts share, are used up.

#[cfg(all(feature = "valkey", unix))]
mod fleet;
#[cfg(unix)]
mod fork;
#[path = "../../tests/footprint/heap.rs"]
mod heap;
#[cfg(all(feature = "host", unix))]
mod host;
mod learners;
mod mixed;
mod pools;
mod rig;
#[cfg(all(feature = "host", unix))]
mod slots;
mod threads;

use std::time::{Duration, Instant};

use rig::Budget;

/// A part's name, its full work, and the function that does it and says what it saw.
type Part = (&'static str, u64, fn(&Budget) -> String);

const PARTS: &[Part] = &[
    ("calls", 1_000_000_000, mixed::run),
    ("threads", 100_000, threads::run),
    #[cfg(unix)]
    ("forks", 10_000, fork::run),
    #[cfg(all(feature = "host", unix))]
    ("kills", 1_000, host::run),
    #[cfg(all(feature = "valkey", unix))]
    ("restarts", 100, fleet::run),
    ("learners", 10_000, learners::run),
    ("pools", 50_000_000, pools::run),
    #[cfg(all(feature = "host", unix))]
    ("host-limits", 1_000, slots::on_a_host),
    #[cfg(all(feature = "host", feature = "valkey", unix))]
    ("fleet-limits", 200, slots::in_a_fleet),
];

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        #[cfg(all(feature = "host", unix))]
        [role, store] if role == host::WORKER => host::work(store.as_ref()),
        #[cfg(all(feature = "host", unix))]
        [role, folder, store] if role == slots::WORKER => slots::work(folder.as_ref(), store),
        [percent, seconds, names @ ..] if !names.is_empty() => {
            let seconds = Duration::from_secs(seconds.parse().expect("SECONDS is a whole number"));
            soak(percent.parse().expect("PERCENT is a whole number"), seconds, names);
        }
        _ => {
            let names = Vec::from_iter(PARTS.iter().map(|part| part.0));
            eprintln!("usage: soak PERCENT SECONDS {}...", names.join("|"));
            std::process::exit(2);
        }
    }
}

fn soak(percent: u64, time: Duration, names: &[String]) {
    let find = |name| {
        let part = PARTS.iter().find(|part| part.0 == name);
        part.unwrap_or_else(|| panic!("this build has no part {name:?}: see its features"))
    };
    let (parts, end): (Vec<_>, _) = (names.iter().map(find).collect(), Instant::now() + time);
    for (at, &&(name, full, run)) in parts.iter().enumerate() {
        let (start, parts_left) = (Instant::now(), (parts.len() - at) as u32);
        let budget = Budget::new(full * percent / 100, start + (end - start) / parts_left);
        let seen = run(&budget);
        println!("{name}: {budget} in {:.1?}; {seen}", start.elapsed());
    }
}
