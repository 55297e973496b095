//! From TOML's tables to checked settings, keeping each key's place for errors.

use std::collections::BTreeMap;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{BreakerConfig, Config, ConfigError};
use crate::limits::{Limits, LimitsBuilder};
use crate::settings::{
    Policy, ScopeKeys, SettingError, SettingErrorKind, Settings, Value, nearest, shorten,
};
use crate::vocabulary::{PolicySource, Priority, Scope};

/// The format's version. A file that states none has this one.
const VERSION: &str = "1";
const TOP_KEYS: [&str; 4] = ["version", "defaults", "breakers", "limits"];
/// The parser takes a kilobyte for each table, and two bytes of text can start one.
const MAX_TABLES: usize = 100_000;
/// The memory that the breakers' tables may need once they are in use, and the same for the limits'.
const MAX_SECTION_MIB: usize = 64;

type Key<'a> = Spanned<DeString<'a>>;
type Item<'a> = Spanned<DeValue<'a>>;
type LimitsByName = BTreeMap<String, LimitsBuilder>;

/// The keys that a breaker has so far.
#[derive(Clone)]
struct Layer {
    settings: Settings,
    limits: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub file: &'a Path,
    pub text: &'a str,
}

impl Source<'_> {
    pub fn parse(self, base: &Settings) -> Result<Config, ConfigError> {
        if self.text.matches(['[', '{', '.']).count() > MAX_TABLES {
            let message = format!("too many tables: at most {MAX_TABLES} of `[`, `{{` and `.`");
            return Err(ConfigError::new(self.file, message));
        }
        let root = DeTable::parse(self.text).map_err(|cause| {
            let error = ConfigError::new(self.file, cause.message());
            error.at(self.text.as_bytes(), cause.span().map_or(0, |span| span.start))
        })?;
        let root = root.get_ref();
        self.check_top_keys(root)?;

        let mut limits = LimitsByName::new();
        let limits_keys = || Limits::keys().chain(ScopeKeys::KEYS);
        for (name, table) in self.named_tables(root, "limits", 6700, limits_keys)? {
            limits.insert(name.get_ref().to_string(), self.limits(name, table)?);
        }

        let mut layer = Layer { settings: base.clone(), limits: None };
        let defaults = match root.get_key_value("defaults") {
            Some((key, item)) => self.breaker(key, self.table(key, item)?, &mut layer, &limits)?,
            None => BreakerConfig::new(base).map_err(|cause| ConfigError::new(self.file, cause))?,
        };

        let mut overrides = BTreeMap::new();
        let inherited = [&defaults.scope.store, &defaults.limits].into_iter().flatten();
        let bytes_each = 600 + inherited.map(String::len).sum::<usize>();
        for (name, table) in self.named_tables(root, "breakers", bytes_each, Settings::keys)? {
            let mut config = self.breaker(name, table, &mut layer.clone(), &limits)?;
            config.own_keys = Policy::keys().filter(|key| table.contains_key(*key)).collect();
            if !config.own_keys.is_empty() {
                config.source = PolicySource::Override;
            }
            overrides.insert(name.get_ref().to_string(), config);
        }
        Ok(Config { defaults, overrides, limits, is_empty: root.is_empty() })
    }

    fn check_top_keys(self, root: &DeTable<'_>) -> Result<(), ConfigError> {
        // First, since a newer file may have keys that this version does not know.
        if let Some((key, item)) = root.get_key_value("version")
            && item.get_ref().as_integer().is_none_or(|version| version.as_str() != VERSION)
        {
            let allowed = format!("{VERSION}, the only version that this release reads");
            return Err(self.refuse(key, self.value(key, item)?.bad("version", allowed)));
        }
        let Some(key) = root.keys().find(|key| !TOP_KEYS.contains(&key.get_ref().as_ref())) else {
            return Ok(());
        };
        let name = key.get_ref();
        let cause = if Settings::keys().any(|known| known == name) {
            misplaced(name, r#"[defaults] or [breakers."name"]"#)
        } else {
            SettingError::unknown_key(name, TOP_KEYS)
        };
        Err(self.refuse(key, cause))
    }

    /// The tables `[section."name"]`, whose keys are `keys`, and which take about `bytes_each`.
    fn named_tables<'t, 'i, K: Iterator<Item = &'static str>>(
        self,
        root: &'t DeTable<'i>,
        section: &str,
        bytes_each: usize,
        keys: impl Fn() -> K,
    ) -> Result<Vec<(&'t Key<'i>, &'t DeTable<'i>)>, ConfigError> {
        let Some((key, item)) = root.get_key_value(section) else { return Ok(Vec::new()) };
        let tables = self.table(key, item)?;
        if tables.len() > (MAX_SECTION_MIB << 20) / bytes_each {
            let count = tables.len();
            let message =
                format!("{count} {section} would take over {MAX_SECTION_MIB} MiB of memory");
            return Err(self.refuse(key, SettingError::conflict(section, message)));
        }
        let named = tables.iter().map(|(name, item)| {
            crate::settings::check_name(name.get_ref())
                .map_err(|cause| self.refuse(name, cause))?;
            if !item.get_ref().is_table() && keys().any(|known| known == name.get_ref()) {
                let cause = misplaced(name.get_ref(), &format!(r#"[{section}."name"]"#));
                return Err(self.refuse(name, cause));
            }
            Ok((name, self.table(name, item)?))
        });
        named.collect()
    }

    /// Adds `table` to `layer`, and checks the result.
    fn breaker(
        self,
        header: &Key<'_>,
        table: &DeTable<'_>,
        layer: &mut Layer,
        limits: &LimitsByName,
    ) -> Result<BreakerConfig, ConfigError> {
        let inherited = std::mem::take(&mut layer.settings.policy);
        for (key, item) in table {
            let value = self.value(key, item)?;
            layer.set(key.get_ref(), value, limits).map_err(|cause| self.refuse(key, cause))?;
        }
        let Settings { policy, scope } = &mut layer.settings;
        *policy = inherited.merged(policy);
        // A breaker that opts out of a shared scope does not inherit its store.
        if scope.scope == Scope::Process
            && table.contains_key("scope")
            && !table.contains_key("store")
        {
            scope.store = None;
        }
        let mut config = BreakerConfig::new(&layer.settings).map_err(|cause| {
            let key = table.get_key_value(cause.key()).map_or(header, |(key, _)| key);
            self.refuse(key, cause)
        })?;
        config.limits.clone_from(&layer.limits);
        self.anchor(&mut config.scope);
        Ok(config)
    }

    /// Relative to the file, so that processes with different working directories still meet.
    fn anchor(self, keys: &mut ScopeKeys) {
        if let (Scope::Host, Some(store)) = (keys.scope, &mut keys.store) {
            *store = self.file.with_file_name(&store).to_string_lossy().into_owned();
        }
    }

    fn limits(self, name: &Key<'_>, table: &DeTable<'_>) -> Result<LimitsBuilder, ConfigError> {
        let mut limits = Limits::builder().name(name.get_ref());
        let mut set = |priority, key: &Key<'_>, item| {
            let value = self.value(key, item)?;
            limits.set(priority, key.get_ref(), value).map_err(|cause| self.refuse(key, cause))
        };
        for (key, item) in table {
            if key.get_ref() == Priority::High.as_str() {
                for (key, item) in self.table(key, item)? {
                    set(Priority::High, key, item)?;
                }
            } else {
                set(Priority::Default, key, item)?;
            }
        }
        limits.check().and_then(|()| limits.scope.check()).map_err(|cause| {
            self.refuse(table.get_key_value(cause.key()).map_or(name, |(key, _)| key), cause)
        })?;
        self.anchor(&mut limits.scope);
        Ok(limits)
    }

    fn table<'t, 'i>(
        self,
        key: &Key<'_>,
        item: &'t Item<'i>,
    ) -> Result<&'t DeTable<'i>, ConfigError> {
        item.get_ref().as_table().ok_or_else(|| self.wrong_shape(key, item, "a table"))
    }

    fn value(self, key: &Key<'_>, item: &Item<'_>) -> Result<Value, ConfigError> {
        // Numbers go as text, so that a duration without a unit is refused, not guessed at.
        Ok(match item.get_ref() {
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Boolean(on) => Value::Bool(*on),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Integer(number) => {
                match i64::from_str_radix(number.as_str(), number.radix()) {
                    Ok(number) => Value::Untyped(number.to_string()),
                    Err(_) => number.as_str().into(),
                }
            }
            DeValue::Table(_) => {
                let wanted =
                    r#"a value; a name with dots needs quotes, as in [breakers."a.example"]"#;
                return Err(self.wrong_shape(key, item, wanted));
            }
            _ => return Err(self.wrong_shape(key, item, "a string, a number or a boolean")),
        })
    }

    fn wrong_shape(self, key: &Key<'_>, item: &Item<'_>, wanted: &str) -> ConfigError {
        let (name, found) = (shorten(key.get_ref()), item.get_ref().type_str());
        let message = format!("{name:?} has the type {found}: expected {wanted}");
        self.refuse(key, SettingError::new(SettingErrorKind::WrongType, name, message))
    }

    fn refuse(self, at: &Key<'_>, cause: SettingError) -> ConfigError {
        let error = ConfigError::new(self.file, &cause).about(cause.key());
        error.at(self.text.as_bytes(), at.span().start)
    }
}

impl Layer {
    fn set(&mut self, key: &str, value: Value, limits: &LimitsByName) -> Result<(), SettingError> {
        if Limits::keys().any(|known| known == key) {
            return Err(misplaced(key, r#"[limits."name"], which limits = "name" refers to"#));
        }
        if key != "limits" {
            return self.settings.set(key, value).map_err(|cause| match cause.kind() {
                SettingErrorKind::UnknownKey => {
                    SettingError::unknown_key(key, Settings::keys().chain(["limits"]))
                }
                _ => cause,
            });
        }
        self.limits = match value.text() {
            _ if value.is_off() => None,
            Some(name) if limits.contains_key(name) => Some(name.to_owned()),
            name => {
                let meant = name.and_then(|name| nearest(name, limits.keys().map(String::as_str)));
                let hint = meant.map(|name| format!(", such as {:?}", shorten(name)));
                let hint = hint.unwrap_or_default();
                return Err(
                    value.bad(key, format_args!(r#"the name of a [limits."name"] table{hint}"#))
                );
            }
        };
        Ok(())
    }
}

fn misplaced(key: &str, place: &str) -> SettingError {
    SettingError::new(SettingErrorKind::UnknownKey, key, format!("{key} belongs under {place}"))
}
