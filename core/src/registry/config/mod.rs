//! Policies for many breakers, from a TOML file.

mod error;
mod parse;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use error::ConfigError;

use crate::limits::LimitsBuilder;
use crate::settings::{Policy, ScopeKeys, SettingError, Settings};
use crate::vocabulary::{PolicySource, Scope};

/// The largest config file that is read.
pub const MAX_CONFIG_BYTES: u64 = 2 << 20;

/// A config file, read and checked. A [`Registry`](crate::Registry) puts one to use.
#[derive(Clone, Debug)]
pub struct Config {
    defaults: BreakerConfig,
    overrides: BTreeMap<String, BreakerConfig>,
    limits: BTreeMap<String, LimitsBuilder>,
    /// It has no key and no table, like a file that an editor is saving.
    pub(super) is_empty: bool,
}

/// What a [`Config`] gives one breaker.
#[derive(Clone, Debug)]
pub struct BreakerConfig {
    policy: Policy,
    source: PolicySource,
    /// The policy keys of its own table.
    own_keys: Vec<&'static str>,
    pub(crate) scope: ScopeKeys,
    limits: Option<String>,
}

impl Config {
    /// Reads and checks `file`. It opens no scope.
    pub fn read(file: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::read_over(file.as_ref(), &Settings::default())
    }

    /// Reads `file`, whose keys stand over those of `base`.
    pub(crate) fn read_over(file: &Path, base: &Settings) -> Result<Self, ConfigError> {
        let mut bytes = Vec::new();
        File::open(file)
            .and_then(|opened| opened.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|cause| ConfigError::new(file, cause))?;
        if bytes.len() as u64 > MAX_CONFIG_BYTES {
            return Err(ConfigError::new(file, "a config file may have at most 2 MiB"));
        }
        let text = str::from_utf8(&bytes).map_err(|cause| {
            ConfigError::new(file, "not UTF-8: save the file as UTF-8")
                .at(&bytes, cause.valid_up_to())
        })?;
        parse::Source { file, text }.parse(base)
    }

    /// The config of a registry that has no file.
    pub(crate) fn of(settings: &Settings) -> Result<Self, SettingError> {
        let defaults = BreakerConfig::new(settings)?;
        Ok(Self { defaults, overrides: BTreeMap::new(), limits: BTreeMap::new(), is_empty: true })
    }

    /// What a breaker without a table of its own gets.
    pub fn defaults(&self) -> &BreakerConfig {
        &self.defaults
    }

    /// What the breaker called `name` gets.
    pub fn breaker(&self, name: &str) -> &BreakerConfig {
        self.overrides.get(name).unwrap_or(&self.defaults)
    }

    /// The breakers that have a table of their own, by name.
    pub fn overrides(&self) -> impl Iterator<Item = (&str, &BreakerConfig)> {
        self.overrides.iter().map(|(name, config)| (name.as_str(), config))
    }

    /// The `[limits."name"]` tables, by name.
    pub fn limits(&self) -> impl Iterator<Item = (&str, &LimitsBuilder)> {
        self.limits.iter().map(|(name, limits)| (name.as_str(), limits))
    }
}

impl BreakerConfig {
    fn new(settings: &Settings) -> Result<Self, SettingError> {
        settings.scope.check()?;
        let policy = settings.policy.clone().build()?;
        let source = policy.source_if_given(PolicySource::Defaults);
        Ok(Self {
            policy,
            source,
            own_keys: Vec::new(),
            scope: settings.scope.clone(),
            limits: None,
        })
    }

    /// The policy.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The most specific place that gave any of the policy's keys.
    pub fn source(&self) -> PolicySource {
        self.source
    }

    /// Where the value of one policy key came from.
    pub fn source_of(&self, key: &str) -> PolicySource {
        if self.own_keys.contains(&key) {
            PolicySource::Override
        } else if self.policy.to_builder().names(key) {
            PolicySource::Defaults
        } else {
            PolicySource::BuiltIn
        }
    }

    /// Who shares the circuit.
    pub fn scope(&self) -> Scope {
        self.scope.scope
    }

    /// The name of the limits that its calls draw on.
    pub fn limits(&self) -> Option<&str> {
        self.limits.as_deref()
    }
}
