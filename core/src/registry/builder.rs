//! Making a registry.

use std::path::PathBuf;
use std::sync::Arc;

use super::members::Members;
use super::{Registry, RegistryError, Shared, Table};
use crate::breaker::{Recipe, recipe_setters};
use crate::platform::Lock;
use crate::registry::config::{Config, ConfigError};
use crate::settings::Value;

const DEFAULT_MAX_BREAKERS: u32 = 10_000;

/// Makes a [`Registry`]. What is set here applies to each of its breakers.
#[derive(Default)]
#[must_use]
pub struct RegistryBuilder {
    recipe: Recipe,
    max_breakers: Value,
    file: Option<PathBuf>,
}

impl RegistryBuilder {
    recipe_setters!();

    /// The most breakers that it keeps. Default: 10,000.
    pub fn max_breakers(mut self, count: impl Into<Value>) -> Self {
        self.max_breakers = count.into();
        self
    }

    /// Takes policies from a config file, whose keys stand over those given here.
    pub fn file(mut self, file: impl Into<PathBuf>) -> Self {
        self.file = Some(file.into());
        self
    }

    /// Checks the settings, and reads the file. A breaker's scope is opened when its key is first
    /// used, and that of the file's limits now.
    pub fn build(mut self) -> Result<Registry, RegistryError> {
        self.recipe.error.take().map_or(Ok(()), Err)?;
        let max_breakers = match self.max_breakers {
            Value::Off => DEFAULT_MAX_BREAKERS,
            given => given.count("max_breakers", 1..=u32::MAX)?,
        };
        // Absolute, so that a reload finds the same file after a change of directory.
        let absolute =
            |file| std::path::absolute(file).map_err(|cause| ConfigError::new(file, cause));
        let file = self.file.as_deref().map(absolute).transpose()?;
        let config = match &file {
            Some(file) => Config::read_over(file, &self.recipe.settings)?,
            None => Config::of(&self.recipe.settings)?,
        };
        let members = Lock::new(Members::new(self.recipe, config)?);
        Ok(Registry(Arc::new(Shared { table: Table::new(max_breakers as usize), members, file })))
    }
}
