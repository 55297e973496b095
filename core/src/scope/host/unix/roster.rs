//! The file in which a process lists the keys of the circuits and limits that it has mapped.
//!
//! A roster counts while it is locked, and the kernel ends the lock with the last process that has
//! it open. A lock on each circuit would need a descriptor each: a mapping alone keeps a lock alive
//! neither on macOS nor on overlayfs.
//!
//! It is an array of 16-byte keys, with zeroes for a vacant entry. Its lock is an `flock`, and
//! anyone may delete one that is not locked. After a `fork`, each side writes a new one when it
//! next takes hold of a key.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::OFlags;

use super::directory::{Directory, unique};
use super::key::Key;
use crate::scope::host::HostError;

/// The subdirectory of a store for rosters, warrants and drafts.
pub(super) const HOLDERS: &str = ".holders";
const EXTENSION: &str = ".roster1";
pub(super) const VACANT: Key = Key(0);

pub(super) struct Roster(File);

impl Roster {
    pub fn create(holders: &Directory, keys: &[Key]) -> Result<Self, HostError> {
        // Dead rosters would pile up in a store that never needs a sweep.
        for name in names(holders)? {
            let _ = open_live(holders, &name);
        }
        loop {
            let name = unique(EXTENSION);
            let roster = Self(holders.create_file(&name)?);
            // Until it is locked, another process may take it for dead.
            match roster.0.try_lock() {
                Ok(()) if roster.is_listed() => {
                    roster.write(0, keys).map_err(|error| holders.error(&name, error))?;
                    return Ok(roster);
                }
                Ok(()) | Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(holders.error(&name, error)),
            }
        }
    }

    pub fn is_listed(&self) -> bool {
        self.0.metadata().is_ok_and(|metadata| metadata.nlink() > 0)
    }

    pub fn write(&self, slot: usize, keys: &[Key]) -> io::Result<()> {
        self.0.write_all_at(&Key::encode_all(keys), (slot * size_of::<Key>()) as u64)
    }
}

/// Those of `keys` that are in the roster of no live process.
pub(super) fn unheld(holders: &Directory, keys: &[Key]) -> Result<HashSet<Key>, HostError> {
    let mut unheld: HashSet<Key> = keys.iter().copied().collect();
    for name in names(holders)? {
        let Some(mut file) = open_live(holders, &name)? else { continue };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(|error| holders.error(&name, error))?;
        for key in Key::decode_all(&bytes) {
            unheld.remove(&key);
        }
    }
    Ok(unheld)
}

fn names(holders: &Directory) -> Result<impl Iterator<Item = String>, HostError> {
    Ok(holders.names()?.into_iter().filter(|name| name.ends_with(EXTENSION)))
}

/// Deletes the roster if its processes are gone.
fn open_live(holders: &Directory, name: &str) -> Result<Option<File>, HostError> {
    let file = match holders.file(name, OFlags::RDONLY) {
        Ok(Some(file)) => file,
        Ok(None) => return Ok(None),
        // Another user's, who has not got as far as sharing it.
        Err(_) if holders.is_empty_file(name) => return Ok(None),
        Err(error) => return Err(error),
    };
    match file.try_lock_shared() {
        Ok(()) => {
            holders.remove_file(name);
            Ok(None)
        }
        Err(TryLockError::WouldBlock) => Ok(Some(file)),
        Err(TryLockError::Error(error)) => Err(holders.error(name, error)),
    }
}
