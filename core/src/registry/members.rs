//! The registry's slow side: making, evicting and reconfiguring breakers, one thread at a time.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::path::Path;

use super::entry::{Entry, Loss};
use super::{Pinned, RegistryError};
use crate::breaker::{Breaker, Parts, Recipe};
use crate::limits::Limits;
use crate::platform::Clock;
use crate::registry::config::{Config, ConfigError};
use crate::scope::OpenScope;
use crate::settings::{ScopeKeys, Settings};
use crate::vocabulary::{Name, Scope};

pub(super) enum Lookup {
    Done(Breaker),
    /// Ask again with this scope open. Opening reads files and logs, which no lock may wait for.
    Open(ScopeKeys, Clock),
}

pub(super) struct Members {
    pub recipe: Recipe,
    clock: Clock,
    config: Config,
    pub limits: BTreeMap<String, Limits>,
    max_breakers: usize,
    /// Every key, next candidate for eviction first.
    keys: VecDeque<Name>,
    reloads_started: u64,
    latest_reload: u64,
}

impl Members {
    pub fn new(recipe: Recipe, config: Config, max_breakers: usize) -> Self {
        let (clock, limits, keys) = (recipe.clock(), BTreeMap::new(), VecDeque::new());
        let mut members = Self {
            recipe,
            clock,
            config,
            limits,
            max_breakers,
            keys,
            reloads_started: 0,
            latest_reload: 0,
        };
        members.apply_limits();
        members
    }

    /// Finds or makes the key's breaker. It takes `opened` if that is the scope it needs.
    pub fn get(
        &mut self,
        table: &Pinned<'_>,
        key: &str,
        opened: &mut Option<(ScopeKeys, OpenScope)>,
    ) -> Result<Lookup, RegistryError> {
        if let Some(breaker) = table.get(key).and_then(Entry::hold) {
            return Ok(Lookup::Done(breaker));
        }
        if self.keys.len() >= self.max_breakers && !self.evict_one(table) {
            return Err(RegistryError::Full { max_breakers: self.max_breakers });
        }
        let config = self.config.breaker(key);
        let home = match opened.take_if(|(scope, _)| *scope == config.scope) {
            Some((_, home)) => home,
            None if config.scope.scope == Scope::Process => OpenScope::default(),
            None => return Ok(Lookup::Open(config.scope.clone(), self.clock.clone())),
        };
        let limits = config.limits().and_then(|name| self.limits.get(name));
        let parts = Parts {
            policy: config.policy().clone(),
            source: config.source(),
            listeners: self.recipe.listeners.clone(),
            clock: self.clock.clone(),
            limits: limits.or(self.recipe.limits.as_ref()).cloned(),
        };
        let breaker = Breaker::at(key, home, parts);
        table.insert(Entry::new(breaker.clone()));
        self.keys.push_back(key.into());
        Ok(Lookup::Done(breaker))
    }

    fn evict_one(&mut self, table: &Pinned<'_>) -> bool {
        // Each round of the keys learns the least loss that the next would have to accept.
        let mut acceptable = Loss::Idle;
        while acceptable < Loss::TooGreat {
            let mut least = Loss::TooGreat;
            for _ in 0..self.keys.len() {
                let key = &*self.keys[0];
                match table.get(key).map_or(Ok(()), |entry| entry.evict(acceptable, &self.clock)) {
                    Ok(()) => {
                        table.remove(key);
                        self.keys.pop_front();
                        return true;
                    }
                    Err(loss) => least = least.min(loss),
                }
                self.keys.rotate_left(1);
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

    /// Applies the whole of `config`, or nothing.
    pub fn reconfigure(
        &mut self,
        table: &Pinned<'_>,
        turn: u64,
        file: &Path,
        config: Config,
    ) -> Result<(), ConfigError> {
        // Files are read outside the lock, and an older reading must not undo a newer one.
        if turn < self.latest_reload {
            return Ok(());
        }
        for name in &self.keys {
            let (old, new) = (self.config.breaker(name), config.breaker(name));
            let changed =
                [("scope", old.scope != new.scope), ("limits", old.limits() != new.limits())];
            if let Some((key, _)) = changed.into_iter().find(|(_, changed)| *changed) {
                let message =
                    format!("the {key} of the live breaker {name:?} can change only at a restart");
                return Err(ConfigError::new(file, message).about(key));
            }
        }
        (self.config, self.latest_reload) = (config, turn);
        self.apply_limits();
        for Entry { breaker, .. } in table.iter() {
            let new = self.config.breaker(breaker.name());
            if (&breaker.policy(), breaker.policy_source()) != (new.policy(), new.source()) {
                let policy = |_: &_| Ok::<_, Infallible>(new.policy().clone());
                let Ok(()) = breaker.raw().change_policy(new.source(), policy);
            }
        }
        Ok(())
    }

    /// Makes the config's limits, or changes those that exist, which keep their counts.
    fn apply_limits(&mut self) {
        let mut existing = std::mem::take(&mut self.limits);
        for (name, keys) in self.config.limits() {
            let limits = match (existing.remove(name), &self.recipe.clock) {
                (Some(limits), _) => limits.replace(keys.clone()).map(|()| limits),
                (None, Some(clock)) => keys.clone().clock(clock.clone()).build(),
                (None, None) => keys.clone().build(),
            };
            self.limits.insert(name.to_owned(), limits.expect("checked when the file was read"));
        }
    }
}
