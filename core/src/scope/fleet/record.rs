//! What the store holds for one circuit: see `docs/store-record.md`. Pure.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::outcomes::Outcomes;
use super::time::Micros;
use super::{StoreError, StoreErrorKind};
use crate::rules::machine::{Circuit, Deadline, Epoch, Phase, Round, Step};
use crate::vocabulary::{MAX_DURATION, Millis, State, millis};

const FORMAT: u64 = 1;
/// Any JSON reader holds a number below this exactly.
const MAX_NUMBER: u64 = 1 << 53;
const MAX_BYTES: usize = 32 << 10;
pub(super) const MAX_RECEIPTS: usize = 128;
/// A closed circuit that nobody has written for this long may be deleted.
const CLOSED_LIFE: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    #[default]
    Closed,
    Open,
    HalfOpen,
    ForcedOpen,
    ForcedClosed,
}

/// The machine's circuit, in fleet time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Standing {
    state: Stage,
    /// When the period began. It only grows, so it names the period and tells which is later.
    pub since: Micros,
    /// The end of the cool-down, or of the latest lease.
    pub until: Micros,
    failed_rounds: u8,
    probes_in_flight: u8,
    probes_succeeded: u8,
    /// When the streak that opened it began, if that took the failures of several replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streak_from: Option<Micros>,
    /// The closed period that such a trip ended. Its retraction keeps this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<Micros>,
}

impl Standing {
    pub fn state(self) -> State {
        self.circuit(0, 0).stored_state()
    }

    /// The circuit, for the machine to judge at `now`.
    pub fn circuit(self, streak: u32, now: Micros) -> Circuit {
        self.circuit_for(streak, now / 1000, (self.until / 1000).saturating_sub(now / 1000))
    }

    /// The circuit on any clock that reads `now`, with its deadline `left` ahead.
    pub fn circuit_for(self, streak: u32, now: Millis, left: Millis) -> Circuit {
        // Room for the longest lease, and the doubt about the clock that was added to it.
        let until = Deadline::after(now, left.min(millis(MAX_DURATION) + 60_000));
        let Self {
            failed_rounds, probes_in_flight: in_flight, probes_succeeded: succeeded, ..
        } = self;
        let phase = match self.state {
            Stage::Closed => Phase::Closed { streak },
            Stage::Open => Phase::Open { until, failed_rounds },
            Stage::HalfOpen => {
                Phase::HalfOpen(Round { leases_end: until, failed_rounds, in_flight, succeeded })
            }
            Stage::ForcedOpen => Phase::ForcedOpen,
            Stage::ForcedClosed => Phase::ForcedClosed,
        };
        Circuit { epoch: Epoch::default(), phase }
    }

    /// Where a step that the machine took at `now` leads.
    pub fn after(self, Step { next, .. }: Step, now: Micros) -> Self {
        let closes = next.stored_state() == State::Closed && self.state != Stage::Closed;
        let ends_period = closes || next.epoch != Epoch::default();
        let since = if ends_period { now.max(self.since + 1) } else { self.since };
        let plain = |state| Self { state, since, ..Self::default() };
        let fleet_time = |deadline: Deadline| {
            let now: Millis = now / 1000;
            (now + deadline.left(now)) * 1000
        };
        match next.phase {
            Phase::Closed { .. } => plain(Stage::Closed),
            Phase::Open { until, failed_rounds } => {
                Self { until: fleet_time(until), failed_rounds, ..plain(Stage::Open) }
            }
            Phase::HalfOpen(round) => Self {
                until: fleet_time(round.leases_end),
                failed_rounds: round.failed_rounds,
                probes_in_flight: round.in_flight,
                probes_succeeded: round.succeeded,
                ..plain(Stage::HalfOpen)
            },
            Phase::ForcedOpen => plain(Stage::ForcedOpen),
            Phase::ForcedClosed => plain(Stage::ForcedClosed),
        }
    }

    /// The times at which any replica's success shows this trip to be false.
    pub fn pooled_streak(self) -> Option<Range<Micros>> {
        self.streak_from.filter(|_| self.state == Stage::Open).map(|from| from..self.since)
    }

    /// What undoes this trip. It is the same whichever replica writes it.
    pub fn retracted(self) -> Self {
        Self { since: self.since + 1, follows: self.follows, ..Self::default() }
    }

    /// What to put back in a store that has lost this. Its new period voids the old leases, and is
    /// the same whichever replica restores it.
    pub fn restored(self) -> Self {
        let Self { failed_rounds, since, .. } = self;
        match self.state {
            Stage::Closed => self,
            Stage::HalfOpen => {
                Self { state: Stage::Open, since: since + 1, failed_rounds, ..Self::default() }
            }
            _ => Self { since: since + 1, ..self },
        }
    }
}

/// A writer, and the number of its latest write that landed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Receipt(pub u64, pub u64);

/// The default is the record of a circuit that has none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Record {
    pub circuit: Standing,
    pub outcomes: Outcomes,
    /// How many writes led here.
    pub serial: u64,
    pub written_at: Micros,
    /// The latest writer is last.
    pub receipts: Vec<Receipt>,
}

#[derive(Serialize)]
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
        let damaged = |why: &dyn std::fmt::Display| {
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
        let circuit = record.circuit;
        let sound = format == FORMAT
            && circuit.since.max(circuit.until).max(record.serial).max(record.written_at)
                < MAX_NUMBER
            && circuit.streak_from.max(circuit.follows) < Some(MAX_NUMBER)
            && circuit.failed_rounds <= 15
            && circuit.probes_in_flight.max(circuit.probes_succeeded) <= 31
            && record.receipts.len() <= MAX_RECEIPTS
            && record.outcomes.is_sound(record.written_at);
        if sound { Ok(record) } else { Err(damaged(&"a value is out of range")) }
    }

    pub fn at(&self, now: Micros) -> Circuit {
        self.circuit.circuit(self.outcomes.streak(), now)
    }

    /// Outcomes end with their period.
    pub fn enter(&mut self, next: Standing) {
        if next.since != self.circuit.since {
            self.outcomes = Outcomes::default();
        }
        self.circuit = next;
    }

    pub fn expires(&self) -> Option<Duration> {
        (self.circuit.state == Stage::Closed).then_some(CLOSED_LIFE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::machine::{Command, Verdict};
    use crate::scope::fleet::ledger::{Ledger, Moment, Wishes};
    use crate::scope::fleet::seeds::for_each_seed;
    use crate::settings::Policy;

    const SAMPLES: [&str; 4] = [
        include_str!("../../../tests/fleet/samples/open-1.json"),
        include_str!("../../../tests/fleet/samples/closed-1.json"),
        include_str!("../../../tests/fleet/samples/half-open-1.json"),
        include_str!("../../../tests/fleet/samples/retracted-1.json"),
    ];

    #[test]
    fn the_samples_are_what_this_release_writes() {
        for sample in SAMPLES {
            assert_eq!(Record::decode(sample.as_bytes()).unwrap().encode(), sample.trim());
        }
    }

    fn mutate(sample: &str, random: &mut fastrand::Rng) -> Vec<u8> {
        let numbers = [0, 1, 15, 31, 32, 255, MAX_NUMBER / 2, MAX_NUMBER, u64::MAX];
        let mut pieces: Vec<_> =
            sample.split_inclusive([':', ',', '[']).map(str::to_owned).collect();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..pieces.len());
            let rest = pieces[at].trim_start_matches(|c: char| c.is_ascii_digit());
            if rest.len() < pieces[at].len() {
                pieces[at] = format!("{}{rest}", random.choice(numbers).unwrap());
            }
        }
        let mut bytes = pieces.concat().into_bytes();
        let at = random.usize(..bytes.len());
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes[at] = random.u8(..),
            _ => {}
        }
        bytes
    }

    #[test]
    fn whatever_decodes_can_be_used_and_written_back() {
        for_each_seed(use_mutated_records);
    }

    fn use_mutated_records(mut random: fastrand::Rng) {
        let policy = Policy::builder().failure_rate(0.5).consecutive_failures(3).build().unwrap();
        let moment = Moment { policy: &policy, now: 1_735_689_700_500_000, random: 0.5 };
        let mut decoded = 0;
        for round in 0..20_000 {
            let body = mutate(SAMPLES[round % SAMPLES.len()], &mut random);
            let Ok(record) = Record::decode(&body) else { continue };
            decoded += 1;
            let mut ledger = Ledger::new(1);
            ledger.read(record, Some(1), moment);
            if ledger.view().circuit.state() == State::Closed {
                ledger.add_outcome(Verdict::Failure { retry_after: u64::MAX }, true, moment);
            }
            let command = random.bool().then_some((0, Command::Reset));
            let wishes = Wishes { command, probes: 2, ..Wishes::default() };
            if let Some(next) = ledger.propose(wishes, moment).map(|proposal| proposal.record) {
                let body = String::from_utf8_lossy(&body);
                assert_eq!(Record::decode(next.encode().as_bytes()), Ok(next), "{body}");
            }
        }
        assert!((2000..18_000).contains(&decoded), "{decoded}");
    }
}
