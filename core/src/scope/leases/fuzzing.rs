//! What the fuzz target for store records does with that of limits.

use super::demand::Calls;
use super::{GATES, Gauge, KEY_PREFIX, ReadAt, Record, Tenant, Terms, status};
use crate::scope::fleet::{StoreError, Stored};

/// Whatever decodes, a replica takes only what the others leave, and writes down what it takes.
pub fn use_limits_record(body: &[u8], [limit, turns @ ..]: [u8; 4]) -> Result<(), StoreError> {
    const ID: u64 = 902_318_876_511;
    let (mut stored, start) = (Record::decode(body)?, 1_735_689_700_000);
    status(KEY_PREFIX, Ok(Some(Stored::new(1, body))), start * 1000)?;

    let terms = Terms { replica: "fuzz".to_owned(), lease: 5000, patience: 500, goes_local: false };
    let (mut tenant, mut now) = (Tenant::new(ID, terms, 0), 0);
    for turn in turns {
        let (waiting, taken) = (u32::from(turn & 7), u32::from(turn >> 3 & 7) * 10);
        let gauges = [Gauge { limit: Some(limit.into()), in_use: 0, waiting }; GATES];
        tenant.observe(now, gauges, [Calls { taken, refused: waiting, peak: taken / 4 }; GATES]);
        let (at, mut record) = (ReadAt { sent: now, store: start + now, step: 1 }, stored.clone());
        tenant.plan(now, &mut record, at);
        let others = record.clone();
        if let Some(draft) = tenant.draft(record, at, gauges) {
            stored = Record::decode(draft.clone().encode().as_bytes()).unwrap();
            assert_eq!((stored.written_at, &stored.leases), (draft.written_at, &draft.leases));
            tenant.confirm(at);
        }
        tenant.settle(now);
        for (gate, (share, _)) in tenant.shares().into_iter().enumerate() {
            let held = |record: &Record, ids: fn(u64) -> bool| -> u64 {
                let entries = record.leases.iter().filter(|entry| ids(entry.id));
                entries.filter_map(|entry| entry.part(gate)).map(|it| u64::from(it.held)).sum()
            };
            let left = u64::from(limit).saturating_sub(held(&others, |_| true));
            assert!(u64::from(share) <= left.min(held(&stored, |id| id == ID)));
        }
        now += [10, 200, 1500, 6000][usize::from(turn >> 6)];
    }
    Ok(())
}
