//! Tells the living owners of rows from the dead: each keeps one byte of the file locked.
//!
//! On Linux the locks belong to a descriptor that serves nothing else, and that a forked child
//! closes at once. So nothing that the process does with the file ends them, and a second copy of
//! tripword in the process sees them.
//!
//! A process that cannot open one (on macOS, or a child that has given up root) takes POSIX record
//! locks through the descriptor that it has. It loses those when it closes any descriptor of the
//! file, so that one stays open for as long as anything uses it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_short;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use rustix::fs::OFlags;

use super::directory::{Directory, Identity};
use crate::platform::{Lock, fork};
use crate::scope::host::HostError;

static OPEN: Lock<BTreeMap<Identity, Lives>> = Lock::new(BTreeMap::new());

static HOOKS: fork::Hooks = fork::Hooks {
    before: || (),
    in_child: || OPEN.lock().values_mut().for_each(|lives| lives.locker = None),
};

pub(super) struct Lives {
    pub file: File,
    /// Where this process's locks are, unless they are POSIX ones.
    locker: Option<File>,
    users: usize,
    /// With the process that locked each. The kernel does not show a process its POSIX locks.
    own: Vec<(u32, u64)>,
}

fn lock(file: &File, command: i32, kind: c_short, byte: u64) -> io::Result<c_short> {
    // SAFETY: it is a struct of integers.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    (lock.l_type, lock.l_whence) = (kind, libc::SEEK_SET as _);
    (lock.l_start, lock.l_len) = (byte as _, 1);
    // SAFETY: the descriptor is open, and `lock` is valid for the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock.l_type),
    }
}

impl Lives {
    fn open_locker(&self) -> Option<File> {
        let path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let locker = File::options().write(true).open(path).ok()?;
        lock(&locker, libc::F_OFD_SETLK, libc::F_UNLCK as _, 0).ok().map(|_| locker)
    }

    fn set(&self, kind: c_short, byte: u64) -> io::Result<c_short> {
        match &self.locker {
            Some(locker) => lock(locker, libc::F_OFD_SETLK, kind, byte),
            None => lock(&self.file, libc::F_SETLK, kind, byte),
        }
    }

    /// Locks a byte that nobody has locked before, and gives its number.
    pub fn begin(&mut self) -> io::Result<u64> {
        // The hasher's keys are inherited through fork; the process and the time are not.
        let random = RandomState::new().hash_one((std::process::id(), SystemTime::now()));
        let byte = random % (libc::off_t::MAX as u64 / 2) + 1;
        self.hold(byte)
    }

    /// Locks the lowest byte from 1 on that no live process has, and gives its number.
    pub fn begin_lowest(&mut self) -> io::Result<u64> {
        let is_taken =
            |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EACCES | libc::EAGAIN));
        let mut byte = 0;
        loop {
            byte += 1;
            if !self.own.contains(&(fork::generation(), byte)) {
                match self.hold(byte) {
                    Err(error) if is_taken(&error) => {}
                    held => return held,
                }
            }
        }
    }

    fn hold(&mut self, byte: u64) -> io::Result<u64> {
        // One kind at a time.
        if self.locker.is_none() && self.own.iter().all(|own| own.0 != fork::generation()) {
            self.locker = self.open_locker();
        }
        self.set(libc::F_WRLCK as _, byte)?;
        self.own.push((fork::generation(), byte));
        Ok(byte)
    }

    pub fn end(&mut self, byte: u64) {
        self.own.retain(|own| own.1 != byte);
        let _ = self.set(libc::F_UNLCK as _, byte);
    }

    /// When in doubt, it lives.
    pub fn has_ended(&self, byte: u64) -> bool {
        !self.own.contains(&(fork::generation(), byte))
            && lock(&self.file, libc::F_GETLK, libc::F_WRLCK as _, byte)
                .is_ok_and(|kind| kind == libc::F_UNLCK as c_short)
    }
}

/// Keeps a file open.
pub(super) struct Descriptor(Identity);

impl Descriptor {
    /// `None` if the file is not there.
    pub fn open(store: &Directory, name: &str) -> Result<Option<Self>, HostError> {
        HOOKS.install();
        let mut open = OPEN.lock();
        let identity = match store.identity_of(name).filter(|known| open.contains_key(known)) {
            Some(known) => known,
            None => {
                let Some(file) = store.file(name, OFlags::RDWR)? else { return Ok(None) };
                let metadata = file.metadata().map_err(|error| store.error(name, error))?;
                let identity = (metadata.dev(), metadata.ino());
                match open.entry(identity) {
                    Entry::Vacant(new) => {
                        _ = new.insert(Lives { file, locker: None, users: 0, own: Vec::new() })
                    }
                    // It was renamed into place just now.
                    Entry::Occupied(_) => std::mem::forget(file),
                }
                identity
            }
        };
        open.entry(identity).and_modify(|lives| lives.users += 1);
        Ok(Some(Self(identity)))
    }

    pub fn identity(&self) -> Identity {
        self.0
    }

    /// No other thread of this process is in here meanwhile, for any file.
    pub fn with<T>(&self, work: impl FnOnce(&mut Lives) -> T) -> T {
        work(OPEN.lock().get_mut(&self.0).expect("it stays while it has users"))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if let Entry::Occupied(mut lives) = OPEN.lock().entry(self.0) {
            lives.get_mut().users -= 1;
            if lives.get().users == 0 {
                lives.remove();
            }
        }
    }
}
