//! Making a breaker that has more than a policy.

use std::path::Path;
use std::sync::Arc;

use super::{Breaker, Core, Parts};
use crate::breaker::Listeners;
use crate::limits::Limits;
use crate::platform::{Clock, ManualClock};
use crate::scope::{OpenScope, ScopeError};
use crate::settings::{SettingError, Settings, Value};
use crate::vocabulary::{PolicySource, Scope};

/// Why a breaker could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// A key, or the name, was refused.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// The scope could not be set up.
    #[error(transparent)]
    Scope(#[from] ScopeError),
}

/// What the builders of a breaker and of a registry have in common.
#[derive(Default)]
pub(crate) struct Recipe {
    pub settings: Settings,
    pub listeners: Listeners,
    pub clock: Option<ManualClock>,
    pub limits: Option<Limits>,
    /// The first bad value, which `build` reports.
    pub error: Option<SettingError>,
}

impl Recipe {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        if let Err(error) = self.settings.set(key, value) {
            self.error.get_or_insert(error);
        }
    }

    pub fn share(&mut self, scope: Scope, store: &Path) {
        self.set("scope", scope.as_str());
        match store.to_str() {
            Some(store) => self.settings.scope.store = Some(store.to_owned()),
            None => self.error = Some(SettingError::conflict("store", "store must be UTF-8")),
        }
    }

    pub fn clock(&self) -> Clock {
        self.clock.clone().map(Clock::from).unwrap_or_default()
    }
}

/// The setters of a builder that has a `recipe`.
macro_rules! recipe_setters {
    () => {
        /// Sets the policy.
        pub fn policy(mut self, policy: $crate::Policy) -> Self {
            self.recipe.settings.policy = policy.to_builder();
            self
        }

        /// Sets the policy and the scope, in place of any given before.
        pub fn settings(mut self, settings: $crate::Settings) -> Self {
            self.recipe.settings = settings;
            self
        }

        /// Takes time from `clock`, not from the system.
        pub fn clock(mut self, clock: $crate::ManualClock) -> Self {
            self.recipe.clock = Some(clock);
            self
        }

        /// Has each call take a request slot from `limits`, which several breakers may share.
        pub fn limits(mut self, limits: $crate::Limits) -> Self {
            self.recipe.limits = Some(limits);
            self
        }

        /// Adds a listener: see [`Breaker::on_transition`](crate::Breaker::on_transition).
        pub fn on_transition(
            mut self,
            listener: impl Fn(&$crate::Transition) + Send + Sync + 'static,
        ) -> Self {
            self.recipe.listeners.add(listener);
            self
        }

        /// Shares the circuit with this machine's other processes, through a file in `directory`.
        /// Needs the feature `host`.
        pub fn host(mut self, directory: impl AsRef<std::path::Path>) -> Self {
            self.recipe.share($crate::Scope::Host, directory.as_ref());
            self
        }

        /// Shares the circuit with other replicas, through the store at `url`. Needs the feature
        /// `valkey` or `dynamodb`.
        pub fn fleet(mut self, url: &str) -> Self {
            self.recipe.share($crate::Scope::Fleet, url.as_ref());
            self
        }

        /// Shares the circuit with other replicas, through a store of your own. Breakers that are
        /// given one `Arc` share a worker.
        #[cfg(feature = "fleet")]
        pub fn fleet_store(
            mut self,
            store: std::sync::Arc<dyn $crate::scope::fleet::Store>,
        ) -> Self {
            let store = std::sync::Arc::new($crate::fleet::CustomStore(store));
            self.recipe.settings.scope.own_store = Some($crate::settings::OwnStore(store));
            self.fleet($crate::scope::fleet::CustomStore::URL)
        }

        /// Fleet scope: how old the state that admits a call may be. Default: 1 s.
        pub fn max_staleness(mut self, age: std::time::Duration) -> Self {
            self.recipe.set("max_staleness", age);
            self
        }

        /// Fleet scope: how long a store that failed is left alone. Default: 1 s.
        pub fn store_retry_delay(mut self, delay: std::time::Duration) -> Self {
            self.recipe.set("store_retry_delay", delay);
            self
        }

        /// Fleet scope: this replica's name in the record and the logs. Default: `HOST:PID`.
        pub fn replica(mut self, name: &str) -> Self {
            self.recipe.set("replica", name);
            self
        }

        /// Fleet scope: what calls meet while the store is down. `"reject"`, the default, rejects
        /// them as unavailable; `"local"` leaves them to this replica's own breaker.
        pub fn on_store_outage(mut self, choice: &str) -> Self {
            self.recipe.set("on_store_outage", choice);
            self
        }

        /// Fleet scope: the longest that a caller waits for the store. Default: 500 ms.
        pub fn store_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.recipe.set("store_timeout", timeout);
            self
        }
    };
}

pub(crate) use recipe_setters;

/// Makes a [`Breaker`] with a clock, listeners, limits or a scope.
#[must_use]
pub struct BreakerBuilder {
    pub(super) name: String,
    pub(super) recipe: Recipe,
}

impl BreakerBuilder {
    recipe_setters!();

    /// Checks the settings and opens the scope.
    pub fn build(self) -> Result<Breaker, BuildError> {
        let clock = self.recipe.clock();
        let Recipe { settings, listeners, limits, error, .. } = self.recipe;
        error.map_or(Ok(()), Err)?;
        let policy = settings.policy.build()?;
        settings.scope.check()?;
        let source = policy.source_if_given(PolicySource::Override);
        let parts = Parts { policy, source, listeners, clock, limits };
        crate::settings::check_name(&self.name)?;
        let scope = OpenScope::open(&self.name, &settings.scope, &parts.clock)?;
        let breaker = Breaker::at(&self.name, scope, parts);
        // Not so a registry's breakers, which are dropped inside somebody's lookup.
        #[cfg(feature = "fleet")]
        if let Some(link) = breaker.0.scope.link() {
            link.wait_on_drop();
        }
        Ok(breaker)
    }
}

impl Breaker {
    pub(crate) fn at(name: &str, scope: OpenScope, parts: Parts) -> Self {
        let core = Arc::new(Core::new(name, scope, parts));
        #[cfg(feature = "fleet")]
        if let Some(link) = core.scope.link() {
            link.attach(Arc::<Core>::downgrade(&core));
        }
        Self(core)
    }
}
