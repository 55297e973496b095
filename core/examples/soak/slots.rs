//! Shared limits, whose users come, crowd them and go. Some are processes, which are killed.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use memmap2::MmapRaw;
use tripword::{Attempt, Limits, Priority, Resource};

use crate::rig::{Budget, Heap, PATIENCE};

pub const WORKER: &str = "slots-worker";
const SLOTS: u64 = 3;
const USERS: u64 = 4;
const CALLS_EACH: u64 = 100;
/// So long that only a replica's leaving gives its share back, and no call outlasts it.
const LONG_LEASE: Duration = Duration::from_secs(3600);
const VICTIMS_LEASE: Duration = Duration::from_secs(1);

/// Counts the holders from outside the limits, in a file that every process maps. One word has a
/// byte for the survivors, a byte for the victim, and a bit for whether the victim's still counts.
struct Holders(MmapRaw);

const SURVIVOR: u64 = 1;
const VICTIM: u64 = 1 << 8;
const VICTIM_COUNTS: u64 = 1 << 16;

impl Holders {
    fn map(folder: &Path) -> Self {
        let mut options = File::options();
        let file =
            options.read(true).append(true).create(true).open(folder.join("holders")).unwrap();
        file.set_len(16).unwrap();
        Self(MmapRaw::map_raw(&file).unwrap())
    }

    /// The word, and the most holders that there have been.
    fn words(&self) -> &[AtomicU64; 2] {
        // SAFETY: the mapping starts on a page, has 16 bytes, and is only ever used atomically.
        unsafe { &*self.0.as_ptr().cast() }
    }

    fn hold(&self, who: u64, work: impl FnOnce()) {
        let [word, most] = self.words();
        let now = word.fetch_add(who, SeqCst) + who;
        let victims = if now & VICTIM_COUNTS != 0 { now >> 8 & 0xff } else { 0 };
        most.fetch_max((now & 0xff) + victims, SeqCst);
        work();
        word.fetch_sub(who, SeqCst);
    }
}

fn join(store: &str, lease: Duration) -> Limits {
    let limits = Limits::builder().name("db").max_requests(SLOTS as u32).max_pending_requests(2);
    let mut limits = limits.lease(lease);
    let scope = if store.contains("://") { "fleet" } else { "host" };
    for (key, value) in [("scope", scope), ("store", store)] {
        limits.set(Priority::Default, key, value).unwrap();
    }
    limits.build().unwrap()
}

/// Takes a slot and holds it for a moment, if it can.
fn call(limits: &Limits, holders: &Holders, who: u64, random: &mut Rng) -> bool {
    let wait = Attempt::new().timeout(Duration::from_millis(random.u64(..3)));
    let Ok(_slot) = limits.acquire(Resource::Request, wait) else { return false };
    holders.hold(who, || thread::sleep(Duration::from_micros(random.u64(..300))));
    true
}

/// The victim. It writes a byte once it has had a slot.
pub fn work(folder: &Path, store: &str) -> ! {
    // Its input closes when the parent ends, however that happens.
    thread::spawn(|| process::exit(io::stdin().read(&mut [0]).map_or(1, |_| 0)));
    let (limits, holders) = (&join(store, VICTIMS_LEASE), &Holders::map(folder));
    let calls = || std::iter::repeat_with(|| call(limits, holders, VICTIM, &mut Rng::new()));
    thread::scope(|scope| {
        scope.spawn(|| calls().count());
        calls().find(|had_slot| *had_slot);
        io::stdout().write_all(b"\n").unwrap();
        calls().count()
    });
    unreachable!("it calls until it is killed")
}

fn kill_a_user(folder: &Path, store: &str, holders: &Holders, random: &mut Rng) {
    let word = &holders.words()[0];
    // On a busy machine a call may outlast a short lease, and then no ceiling is promised.
    word.fetch_or(if store.contains("://") { 0 } else { VICTIM_COUNTS }, SeqCst);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg(WORKER).arg(folder).arg(store).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut victim = command.spawn().unwrap();
    victim.stdout.as_mut().unwrap().read_exact(&mut [0]).expect("the victim failed");
    thread::sleep(Duration::from_micros(random.u64(..3_000)));
    word.fetch_and(!VICTIM_COUNTS, SeqCst);
    victim.kill().unwrap();
    assert_eq!(victim.wait().unwrap().code(), None, "the victim ended by itself");
    word.fetch_and(0xff, SeqCst);
}

/// Joins, calls until it has been served often enough, and leaves.
fn visit(store: &str, holders: &Holders, mut random: Rng) -> u64 {
    let (limits, start) = (join(store, LONG_LEASE), Instant::now());
    let (mut served, mut refused) = (0, 0);
    while served < CALLS_EACH {
        assert!(start.elapsed() < PATIENCE, "starved after {served} calls");
        if call(&limits, holders, SURVIVOR, &mut random) {
            served += 1;
        } else {
            refused += 1;
            thread::sleep(Duration::from_micros(200));
        }
    }
    let overflows = |&resource| limits.usage(resource, Priority::Default).overflows;
    assert_eq!([Resource::Request, Resource::Pending].iter().map(overflows).sum::<u64>(), refused);
    refused
}

/// Once the others have gone, a newcomer gets every slot, and no more.
fn take_every_slot(store: &str) {
    let (limits, start) = (join(store, LONG_LEASE), Instant::now());
    let mut held = Vec::new();
    while held.len() < SLOTS as usize {
        assert!(start.elapsed() < PATIENCE, "only {} slots came back", held.len());
        match limits.try_acquire(Resource::Request, Attempt::new()) {
            Ok(slot) => held.push(slot),
            Err(_) => thread::sleep(Duration::from_millis(1)),
        }
    }
    assert!(limits.try_acquire(Resource::Request, Attempt::new()).is_err());
    assert_eq!(limits.usage(Resource::Request, Priority::Default).in_use, SLOTS);
}

/// Each round of `budget` has `USERS` visitors, and one round in `kills_every` has a victim.
fn run(budget: &Budget, store: &str, kills_every: u64) -> String {
    let folder = tempfile::tempdir().unwrap();
    let holders = &Holders::map(folder.path());
    let (mut heap, mut random) = (Heap::default(), Rng::with_seed(0));
    let (mut refused, mut kills) = (0, 0);
    while budget.take(1) {
        thread::scope(|scope| {
            let seeds = (0..USERS).map(|_| random.fork());
            let users =
                Vec::from_iter(seeds.map(|seed| scope.spawn(|| visit(store, holders, seed))));
            if (budget.done() - 1).is_multiple_of(kills_every) {
                kill_a_user(folder.path(), store, holders, &mut random);
                kills += 1;
            }
            refused += users.into_iter().map(|user| user.join().unwrap()).sum::<u64>();
        });
        take_every_slot(store);
        let most = holders.words()[1].load(SeqCst);
        assert!(most <= SLOTS, "{most} held a slot at once, where the limit is {SLOTS}");
        heap.sample();
    }
    format!(
        "{} slots taken, {refused} refused, {kills} users killed, at most {} of {SLOTS} held; {}",
        budget.done() * USERS * CALLS_EACH,
        holders.words()[1].load(SeqCst),
        heap.assert_flat(256 << 10)
    )
}

pub fn on_a_host(budget: &Budget) -> String {
    let store = tempfile::tempdir().unwrap();
    let seen = run(budget, store.path().to_str().unwrap(), 1);
    let files = std::fs::read_dir(&store).unwrap().map(|file| file.unwrap().metadata().unwrap());
    let bytes: u64 = files.filter(|file| file.is_file()).map(|file| file.len()).sum();
    assert!(bytes < 64 << 10, "the files have grown to {bytes} bytes");
    seen
}

#[cfg(feature = "valkey")]
pub fn in_a_fleet(budget: &Budget) -> String {
    let folder = tempfile::tempdir().unwrap();
    let _server = crate::fleet::Valkey::start(folder.path(), folder.path());
    let url = format!("unix://{}", folder.path().join(crate::fleet::SOCKET).display());
    run(budget, &url, 4)
}
