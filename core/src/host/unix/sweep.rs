//! Deletes the files of circuits that nobody holds and nobody would miss.
//!
//! A process can be stopped between deciding to delete a file and deleting it, and nobody may wait
//! for it. So the right to delete is a ticket: an empty directory that the file is moved into.
//! Removing the ticket takes that right away, and anyone may do so at any time.

use std::time::Duration;

use rustix::io::Errno;

use super::boot::Boot;
use super::directory::{DRAFT, Directory, is_missing, is_unique, unique};
use super::file::CircuitFile;
use super::format::Key;
use super::roster;
use crate::clock::{Clock, Millis};
use crate::host::HostError;
use crate::machine::{Circuit, Phase, Round};

/// Of a directory of tickets.
const EXTENSION: &str = ".sweep";
/// A sweep that has done nothing for this long is taken to be dead or stopped.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);
/// How long a circuit waits for a probe before its outage may be forgotten.
const LAPSED_AFTER: Millis = 60 * 60 * 1000;

/// What deleting a file would lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    /// Only its line in a listing.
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

/// Returns how many circuit files it left.
pub(super) fn run(store: &Directory, holders: &Directory, boot: Boot) -> Result<usize, HostError> {
    let names = store.names()?;
    clear_litter(store, &names);
    clear_litter(holders, &holders.names()?);
    let mut keys: Vec<Key> = names.iter().filter_map(|name| Key::from_file_name(name)).collect();
    let files = keys.len();
    let held = roster::held(holders)?;
    keys.retain(|key| !held.contains(key));
    let surplus = surplus(store, &keys, boot);
    if surplus.is_empty() {
        return Ok(files);
    }
    let name = unique(EXTENSION);
    let tickets = holders.ensure_subdirectory(&name)?;
    let deleted = issue(&tickets, &surplus)
        .and_then(|()| condemn(store, holders, surplus, boot))
        .map(|keys| keys.into_iter().filter(|&key| delete(store, &tickets, key)).count());
    dismantle(holders, &name, &tickets);
    match deleted {
        Err(error) if is_missing(&error) => Ok(files),
        deleted => Ok(files - deleted?),
    }
}

/// A file that cannot be read is never among them.
fn surplus(store: &Directory, unheld: &[Key], boot: Boot) -> Vec<(Key, Worth)> {
    if SPARED.iter().all(|&(_, spared)| unheld.len() <= spared) {
        return Vec::new();
    }
    let read = |&key| {
        let file = CircuitFile::inspect(store, key, boot).ok()??;
        Some((file.modified, key, worth(file.at_rest(), Clock::default().now())))
    };
    let mut files: Vec<_> = unheld.iter().filter_map(read).collect();
    files.sort_unstable();
    let newest_first = files.iter().rev().map(|&(_, key, worth)| (key, worth));
    let beyond = |(kind, spared)| newest_first.clone().filter(move |f| f.1 == kind).skip(spared);
    SPARED.into_iter().flat_map(beyond).collect()
}

fn issue(tickets: &Directory, surplus: &[(Key, Worth)]) -> Result<(), HostError> {
    surplus.iter().try_for_each(|(key, _)| tickets.create_subdirectory(&key.file_name()).map(drop))
}

/// Looks again, now that whoever comes for one of these files will revoke its ticket.
fn condemn(
    store: &Directory,
    holders: &Directory,
    surplus: Vec<(Key, Worth)>,
    boot: Boot,
) -> Result<Vec<Key>, HostError> {
    let held = roster::held(holders)?;
    let still_surplus = |&(key, before): &(Key, Worth)| {
        !held.contains(&key)
            && matches!(CircuitFile::inspect(store, key, boot),
                Ok(Some(file)) if worth(file.at_rest(), Clock::default().now()) <= before)
    };
    Ok(surplus.into_iter().filter(still_surplus).map(|(key, _)| key).collect())
}

fn delete(store: &Directory, tickets: &Directory, key: Key) -> bool {
    let name = key.file_name();
    matches!(tickets.subdirectory(&name), Ok(Some(ticket)) if store.move_into(&name, &ticket).is_ok())
}

/// Afterwards no sweep that began earlier can delete these circuits.
pub(super) fn revoke(holders: &Directory, keys: &[Key]) -> Result<(), HostError> {
    for sweep in holders.names()?.iter().filter(|name| name.ends_with(EXTENSION)) {
        let Some(tickets) = holders.subdirectory(sweep)? else { continue };
        for name in keys.iter().map(|key| key.file_name()) {
            match tickets.remove_directory(&name) {
                // A ticket that is not empty has been used, and none is used twice.
                Ok(()) | Err(Errno::NOENT | Errno::NOTEMPTY | Errno::EXIST) => {}
                Err(errno) => return Err(tickets.os_error(&name, errno)),
            }
        }
    }
    Ok(())
}

fn dismantle(holders: &Directory, name: &str, tickets: &Directory) {
    for ticket in tickets.names().unwrap_or_default() {
        if let Ok(Some(used)) = tickets.subdirectory(&ticket) {
            used.remove_file(&ticket);
        }
        let _ = tickets.remove_directory(&ticket);
    }
    let _ = holders.remove_directory(name);
}

/// Removes what killed processes left half done.
fn clear_litter(directory: &Directory, names: &[String]) {
    for name in names.iter().filter(|name| is_unique(name)) {
        if name.ends_with(DRAFT) {
            directory.remove_file(name);
            let _ = directory.remove_directory(name);
        } else if name.ends_with(EXTENSION)
            && let Ok(Some(tickets)) = directory.subdirectory(name)
            && let Ok(Ok(modified)) = tickets.metadata().map(|metadata| metadata.modified())
            && modified.elapsed().unwrap_or_else(|ahead| ahead.duration()) > ABANDONED_AFTER
        {
            dismantle(directory, name, &tickets);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Mapping, format};
    use super::*;
    use crate::host;
    use crate::machine::{Deadline, Epoch};

    /// Sweeps the idle circuit "victim", and calls `intrude` before step `at`.
    fn sweep_with<T>(path: &std::path::Path, at: usize, intrude: impl Fn() -> T) -> Option<T> {
        let (key, boot) = (Key::of("victim"), Boot::current().unwrap());
        let store = Directory::open(path).unwrap();
        let holders = store.ensure_subdirectory(roster::HOLDERS).unwrap();
        store.publish(&holders, &key.file_name(), &format::encode("victim", boot)).unwrap();
        let (mut step, mut intruder) = (0.., None);
        let mut pause = || (step.next() == Some(at)).then(|| intruder = Some(intrude()));

        pause();
        let tickets = holders.ensure_subdirectory(&unique(EXTENSION)).unwrap();
        pause();
        issue(&tickets, &[(key, Worth::Nothing)]).unwrap();
        pause();
        let condemned = condemn(&store, &holders, vec![(key, Worth::Nothing)], boot).unwrap();
        pause();
        let ticket = tickets.subdirectory(&key.file_name()).unwrap();
        pause();
        if let Some(ticket) = ticket.filter(|_| condemned == [key]) {
            let _ = store.move_into(&key.file_name(), &ticket);
        }
        intruder
    }

    #[test]
    fn a_circuit_that_is_joined_or_forced_at_any_step_of_its_deletion_stays() {
        for at in 0..=5 {
            let [joined, forced] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let (joined, forced) = (joined.path(), forced.path());
            let _mapping = sweep_with(joined, at, || Mapping::open(joined, "victim").unwrap());
            sweep_with(forced, at, || host::force_open(forced, "victim").unwrap());
            let left = [joined, forced].map(|store| host::exists(store, "victim").unwrap());
            assert_eq!(left, [at < 5; 2], "before step {at}");
        }
    }

    #[test]
    fn an_outage_is_kept_until_an_hour_after_its_deadline() {
        const DAY: Millis = 24 * LAPSED_AFTER;
        for start in [0, 5 * DAY, (1 << 36) - 1] {
            let phase = Phase::Open { until: Deadline::after(start, DAY), failed_rounds: 0 };
            let after = |time| worth(Circuit { epoch: Epoch(1), phase }, start + time);
            assert_eq!([0, DAY, DAY + LAPSED_AFTER - 1].map(after), [Worth::Verdict; 3]);
            assert_eq!(after(DAY + LAPSED_AFTER), Worth::Memory);
        }
    }
}
