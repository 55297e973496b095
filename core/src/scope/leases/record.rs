//! What the store keeps for the limits of one name.
//!
//! The record is that of a closed circuit with one more field, `limits`. That has its own `format`
//! (1), `written_at` and `leases`, each with an `id`, a `replica`, `until` and `parts`. It expires
//! a day after the last write.
//!
//! Times are milliseconds. A lease counts until `until`, which is moved back if `written_at` is
//! over 2 s ahead of the store's clock. A part is `[gate, limit, held, in_use, need, wish, since]`:
//!
//! | field | meaning |
//! |---|---|
//! | `gate` | 0 to 3: requests, connections, pools and retries; 4 to 7: the same at the high priority |
//! | `limit`, `in_use` | the replica's ceiling for the fleet, and its slots in use when it wrote |
//! | `held` | the most that it has in use; it takes no share larger than `limit` less what the others hold |
//! | `need`, `wish` | the slots that it would keep busy, and those that would cover its bursts; needs are met first |
//! | `since` | its place in line |
//!
//! A replica changes only its own lease, and drops those that have ended. A damaged record is
//! replaced, and one of a higher format is never used or overwritten.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::allot::Ask;
use super::{GATES, RESOURCES};
use crate::scope::fleet::{self, Found, StoreError, StoreErrorKind};
use crate::scope::holdings::{Holder, Holding, LimitsStatus};
use crate::vocabulary::{Millis, Priority};

/// Stands before the name, and keeps it apart from those of circuits.
pub(crate) const KEY_PREFIX: &str = "\u{1}limits:";
const FORMAT: u64 = 1;
pub(super) const MAX_ENTRIES: usize = 1000;
/// Longer than any lease.
pub(crate) const LIFE: Duration = Duration::from_secs(24 * 3600);
/// A record from further in the future shows that the store's clock was set back.
const CLOCK_DOUBT: Millis = 2000;

/// Times are since the Unix epoch, by the store's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    format: u64,
    pub(super) written_at: Millis,
    pub(super) leases: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: u64,
    pub replica: String,
    pub until: Millis,
    pub parts: Vec<Part>,
}

/// One replica at one gate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Row", into = "Row")]
pub(super) struct Part {
    pub gate: usize,
    pub limit: u32,
    /// It has no more than this in use while its lease lasts.
    pub held: u32,
    pub in_use: u32,
    pub ask: Ask,
    /// Its place in line.
    pub since: Millis,
}

impl Part {
    pub fn new(gate: usize, limit: u32, since: Millis) -> Self {
        Self { gate, limit, held: 0, in_use: 0, ask: Ask::default(), since }
    }
}

type Row = (usize, u32, u32, u32, u32, u32, Millis);

impl From<Row> for Part {
    fn from((gate, limit, held, in_use, need, wish, since): Row) -> Self {
        Self { gate, limit, held, in_use, ask: Ask { need, wish }, since }
    }
}

impl From<Part> for Row {
    fn from(Part { gate, limit, held, in_use, ask, since }: Part) -> Self {
        (gate, limit, held, in_use, ask.need, ask.wish, since)
    }
}

impl Entry {
    pub fn part(&self, gate: usize) -> Option<&Part> {
        self.parts.iter().find(|part| part.gate == gate)
    }
}

#[derive(Deserialize)]
struct Envelope<T> {
    limits: T,
}

impl Record {
    /// Inside the record of a closed circuit, which is what release 0.1 takes every key for.
    pub fn encode(self) -> String {
        let limits = serde_json::to_string(&Self { format: FORMAT, ..self }).unwrap_or_default();
        let mut envelope = fleet::closed_record();
        envelope.pop();
        format!(r#"{envelope},"limits":{limits}}}"#)
    }

    pub fn decode(body: &[u8]) -> Result<Self, StoreError> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        if let Ok(Envelope { limits: record @ Self { format: FORMAT, .. } }) =
            serde_json::from_slice(body)
        {
            return Ok(record);
        }
        Err(match serde_json::from_slice(body) {
            Ok(Envelope { limits: Header { format } }) if format > FORMAT => StoreError::new(
                StoreErrorKind::NewerFormat,
                format_args!("their record has format {format}, which needs a later release"),
            ),
            _ => StoreError::new(
                StoreErrorKind::Damaged,
                "their record is damaged; the next lease replaces it",
            ),
        })
    }

    /// Drops the leases that have ended by `now`. Says whether the store's clock was set back.
    pub(super) fn age(&mut self, now: Millis) -> bool {
        let ahead = self.written_at.saturating_sub(now);
        if ahead > CLOCK_DOUBT {
            for entry in &mut self.leases {
                entry.until = entry.until.saturating_sub(ahead);
                entry.parts.iter_mut().for_each(|it| it.since = it.since.saturating_sub(ahead));
            }
        }
        self.leases.retain(|entry| now < entry.until);
        self.written_at = now;
        ahead > CLOCK_DOUBT
    }

    /// `None` if no lease lasts.
    fn status(mut self, name: &str, now: Millis) -> Option<LimitsStatus> {
        self.age(now);
        let holding = |part: &Part| Holding {
            resource: RESOURCES[part.gate % RESOURCES.len()],
            priority: Priority::ALL[part.gate / RESOURCES.len()],
            in_use: part.in_use.into(),
            share: Some(part.held.into()),
            limit: Some(part.limit.into()),
        };
        let holder = |entry: Entry| Holder {
            holdings: entry.parts.iter().filter(|part| part.gate < GATES).map(holding).collect(),
            name: entry.replica,
        };
        let mut holders = Vec::from_iter(self.leases.into_iter().map(holder));
        holders.sort_by(|one, other| one.name.cmp(&other.name));
        (!holders.is_empty()).then(|| LimitsStatus { name: name.to_owned(), holders })
    }
}

/// What was `found` under `key`, when the store's clock showed `micros`.
pub(crate) fn status(
    key: &str,
    found: Found,
    micros: u64,
) -> Result<Option<LimitsStatus>, StoreError> {
    let name = &key[KEY_PREFIX.len()..];
    let record = found.and_then(|stored| stored.map(|it| Record::decode(&it.body)).transpose());
    let named = |it: StoreError| StoreError::new(it.kind(), format_args!("limits {name:?}: {it}"));
    Ok(record.map_err(named)?.and_then(|record| record.status(name, micros / 1000)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../tests/fleet/samples/limits-1.json");

    #[test]
    fn the_sample_of_format_1_is_read_whole() {
        let record = Record::decode(SAMPLE.as_bytes()).unwrap();
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&record.clone().encode())["limits"], json(SAMPLE)["limits"]);
        let status = record.status("db", 1_735_689_700_000).unwrap();
        let Holding { in_use, share, limit, .. } = status.holders[0].holdings[0];
        assert_eq!((in_use, share, limit), (38, Some(41), Some(50)));
    }

    #[test]
    fn a_clock_that_is_set_back_prolongs_no_lease() {
        let mut record = Record::decode(SAMPLE.as_bytes()).unwrap();
        assert!(record.age(1000) && record.leases.len() == 1);
        assert!(!record.age(5500) && record.leases.is_empty());
    }
}
