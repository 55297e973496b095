//! Where a circuit's state lives.

use std::fmt;
use std::time::Duration;

use crate::clock::Clock;
use crate::named::named_enum;
use crate::setting::{SettingError, Value};
use crate::sync::AtomicU64;

named_enum! {
    /// Who shares a circuit.
    #[derive(Default)]
    Scope {
        /// The threads of this process.
        #[default]
        Process = "process",
        /// The processes of this machine, through a mapped file (feature `host`).
        Host = "host",
        /// Replicas anywhere, through a store (features `valkey` and `dynamodb`).
        Fleet = "fleet",
    }
}

/// The scope could not be set up, or its store did not take a command.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ScopeError(Box<dyn std::error::Error + Send + Sync>);

impl ScopeError {
    pub(crate) fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }

    /// The store's own error, if a fleet's store is the cause.
    #[cfg(feature = "fleet")]
    pub fn as_store_error(&self) -> Option<&crate::fleet::StoreError> {
        self.0.downcast_ref()
    }
}

/// The keys that are fixed at construction.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct ScopeKeys {
    pub scope: Scope,
    pub store: Option<String>,
    #[cfg(feature = "fleet")]
    pub custom: Option<crate::fleet::CustomStore>,
    pub max_staleness: Option<Duration>,
    pub store_retry_delay: Option<Duration>,
    pub store_timeout: Option<Duration>,
}

impl ScopeKeys {
    pub const KEYS: [&str; 5] =
        ["scope", "store", "max_staleness", "store_retry_delay", "store_timeout"];

    /// Sets one of [`KEYS`](Self::KEYS).
    pub fn set(&mut self, key: &str, value: &Value) -> Result<(), SettingError> {
        let given = (!value.is_off()).then_some(value);
        let duration = || given.map(|value| value.duration(key)).transpose();
        let text = |allowed| {
            given
                .map(|value| value.text().ok_or_else(|| value.wrong_type(key, allowed)))
                .transpose()
        };
        match key {
            "scope" => {
                const ALLOWED: &str = r#""process", "host" or "fleet""#;
                let scope = text(ALLOWED)?.map_or(Some(Scope::Process), Scope::from_name);
                self.scope = scope.ok_or_else(|| value.bad(key, ALLOWED))?;
            }
            "store" => self.store = text("a directory or a URL")?.map(str::to_owned),
            "max_staleness" => self.max_staleness = duration()?,
            "store_retry_delay" => self.store_retry_delay = duration()?,
            "store_timeout" => self.store_timeout = duration()?,
            _ => return Err(SettingError::unknown_key(key, Self::KEYS)),
        }
        Ok(())
    }

    /// Refuses a scope without its store, and the reverse. Touches no file or server.
    pub fn check(&self) -> Result<(), SettingError> {
        let store = self.store.as_deref().filter(|store| !store.is_empty());
        let message = match (self.scope, store.map(|store| store.contains("://"))) {
            (Scope::Process, None) | (Scope::Host, Some(false)) | (Scope::Fleet, Some(true)) => {
                return Ok(());
            }
            (Scope::Process, _) => r#"store is set, so scope must be "host" or "fleet""#,
            (Scope::Host, _) => r#"scope = "host" needs store to be a directory"#,
            (Scope::Fleet, _) => {
                r#"scope = "fleet" needs store to be a valkey://, redis://, rediss:// or dynamodb:// URL"#
            }
        };
        Err(SettingError::conflict("store", message))
    }
}

// A store's URL can hold a password.
impl fmt::Debug for ScopeKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopeKeys").field("scope", &self.scope).finish_non_exhaustive()
    }
}

/// A breaker's open scope: at most one of these, and in process scope none.
// Not an enum, so that a call picks its word with a conditional move, at one cost in every scope.
#[derive(Default)]
pub(crate) struct Home {
    #[cfg(feature = "host")]
    mapping: Option<crate::host::Mapping>,
    #[cfg(feature = "fleet")]
    link: Option<crate::fleet::Link>,
}

impl Home {
    #[allow(unused_variables, clippy::needless_update, reason = "it depends on the features")]
    pub fn open(name: &str, keys: &ScopeKeys, clock: &Clock) -> Result<Self, ScopeError> {
        match (keys.scope, &keys.store) {
            (Scope::Process, _) => Ok(Self::default()),
            #[cfg(feature = "host")]
            (Scope::Host, Some(directory)) => {
                crate::fork::watch();
                let mapping = crate::host::Mapping::open(directory.as_ref(), name);
                Ok(Self { mapping: Some(mapping.map_err(ScopeError::new)?), ..Self::default() })
            }
            #[cfg(feature = "fleet")]
            (Scope::Fleet, _) => {
                let link = crate::fleet::Link::open(name, keys, clock);
                Ok(Self { link: Some(link.map_err(ScopeError::new)?), ..Self::default() })
            }
            (scope, _) => {
                Err(ScopeError::new(format!("this build of tripword lacks scope = \"{scope}\"")))
            }
        }
    }

    #[inline(always)]
    pub fn scope(&self) -> Scope {
        #[cfg(feature = "host")]
        if self.mapping.is_some() {
            return Scope::Host;
        }
        #[cfg(feature = "fleet")]
        if self.link.is_some() {
            return Scope::Fleet;
        }
        Scope::Process
    }

    #[cfg(feature = "fleet")]
    #[inline(always)]
    pub fn link(&self) -> Option<&crate::fleet::Link> {
        self.link.as_ref()
    }

    /// The circuit's word, which is `local` unless it is mapped.
    #[inline(always)]
    pub fn word<'a>(&'a self, local: &'a AtomicU64) -> &'a AtomicU64 {
        #[cfg(feature = "host")]
        if let Some(mapping) = &self.mapping {
            return mapping.word();
        }
        local
    }

    /// Changes in a forked child, in a build where that can matter to a word.
    #[inline(always)]
    pub fn process() -> u32 {
        if cfg!(feature = "host") { crate::fork::generation() } else { 0 }
    }

    /// Whether a permit that was taken in `process` is this one's to report. A forked child has its
    /// own copy of a local word, so there every permit is its own.
    #[inline(always)]
    pub fn owns(&self, process: u32) -> bool {
        process == Self::process() || self.scope() == Scope::Process
    }
}
