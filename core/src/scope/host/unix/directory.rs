//! A directory, reached through its descriptor, in which no symbolic link is followed and
//! whatever is made gets the right owner and mode under any umask.

use std::fs::{self, DirBuilder, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{
    AtFlags, Dir, Mode, OFlags, chmodat, linkat, mkdirat, openat, renameat, unlinkat,
};
use rustix::io::Errno;

use crate::scope::host::{HostError, HostErrorKind};

/// Marks what is not in place yet. Anyone may delete it at any time; its maker then starts again.
pub(super) const DRAFT: &str = ".draft";

const UNIQUE_PREFIX: &str = ".tripword-";

/// Device and inode.
pub(super) type Identity = (u64, u64);

pub(super) struct Directory {
    handle: File,
    path: PathBuf,
    grant: Grant,
}

/// Whom the store's directory lets in.
#[derive(Clone, Copy)]
struct Grant {
    owner: u32,
    group: Option<u32>,
}

impl Grant {
    fn apply(self, made: &File, owner_bits: u32) -> io::Result<()> {
        // Only root can give a file away, and must, or it would lock the service out.
        let _ = fchown(made, Some(self.owner), None);
        let shared = self.group.is_some_and(|group| fchown(made, None, Some(group)).is_ok());
        let mode = if shared { owner_bits | owner_bits >> 3 } else { owner_bits };
        made.set_permissions(Permissions::from_mode(mode))
    }
}

/// A file name that no process has used or will.
pub(super) fn unique(extension: &str) -> String {
    // The hasher's keys are inherited through fork; the process and the time are not.
    let random = RandomState::new().hash_one(SystemTime::now());
    format!("{UNIQUE_PREFIX}{}-{random:016x}{extension}", std::process::id())
}

/// Whether [`unique`] made the name. A store's directory may hold the user's own files too.
pub(super) fn is_unique(name: &str) -> bool {
    name.starts_with(UNIQUE_PREFIX)
}

fn create_private(path: &Path) -> io::Result<()> {
    let missing = |ancestor: &&Path| !ancestor.as_os_str().is_empty() && !ancestor.exists();
    for path in path.ancestors().take_while(missing).collect::<Vec<_>>().into_iter().rev() {
        match DirBuilder::new().mode(0o700).create(path) {
            Ok(()) => fs::set_permissions(path, Permissions::from_mode(0o700))?,
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

impl Directory {
    /// The path is the user's own, so links in it are followed.
    pub fn open(path: &Path) -> Result<Self, HostError> {
        let open = || -> io::Result<Self> {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let handle = File::from(rustix::fs::open(path, flags, Mode::empty())?);
            let metadata = handle.metadata()?;
            // A sticky directory such as /tmp is writable by all, but shares nothing.
            let group = (metadata.mode() & 0o1030 == 0o030).then_some(metadata.gid());
            Ok(Self {
                handle,
                path: path.to_owned(),
                grant: Grant { owner: metadata.uid(), group },
            })
        };
        open().map_err(|error| HostError::new(path, error))
    }

    pub fn open_or_create(path: &Path) -> Result<Self, HostError> {
        create_private(path).map_err(|error| HostError::new(path, error))?;
        Self::open(path)
    }

    pub fn error(&self, name: &str, kind: impl Into<HostErrorKind>) -> HostError {
        HostError::new(self.path.join(name), kind)
    }

    pub fn os_error(&self, name: &str, errno: Errno) -> HostError {
        match errno {
            Errno::LOOP => self.error(name, HostErrorKind::SymbolicLink),
            _ => self.error(name, io::Error::from(errno)),
        }
    }

    pub fn metadata(&self) -> Result<fs::Metadata, HostError> {
        self.handle.metadata().map_err(|error| self.error("", error))
    }

    pub fn identity(&self) -> Result<Identity, HostError> {
        self.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
    }

    /// That of the entry `name`, without opening it.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between platforms")]
    pub fn identity_of(&self, name: &str) -> Option<Identity> {
        let stat = rustix::fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some((stat.st_dev as u64, stat.st_ino as u64))
    }

    /// The entries whose names are text, as all of ours are.
    pub fn names(&self) -> Result<Vec<String>, HostError> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.handle).map_err(|errno| self.os_error("", errno))? {
            let entry = entry.map_err(|errno| self.os_error("", errno))?;
            let name = entry.file_name().to_str().ok().filter(|name| !matches!(*name, "." | ".."));
            names.extend(name.map(str::to_owned));
        }
        Ok(names)
    }

    pub fn is_empty_file(&self, name: &str) -> bool {
        rustix::fs::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW)
            .map_or_else(|errno| errno == Errno::NOENT, |stat| stat.st_size == 0)
    }

    /// `None` if it is not there.
    pub fn file(&self, name: &str, flags: OFlags) -> Result<Option<File>, HostError> {
        // Without NONBLOCK, a named pipe would hang the caller.
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        match openat(&self.handle, name, flags, Mode::RUSR | Mode::WUSR) {
            Ok(descriptor) => Ok(Some(descriptor.into())),
            Err(Errno::NOENT) if !flags.contains(OFlags::CREATE) => Ok(None),
            Err(errno) => Err(self.os_error(name, errno)),
        }
    }

    pub fn create_file(&self, name: &str) -> Result<File, HostError> {
        let created = self.file(name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        let file = created.ok_or_else(|| self.os_error(name, Errno::NOENT))?;
        self.grant.apply(&file, 0o600).map_err(|error| self.error(name, error))?;
        Ok(file)
    }

    /// Gives `name` these contents at one stroke, unless it exists. Returns whether it did.
    pub fn publish(&self, drafts: &Self, name: &str, contents: &[u8]) -> Result<bool, HostError> {
        let draft = unique(DRAFT);
        let mut file = drafts.create_file(&draft)?;
        // A length that is set outright reaches the disk with the link, so that a power failure
        // leaves a blank file, which is recognised, and not an empty one.
        let written = file.set_len(contents.len() as u64).and_then(|()| file.write_all(contents));
        let linked = written.and_then(|()| {
            match linkat(&drafts.handle, &draft, &self.handle, name, AtFlags::empty()) {
                Ok(()) => Ok(true),
                Err(Errno::EXIST | Errno::NOENT) => Ok(false),
                Err(errno) => Err(errno.into()),
            }
        });
        drafts.remove_file(&draft);
        linked.map_err(|error| self.error(name, error))
    }

    /// `None` if it is not there.
    pub fn subdirectory(&self, name: &str) -> Result<Option<Self>, HostError> {
        let handle = self.file(name, OFlags::RDONLY | OFlags::DIRECTORY)?;
        Ok(handle.map(|handle| Self { handle, path: self.path.join(name), grant: self.grant }))
    }

    /// `None` if another process has deleted it already.
    pub fn create_subdirectory(&self, name: &str) -> Result<Option<Self>, HostError> {
        mkdirat(&self.handle, name, Mode::RWXU).map_err(|errno| self.os_error(name, errno))?;
        let made = self.subdirectory(name).or_else(|error| {
            // The umask may have taken even the owner's rights.
            if is_kind(&error, io::ErrorKind::PermissionDenied) {
                let _ = chmodat(&self.handle, name, Mode::RWXU, AtFlags::empty());
            }
            self.subdirectory(name)
        })?;
        if let Some(made) = &made {
            self.grant.apply(&made.handle, 0o700).map_err(|error| self.error(name, error))?;
        }
        Ok(made)
    }

    /// Opens `name`, after making it if need be. It never shows without its final permissions.
    ///
    /// While it is empty, a racing maker may replace it, and making a file in it then fails.
    pub fn ensure_subdirectory(&self, name: &str) -> Result<Self, HostError> {
        loop {
            if let Some(found) = self.subdirectory(name)? {
                return Ok(found);
            }
            let draft = unique(DRAFT);
            self.create_subdirectory(&draft)?;
            if let Err(errno) = self.rename(&draft, self, name) {
                let _ = self.remove_directory(&draft);
                if !matches!(errno, Errno::NOENT | Errno::EXIST | Errno::NOTEMPTY) {
                    return Err(self.os_error(name, errno));
                }
            }
        }
    }

    /// Fails if `target` has been deleted, even an instant before.
    pub fn rename(&self, name: &str, target: &Self, new_name: &str) -> Result<(), Errno> {
        renameat(&self.handle, name, &target.handle, new_name)
    }

    /// For litter, which a later try may remove as well.
    pub fn remove_file(&self, name: &str) {
        let _ = unlinkat(&self.handle, name, AtFlags::empty());
    }

    /// Fails unless it is empty.
    pub fn remove_directory(&self, name: &str) -> Result<(), Errno> {
        unlinkat(&self.handle, name, AtFlags::REMOVEDIR)
    }
}

pub(super) fn is_kind(error: &HostError, kind: io::ErrorKind) -> bool {
    matches!(error.kind(), HostErrorKind::Io(io) if io.kind() == kind)
}

pub(super) fn is_full(error: &HostError) -> bool {
    is_kind(error, io::ErrorKind::StorageFull) || is_kind(error, io::ErrorKind::QuotaExceeded)
}
