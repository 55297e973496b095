//! Values, keys and policies, as the builders, Python, C and TOML give them. No atomics, no I/O.

mod error;
mod policy;
mod scope_keys;
mod value;

pub use error::{SettingError, SettingErrorKind, nearest};
pub(crate) use error::{check_name, shorten};
pub use policy::{Policy, PolicyBuilder, WindowSize};
pub(crate) use scope_keys::ScopeKeys;
#[cfg(feature = "fleet")]
pub(crate) use scope_keys::{OwnStore, is_replica_name};
pub use value::Value;
pub(crate) use value::setters;

use crate::vocabulary::Scope;

/// A breaker's policy and scope, set by key.
///
/// ```
/// let mut settings = tripword::Settings::new();
/// settings.set("cool_down", "1m")?;
/// let breaker = tripword::Breaker::builder("supplier").settings(settings).build()?;
/// assert_eq!(breaker.policy().cool_down().as_secs(), 60);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub(crate) policy: PolicyBuilder,
    pub(crate) scope: ScopeKeys,
}

impl Settings {
    /// No keys yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The name of every key.
    pub fn keys() -> impl Iterator<Item = &'static str> {
        Policy::keys().chain(ScopeKeys::KEYS)
    }

    /// Sets a key. How keys fit together is checked when they are used.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> Result<(), SettingError> {
        if ScopeKeys::KEYS.contains(&key) {
            self.scope.set(key, &value.into())
        } else if Policy::keys().any(|known| known == key) {
            self.policy.set(key, value)
        } else {
            Err(SettingError::unknown_key(key, Self::keys()))
        }
    }

    /// The scope that is set.
    pub fn scope(&self) -> Scope {
        self.scope.scope
    }

    /// The keys as a change for [`Breaker::update`](crate::Breaker::update), which takes no scope.
    pub fn to_update(&self) -> Result<PolicyBuilder, SettingError> {
        if self.scope != ScopeKeys::default() {
            let message = format!("{} are fixed at construction", ScopeKeys::KEYS.join(", "));
            return Err(SettingError::conflict("scope", message));
        }
        Ok(self.policy.clone())
    }
}
