//! Making a pool.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::table::{self, Table};
use super::{Pool, Shared};
use crate::breaker::{BuildError, Listeners, Parts, Recipe, recipe_setters};
use crate::platform::fork;
use crate::settings::check_name;
use crate::vocabulary::PolicySource;

/// Makes a [`Pool`]. What is set here applies to the breaker of each endpoint.
#[must_use]
pub struct PoolBuilder {
    pub(super) name: String,
    pub(super) recipe: Recipe,
}

impl PoolBuilder {
    recipe_setters!();

    /// Checks the settings and the endpoints, and opens the scope of each.
    pub fn build(self, endpoints: impl IntoIterator<Item: AsRef<str>>) -> Result<Pool, BuildError> {
        let clock = self.recipe.clock();
        let Recipe { settings, listeners, limits, error, .. } = self.recipe;
        error.map_or(Ok(()), Err)?;
        let policy = settings.policy.build()?;
        settings.scope.check()?;
        check_name(&self.name)?;
        let names = table::checked(endpoints)?;
        let listeners = Arc::new(ArcSwap::from_pointee(listeners));
        let (mut relay, latest) = (Listeners::default(), listeners.clone());
        relay.add(move |transition| latest.load_full().notify(transition));
        let source = policy.source_if_given(PolicySource::Defaults);
        fork::watch();
        let shared = Arc::new(Shared {
            name: self.name.as_str().into(),
            table: ArcSwap::from_pointee(Table::new(Vec::new())),
            parts: Parts { policy, source, listeners: relay, clock, limits },
            scope: settings.scope,
            listeners,
            turned_away: Default::default(),
            process: fork::generation().into(),
        });
        shared.set_endpoints(&names)?;
        Ok(Pool(shared))
    }
}
