//! Where a circuit's state lives.

#[cfg(feature = "fleet")]
pub mod fleet;
#[cfg(feature = "host")]
pub mod host;
#[cfg(any(feature = "host", feature = "fleet"))]
mod status;

use crate::platform::Clock;
use crate::platform::sync::AtomicU64;
use crate::settings::ScopeKeys;
use crate::vocabulary::Scope;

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
    pub fn as_store_error(&self) -> Option<&crate::scope::fleet::StoreError> {
        self.0.downcast_ref()
    }
}

/// A breaker's open scope: at most one of these, and in process scope none.
// Not an enum, so that a call picks its word with a conditional move, at one cost in every scope.
#[derive(Default)]
pub(crate) struct OpenScope {
    #[cfg(feature = "host")]
    mapping: Option<crate::scope::host::Mapping>,
    #[cfg(feature = "fleet")]
    link: Option<crate::scope::fleet::Link>,
}

impl OpenScope {
    #[allow(unused_variables, clippy::needless_update, reason = "it depends on the features")]
    pub fn open(name: &str, keys: &ScopeKeys, clock: &Clock) -> Result<Self, ScopeError> {
        match (keys.scope, &keys.store) {
            (Scope::Process, _) => Ok(Self::default()),
            #[cfg(feature = "host")]
            (Scope::Host, Some(directory)) => {
                crate::platform::fork::watch();
                let mapping = crate::scope::host::Mapping::open(directory.as_ref(), name);
                Ok(Self { mapping: Some(mapping.map_err(ScopeError::new)?), ..Self::default() })
            }
            #[cfg(feature = "fleet")]
            (Scope::Fleet, _) => {
                let link = crate::scope::fleet::Link::open(name, keys, clock);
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
    pub fn link(&self) -> Option<&crate::scope::fleet::Link> {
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
        if cfg!(feature = "host") { crate::platform::fork::generation() } else { 0 }
    }

    /// Whether a permit that was taken in `process` is this one's to report. A forked child has its
    /// own copy of a local word, so there every permit is its own.
    #[inline(always)]
    pub fn owns(&self, process: u32) -> bool {
        process == Self::process() || self.scope() == Scope::Process
    }
}
