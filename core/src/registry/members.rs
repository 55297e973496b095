//! The registry's slow side: making, evicting and reconfiguring breakers, one thread at a time.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;

use super::eviction::{self, Loss};
use super::{RegistryError, Table, changes};
use crate::breaker::{Breaker, Parts, Recipe};
use crate::limits::{Limits, LimitsBuilder};
use crate::platform::Clock;
use crate::registry::config::{BreakerConfig, Config, ConfigError};
use crate::scope::OpenScope;
use crate::settings::{ScopeKeys, SettingError, Settings};
use crate::vocabulary::Scope;

pub(super) enum Lookup {
    Done(Breaker),
    /// Ask again with this scope open. Opening reads files and logs, which no lock may wait for.
    Open(ScopeKeys, Clock),
}

/// Limits by name.
pub(super) type Named = BTreeMap<String, Limits>;

/// Opens what [`Members::missing_limits`] gave. That reads files and logs, so no lock may be held.
pub(super) fn open_limits(missing: Vec<(String, LimitsBuilder)>) -> Result<Named, SettingError> {
    missing.into_iter().map(|(name, keys)| Ok((name, keys.build()?))).collect()
}

pub(super) struct Members {
    pub recipe: Recipe,
    clock: Clock,
    config: Config,
    pub limits: Named,
    reloads_started: u64,
    latest_reload: u64,
}

impl Members {
    pub fn new(recipe: Recipe, config: Config) -> Result<Self, SettingError> {
        let (clock, limits) = (recipe.clock(), BTreeMap::new());
        let mut members =
            Self { recipe, clock, config, limits, reloads_started: 0, latest_reload: 0 };
        let mut opened = open_limits(members.missing_limits(&members.config, &Named::new()))?;
        members.apply_limits(&mut opened);
        Ok(members)
    }

    /// Finds or makes the key's breaker. It takes `opened` if that is the scope it needs.
    pub fn get(
        &mut self,
        table: &Table,
        key: &str,
        opened: &mut Option<(ScopeKeys, OpenScope)>,
    ) -> Result<Lookup, RegistryError> {
        if let Some(breaker) = table.find(key.as_bytes()) {
            return Ok(Lookup::Done(breaker));
        }
        if table.len() >= table.max_len && !self.evict_one(table) {
            return Err(RegistryError::Full { max_breakers: table.max_len });
        }
        let config = self.config.breaker(key);
        let scope = match opened.take_if(|(keys, _)| *keys == config.scope) {
            Some((_, scope)) => scope,
            None if config.scope.scope == Scope::Process => OpenScope::default(),
            None => return Ok(Lookup::Open(config.scope.clone(), self.clock.clone())),
        };
        let parts = Parts {
            policy: config.policy().clone(),
            source: config.source(),
            listeners: self.recipe.listeners.clone(),
            clock: self.clock.clone(),
            limits: self.limits_of(config),
        };
        let breaker = Breaker::at(key, scope, parts);
        table.insert(breaker.clone());
        Ok(Lookup::Done(breaker))
    }

    fn limits_of(&self, config: &BreakerConfig) -> Option<Limits> {
        let named = config.limits().and_then(|name| self.limits.get(name));
        named.or(self.recipe.limits.as_ref()).cloned()
    }

    pub fn breaker_limits(&self) -> Vec<Limits> {
        let all = self.config.overrides().map(|(_, own)| own).chain([self.config.defaults()]);
        all.filter_map(|config| self.limits_of(config)).collect()
    }

    fn evict_one(&self, table: &Table) -> bool {
        // Each round of the keys learns the least loss that the next would have to accept.
        let mut acceptable = Loss::Idle;
        while acceptable < Loss::TooGreat {
            let mut least = Loss::TooGreat;
            let evicts = |breaker: &Breaker| {
                let answer = eviction::evict(breaker, acceptable, &self.clock);
                answer.inspect_err(|loss| least = least.min(*loss)).is_ok()
            };
            if table.remove_first(evicts) {
                return true;
            }
            acceptable = least.max(acceptable.next());
        }
        false
    }

    /// Gives a reload its turn, and the settings that the file stands over.
    pub fn start_reload(&mut self) -> (u64, Settings) {
        self.reloads_started += 1;
        (self.reloads_started, self.recipe.settings.clone())
    }

    /// Applies the whole of `config`, or nothing. Gives a line for each thing that it changed.
    /// Each of its limits must be live or `opened`.
    pub fn reconfigure(
        &mut self,
        table: &Table,
        turn: u64,
        file: &Path,
        config: Config,
        opened: &mut Named,
    ) -> Result<Vec<String>, ConfigError> {
        // Files are read outside the lock, and an older reading must not undo a newer one.
        if turn < self.latest_reload {
            return Ok(Vec::new());
        }
        if config.is_empty && !self.config.is_empty {
            let message = "the file is empty: to drop every setting, leave `version = 1` in it";
            return Err(ConfigError::new(file, message));
        }
        let breakers = table.breakers();
        for name in breakers.iter().map(Breaker::name) {
            let (old, new) = (self.config.breaker(name), config.breaker(name));
            let changed =
                [("scope", old.scope != new.scope), ("limits", old.limits() != new.limits())];
            if let Some((key, _)) = changed.into_iter().find(|(_, changed)| *changed) {
                let message =
                    format!("the {key} of the live breaker {name:?} can change only at a restart");
                return Err(ConfigError::new(file, message).about(key));
            }
        }
        for (name, keys) in config.limits() {
            if self.limits.get(name).is_some_and(|live| *live.scope_keys() != keys.scope) {
                let message =
                    format!("the scope of the live limits {name:?} can change only at a restart");
                return Err(ConfigError::new(file, message).about("scope"));
            }
        }
        let mut lines = changes::of_breakers(&self.config, &config);
        for breaker in &breakers {
            let (name, live) = (breaker.name(), breaker.policy());
            let (old, new) = (self.config.breaker(name), config.breaker(name));
            if live != *old.policy() {
                let replaced = changes::of_keys(live.entries(), new.policy().entries());
                lines.extend(changes::line(format_args!("breaker {name:?}"), &replaced));
            }
            if (&live, breaker.policy_source()) != (new.policy(), new.source()) {
                let policy = |_: &_| Ok::<_, Infallible>(new.policy().clone());
                let Ok(()) = breaker.raw().change_policy(new.source(), policy);
            }
        }
        (self.config, self.latest_reload) = (config, turn);
        lines.extend(self.apply_limits(opened));
        Ok(lines)
    }

    /// Those of the config's limits that are neither live nor `opened`.
    pub fn missing_limits(&self, config: &Config, opened: &Named) -> Vec<(String, LimitsBuilder)> {
        let on_clock = |keys| self.recipe.clock.iter().cloned().fold(keys, LimitsBuilder::clock);
        (config.limits())
            .filter(|(name, _)| !self.limits.contains_key(*name) && !opened.contains_key(*name))
            .map(|(name, keys)| (name.to_owned(), on_clock(keys.clone())))
            .collect()
    }

    /// Takes in the `opened` limits, and changes those that exist, which keep their counts.
    fn apply_limits(&mut self, opened: &mut Named) -> Vec<String> {
        const CHECKED: &str = "checked when the file was read and its limits were opened";
        let (mut existing, mut lines) = (std::mem::take(&mut self.limits), Vec::new());
        for (name, keys) in self.config.limits() {
            let (limits, changed) = if let Some(limits) = existing.remove(name) {
                let before = changes::keys_of(&limits);
                limits.replace_keys(keys.clone()).expect(CHECKED);
                let changed = changes::of_keys(before, changes::keys_of(&limits));
                (limits, changed)
            } else {
                (opened.remove(name).expect(CHECKED), vec!["added".into()])
            };
            lines.extend(changes::line(format_args!("limits {name:?}"), &changed));
            self.limits.insert(name.to_owned(), limits);
        }
        lines.extend(existing.keys().map(|name| format!("limits {name:?}: removed")));
        lines
    }
}
