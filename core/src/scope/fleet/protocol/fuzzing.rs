//! What the fuzz target for store records does with a circuit's.

use super::{Demand, Moment, Protocol, Record};
use crate::rules::machine::{Admission, Command, Report, Verdict};
use crate::scope::fleet::StoreError;
use crate::settings::Policy;

/// Whatever decodes can be followed, and leads only to records that every replica reads back whole.
pub fn use_circuit_record(body: &[u8], choices: [u8; 4]) -> Result<(), StoreError> {
    let mut stored = Record::decode(body)?;
    assert_eq!(Record::decode(stored.encode().as_bytes()).as_ref(), Ok(&stored));

    let chosen = |byte: u8, bit: u8| byte >> bit & 1 == 1;
    let [first, turns @ ..] = choices;
    let policy = Policy::builder().consecutive_failures(3).probes(2);
    let policy = policy.failure_count(chosen(first, 0).then_some(3)).build().unwrap();
    let (mut protocol, mut now) = (Protocol::new("fuzz".to_owned()), 1_735_689_700_500_000);
    for (version, turn) in (1..).zip(turns) {
        let moment = Moment::at(now, &policy, || 4_409_126_653);
        let moment = Moment { streak_limit: Some(3), max_staleness: 1_000_000, ..moment };
        protocol.observe(Default::default(), chosen(turn, 0).then_some(moment.local), moment);
        protocol.read(stored.clone(), Some(version), moment);
        for bit in 1..4 {
            if let Some(Admission::Admit(role)) = protocol.admit(moment) {
                let retry_after = if chosen(first, 1) { u64::MAX } else { 0 };
                let failure = Verdict::Failure { retry_after };
                let verdict = if chosen(turn, bit) { Verdict::Success } else { failure };
                let mark = protocol.mark(role);
                protocol.record(Report::plain(role, verdict), mark, true, moment);
            }
        }
        let command = if chosen(first, 2) { Command::ForceOpen } else { Command::Reset };
        let command = (chosen(turn, 4) && chosen(turn, 5)).then_some((version, command));
        let demand = Demand { command, probes: 2, flush: true, paused: false };
        if let Some(draft) = protocol.draft(demand, moment) {
            assert_eq!(
                Record::decode(draft.record.encode().as_bytes()).as_ref(),
                Ok(&draft.record)
            );
            stored = draft.record;
        }
        now += [1000, 1_000_000, 40_000_000, 100_000_000_000][usize::from(turn >> 6)];
    }
    Ok(())
}
