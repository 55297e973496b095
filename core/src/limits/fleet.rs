//! Joins the gates to the shares that their replica leases.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::queue::QUEUEING;
use super::sharing::Lease;
use super::{Limits, Shared};
use crate::platform::Clock;
use crate::scope::fleet::{Landlord, StoreError};
use crate::scope::leases::{Gates, Gauge, Lessee, Terms};
use crate::settings::ScopeKeys;
use crate::storage::gate::UNLIMITED;
use crate::vocabulary::{Millis, Priority, Resource, millis};

const DEFAULT_LEASE: Duration = Duration::from_secs(5);

pub(super) struct FleetLease(pub Arc<Lessee>);

impl FleetLease {
    pub fn open(name: &str, keys: &ScopeKeys, clock: &Clock) -> Result<Self, StoreError> {
        let landlord = Landlord::open(keys, clock)?;
        let terms = Terms {
            replica: keys.replica.clone().unwrap_or_default(),
            lease: millis(keys.lease.unwrap_or(DEFAULT_LEASE)),
            patience: landlord.patience(),
            goes_local: keys.goes_local,
        };
        Ok(Self(Arc::new(Lessee::new(name, terms, clock, Some(landlord)))))
    }
}

impl Lease for FleetLease {
    fn start(&self, limits: &Limits) {
        self.0.start(Box::new(Arc::downgrade(&limits.0)));
    }

    fn share(&self, priority: Priority, resource: Resource) -> u64 {
        self.0.share(priority, resource).map_or(UNLIMITED, u64::from)
    }

    fn took(&self, priority: Priority, resource: Resource, in_use: u64) {
        self.0.took(priority, resource, in_use as u32);
    }

    fn want(&self, priority: Priority, resource: Resource) {
        self.0.want(priority, resource);
    }

    fn answer_within(&self, priority: Priority, resource: Resource) -> Millis {
        self.0.answer_within(priority, resource)
    }
}

impl Drop for FleetLease {
    fn drop(&mut self) {
        self.0.give_back();
    }
}

impl Gates for Weak<Shared> {
    fn gauge(&self, priority: Priority, resource: Resource) -> Option<Gauge> {
        let limits = Limits(self.upgrade()?);
        let counts = limits.counts(priority);
        counts.leave_parent();
        let held = counts.held(resource);
        let in_use = if resource == Resource::Retry { held.retries() } else { held.slots() };
        let limit = counts.fixed_ceiling(resource).map(|limit| limit as u32);
        let waiting = match QUEUEING.contains(&resource) && limit.is_some() {
            true => limits.with_queues(priority, |queues| queues.line(resource).len() as u32),
            false => 0,
        };
        Some(Gauge { limit, in_use: in_use as u32, waiting })
    }

    fn serve(&self) {
        self.upgrade().map(Limits).inspect(Limits::serve_all);
    }
}
