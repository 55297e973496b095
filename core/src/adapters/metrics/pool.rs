//! A pool's part of a scrape.

use super::Scrape;
use crate::pool::{Endpoint, Pool};

#[derive(Debug)]
pub(super) struct PoolReading {
    pub pool: Pool,
    pub label: String,
    /// Each with the label of its breaker.
    pub endpoints: Vec<(String, Endpoint)>,
}

impl Scrape {
    /// Adds a pool, the breakers of its present endpoints, and its limits.
    pub fn pool(mut self, pool: &Pool) -> Self {
        if self.pools.iter().any(|known| known.pool.ptr_eq(pool)) {
            return self;
        }
        let labelled = |endpoint: Endpoint| (self.read(&endpoint.breaker).to_owned(), endpoint);
        let endpoints = pool.endpoints().into_iter().map(labelled).collect();
        let label = self.pool_labels.unique(pool.name());
        self.pools.push(PoolReading { pool: pool.clone(), label, endpoints });
        pool.limits().into_iter().fold(self, Self::limits)
    }
}
