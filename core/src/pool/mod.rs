//! Spreads calls over endpoints that serve the same thing, with a breaker for each.

mod builder;
mod call;
mod choice;
mod endpoint;
mod events;
mod table;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
pub use builder::PoolBuilder;
pub use choice::{Choice, Choosing};
pub use endpoint::Endpoint;
pub use table::MAX_ENDPOINTS;
use table::Table;

use crate::breaker::{Breaker, BuildError, Listeners, Parts, Recipe};
use crate::limits::Limits;
use crate::platform::threads::PerThread;
use crate::settings::ScopeKeys;
use crate::vocabulary::{Name, Transition};

/// Spreads calls over endpoints, favours those that are quick, idle and succeeding, and ejects one
/// that fails clearly more than its peers. Clones share it. It never repeats a call.
///
/// ```
/// use tripword::Pool;
///
/// let search = Pool::new("search", ["http://a:9200", "http://b:9200"])?;
/// let url = search.call(|endpoint| Ok::<_, std::io::Error>(format!("{endpoint}/tea")))?;
/// assert!(url == "http://a:9200/tea" || url == "http://b:9200/tea");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    name: Name,
    table: ArcSwap<Table>,
    /// What each endpoint's breaker is made of.
    parts: Parts,
    scope: ScopeKeys,
    listeners: Arc<ArcSwap<Listeners>>,
    /// Calls that no endpoint would take.
    turned_away: PerThread<AtomicU64>,
    /// The process whose calls the endpoints count as in flight.
    process: AtomicU32,
}

impl Pool {
    /// A pool with the default policy. It needs 1 to [`MAX_ENDPOINTS`] endpoints, all different.
    pub fn new(
        name: impl Into<String>,
        endpoints: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, BuildError> {
        Self::builder(name).build(endpoints)
    }

    /// Starts a pool that has a policy, a clock, listeners, limits or a scope.
    pub fn builder(name: impl Into<String>) -> PoolBuilder {
        PoolBuilder { name: name.into(), recipe: Recipe::default() }
    }

    /// The name that its rejections, log lines and metrics carry.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The limits that calls to all its endpoints draw on, if any.
    pub fn limits(&self) -> Option<&Limits> {
        self.0.parts.limits.as_ref()
    }

    /// The breaker of the endpoint called `name`. The pool sees the calls made through it, too.
    pub fn breaker(&self, name: &str) -> Option<Breaker> {
        self.0.table.load().find(name).map(|member| member.breaker.clone())
    }

    /// The endpoints' names, in the order in which they were given.
    pub fn names(&self) -> Vec<String> {
        self.0.table.load().members.iter().map(|member| member.breaker.name().to_owned()).collect()
    }

    /// How each endpoint is doing, in the order in which they were given.
    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.0.follow_fork();
        self.0.table.load_full().members.iter().map(endpoint::Member::describe).collect()
    }

    /// Replaces the list. An endpoint that stays keeps its breaker and its history, a new one gets
    /// its share gradually, and calls in flight end as usual. On an error nothing changes.
    pub fn set_endpoints(
        &self,
        endpoints: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), BuildError> {
        self.0.set_endpoints(&table::checked(endpoints)?)
    }

    /// The calls that were rejected as [`Reason::NoEndpoint`](crate::Reason::NoEndpoint).
    pub fn turned_away(&self) -> u64 {
        self.0.turned_away.fold(0, &|sum, mine| sum + mine.load(Relaxed))
    }

    /// Calls `listener` for each change of an endpoint's state, each ejection and each return: see
    /// [`Breaker::on_transition`] and [`Cause::Ejected`](crate::Cause::Ejected).
    pub fn on_transition(&self, listener: impl Fn(&Transition) + Send + Sync + 'static) {
        let mut added = Listeners::default();
        added.add(listener);
        self.0.listeners.rcu(|listeners| listeners.with(&added));
    }

    /// Whether the two are clones of one pool.
    pub fn ptr_eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints = self.0.table.load().members.len();
        f.debug_struct("Pool").field("name", &self.name()).field("endpoints", &endpoints).finish()
    }
}
