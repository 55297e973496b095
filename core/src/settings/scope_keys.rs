//! The keys that say who shares a circuit.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::{SettingError, Value};
use crate::vocabulary::Scope;

/// A store that the program brought. Only fleet scope knows its type.
#[derive(Clone)]
pub(crate) struct OwnStore(pub Arc<dyn Any + Send + Sync>);

impl PartialEq for OwnStore {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The keys that are fixed at construction.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct ScopeKeys {
    pub scope: Scope,
    pub store: Option<String>,
    pub own_store: Option<OwnStore>,
    pub max_staleness: Option<Duration>,
    pub store_retry_delay: Option<Duration>,
    pub store_timeout: Option<Duration>,
    pub replica: Option<String>,
    /// `on_store_outage` is `local`.
    pub goes_local: bool,
    /// Of limits alone, and so not among the [`KEYS`](Self::KEYS).
    pub lease: Option<Duration>,
}

/// Short and printable, since a record holds dozens and an operator reads them.
pub(crate) fn is_replica_name(name: &str) -> bool {
    (1..=128).contains(&name.len()) && !name.contains(char::is_control)
}

impl ScopeKeys {
    pub const KEYS: [&str; 7] = [
        "scope",
        "store",
        "max_staleness",
        "store_retry_delay",
        "store_timeout",
        "replica",
        "on_store_outage",
    ];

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
            "replica" => {
                const ALLOWED: &str = "a name of 1 to 128 bytes, with no control character";
                self.replica = match text(ALLOWED)? {
                    Some(name) if !is_replica_name(name) => return Err(value.bad(key, ALLOWED)),
                    name => name.map(str::to_owned),
                };
            }
            "on_store_outage" => {
                const ALLOWED: &str = r#""reject" or "local""#;
                self.goes_local = match text(ALLOWED)? {
                    None | Some("reject") => false,
                    Some("local") => true,
                    Some(_) => return Err(value.bad(key, ALLOWED)),
                };
            }
            _ => return Err(SettingError::unknown_key(key, Self::KEYS)),
        }
        Ok(())
    }

    pub fn set_lease(&mut self, value: &Value) -> Result<(), SettingError> {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
        self.lease = match (!value.is_off()).then(|| value.duration("lease")).transpose()? {
            Some(lease) if !allowed.contains(&lease) => {
                return Err(value.bad("lease", "a duration from 1s to 1h"));
            }
            lease => lease,
        };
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
