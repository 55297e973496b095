//! Why a host circuit cannot be used.

use std::io;
use std::path::{Path, PathBuf};

/// A failure of host scope, with the file or directory that it concerns.
#[derive(Debug, thiserror::Error)]
#[error("host store {path:?}: {kind}")]
pub struct HostError {
    path: PathBuf,
    kind: HostErrorKind,
}

/// What went wrong. A file that is refused is left as it is.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HostErrorKind {
    /// The operating system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is empty.
    #[error("the file is empty; remove it to start afresh")]
    Empty,
    /// The file is cut short, or holds something other than its circuit.
    #[error("the file is damaged ({0}); remove it to start afresh")]
    Damaged(&'static str),
    /// Something else wrote the file.
    #[error("not a tripword file")]
    Foreign,
    /// The file has this version of the format, which this release cannot read.
    #[error("the file has format version {0}, which this release of tripword cannot read")]
    Version(u32),
    /// A symbolic link stands where a file should.
    #[error("a symbolic link, which is not followed")]
    SymbolicLink,
    /// The name has this many bytes, more than [`MAX_NAME_BYTES`](crate::MAX_NAME_BYTES).
    #[error("a name of {0} bytes is longer than the {max} allowed", max = crate::vocabulary::MAX_NAME_BYTES)]
    NameTooLong(usize),
    /// The process has this many host breakers and limits, and one more would endanger its other mappings.
    #[error("this process already has {0} host breakers and limits, which is the limit")]
    TooMany(usize),
    /// This many `Limits` of one name are alive on the machine, and the file has room for no more.
    #[error("{0} processes already share these limits, which is the most")]
    TooManyUsers(usize),
    /// The platform has no host scope.
    #[error("host scope needs Linux or macOS")]
    Unsupported,
}

impl HostError {
    pub(super) fn new(path: impl Into<PathBuf>, kind: impl Into<HostErrorKind>) -> Self {
        Self { path: path.into(), kind: kind.into() }
    }

    /// The file or directory at fault.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What is wrong with it.
    pub fn kind(&self) -> &HostErrorKind {
        &self.kind
    }
}
