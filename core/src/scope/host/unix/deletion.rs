//! The right to delete some files of circuits and limits, which anyone can take away at any time.
//!
//! A process can be stopped between deciding to delete a file and deleting it, and nobody may wait
//! for it. So it deletes a file by moving it into a directory of its own, the warrant. Once that
//! directory is removed, the move fails.
//!
//! A warrant's file `keys` lists up to 100 keys, as a roster does. A warrant is made by
//! renaming `spare`, and may lack the list, so it needs no free space. A process that takes hold of
//! a key revokes every warrant that lists it or has no list. Anyone may revoke a warrant or
//! remove a draft at any time, which clears those of dead processes.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::directory::{Directory, is_full, is_kind, unique};
use super::key::{FileId, Key};
use crate::scope::host::HostError;

const EXTENSION: &str = ".ticket1";
/// An empty directory that becomes the next warrant, so that deleting needs no free space.
pub(super) const SPARE: &str = "spare";
/// The file in a warrant that lists its keys.
const KEYS: &str = "keys";
/// Enough to spread the cost of a directory, and few enough that a warrant is seldom revoked.
pub(super) const MAX_KEYS: usize = 100;
/// A warrant that has not been used for this long is taken for a dead or stopped process's.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// Revoked when dropped.
pub(super) struct Warrant<'a> {
    holders: &'a Directory,
    name: String,
    inside: Directory,
}

impl<'a> Warrant<'a> {
    /// `None` if it was revoked before it was whole.
    pub fn issue(holders: &'a Directory, keys: &[Key]) -> Result<Option<Self>, HostError> {
        let name = unique(EXTENSION);
        let _ = holders.rename(SPARE, holders, &name);
        let warrant = Self { holders, inside: holders.ensure_subdirectory(&name)?, name };
        let inside = &warrant.inside;
        let written = inside.create_file(KEYS).and_then(|mut list| {
            list.write_all(&Key::encode_all(keys)).map_err(|error| inside.error(KEYS, error))
        });
        match written {
            Err(error) if is_kind(&error, ErrorKind::NotFound) => Ok(None),
            // With no list it is revoked by whoever takes hold of any key.
            Err(error) if is_full(&error) => {
                inside.remove_file(KEYS);
                Ok(listed(inside).is_none().then_some(warrant))
            }
            written => written.map(|()| Some(warrant)),
        }
    }

    /// Returns whether it did.
    pub fn delete(&self, store: &Directory, file: FileId) -> bool {
        let name = file.name();
        let moved = store.rename(&name, &self.inside, &name).is_ok();
        self.inside.remove_file(&name);
        moved
    }
}

impl Drop for Warrant<'_> {
    fn drop(&mut self) {
        let _ = remove(self.holders, &self.name, &self.inside);
    }
}

/// Afterwards no warrant that was issued earlier can delete the files of these keys.
pub(super) fn revoke(holders: &Directory, keys: &[Key]) -> Result<(), HostError> {
    // A list that is missing may have been taken by a revoker who has not finished.
    remove_where(holders, |warrant| {
        listed(warrant).is_none_or(|list| Key::decode_all(&list).any(|key| keys.contains(&key)))
    })
}

pub(super) fn revoke_abandoned(holders: &Directory) -> Result<(), HostError> {
    remove_where(holders, |warrant| {
        let used = warrant.metadata().ok().and_then(|metadata| metadata.modified().ok());
        let idle = used.map(|used| used.elapsed().unwrap_or_else(|ahead| ahead.duration()));
        idle > Some(ABANDONED_AFTER)
    })
}

fn listed(warrant: &Directory) -> Option<Vec<u8>> {
    let mut list = Vec::new();
    warrant.file(KEYS, OFlags::RDONLY).ok()??.read_to_end(&mut list).ok()?;
    Some(list)
}

fn remove_where(holders: &Directory, due: impl Fn(&Directory) -> bool) -> Result<(), HostError> {
    for name in holders.names()?.iter().filter(|name| name.ends_with(EXTENSION)) {
        if let Some(warrant) = holders.subdirectory(name)?.filter(&due) {
            remove(holders, name, &warrant)?;
        }
    }
    Ok(())
}

fn remove(holders: &Directory, name: &str, warrant: &Directory) -> Result<(), HostError> {
    // Its owner can spoil one try with the list, and one with each file.
    for _ in 0..MAX_KEYS + 2 {
        warrant.names().unwrap_or_default().iter().for_each(|file| warrant.remove_file(file));
        match holders.remove_directory(name) {
            Ok(()) | Err(Errno::NOENT) => return Ok(()),
            Err(Errno::NOTEMPTY | Errno::EXIST) => {}
            Err(errno) => return Err(holders.os_error(name, errno)),
        }
    }
    Err(holders.os_error(name, Errno::NOTEMPTY))
}
