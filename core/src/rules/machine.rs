//! The protocol, as pure functions of state, event, policy and time. Every scope runs these.
//!
//! Invariants:
//! 1. Every opening, force and reset steps the epoch. A closing keeps it, and still ends a
//!    period, since a result carries the [`Role`] that it was admitted in.
//! 2. A result from another period changes nothing.
//! 3. A half-open deadline is the latest lease end of the round. From then on no slot is taken.
//! 4. Rejections change nothing.

use std::time::Duration;

use crate::settings::Policy;
use crate::vocabulary::{Cause, MAX_DURATION, Millis, Reason, State, millis, millis_up};

pub(crate) const EPOCH_BITS: u32 = 12;
pub(crate) const DEADLINE_BITS: u32 = 36;
const MAX_FAILED_ROUNDS: u8 = 15;

/// Tells one period from the 4,095 before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch(pub u16);

impl Epoch {
    fn next(self) -> Self {
        Self((self.0 + 1) % (1 << EPOCH_BITS))
    }
}

/// A time in milliseconds, modulo 2^36.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deadline(pub u64);

impl Deadline {
    const MASK: u64 = (1 << DEADLINE_BITS) - 1;
    /// No deadline is set further ahead than 24 h, so one that seems to be has passed.
    const HORIZON: Millis = 25 * 60 * 60 * 1000;

    pub fn after(now: Millis, wait: Millis) -> Self {
        Self(now.wrapping_add(wait) & Self::MASK)
    }

    /// Zero from the deadline on.
    #[inline]
    pub fn left(self, now: Millis) -> Millis {
        let ahead = self.0.wrapping_sub(now) & Self::MASK;
        if ahead > Self::HORIZON { 0 } else { ahead }
    }
}

/// The microseconds by which a cool-down ends before its deadline, having begun within a millisecond.
pub(crate) type Lead = u16;

/// Everything that a scope shares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Circuit {
    pub epoch: Epoch,
    pub phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Closed { streak: u32 },
    Open { until: Deadline, lead: Lead, failed_rounds: u8 },
    HalfOpen(Round),
    ForcedOpen,
    ForcedClosed,
}

impl Default for Phase {
    fn default() -> Self {
        Self::Closed { streak: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Round {
    pub leases_end: Deadline,
    pub failed_rounds: u8,
    pub in_flight: u8,
    pub succeeded: u8,
}

/// What a call was admitted as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Closed(Epoch),
    Probe(Epoch, Deadline),
    /// Its result is only tallied.
    Uncounted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    Admit(Role),
    Reject(Reason),
}

/// An outcome as it counts, once stalls and slow calls have been judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Success,
    Failure { retry_after: Millis },
    Neutral,
}

/// What the window says, with the outcome in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Evidence {
    #[default]
    None,
    /// The rate rule is on, and the window holds fewer than `min_calls`.
    Thin,
    Trip(Cause),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub role: Role,
    pub verdict: Verdict,
    pub evidence: Evidence,
    pub streak_threshold: Option<u32>,
    /// In [0, 1): how much of the jitter a cool-down gets.
    pub random: f64,
    /// Up to 1,000: how long after the whole millisecond `now` a cool-down starts.
    pub micros_past: u16,
}

/// An operator's decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    ForceOpen,
    ForceClosed,
    Reset,
}

/// The circuit to store. If there is a cause, whoever stores it owes an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(crate) struct Step {
    pub next: Circuit,
    pub cause: Option<Cause>,
}

impl Circuit {
    #[inline]
    fn stay(self) -> Step {
        Step { next: self, cause: None }
    }

    #[inline]
    fn step(self, phase: Phase, cause: Option<Cause>) -> Step {
        Step { next: Self { phase, ..self }, cause }
    }

    pub fn next_epoch(self) -> Self {
        Self { epoch: self.epoch.next(), ..self }
    }

    /// The state as stored, which is what events report.
    #[inline]
    pub fn stored_state(self) -> State {
        match self.phase {
            Phase::Closed { .. } => State::Closed,
            Phase::Open { .. } => State::Open,
            Phase::HalfOpen(_) => State::HalfOpen,
            Phase::ForcedOpen => State::ForcedOpen,
            Phase::ForcedClosed => State::ForcedClosed,
        }
    }

    #[inline]
    pub fn lead(self) -> Lead {
        if let Phase::Open { lead, .. } = self.phase { lead } else { 0 }
    }

    /// The time to judge this circuit by, so that its cool-down is neither short nor long.
    pub fn time_at(self, micros: u64) -> Millis {
        (micros + u64::from(self.lead())) / 1000
    }

    /// The state that the next caller will meet.
    pub fn state(self, now: Millis) -> State {
        match self.phase {
            Phase::Open { until, .. } if until.left(now) == 0 => State::HalfOpen,
            _ => self.stored_state(),
        }
    }

    pub fn streak(self) -> u32 {
        if let Phase::Closed { streak } = self.phase { streak } else { 0 }
    }

    /// What is left of the cool-down; zero in any other state.
    #[inline]
    pub fn cool_down_left(self, now: Millis) -> Millis {
        if let Phase::Open { until, .. } = self.phase { until.left(now) } else { 0 }
    }

    /// The same, if it is more than `margin`.
    #[inline]
    pub fn cool_down_beyond(self, now: Millis, margin: Millis) -> Option<Millis> {
        let Phase::Open { until, .. } = self.phase else { return None };
        Some(until.0.wrapping_sub(now) & Deadline::MASK)
            .filter(|left| (margin + 1..=Deadline::HORIZON).contains(left))
    }

    pub fn failed_rounds(self) -> u8 {
        match self.phase {
            Phase::Open { failed_rounds, .. } | Phase::HalfOpen(Round { failed_rounds, .. }) => {
                failed_rounds
            }
            _ => 0,
        }
    }

    /// The round that a probe would join at `now`, with expired leases freed.
    pub fn round(self, now: Millis) -> Option<Round> {
        match self.phase {
            Phase::Open { until, failed_rounds, .. } if until.left(now) == 0 => {
                Some(Round { leases_end: until, failed_rounds, in_flight: 0, succeeded: 0 })
            }
            Phase::HalfOpen(round) if round.leases_end.left(now) == 0 => {
                Some(Round { in_flight: 0, ..round })
            }
            Phase::HalfOpen(round) => Some(round),
            _ => None,
        }
    }

    /// Whether a call of this role belongs to the present closed period.
    #[inline]
    pub fn counts_closed(self, role: Role) -> bool {
        matches!(self.phase, Phase::Closed { .. }) && role == Role::Closed(self.epoch)
    }
}

pub(crate) fn admit(circuit: Circuit, policy: &Policy, now: Millis) -> (Step, Admission) {
    let unchanged = |admission| (circuit.stay(), admission);
    let Some(round) = circuit.round(now) else {
        return unchanged(match circuit.phase {
            Phase::Closed { .. } => Admission::Admit(Role::Closed(circuit.epoch)),
            Phase::ForcedClosed => Admission::Admit(Role::Uncounted),
            Phase::ForcedOpen => Admission::Reject(Reason::ForcedOpen),
            Phase::Open { .. } | Phase::HalfOpen(_) => Admission::Reject(Reason::Open),
        });
    };
    let (in_flight, succeeded) = (u32::from(round.in_flight), u32::from(round.succeeded));
    let allowance = policy.probes().max(policy.close_after());
    if in_flight > 0 && (in_flight >= policy.probes() || succeeded + in_flight >= allowance) {
        return unchanged(Admission::Reject(Reason::Probing));
    }
    let lease = millis(policy.probe_lease());
    let others_left = if in_flight > 0 { round.leases_end.left(now) } else { 0 };
    let leases_end = Deadline::after(now, lease.max(others_left));
    let joined = Round { leases_end, in_flight: round.in_flight + 1, ..round };
    let cause = matches!(circuit.phase, Phase::Open { .. }).then_some(Cause::CoolDownElapsed);
    let role = Role::Probe(circuit.epoch, Deadline::after(now, lease));
    (circuit.step(Phase::HalfOpen(joined), cause), Admission::Admit(role))
}

/// The part of [`record`] that needs no clock and no policy: the streak after a call of the present
/// closed period, unless that reaches `threshold`.
#[inline(always)]
pub(crate) fn next_streak(
    circuit: Circuit,
    role: Role,
    verdict: Verdict,
    threshold: Option<u32>,
) -> Option<u32> {
    let streak = match verdict {
        _ if !circuit.counts_closed(role) => return None,
        Verdict::Success => return Some(0),
        Verdict::Neutral => return Some(circuit.streak()),
        Verdict::Failure { .. } => circuit.streak().saturating_add(1),
    };
    threshold.is_none_or(|threshold| streak < threshold).then_some(streak)
}

pub(crate) fn record(circuit: Circuit, report: Report, policy: &Policy, now: Millis) -> Step {
    let Report { role, verdict, evidence, .. } = report;
    let open = |cause, failed_rounds| {
        let start = now + Millis::from(report.micros_past > 0);
        let lead = report.micros_past.next_multiple_of(1000) - report.micros_past;
        let until = Deadline::after(start, cool_down(policy, failed_rounds, report));
        circuit.next_epoch().step(Phase::Open { until, lead, failed_rounds }, Some(cause))
    };
    if let (Phase::HalfOpen(_), Some(round), Role::Probe(epoch, lease_end)) =
        (circuit.phase, circuit.round(now), role)
        && epoch == circuit.epoch
    {
        return match verdict {
            Verdict::Failure { .. } => {
                open(Cause::ProbeFailed, MAX_FAILED_ROUNDS.min(round.failed_rounds + 1))
            }
            _ => end_probe(circuit, round, lease_end.left(now) > 0, verdict, policy),
        };
    }
    match (next_streak(circuit, role, verdict, report.streak_threshold), evidence) {
        _ if verdict == Verdict::Neutral || !circuit.counts_closed(role) => circuit.stay(),
        (None, _) => open(Cause::ConsecutiveFailures, 0),
        (_, Evidence::Trip(cause)) => open(cause, 0),
        (Some(streak), Evidence::Thin) if streak >= policy.min_calls() => {
            open(Cause::FailureRate, 0)
        }
        (Some(streak), _) => circuit.step(Phase::Closed { streak }, None),
    }
}

/// Ends a probe that did not fail. One whose lease ran out has no slot left to free.
fn end_probe(
    circuit: Circuit,
    mut round: Round,
    holds_slot: bool,
    verdict: Verdict,
    policy: &Policy,
) -> Step {
    if verdict == Verdict::Success {
        round.succeeded += 1;
        if u32::from(round.succeeded) >= policy.close_after() {
            return circuit.step(Phase::Closed { streak: 0 }, Some(Cause::ProbesSucceeded));
        }
    }
    round.in_flight = round.in_flight.saturating_sub(holds_slot.into());
    circuit.step(Phase::HalfOpen(round), None)
}

fn cool_down(policy: &Policy, failed_rounds: u8, report: Report) -> Millis {
    let backed_off = (policy.cool_down() * (1 << failed_rounds)).min(policy.max_cool_down());
    let asked = match report.verdict {
        Verdict::Failure { retry_after } => Duration::from_millis(retry_after),
        _ => Duration::ZERO,
    };
    let length = millis_up(backed_off.max(asked.min(policy.max_retry_after())));
    let jitter = length as f64 * policy.jitter() * report.random;
    millis(MAX_DURATION).min(length + jitter as Millis)
}

pub(crate) fn command(circuit: Circuit, command: Command) -> Step {
    let phase = match command {
        Command::ForceOpen => Phase::ForcedOpen,
        Command::ForceClosed => Phase::ForcedClosed,
        Command::Reset => Phase::Closed { streak: 0 },
    };
    let step = circuit.next_epoch().step(phase, None);
    let changed = step.next.stored_state() != circuit.stored_state();
    Step { cause: changed.then_some(Cause::Manual), ..step }
}

/// When a caller who was refused for `reason` should come back.
pub(crate) fn hint(
    circuit: Circuit,
    reason: Reason,
    policy: &Policy,
    now: Millis,
    random: impl FnOnce() -> f64,
) -> Option<Millis> {
    match reason {
        Reason::Open => Some(circuit.cool_down_left(now)),
        Reason::Probing => Some(1 + (millis(policy.cool_down()) as f64 * random()) as Millis),
        _ => None,
    }
}
