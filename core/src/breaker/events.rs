//! Telling of a change of state: the counts, the log and the listeners.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::Core;
use super::live::Mode;
use crate::platform::contain;
use crate::rules::learn::streak::OUTAGE_ROUNDS;
use crate::rules::machine::{EPOCH_BITS, Epoch};
use crate::storage::tally::HostCounts;
use crate::storage::word::Applied;
use crate::vocabulary::{Cause, Label, LabelSource, Millis, State, Transition, TransitionCounts};

/// The log takes this many lines at once from one breaker, and then one in each interval.
const BURST: Millis = 12;
const INTERVAL: Millis = 2500;

/// What a breaker keeps once its state has changed. Relaxed throughout: it guards no other memory.
#[derive(Default)]
pub(super) struct History {
    pub transitions: TransitionCounts<AtomicU64>,
    /// The time up to which the log's allowance is spent.
    spent_until: AtomicU64,
    unlogged: AtomicU64,
    log_ends_unclosed: AtomicBool,
}

impl History {
    /// Whether to log the transition, and if so, how many were not since the last that was. So that
    /// the log never ends on an outage that is over, the closing after a logged line always is.
    fn admit_to_log(&self, transition: &Transition, now: Millis) -> Option<u64> {
        let spend =
            |until: Millis| (until < now + BURST * INTERVAL).then(|| until.max(now) + INTERVAL);
        let closes = transition.new == State::Closed;
        if self.spent_until.fetch_update(Relaxed, Relaxed, spend).is_ok()
            || transition.cause == Cause::Manual
            || (closes && self.log_ends_unclosed.load(Relaxed))
        {
            self.log_ends_unclosed.store(!closes, Relaxed);
            return Some(self.unlogged.swap(0, Relaxed));
        }
        self.unlogged.fetch_add(1, Relaxed);
        None
    }
}

/// The label of the latest failure that opened the circuit in this process, and the epoch that it
/// began: another process may have opened a shared circuit since.
#[derive(Default)]
pub(super) struct LastFailure(AtomicU32);

impl LastFailure {
    /// The epoch lies on top, and the label where a refusal has it.
    const EPOCH_SHIFT: u32 = u32::BITS - EPOCH_BITS;
    const LABEL_SHIFT: u32 = Self::EPOCH_SHIFT - Label::BITS;

    pub fn set(&self, epoch: Epoch, label: Option<Label>) {
        let label = (Label::to_bits(label) as u32) << Self::LABEL_SHIFT;
        self.0.store(u32::from(epoch.0) << Self::EPOCH_SHIFT | label, Relaxed);
    }

    pub fn get(&self) -> Option<Label> {
        Label::from_bits((self.0.load(Relaxed) >> Self::LABEL_SHIFT).into())
    }

    /// The label, if it is that of the outage of `epoch`.
    #[inline(always)]
    pub fn of(&self, epoch: Epoch) -> Option<Label> {
        let bits = self.0.load(Relaxed) ^ u32::from(epoch.0) << Self::EPOCH_SHIFT;
        let bits = if bits < 1 << Self::EPOCH_SHIFT { bits } else { 0 };
        Label::from_bits((bits >> Self::LABEL_SHIFT).into())
    }
}

impl Core {
    /// `label` is that of the outcome behind the step.
    #[cold]
    pub(super) fn fire(
        &self,
        Applied { from, step }: Applied,
        label: &LabelSource<'_>,
        peer: Option<String>,
    ) {
        let Some(cause) = step.cause else { return };
        let (old, new) = (from.stored_state(), step.next.stored_state());
        let label = (new == State::Open).then(|| label.to_label()).flatten();
        if new == State::Open {
            self.last_failure.set(step.next.epoch, label);
        }
        if self.mode().has(Mode::ADAPTIVE) {
            self.follow_circuit();
            if step.next.failed_rounds() == OUTAGE_ROUNDS {
                self.longest_run().store(0, Relaxed);
            }
        }
        self.drop_old_window();
        let history = self.history.get_or_init(Box::default);
        history.transitions[old as usize][new as usize].fetch_add(1, Relaxed);
        self.scope.count(HostCounts::transition_cell(old, new));
        let transition = Transition {
            name: self.name.clone(),
            old,
            new,
            cause,
            at: self.clock.wall(),
            failed_rounds: from.failed_rounds().max(step.next.failed_rounds()),
            label,
            peer,
        };
        match history.admit_to_log(&transition, self.clock.now()) {
            Some(0) => self.log(transition.level(), format_args!("{transition}")),
            Some(unlogged) => self.log(
                log::Level::Warn,
                format_args!("{transition}, after {unlogged} changes that were not logged"),
            ),
            None => {}
        }
        self.notify(&transition);
    }

    pub(super) fn log(&self, level: log::Level, line: std::fmt::Arguments<'_>) {
        contain(|| log::log!(target: "tripword", level, "{line}"));
    }
}
