//! Host scope where there is none: every call is an error.

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;

use super::{HostError, HostErrorKind, LimitsStatus, Status};
use crate::storage::tally::{HostCounts, HostReadings};

#[derive(Debug)]
pub(crate) enum Mapping {}

fn unsupported<T>(directory: &Path) -> Result<T, HostError> {
    Err(HostError::new(directory, HostErrorKind::Unsupported))
}

impl Mapping {
    pub fn open(directory: &Path, _name: &str) -> Result<Self, HostError> {
        unsupported(directory)
    }

    pub fn open_existing(directory: &Path, _name: &str) -> Result<Option<Self>, HostError> {
        unsupported(directory)
    }

    pub fn word(&self) -> &AtomicU64 {
        match *self {}
    }

    pub fn lesson(&self) -> &AtomicU64 {
        match *self {}
    }

    pub fn forget(&self) {
        match *self {}
    }

    pub fn last_reset(&self) -> Option<u64> {
        match *self {}
    }

    pub fn count(&self, _cell: usize) {
        match *self {}
    }

    pub fn own_cell(&self, _cell: usize) -> Option<&AtomicU64> {
        match *self {}
    }

    pub fn counts(&self, _: &mut HostReadings) -> Option<HostCounts> {
        match *self {}
    }

    pub fn flush(&self) -> io::Result<()> {
        match *self {}
    }
}

pub(super) fn list(directory: &Path) -> Result<Vec<Result<Status, HostError>>, HostError> {
    unsupported(directory)
}

pub(super) fn status(directory: &Path, _name: &str) -> Result<Option<Status>, HostError> {
    unsupported(directory)
}

pub(super) fn list_limits(
    directory: &Path,
) -> Result<Vec<Result<LimitsStatus, HostError>>, HostError> {
    unsupported(directory)
}
