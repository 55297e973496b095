//! Host and fleet stores, behind one face.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use serde::Serialize;
use tripword::{Breaker, State, Value, fleet, host};

use crate::text;

/// A circuit as `status` shows it. The field names are the JSON keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Circuit {
    pub name: String,
    pub state: &'static str,
    /// Seconds of cool-down left, while open.
    pub time_left: Option<f64>,
    pub consecutive_failures: u32,
    pub probes_in_flight: u32,
    pub probes_succeeded: u32,
    pub failed_rounds: u32,
    pub tripped_by: Option<String>,
    pub isolated: Vec<String>,
    /// A host's totals.
    pub calls: Option<host::Calls>,
}

impl Circuit {
    /// Rounded up to a tenth of a second, so that an open circuit never shows none.
    pub fn time_left(&self) -> Option<String> {
        let tenths = (self.time_left? * 10.0).ceil() as u64;
        Some(Value::from(Duration::from_millis(tenths * 100)).to_string())
    }

    pub fn probes(&self) -> Option<String> {
        let Self { probes_in_flight, probes_succeeded, .. } = self;
        (self.state == State::HalfOpen.as_str())
            .then(|| format!("{probes_in_flight} in flight, {probes_succeeded} succeeded"))
    }

    pub fn tripped_by(&self) -> Option<String> {
        self.tripped_by.as_deref().map(|replica| text::harmless(replica).into_owned())
    }

    pub fn isolated(&self) -> Option<String> {
        (!self.isolated.is_empty()).then(|| text::harmless(&self.isolated.join(", ")).into_owned())
    }
}

impl From<host::Status> for Circuit {
    fn from(status: host::Status) -> Self {
        Self {
            name: status.name,
            state: status.state.as_str(),
            time_left: status.time_left.map(|left| left.as_secs_f64()),
            consecutive_failures: status.consecutive_failures,
            probes_in_flight: status.probes_in_flight.into(),
            probes_succeeded: status.probes_succeeded.into(),
            failed_rounds: status.failed_rounds.into(),
            tripped_by: status.tripped_by,
            isolated: status.isolated,
            calls: status.calls,
        }
    }
}

/// The circuits that could be read, by name, and why the others could not.
#[derive(Default)]
pub struct Listing {
    pub circuits: Vec<Circuit>,
    pub faults: Vec<anyhow::Error>,
}

impl<C: Into<Circuit>, E: Into<anyhow::Error>> FromIterator<Result<C, E>> for Listing {
    fn from_iter<I: IntoIterator<Item = Result<C, E>>>(entries: I) -> Self {
        let mut listing = Self::default();
        for entry in entries {
            match entry {
                Ok(circuit) => listing.circuits.push(circuit.into()),
                Err(fault) => listing.faults.push(fault.into()),
            }
        }
        listing
    }
}

#[derive(Clone, Copy)]
pub enum Order {
    ForceOpen,
    ForceClosed,
    Reset,
}

pub enum Store {
    Host(PathBuf),
    Fleet(String),
}

impl Store {
    /// A mistyped URL counts as a URL: an error about a directory would show its password, and
    /// `--create` would make one.
    pub fn at(location: &OsStr) -> Self {
        let (text, path) = (location.to_string_lossy(), PathBuf::from(location));
        let has_scheme = text.split('/').next().is_some_and(|start| start.contains(':'));
        if text.contains("://") || (has_scheme && !path.is_dir()) {
            Self::Fleet(text.into_owned())
        } else {
            Self::Host(path)
        }
    }

    pub fn list(&self) -> Result<Listing> {
        Ok(match self {
            Self::Host(directory) => host::list(directory)?.into_iter().collect(),
            Self::Fleet(url) => fleet::list(url)?.into_iter().collect(),
        })
    }

    pub fn find(&self, name: &str) -> Result<Option<Circuit>> {
        Ok(match self {
            Self::Host(directory) => host::status(directory, name)?.map(Into::into),
            Self::Fleet(url) => fleet::status(url, name)?.map(Into::into),
        })
    }

    /// Makes a closed circuit, unless there is one of that name.
    pub fn create(&self, name: &str) -> Result<()> {
        match self {
            Self::Host(directory) => _ = Breaker::builder(name).host(directory).build()?,
            Self::Fleet(url) => _ = fleet::create(url, name)?,
        }
        Ok(())
    }

    /// Returns the circuit as the order left it. Creates none.
    pub fn steer(&self, name: &str, order: Order) -> Result<Option<Circuit>> {
        Ok(match self {
            Self::Host(directory) => match order {
                Order::ForceOpen => host::force_open(directory, name)?,
                Order::ForceClosed => host::force_closed(directory, name)?,
                Order::Reset => host::reset(directory, name)?,
            }
            .map(Into::into),
            Self::Fleet(url) => match order {
                Order::ForceOpen => fleet::force_open(url, name)?,
                Order::ForceClosed => fleet::force_closed(url, name)?,
                Order::Reset => fleet::reset(url, name)?,
            }
            .map(Into::into),
        })
    }

    /// Returns whether it had to create a table. Other stores are only checked.
    pub fn prepare(&self) -> Result<bool> {
        match self {
            Self::Host(_) => self.list().map(|_| false),
            Self::Fleet(url) => Ok(fleet::create_table(url)?),
        }
    }

    /// A look at a fleet's store is a request, which may cost money.
    pub fn watch_interval(&self) -> Duration {
        match self {
            Self::Host(_) => Duration::from_millis(250),
            Self::Fleet(_) => Duration::from_secs(1),
        }
    }

    /// The error for a name that is not here.
    pub fn unknown(&self, name: &str) -> anyhow::Error {
        let known = self.list().unwrap_or_default().circuits;
        let hint = match tripword::raw::nearest(name, known.iter().map(|circuit| &*circuit.name)) {
            Some(meant) => format!("did you mean {meant:?}?"),
            None => "`tripword status` lists the circuits".to_owned(),
        };
        let caveat = match self {
            Self::Host(_) => "",
            Self::Fleet(_) => " (a fleet stores none that has never failed; --create forces one)",
        };
        anyhow!("no circuit {name:?} in this store{caveat}: {hint}")
    }
}
