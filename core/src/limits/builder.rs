//! The keys of [`Limits`]: how they are read, merged and defaulted.

use std::path::Path;
use std::time::Duration;

use super::Limits;
use super::sharing::Sharing;
use crate::platform::{Clock, ManualClock};
use crate::settings::{ScopeKeys, SettingError, Value, setters};
use crate::vocabulary::{MAX_NAME_BYTES, Priority, Scope, named_enum};

const MAX_COUNT: u32 = 2_000_000_000;

named_enum! {
    Key {
        MaxRequests = "max_requests",
        MaxPendingRequests = "max_pending_requests",
        PendingTimeout = "pending_timeout",
        MaxConnections = "max_connections",
        MaxConnectionPools = "max_connection_pools",
        MaxRetries = "max_retries",
        RetryBudgetPercent = "retry_budget_percent",
        MinRetryConcurrency = "min_retry_concurrency",
        RetryRatio = "retry_ratio",
        MinRetriesPerSecond = "min_retries_per_second",
    }
}

impl Key {
    fn parse(self, value: &Value) -> Result<Value, SettingError> {
        let key = self.as_str();
        match self {
            _ if value.is_off() => Ok(self.default_value()),
            Self::PendingTimeout => value.duration(key).map(Value::from),
            Self::RetryBudgetPercent => value
                .number(key, "a percentage from 0 to 100", |n| (0.0..=100.0).contains(&n))
                .map(Value::from),
            Self::RetryRatio => value
                .number(key, "a number from 0 to 100", |n| (0.0..=100.0).contains(&n))
                .map(Value::from),
            Self::MinRetriesPerSecond => value
                .number(key, "a number from 0 to 1000000", |n| (0.0..=1e6).contains(&n))
                .map(Value::from),
            _ => value.count(key, 0..=MAX_COUNT).map(Value::from),
        }
    }

    fn default_value(self) -> Value {
        match self {
            Self::MaxPendingRequests => 0.into(),
            Self::PendingTimeout => Duration::from_secs(1).into(),
            Self::MinRetryConcurrency => 3.into(),
            Self::MinRetriesPerSecond => 1.0.into(),
            _ => Value::Off,
        }
    }
}

/// The keys that were given for one priority, each already checked.
#[derive(Clone, Debug, Default)]
pub(super) struct Keys([Option<Value>; Key::ALL.len()]);

impl Keys {
    pub fn get(&self, key: Key) -> Value {
        self.0[key as usize].clone().unwrap_or_else(|| key.default_value())
    }

    pub fn merge(&mut self, over: Self) {
        for (value, given) in self.0.iter_mut().zip(over.0) {
            *value = given.or(value.take());
        }
    }
}

/// Some of the keys of [`Limits`]. [`build`](Self::build) makes new limits of them, and
/// [`Limits::update`] merges them into live ones.
///
/// A setter given `None` restores the key's default. A bad value is reported by `build` or `update`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LimitsBuilder {
    pub(super) settings: [Keys; Priority::ALL.len()],
    pub(super) name: Option<String>,
    pub(super) clock: Option<ManualClock>,
    pub(crate) scope: ScopeKeys,
    error: Option<SettingError>,
}

impl LimitsBuilder {
    setters! {
        |builder, key, value| builder.set_key(Priority::Default, key, value);
        /// Calls in flight. Default: unlimited.
        max_requests: u32 = MaxRequests;
        /// Callers that may wait for a request or connection slot. Default: 0.
        max_pending_requests: u32 = MaxPendingRequests;
        /// The longest that a caller waits. Default: 1 s.
        pending_timeout: Duration = PendingTimeout;
        /// Open connections. Default: unlimited.
        max_connections: u32 = MaxConnections;
        /// Connection pools. Default: unlimited.
        max_connection_pools: u32 = MaxConnectionPools;
        /// Retries in flight. Default: unlimited.
        max_retries: u32 = MaxRetries;
        /// Limits retries to this percentage of requests and pending callers, in place of
        /// `max_retries`.
        retry_budget_percent: f64 = RetryBudgetPercent;
        /// The retries that the budget allows however thin the traffic is. Default: 3.
        min_retry_concurrency: u32 = MinRetryConcurrency;
        /// Limits the retries started in the last 10 s to this fraction of the first attempts.
        retry_ratio: f64 = RetryRatio;
        /// The retries that `retry_ratio` allows however thin the traffic is. Default: 1.
        min_retries_per_second: f64 = MinRetriesPerSecond;
    }

    /// Gives [`Priority::High`] the keys of `high`. It inherits none from the default priority.
    pub fn high(mut self, high: Self) -> Self {
        let [keys, nested] = high.settings;
        let nested = (nested.0.iter().any(Option::is_some))
            .then(|| SettingError::conflict("high", "high cannot have a high of its own"));
        let scoped = (high.scope != ScopeKeys::default()).then(|| one_scope("scope"));
        self.settings[Priority::High as usize].merge(keys);
        self.error = self.error.or(high.error).or(nested).or(scoped);
        self
    }

    /// The name in these limits' own rejections and metrics, fixed by `build`. Default: `limits`.
    /// In host or fleet scope it must be given, and limits of one name share their counts.
    pub fn name(mut self, name: &str) -> Self {
        if name.len() > MAX_NAME_BYTES {
            let allowed = format_args!("at most {MAX_NAME_BYTES} bytes");
            self.error.get_or_insert(Value::Text(name.into()).bad("name", allowed));
        }
        Self { name: Some(name.into()), ..self }
    }

    /// Shares the counts with this machine's other processes, through a file in `directory`.
    /// Needs a [`name`](Self::name), and the feature `host`.
    pub fn host(self, directory: impl AsRef<Path>) -> Self {
        self.shared(Scope::Host, directory.as_ref())
    }

    /// Shares the ceilings with other replicas, through the store at `url`. Needs a
    /// [`name`](Self::name), and the feature `valkey` or `dynamodb`.
    pub fn fleet(self, url: &str) -> Self {
        self.shared(Scope::Fleet, url.as_ref())
    }

    /// Fleet scope over a store of your own.
    #[cfg(feature = "fleet")]
    pub fn fleet_store(mut self, store: std::sync::Arc<dyn crate::scope::fleet::Store>) -> Self {
        use crate::scope::fleet::CustomStore;
        let store = std::sync::Arc::new(CustomStore(store));
        self.scope.own_store = Some(crate::settings::OwnStore(store));
        self.fleet(CustomStore::URL)
    }

    /// Fleet scope: how long the slots of a replica that has fallen silent stay its own. Default: 5 s.
    pub fn lease(self, lease: Duration) -> Self {
        self.with("lease", lease.into())
    }

    /// Fleet scope: how long a caller waits for a share. Default: 500 ms.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        self.with("store_timeout", timeout.into())
    }

    /// Fleet scope: this replica's name, for operators. Default: the host name and process id.
    pub fn replica(self, name: &str) -> Self {
        self.with("replica", Value::Text(name.into()))
    }

    fn with(mut self, key: &str, value: Value) -> Self {
        let error = self.set(Priority::Default, key, value).err();
        Self { error: self.error.or(error), ..self }
    }

    fn shared(mut self, scope: Scope, store: &Path) -> Self {
        (self.scope.scope, self.scope.store) = (scope, store.to_str().map(str::to_owned));
        if self.scope.store.is_none() {
            self.error.get_or_insert(SettingError::conflict("store", "store must be UTF-8"));
        }
        self
    }

    /// The same keys, for this process alone.
    pub fn unshared(self) -> Self {
        Self { scope: ScopeKeys::default(), ..self }
    }

    /// Who would share the limits.
    pub fn scope(&self) -> Scope {
        self.scope.scope
    }

    /// The clock that times waiting callers out and `retry_ratio`, fixed by `build`.
    pub fn clock(self, clock: ManualClock) -> Self {
        Self { clock: Some(clock), ..self }
    }

    /// Sets a key of one priority by name. `scope`, `store` and the other keys of a scope are set
    /// at the default priority, and hold for both.
    pub fn set(
        &mut self,
        priority: Priority,
        key: &str,
        value: impl Into<Value>,
    ) -> Result<(), SettingError> {
        if key == "lease" || ScopeKeys::KEYS.contains(&key) {
            return match priority {
                Priority::Default if key == "lease" => self.scope.set_lease(&value.into()),
                Priority::Default => self.scope.set(key, &value.into()),
                _ => Err(one_scope(key)),
            };
        }
        let unknown = || {
            SettingError::unknown_key(key, Limits::keys().chain(ScopeKeys::KEYS).chain(["lease"]))
        };
        self.set_key(priority, Key::from_name(key).ok_or_else(unknown)?, &value.into())
    }

    fn set_key(&mut self, priority: Priority, key: Key, value: &Value) -> Result<(), SettingError> {
        self.settings[priority as usize].0[key as usize] = Some(key.parse(value)?);
        Ok(())
    }

    /// The first bad value that a setter was given, if any.
    pub fn check(&self) -> Result<(), SettingError> {
        self.error.clone().map_or(Ok(()), Err)
    }

    /// Makes limits of which this process uses nothing yet, and opens their scope. If that fails,
    /// the error is of the kind [`Store`](crate::SettingErrorKind::Store).
    pub fn build(self) -> Result<Limits, SettingError> {
        self.check()?;
        self.scope.check()?;
        let clock = self.clock.clone().map(Clock::from).unwrap_or_default();
        let sharing = match (&self.name, self.scope()) {
            (_, Scope::Process) => Sharing::Process,
            (Some(name), _) => Sharing::open(name, &self.scope, &clock)?,
            (None, scope) => {
                let message =
                    format!("limits of {scope} scope need a name, by which they are shared");
                return Err(SettingError::conflict("name", message));
            }
        };
        Ok(Limits::new(self, sharing))
    }
}

fn one_scope(key: &str) -> SettingError {
    SettingError::conflict(
        key,
        format!("{key} holds for both priorities, and cannot be under high"),
    )
}
