//! A breaker's state and tallies as a C struct.

use std::array::from_fn;
use std::ffi::c_char;

use tripword::{Reason, Snapshot, State};

use crate::boundary::guard;
use crate::breaker::{borrow, tripword_breaker};
use crate::enums::{
    TRIPWORD_REASON_COUNT, TRIPWORD_STATE_COUNT, tripword_policy_source, tripword_scope,
    tripword_state,
};
use crate::sized::Output;
use crate::status::tripword_status;
use crate::units::{TRIPWORD_NONE, label_text, millis, or_none};

/// The length of `rejected_for`, which leaves room for reasons that a later library may give.
pub const TRIPWORD_REASON_CAPACITY: usize = 16;

const _: () = assert!(TRIPWORD_REASON_COUNT == Reason::ALL.len());
const _: () = assert!(TRIPWORD_REASON_COUNT <= TRIPWORD_REASON_CAPACITY);
const _: () = assert!(TRIPWORD_STATE_COUNT == State::ALL.len());

/// A breaker's state and tallies. Tallies are this process's, are never cleared, and are exact once
/// the calls have ended: admitted + let_through = successes + failures + ignored + abandoned.
#[repr(C)]
pub struct tripword_snapshot {
    /// What the next caller will meet.
    pub state: tripword_state,
    pub scope: tripword_scope,
    pub policy_source: tripword_policy_source,
    /// The present streak; 0 unless closed.
    pub consecutive_failures: u32,
    /// Rounds of probes that have failed in this outage, at most 15.
    pub failed_rounds: u32,
    pub probes_in_flight: u32,
    /// Probes of this round that have succeeded.
    pub probes_succeeded: u32,
    /// What is left of the cool-down, or `TRIPWORD_NONE` unless open.
    pub time_left_ms: i64,
    /// Calls in the window. Successes are among them only if a rule needs them.
    pub window_calls: u64,
    pub window_failures: u64,
    pub admitted: u64,
    pub rejected: u64,
    /// Of the rejected calls, those that `dry_run` let through.
    pub let_through: u64,
    pub successes: u64,
    /// With the slow and stalled calls that counted as failures.
    pub failures: u64,
    pub ignored: u64,
    pub abandoned: u64,
    /// Fleet scope: the age of the state last read from the store, or `TRIPWORD_NONE`.
    pub snapshot_age_ms: i64,
    /// Fleet scope: requests to the store that failed.
    pub store_errors: u64,
    /// Rejections, by `tripword_reason`.
    pub rejected_for: [u64; TRIPWORD_REASON_CAPACITY],
    /// Events that this process has fired, by old state and then by new.
    pub transitions: [[u64; TRIPWORD_STATE_COUNT]; TRIPWORD_STATE_COUNT],
    /// The streak that would open the breaker now, named or learned, or `TRIPWORD_NONE`.
    pub streak_threshold: i64,
    /// The learned limit on calls in flight, which can be under 1, or `TRIPWORD_NONE`.
    pub learned_limit: f64,
    /// The learned pace in calls a second, or `TRIPWORD_NONE`.
    pub learned_rate: f64,
    /// The label of the failure that last opened the circuit in this process.
    pub last_failure: *const c_char,
    /// Fleet scope: the latest request for this circuit failed.
    pub store_outage: bool,
    /// Fleet scope: this replica fails where others succeed, so it keeps its failures to itself.
    pub isolated: bool,
}

impl From<&Snapshot> for tripword_snapshot {
    fn from(snapshot: &Snapshot) -> Self {
        Self {
            state: snapshot.state as i32,
            scope: snapshot.scope as i32,
            policy_source: snapshot.policy_source as i32,
            consecutive_failures: snapshot.consecutive_failures,
            failed_rounds: snapshot.failed_rounds.into(),
            probes_in_flight: snapshot.probes_in_flight.into(),
            probes_succeeded: snapshot.probes_succeeded.into(),
            time_left_ms: millis(snapshot.time_left),
            window_calls: snapshot.window_calls,
            window_failures: snapshot.window_failures,
            admitted: snapshot.admitted,
            rejected: snapshot.rejected,
            let_through: snapshot.let_through,
            successes: snapshot.successes,
            failures: snapshot.failures,
            ignored: snapshot.ignored,
            abandoned: snapshot.abandoned,
            snapshot_age_ms: millis(snapshot.snapshot_age),
            store_errors: snapshot.store_errors,
            rejected_for: from_fn(|index| {
                Reason::ALL.get(index).map_or(0, |&reason| snapshot.rejected_for(reason))
            }),
            transitions: from_fn(|old| {
                from_fn(|new| snapshot.transitions(State::ALL[old], State::ALL[new]))
            }),
            streak_threshold: or_none(snapshot.streak_threshold),
            learned_limit: snapshot.learned_limit.unwrap_or(TRIPWORD_NONE as f64),
            learned_rate: snapshot.learned_rate.unwrap_or(TRIPWORD_NONE as f64),
            last_failure: label_text(snapshot.last_failure),
            store_outage: snapshot.store_outage,
            isolated: snapshot.isolated,
        }
    }
}

/// Reads the state and the tallies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_breaker_snapshot_sized(
    breaker: *const tripword_breaker,
    snapshot: *mut tripword_snapshot,
    snapshot_size: usize,
) -> tripword_status {
    guard(|| {
        // SAFETY: the handle is null or live, and the struct null or of that size.
        let (live, out) = unsafe { (borrow(breaker)?, Output::new(snapshot, snapshot_size)) };
        out.required("snapshot")?.fill(|| (&live.snapshot()).into());
        Ok(())
    })
}
