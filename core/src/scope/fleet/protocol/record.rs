//! What the store holds for one circuit, as JSON. `tests/fleet/samples` has examples.
//!
//! Times are microseconds since the Unix epoch, by the store's clock. A run is `[time of its last
//! outcome, successes, failures]`. A list holds at most 32 runs, oldest first; beyond that,
//! neighbours are joined.
//!
//! | field | meaning |
//! |---|---|
//! | `format` | read first; a record with a higher one is never used or overwritten |
//! | `state` | `closed`, `open`, `half_open`, `forced_open` or `forced_closed` |
//! | `since` | when the period began; it grows with each opening, closing, force and reset, and a result counts only in its own period |
//! | `until` | the end of the cool-down, or of the round's latest lease |
//! | `failed_rounds` | rounds of probes that have failed in this outage, at most 15 |
//! | `probes_in_flight`, `probes_succeeded` | of this round, at most 31 |
//! | `last_success` | the latest success that a replica has reported |
//! | `streak` | the failures after it |
//! | `window` | the failures that `failure_count` looks at, over a time |
//! | `keep` | the longest windows, by time and by calls, of the policies that have written in this period |
//! | `serial` | the number of writes that led here |
//! | `written_at` | the time of the last; if it is over 5 s ahead of the store's clock, that clock was set back, and `until` is moved with it |
//!
//! These are left out while they are empty:
//!
//! | field | meaning |
//! |---|---|
//! | `trip` | why it is open, through every round: a random `id`; `by`, the proposer; `stands`, if no objection closes it; `isolates`, for how long an objection isolates the proposer |
//! | `reserved_until` | until then, replicas that have just failed leave the next round of probes to the others |
//! | `refuted` | the `id` of the latest trip that another replica's probe closed in the first round |
//! | `reset_at` | the `since` of the latest reset, at which every replica forgets its isolation and what it has learned |
//! | `isolated` | the latest 32 isolated replicas: the name, the `id` of the trip by which it knows its entry, and the end of its term |
//!
//! A record that is not such JSON, has a value out of range, or is over 32 KiB is damaged. So is a
//! Valkey key that is not a string.
//!
//! A receipt is `[number, count]`: a random number that is new for each write, and how many writes
//! its writer has made. A writer that got no reply looks for its receipt, so it neither repeats
//! outcomes nor loses a lease. Each write replaces its writer's last receipt. The record keeps the
//! latest 128, and sheds them after ten minutes without a write. A writer that can no longer tell
//! drops the outcomes in doubt.
//!
//! What only release 0.1 writes in `outcomes` is kept: successes, and windows of calls. Its
//! `streak_from` and `follows` are ignored.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::pool::Pool;
use crate::rules::machine::{Circuit, Deadline, Epoch, Phase, Round};
use crate::scope::fleet::time::Micros;
use crate::scope::fleet::{StoreError, StoreErrorKind};
use crate::settings::is_replica_name;
use crate::vocabulary::{MAX_DURATION, Millis, State, millis};

const FORMAT: u64 = 1;
/// Any JSON reader holds a number below this exactly.
pub const MAX_NUMBER: u64 = 1 << 53;
const MAX_BYTES: usize = 32 << 10;
pub const MAX_RECEIPTS: usize = 128;
const MAX_ISOLATED: usize = 32;

#[derive(Serialize, Deserialize)]
#[serde(remote = "State", rename_all = "snake_case")]
enum StoredState {
    Closed,
    Open,
    HalfOpen,
    ForcedOpen,
    ForcedClosed,
}

/// The machine's circuit, in fleet time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    #[serde(with = "StoredState")]
    pub state: State,
    /// When it began. It only grows, so it names the period and tells which is later.
    pub since: Micros,
    /// The end of the cool-down, or of the latest lease.
    pub until: Micros,
    pub failed_rounds: u8,
    probes_in_flight: u8,
    probes_succeeded: u8,
}

impl Period {
    /// The phase at `now`, for a clock that reads `clock` then.
    pub fn phase(self, now: Micros, clock: Millis) -> Phase {
        // Room for the longest lease, and the doubt about the clock that was added to it.
        let left = (self.until / 1000).saturating_sub(now / 1000);
        let until = Deadline::after(clock, left.min(millis(MAX_DURATION) + 60_000));
        let (in_flight, succeeded) = (self.probes_in_flight, self.probes_succeeded);
        let failed_rounds = self.failed_rounds;
        match self.state {
            State::Closed => Phase::Closed { streak: 0 },
            State::Open => Phase::Open { until, lead: 0, failed_rounds },
            State::HalfOpen => {
                Phase::HalfOpen(Round { leases_end: until, failed_rounds, in_flight, succeeded })
            }
            State::ForcedOpen => Phase::ForcedOpen,
            State::ForcedClosed => Phase::ForcedClosed,
        }
    }

    /// Whether a trip holds it: it is open or half-open.
    pub fn is_tripped(self) -> bool {
        matches!(self.state, State::Open | State::HalfOpen)
    }
}

/// Why the circuit is open, through all the rounds of probes that follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trip {
    pub id: u64,
    pub by: String,
    /// No objection closes it.
    pub stands: bool,
    /// For how long an objection isolates its proposer.
    pub isolates: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Isolated {
    pub replica: String,
    /// The replica knows its entry by this, since names need not differ.
    pub trip: u64,
    pub until: Micros,
}

/// The default is the record of a circuit that has none. 0.1 drops the optional fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub circuit: Period,
    pub outcomes: Pool,
    /// How many writes led here.
    pub serial: u64,
    pub written_at: Micros,
    /// Each writer's latest write, by its random number and its count. The latest is last.
    pub receipts: Vec<[u64; 2]>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub trip: Option<Trip>,
    /// Until then the next round is kept for replicas that have not just failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reserved_until: Micros,
    /// The latest trip that another replica's probe closed in the first round.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refuted: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reset_at: Micros,
    #[serde(default, skip_serializing_if = "is_default")]
    pub isolated: Vec<Isolated>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u64,
    #[serde(flatten)]
    record: T,
}

impl Record {
    pub fn encode(&self) -> String {
        serde_json::to_string(&Envelope { format: FORMAT, record: self })
            .expect("a record has only numbers and names")
    }

    pub fn decode(body: &[u8]) -> Result<Self, StoreError> {
        let damaged = |why: &dyn Display| {
            let message = format_args!("its record is damaged ({why}); a reset replaces it");
            StoreError::new(StoreErrorKind::Damaged, message)
        };
        // The parser's own message would quote the record, which may be somebody else's data.
        let unreadable = |error: serde_json::Error| {
            damaged(&format_args!("unreadable at column {}", error.column()))
        };
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        let Header { format } = serde_json::from_slice(body).map_err(unreadable)?;
        if format > FORMAT {
            let message =
                format_args!("its record has format {format}, and this release reads {FORMAT}");
            return Err(StoreError::new(StoreErrorKind::NewerFormat, message));
        }
        if body.len() > MAX_BYTES {
            return Err(damaged(&"too long"));
        }
        let record: Self = serde_json::from_slice(body).map_err(unreadable)?;
        let sound = format == FORMAT && record.is_sound();
        if sound { Ok(record) } else { Err(damaged(&"a value is out of range")) }
    }

    fn is_sound(&self) -> bool {
        let Self { circuit, serial, written_at, trip, isolated, .. } = self;
        let names = isolated.iter().map(|entry| &entry.replica);
        circuit.since.max(circuit.until).max(*serial).max(*written_at) < MAX_NUMBER
            && circuit.failed_rounds <= 15
            && circuit.probes_in_flight.max(circuit.probes_succeeded) <= 31
            && self.receipts.len() <= MAX_RECEIPTS
            && self.outcomes.is_sound(*written_at)
            && isolated.len() <= MAX_ISOLATED
            && names.chain(trip.iter().map(|trip| &trip.by)).all(|name| is_replica_name(name))
    }

    /// The circuit, for the machine to judge at `now`.
    pub fn at(&self, now: Micros) -> Circuit {
        Circuit { epoch: Epoch::default(), phase: self.circuit.phase(now, now / 1000) }
    }

    /// Takes on the circuit that the machine has made of [`at`](Self::at).
    pub fn enter(&mut self, next: Circuit, now: Micros) {
        let (state, before) = (next.stored_state(), self.circuit);
        let mut period = Period { state, since: before.since, ..Period::default() };
        let fleet_time = |deadline: Deadline| (now / 1000 + deadline.left(now / 1000)) * 1000;
        period.failed_rounds = next.failed_rounds();
        match next.phase {
            Phase::Open { until, .. } => period.until = fleet_time(until),
            Phase::HalfOpen(round) => {
                period.until = fleet_time(round.leases_end);
                period.probes_in_flight = round.in_flight;
                period.probes_succeeded = round.succeeded;
            }
            _ => {}
        }
        if next.epoch != Epoch::default() || (state == State::Closed && before.state != state) {
            period.since = now.max(before.since + 1);
            (self.outcomes, self.reserved_until) = Default::default();
        }
        self.trip.take_if(|_| !period.is_tripped());
        self.circuit = period;
    }

    /// Makes it fit to put back in a store that has lost it. Its new period voids the old leases,
    /// and is the same whichever replica restores it.
    pub fn restore(&mut self) {
        let Period { state, since, failed_rounds, .. } = self.circuit;
        if state == State::HalfOpen {
            self.circuit = Period { state: State::Open, failed_rounds, ..Period::default() };
        }
        self.circuit.since = since + u64::from(state != State::Closed);
    }

    pub fn trip_id(&self) -> Option<u64> {
        self.trip.as_ref().map(|trip| trip.id)
    }

    pub fn isolate(&mut self, entry: Isolated, now: Micros) {
        self.isolated.retain(|other| other.trip != entry.trip && now < other.until);
        self.isolated.drain(..self.isolated.len().saturating_sub(MAX_ISOLATED - 1));
        self.isolated.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only the first three are what this release would write. 0.1 wrote all but the first.
    const SAMPLES: [&str; 5] = [
        include_str!("../../../../tests/fleet/samples/isolated-1.json"),
        include_str!("../../../../tests/fleet/samples/closed-1.json"),
        include_str!("../../../../tests/fleet/samples/half-open-1.json"),
        include_str!("../../../../tests/fleet/samples/open-1.json"),
        include_str!("../../../../tests/fleet/samples/retracted-1.json"),
    ];

    #[test]
    fn the_samples_are_read_and_written_back_whole() {
        let written = SAMPLES.map(|sample| Record::decode(sample.as_bytes()).unwrap().encode());
        assert_eq!(written[..3], SAMPLES.map(str::trim)[..3]);
    }

    #[test]
    fn the_fullest_record_is_short_enough_for_every_release() {
        let mut record = Record::decode(SAMPLES[0].as_bytes()).unwrap();
        record.receipts = vec![[u64::MAX; 2]; MAX_RECEIPTS];
        for number in 0..100 {
            let entry =
                Isolated { replica: "\"".repeat(128), trip: u64::MAX - number, until: u64::MAX };
            record.isolate(entry, 0);
            record.outcomes.add_failure(MAX_NUMBER - 100 + number, Some(MAX_NUMBER));
        }
        assert!(record.isolated.len() == 32 && record.encode().len() < MAX_BYTES * 3 / 4);
    }
}
