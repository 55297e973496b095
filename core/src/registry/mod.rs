//! One breaker per key, in bounded memory.

mod any;
mod buckets;
mod builder;
mod changes;
pub(crate) mod config;
mod eviction;
mod hazard;
mod members;
mod table;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use any::AcquireAny;
pub use builder::RegistryBuilder;
use members::{Lookup, Members, Named, open_limits};
use table::Table;

use crate::breaker::{Breaker, BuildError, Listeners};
use crate::limits::Limits;
use crate::platform::{Lock, contain};
use crate::registry::config::{Config, ConfigError};
use crate::scope::{OpenScope, ScopeError};
use crate::settings::SettingError;
use crate::vocabulary::{Reason, Rejection, Snapshot, Transition};

/// Why a registry gave no breaker or permit, or could not be made or reloaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RegistryError {
    /// There is no room for a new key: every breaker is open, forced or held by the program.
    #[error("the registry is full: all {max_breakers} breakers are open, forced or in use")]
    Full {
        /// The registry's bound.
        max_breakers: usize,
    },
    /// Every candidate of [`Registry::acquire_any`] refused.
    #[error(transparent)]
    Rejected(Rejection),
    /// A setting, or a key's length, was refused.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// The config file was refused.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The scope could not be set up.
    #[error(transparent)]
    Scope(#[from] ScopeError),
}

impl From<BuildError> for RegistryError {
    fn from(error: BuildError) -> Self {
        match error {
            BuildError::Setting(error) => error.into(),
            BuildError::Scope(error) => error.into(),
        }
    }
}

/// One breaker per key, made on first use. Clones share it.
///
/// At `max_breakers` a new key evicts a closed breaker, an idle one first. A breaker that is
/// cooling down, forced or held by the program stays, so a key never has two live breakers.
///
/// ```
/// use tripword::{Policy, Registry, State};
///
/// let hosts = Registry::builder().policy(Policy::builder().consecutive_failures(1).build()?).build()?;
/// hosts.get("a.example")?.try_acquire()?.failure();
/// assert_eq!(hosts.get("a.example")?.state(), State::Open);
/// assert_eq!(hosts.get("b.example")?.state(), State::Closed);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Registry(Arc<Shared>);

struct Shared {
    table: Table,
    /// Held for every change to `table`.
    members: Lock<Members>,
    file: Option<PathBuf>,
}

impl Registry {
    /// Starts a registry.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::default()
    }

    /// A registry whose policies come from a config file.
    pub fn from_file(file: impl Into<PathBuf>) -> Result<Self, RegistryError> {
        Self::builder().file(file).build()
    }

    /// The breaker for `key`. Lock-free if it exists; making one takes a lock.
    #[inline]
    pub fn get(&self, key: &str) -> Result<Breaker, RegistryError> {
        self.find(key).map_or_else(|| self.add(key), Ok)
    }

    /// [`get`](Self::get) for a client that is about to call `key`. To its caller a full registry
    /// is a rejection like any other: [`Reason::Overloaded`].
    #[inline]
    pub fn get_for_call(&self, key: &str) -> Result<Breaker, RegistryError> {
        self.get(key).map_err(|error| match error {
            RegistryError::Full { .. } => {
                RegistryError::Rejected(Rejection::from_parts(key, Reason::Overloaded, None, None))
            }
            other => other,
        })
    }

    /// The breaker for `key`, if it exists. Lock-free.
    #[inline]
    pub fn find(&self, key: &str) -> Option<Breaker> {
        self.find_bytes(key.as_bytes())
    }

    /// [`find`](Self::find), for a key that has not been checked. One that is found is UTF-8.
    #[doc(hidden)]
    pub fn find_bytes(&self, key: &[u8]) -> Option<Breaker> {
        self.0.table.find(key)
    }

    #[cold]
    fn add(&self, key: &str) -> Result<Breaker, RegistryError> {
        crate::settings::check_name(key)?;
        let mut opened = None;
        loop {
            let lookup = self.0.members.lock().get(&self.0.table, key, &mut opened);
            self.0.table.free_removed();
            match lookup? {
                Lookup::Done(breaker) => return Ok(breaker),
                Lookup::Open(keys, clock) => {
                    opened = Some(OpenScope::open(key, &keys, &clock).map(|scope| (keys, scope))?);
                }
            }
        }
    }

    /// How many breakers it has.
    pub fn len(&self) -> usize {
        self.0.table.len()
    }

    /// Whether it has no breaker.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys that have a breaker, in no order.
    pub fn names(&self) -> Vec<String> {
        self.collect(|breaker| breaker.name().to_owned())
    }

    /// A snapshot of each breaker, in no order. It keeps none from being evicted.
    pub fn snapshots(&self) -> Vec<Snapshot> {
        self.collect(Breaker::snapshot)
    }

    fn collect<T>(&self, read: fn(&Breaker) -> T) -> Vec<T> {
        let mut all = Vec::with_capacity(self.len());
        self.for_each(|breaker| all.push(read(breaker)));
        all
    }

    pub(crate) fn for_each(&self, visit: impl FnMut(&Breaker)) {
        self.0.table.for_each(visit);
    }

    /// The limits of the config file's `[limits."name"]` table.
    pub fn limits(&self, name: &str) -> Option<Limits> {
        self.0.members.lock().limits.get(name).cloned()
    }

    /// The limits that its breakers may draw on.
    #[doc(hidden)]
    pub fn breaker_limits(&self) -> Vec<Limits> {
        self.0.members.lock().breaker_limits()
    }

    pub(crate) fn all_limits(&self) -> Vec<Limits> {
        let members = self.0.members.lock();
        members.recipe.limits.iter().chain(members.limits.values()).cloned().collect()
    }

    /// The config file, if it has one.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// Adds a listener to every breaker, present and future: see [`Breaker::on_transition`].
    pub fn on_transition(&self, listener: impl Fn(&Transition) + Send + Sync + 'static) {
        let mut added = Listeners::default();
        added.add(listener);
        let mut members = self.0.members.lock();
        members.recipe.listeners = members.recipe.listeners.with(&added);
        for breaker in self.0.table.breakers() {
            breaker.raw().add_listeners(&added);
        }
    }

    /// Reads the config file again, and applies it to the live breakers, which keep their state.
    /// It logs what changed. A bad file changes nothing, and nor does one that has become empty.
    pub fn reload(&self) -> Result<(), RegistryError> {
        let no_file = || SettingError::conflict("file", "this registry was not made from a file");
        let file = self.file().ok_or_else(no_file)?;
        let (turn, base) = self.0.members.lock().start_reload();
        let config = Config::read_over(file, &base)?;
        let mut opened = Named::new();
        let changes = loop {
            let mut members = self.0.members.lock();
            let missing = members.missing_limits(&config, &opened);
            if missing.is_empty() {
                break members.reconfigure(&self.0.table, turn, file, config, &mut opened)?;
            }
            drop(members);
            let refused = |cause: SettingError| ConfigError::new(file, &cause).about(cause.key());
            opened.extend(open_limits(missing).map_err(refused)?);
        };
        self.all_limits().iter().for_each(Limits::serve_all);
        for change in changes {
            contain(|| log::warn!(target: "tripword", "reloaded {file:?}: {change}"));
        }
        Ok(())
    }

    /// Whether the two are clones of one registry.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").field("len", &self.len()).field("file", &self.file()).finish()
    }
}
