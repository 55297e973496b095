//! Why a store did not do what was asked.

use std::fmt;

/// A failure of a fleet's store. The message never holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    kind: StoreErrorKind,
    message: String,
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The URL or a name is wrong, or names a store that this build lacks.
    Invalid,
    /// No answer came in time. A write may have landed all the same.
    Unreachable,
    /// The store is over its capacity.
    Throttled,
    /// The store refuses writes: it is full, cannot save, or is not the primary.
    Unwritable,
    /// The credentials are missing, wrong, or do not allow the request.
    Credentials,
    /// The DynamoDB table does not exist.
    MissingTable,
    /// A record cannot be read.
    Damaged,
    /// A record was written by a later release.
    NewerFormat,
    /// The store refused for another reason.
    Other,
}

impl StoreError {
    /// An error for a [`Store`](super::Store) to return.
    pub fn new(kind: StoreErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// What kind of failure it was.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    pub(super) fn of_circuit(self, name: &str) -> Self {
        Self::new(self.kind, format_args!("circuit {name:?}: {self}"))
    }
}
