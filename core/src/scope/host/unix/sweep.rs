//! Deletes the files of circuits and limits that nobody holds and nobody would miss.

use std::time::SystemTime;

use super::boot::Boot;
use super::deletion::{self, Warrant};
use super::directory::{DRAFT, Directory, is_unique};
use super::file::CircuitFile;
use super::key::{FileId, Key};
use super::{limits, roster};
use crate::platform::Clock;
use crate::rules::machine::{Circuit, Phase, Round};
use crate::scope::host::HostError;
use crate::vocabulary::Millis;

/// How long a circuit waits for a probe before its outage may be forgotten.
const LAPSED_AFTER: Millis = 60 * 60 * 1000;

/// What deleting a file would lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    /// Only its line in a listing, and its totals.
    Nothing,
    /// A streak, or an outage that nobody has asked about for long.
    Memory,
    /// A decision that still keeps callers out, or lets them in.
    Verdict,
}

/// How many unheld files of each worth stay: those changed last.
const SPARED: [(Worth, usize); 2] = [(Worth::Nothing, 1_000), (Worth::Memory, 10_000)];

fn worth(circuit: Circuit, now: Millis) -> Worth {
    match circuit.phase {
        Phase::Closed { streak: 0 } => Worth::Nothing,
        Phase::Closed { .. } => Worth::Memory,
        Phase::Open { until, .. } | Phase::HalfOpen(Round { leases_end: until, .. })
            if now.checked_sub(LAPSED_AFTER).is_some_and(|then| until.left(then) == 0) =>
        {
            Worth::Memory
        }
        _ => Worth::Verdict,
    }
}

/// The creations from one sweep to the next, such that each pays for a constant share of it.
pub(super) fn interval(files: usize) -> usize {
    (files / 8).max(250)
}

/// Returns how many files it left. To make `room_for` a key on a full file system, it spares none
/// of the least worthy.
pub(super) fn run(store: &Directory, room_for: Option<Key>) -> Result<usize, HostError> {
    let holders = &store.ensure_subdirectory(roster::HOLDERS)?;
    let names = store.names()?;
    clear_drafts(store, &names);
    clear_drafts(holders, &holders.names()?);
    deletion::revoke_abandoned(holders)?;
    let mut files: Vec<_> = names.iter().filter_map(|name| FileId::parse(name)).collect();
    let mut left = files.len();
    let unheld = roster::unheld(holders, &Vec::from_iter(files.iter().map(|file| file.key())))?;
    files.retain(|file| unheld.contains(&file.key()) && Some(file.key()) != room_for);
    for batch in surplus(store, &files, room_for.is_some()).chunks(deletion::MAX_KEYS) {
        let keys: Vec<Key> = batch.iter().map(|(file, _)| file.key()).collect();
        let Some(warrant) = Warrant::issue(holders, &keys)? else { continue };
        // Look again, now that whoever comes for one of these files will revoke the warrant.
        let unheld = roster::unheld(holders, &keys)?;
        for &(file, before) in batch.iter().filter(|(file, _)| unheld.contains(&file.key())) {
            if appraise(store, file).is_some_and(|(_, worth)| worth <= before) {
                left -= usize::from(warrant.delete(store, file));
            }
        }
    }
    Ok(left)
}

/// `None` for a file that cannot be read, which is therefore never deleted.
fn appraise(store: &Directory, file: FileId) -> Option<(SystemTime, Worth)> {
    match file {
        FileId::Circuit(key) => {
            let file = CircuitFile::inspect(store, key, Boot::current().ok()?).ok()??;
            Some((file.modified, worth(file.at_rest(), Clock::default().now())))
        }
        // With nobody left to hold a slot, it is as good as new.
        FileId::Limits(key) => Some((limits::last_joined(store, key)?, Worth::Nothing)),
    }
}

fn surplus(store: &Directory, unheld: &[FileId], needs_room: bool) -> Vec<(FileId, Worth)> {
    if !needs_room && SPARED.iter().all(|&(_, spared)| unheld.len() <= spared) {
        return Vec::new();
    }
    let read = |&file| appraise(store, file).map(|(modified, worth)| (modified, file, worth));
    let mut files: Vec<_> = unheld.iter().filter_map(read).collect();
    files.sort_unstable();
    let newest_first = files.iter().rev().map(|&(_, file, worth)| (file, worth));
    let beyond = |(kind, spared)| newest_first.clone().filter(move |f| f.1 == kind).skip(spared);
    let least_worthy = SPARED.iter().find(|(kind, _)| files.iter().any(|file| file.2 == *kind));
    match least_worthy.filter(|_| needs_room) {
        Some(&(kind, _)) => beyond((kind, 0)).collect(),
        None => SPARED.into_iter().flat_map(beyond).collect(),
    }
}

/// Killed processes leave them behind.
fn clear_drafts(directory: &Directory, names: &[String]) {
    for name in names.iter().filter(|name| is_unique(name) && name.ends_with(DRAFT)) {
        directory.remove_file(name);
        let _ = directory.remove_directory(name);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::super::{HostLimits, Mapping};
    use super::*;
    use crate::rules::machine::{Deadline, Epoch};
    use crate::scope::host;

    /// Sweeps an idle file, and calls `intrude` before step `at`.
    fn sweep_with<T>(path: &Path, file: FileId, at: usize, intrude: impl Fn() -> T) -> Option<T> {
        match file {
            FileId::Circuit(_) => drop(Mapping::open(path, "victim").unwrap()),
            FileId::Limits(_) => drop(HostLimits::open(path, "victim").unwrap()),
        }
        let (key, store) = (file.key(), Directory::open(path).unwrap());
        let holders = store.ensure_subdirectory(roster::HOLDERS).unwrap();
        let (mut step, mut intruder) = (0.., None);
        let mut pause = || (step.next() == Some(at)).then(|| intruder = Some(intrude()));

        pause();
        let warrant = Warrant::issue(&holders, &[key]).unwrap().unwrap();
        pause();
        let unheld = roster::unheld(&holders, &[key]).unwrap();
        pause();
        let (_, worth) = appraise(&store, file).unwrap();
        pause();
        if unheld.contains(&key) && worth == Worth::Nothing {
            warrant.delete(&store, file);
        }
        intruder
    }

    #[test]
    fn limits_that_are_joined_at_any_step_of_their_deletion_stay() {
        for at in 0..=4 {
            let (store, file) = (tempfile::tempdir().unwrap(), FileId::Limits(Key::of("victim")));
            let join = || HostLimits::open(store.path(), "victim").unwrap();
            let _limits = sweep_with(store.path(), file, at, join);
            assert_eq!(store.path().join(file.name()).exists(), at < 4, "before step {at}");
        }
    }

    #[test]
    fn a_circuit_that_is_joined_or_forced_at_any_step_of_its_deletion_stays() {
        let file = FileId::Circuit(Key::of("victim"));
        for at in 0..=4 {
            let [joined, forced] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let (joined, forced) = (joined.path(), forced.path());
            let _mapping =
                sweep_with(joined, file, at, || Mapping::open(joined, "victim").unwrap());
            sweep_with(forced, file, at, || host::force_open(forced, "victim").unwrap());
            let left = [joined, forced].map(|store| host::exists(store, "victim").unwrap());
            assert_eq!(left, [at < 4; 2], "before step {at}");
        }
    }

    #[test]
    fn an_outage_is_kept_until_an_hour_after_its_deadline() {
        const DAY: Millis = 24 * LAPSED_AFTER;
        for start in [0, 5 * DAY, (1 << 36) - 1] {
            let phase =
                Phase::Open { until: Deadline::after(start, DAY), lead: 0, failed_rounds: 0 };
            let after = |time| worth(Circuit { epoch: Epoch(1), phase }, start + time);
            assert_eq!([0, DAY, DAY + LAPSED_AFTER - 1].map(after), [Worth::Verdict; 3]);
            assert_eq!(after(DAY + LAPSED_AFTER), Worth::Memory);
        }
    }
}
