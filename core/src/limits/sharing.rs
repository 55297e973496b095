//! Who else draws on the same ceilings.

use std::sync::Arc;

use super::{HostLimits, Limits};
use crate::platform::Clock;
use crate::settings::{ScopeKeys, SettingError, SettingErrorKind};
use crate::vocabulary::{Millis, Priority, Resource, Scope};

#[derive(Clone, Default)]
pub(super) enum Sharing {
    #[default]
    Process,
    /// The gates are those of a mapped file.
    Host(Arc<HostLimits>),
    /// The gates are this process's own, and a leased share lowers their ceilings.
    #[cfg_attr(not(feature = "fleet"), expect(dead_code, reason = "no store leases shares"))]
    Fleet(Arc<dyn Lease>),
}

/// A replica's part of a fleet's ceilings. Its methods wait for no server, and run no user's code.
///
/// A share may rise at any time, and [`Limits::serve_all`](super::Limits::serve_all) then hands it
/// out. To give part of one up: lower it, put a `SeqCst` fence, and read what is in use. No more than
/// the greater of the two is used from then on, since a caller looks again after it took a slot.
pub(super) trait Lease: Send + Sync {
    /// Called once, when the ceilings are known.
    fn start(&self, limits: &Limits);

    /// How many slots this replica may have in use now: none once its lease has ended.
    fn share(&self, priority: Priority, resource: Resource) -> u64;

    /// A caller has taken a slot, and `in_use` are taken now.
    fn took(&self, priority: Priority, resource: Resource, in_use: u64);

    /// A caller has found no slot.
    fn want(&self, priority: Priority, resource: Resource);

    /// How long a caller may wait for the store's answer, even with no pending queue. Zero once the
    /// store has answered; the next `serve_all` then turns such callers away.
    fn answer_within(&self, priority: Priority, resource: Resource) -> Millis;
}

impl Sharing {
    /// May use local files and log, but waits for no server.
    #[cfg_attr(not(feature = "fleet"), expect(unused_variables, reason = "it times leases"))]
    pub fn open(name: &str, keys: &ScopeKeys, clock: &Clock) -> Result<Self, SettingError> {
        let failed = |cause: String| SettingError::new(SettingErrorKind::Store, "store", cause);
        match (keys.scope, &keys.store) {
            (Scope::Process, _) => Ok(Self::Process),
            (Scope::Host, Some(directory)) => HostLimits::open(directory.as_ref(), name)
                .map(|host| Self::Host(host.into()))
                .map_err(|cause| failed(cause.to_string())),
            #[cfg(feature = "fleet")]
            (Scope::Fleet, _) => super::fleet::FleetLease::open(name, keys, clock)
                .map(|lease| Self::Fleet(Arc::new(lease)))
                .map_err(|cause| failed(cause.to_string())),
            (scope, _) => {
                Err(failed(format!("this build of tripword lacks limits of {scope} scope")))
            }
        }
    }

    #[inline(always)]
    pub fn host(&self) -> Option<&HostLimits> {
        if let Self::Host(host) = self { Some(host) } else { None }
    }

    #[inline(always)]
    pub fn lease(&self) -> Option<&dyn Lease> {
        if let Self::Fleet(lease) = self { Some(&**lease) } else { None }
    }
}
