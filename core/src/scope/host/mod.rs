//! Host scope: circuits in a directory, shared by all the processes of a machine.
//!
//! A breaker joins one through its builder. The functions here are for operators: they look at
//! circuits and steer them, and never create one.
//!
//! ```
//! # let directory = tempfile::tempdir()?;
//! for circuit in tripword::host::list(&directory)? {
//!     let circuit = circuit?;
//!     println!("{}: {}", circuit.name, circuit.state);
//! }
//! assert!(!tripword::host::exists(&directory, "supplier")?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
#[cfg(any(target_os = "linux", target_os = "macos"))]
#[path = "unix/mod.rs"]
mod platform;
#[cfg(not(any(target_os = "linux", target_os = "macos")))]
#[path = "unsupported.rs"]
mod platform;

use std::path::Path;

pub use super::holdings::{Holder, Holding, LimitsStatus};
pub use error::{HostError, HostErrorKind};
#[cfg(any(target_os = "linux", target_os = "macos"))]
pub(crate) use platform::HostLimits;
pub(crate) use platform::Mapping;

use crate::platform::Clock;
use crate::rules::machine::{self, Command};
pub use crate::scope::status::{Calls, Status};
use crate::storage::word;

/// Every circuit in `directory`, by name, and then an error for each file that cannot be read.
pub fn list(directory: impl AsRef<Path>) -> Result<Vec<Result<Status, HostError>>, HostError> {
    let mut circuits = platform::list(directory.as_ref())?;
    circuits.sort_by_cached_key(|circuit| {
        circuit.as_ref().map(|status| status.name.clone()).map_err(|error| error.path().to_owned())
    });
    Ok(circuits)
}

/// All the limits in `directory`, by name, and then an error for each file that cannot be read.
pub fn list_limits(
    directory: impl AsRef<Path>,
) -> Result<Vec<Result<LimitsStatus, HostError>>, HostError> {
    let mut all = platform::list_limits(directory.as_ref())?;
    all.sort_by_cached_key(|limits| {
        limits.as_ref().map(|status| status.name.clone()).map_err(|error| error.path().to_owned())
    });
    Ok(all)
}

/// The circuit called `name`, if `directory` holds one. Writes nothing.
pub fn status(directory: impl AsRef<Path>, name: &str) -> Result<Option<Status>, HostError> {
    platform::status(directory.as_ref(), name)
}

/// Whether `directory` holds a circuit called `name`. Writes nothing.
pub fn exists(directory: impl AsRef<Path>, name: &str) -> Result<bool, HostError> {
    Ok(status(directory, name)?.is_some())
}

/// Has every process reject calls until further notice. `None` if there is no such circuit.
pub fn force_open(directory: impl AsRef<Path>, name: &str) -> Result<Option<Status>, HostError> {
    steer(directory.as_ref(), name, Command::ForceOpen)
}

/// Has every process admit calls until further notice. `None` if there is no such circuit.
pub fn force_closed(directory: impl AsRef<Path>, name: &str) -> Result<Option<Status>, HostError> {
    steer(directory.as_ref(), name, Command::ForceClosed)
}

/// Closes the circuit, and forgets a forced state and a learned streak. `None` if there is no such circuit.
pub fn reset(directory: impl AsRef<Path>, name: &str) -> Result<Option<Status>, HostError> {
    steer(directory.as_ref(), name, Command::Reset)
}

fn steer(directory: &Path, name: &str, command: Command) -> Result<Option<Status>, HostError> {
    let Some(mapping) = Mapping::open_existing(directory, name)? else { return Ok(None) };
    let (applied, ()) = word::apply(mapping.word(), |now| (machine::command(now, command), ()));
    if command == Command::Reset {
        mapping.forget();
    }
    mapping.flush().map_err(|error| HostError::new(directory, error))?;
    let calls = status(directory, name)?.and_then(|status| status.calls);
    let now = Clock::default().now();
    Ok(Some(Status { calls, ..Status::new(name.to_owned(), applied.step.next, now) }))
}
