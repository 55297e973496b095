//! The files of a host store: a circuit, limits, the lessons and the tallies.
//!
//! The input is a list of edits to the files that a process has left behind. Each has 12 bytes: the
//! file, the kind of edit, an offset of two bytes, and eight bytes of data.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tripword::{Attempt, Breaker, Limits, ManualClock, Policy, Resource, State, host};

const NAME: &str = "supplier";
/// The name's key, which names its files and chooses its lesson.
const KEY: &str = "955ed10b73d6265b1adcf768b94f8dd5";
const LESSON_AT: usize = 0xdd5 * 8;
const SLOTS: usize = 2;

pub fn check(input: &[u8]) -> bool {
    let directory = tempfile::tempdir().unwrap();
    let (store, clock) = (directory.path(), ManualClock::new());
    // Far from zero, so that a stored time can lie in the past.
    clock.advance(Duration::from_secs(1000));
    {
        let limits = limits(store).unwrap();
        join(store, &clock, 0).unwrap().try_acquire().unwrap().failure();
        assert_eq!(take_all(&limits), SLOTS);
    }
    let names =
        [&format!("{KEY}.circuit"), &format!("{KEY}.limits"), ".holders/lessons1", ".tallies1"];
    let files = names.map(|name| store.join(name));
    let whole = fs::read(&files[0]).unwrap();
    let (edits, rest) = input.as_chunks();
    edits.iter().for_each(|change| edit(&files, change));

    let choice = rest.first().copied().unwrap_or_default();
    use_circuit(store, &files[0], &whole, &clock, choice) & use_limits(store, &files[1])
}

fn edit(files: &[PathBuf; 4], [file, kind, low, high, data @ ..]: &[u8; 12]) {
    let number = usize::from(*file) % files.len();
    let (start, span) = [(0, 64), (0, 20_480), (LESSON_AT, 16), (0, 16_384)][number];
    let at = (start + usize::from(u16::from_le_bytes([*low, *high])) % span) as u64;
    let file = File::options().read(true).write(true).open(&files[number]).unwrap();
    let mut word = [0; 8];
    match kind % 8 {
        0 => file.set_len(at),
        1 => file.write_all_at(&data[..1], at),
        // To zeroes, as after a power failure.
        2 => file.write_all_at(&vec![0; at as usize], 0),
        // A word from elsewhere in the file, such as a row's id, which the fuzzer cannot guess.
        3 => {
            let from = u64::from(u16::from_le_bytes([data[0], data[1]])) * 8;
            file.read_at(&mut word, from).unwrap();
            word[0] ^= data[2];
            file.write_all_at(&word, at & !7)
        }
        _ => file.write_all_at(data, at & !7),
    }
    .unwrap();
}

fn join(store: &Path, clock: &ManualClock, choice: u8) -> Result<Breaker, tripword::BuildError> {
    let policy = match choice % 3 {
        0 => Policy::builder(),
        1 => Policy::builder().consecutive_failures(3),
        _ => Policy::builder().failure_rate(0.5).probes(31).max_cool_down(tripword::MAX_DURATION),
    };
    Breaker::builder(NAME).policy(policy.build().unwrap()).clock(clock.clone()).host(store).build()
}

fn limits(store: &Path) -> Result<Limits, tripword::SettingError> {
    Limits::builder().name(NAME).max_requests(SLOTS as u32).host(store).build()
}

fn take_all(limits: &Limits) -> usize {
    let slots = (0..=SLOTS).flat_map(|_| limits.try_acquire(Resource::Request, Attempt::new()));
    Vec::from_iter(slots).len()
}

/// A file that is refused is named, and left as it was.
fn check_refusal(error: &dyn ToString, file: &Path, bytes: &[u8]) {
    let message = error.to_string();
    crate::check_message(&message);
    assert!(message.contains(file.to_str().unwrap()), "{message}");
    assert!(fs::read(file).unwrap() == bytes);
}

/// It opens exactly if its fixed bytes are whole. Any word then yields to time, or to a reset.
fn use_circuit(store: &Path, file: &Path, whole: &[u8], clock: &ManualClock, choice: u8) -> bool {
    let bytes = fs::read(file).unwrap();
    let is_intact = bytes.starts_with(&whole[..16]) && bytes.get(32..) == Some(&whole[32..]);
    let calls = || host::status(store, NAME).unwrap().unwrap().calls;
    assert!(!is_intact || host::list(store).unwrap()[0].is_ok());
    let breaker = match join(store, clock, choice) {
        Ok(breaker) => breaker,
        Err(error) => {
            assert!(!is_intact, "{error}");
            check_refusal(&error, file, &bytes);
            return false;
        }
    };
    assert!(is_intact);

    let (before, mut granted) = (calls(), 0);
    let mut call = |succeeds: bool| {
        let Ok(permit) = breaker.try_acquire() else { return };
        granted += 1;
        if succeeds { permit.success() } else { permit.failure() }
    };
    (2..8).for_each(|bit| call(choice >> bit & 1 == 1));
    if !matches!(breaker.state(), State::ForcedOpen | State::ForcedClosed) {
        // A deadline just past the horizon reads as over, and then comes within it.
        for _ in 0..2 {
            clock.advance(Duration::from_secs(25 * 3600));
            (0..32).for_each(|_| call(true));
        }
        assert_eq!(breaker.state(), State::Closed);
    }
    // Whatever the totals were, they rise by what was done.
    if let (Some(before), Some(after)) = (before, calls()) {
        assert_eq!(after.admitted.wrapping_sub(before.admitted), granted);
    }
    assert_eq!(breaker.snapshot().admitted, granted);

    breaker.reset().unwrap();
    (0..1000).map_while(|_| breaker.try_acquire().ok()).for_each(|permit| permit.failure());
    assert_eq!(breaker.state(), State::Open, "no lesson keeps a dead dependency's circuit closed");
    assert!(tripword::metrics::Scrape::new().breaker(&breaker).prometheus().contains(NAME));
    true
}

/// Nobody else is alive, so whatever the file says, every slot is free, and no more than those.
fn use_limits(store: &Path, file: &Path) -> bool {
    let bytes = fs::read(file).unwrap();
    let listed = host::list_limits(store).unwrap();
    assert!(listed.iter().flatten().all(|status| status.holders.is_empty()));
    let opened = limits(store).inspect_err(|error| check_refusal(error, file, &bytes));
    assert_eq!(opened.is_ok(), listed.iter().all(Result::is_ok));
    let Ok(limits) = opened else { return false };
    assert_eq!([take_all(&limits), take_all(&limits)], [SLOTS; 2]);
    assert_eq!(host::list_limits(store).unwrap()[0].as_ref().unwrap().holders.len(), 1);
    true
}
