//! What a replica makes of the record: whether it stops, carries on or objects.

use super::change::Change;
use super::{CLOSED, MEMORY, Mode, Moment, Protocol, Record};
use crate::rules::machine::{Circuit, Deadline, Phase};
use crate::vocabulary::{Cause, State};

impl Protocol {
    /// Goes on under its own breaker, until [`rejoin`](Self::rejoin). A forced state stays.
    pub fn cut_off(&mut self, moment: Moment<'_>) {
        let Mode::Following { own, .. } = self.mode else { return };
        let phase = match (self.circuit.phase, own) {
            (Phase::ForcedOpen | Phase::ForcedClosed, _) => return,
            (_, Phase::Open { .. }) => own,
            _ => self.without_probes(moment),
        };
        self.leave_record(Mode::CutOff, phase, None);
    }

    /// The store can be used.
    pub fn rejoin(&mut self, moment: Moment<'_>) {
        if self.mode == Mode::CutOff {
            self.mode = Mode::Own;
            self.follow_record(None, moment);
        }
    }

    /// The phase, once the probes that are under way no longer count.
    fn without_probes(&self, moment: Moment<'_>) -> Phase {
        let Phase::HalfOpen(round) = self.circuit.phase else { return self.circuit.phase };
        let until = Deadline::after(moment.local_millis(), 0);
        Phase::Open { until, lead: 0, failed_rounds: round.failed_rounds }
    }

    /// The circuit in which all calls under way are late. In an open one they are already.
    fn new_period(&self, phase: Phase) -> Circuit {
        let open = self.circuit.stored_state() == State::Open;
        Circuit { phase, ..if open { self.circuit } else { self.circuit.next_epoch() } }
    }

    pub(super) fn leave_record(&mut self, mode: Mode, phase: Phase, cause: Option<Cause>) {
        (self.mode, self.leaves_round) = (mode, None);
        self.spares.clear();
        self.show(self.new_period(phase), cause);
    }

    /// Brings the circuit in line with the view. `cause` is given if this replica changed that.
    pub(super) fn follow_record(&mut self, cause: Option<Cause>, moment: Moment<'_>) {
        if self.isolation.active && !self.is_isolated(moment.local) {
            (self.isolation.active, self.proposed) = (false, 0);
            self.warn(format!("replica {:?} is no longer isolated", self.name));
        }
        let (view, stored_trip) = (&self.ledger.view, self.ledger.stored.trip_id());
        let (fleet, trip) = (view.circuit, view.trip_id());
        // 0.1 does not say which rule tripped.
        let stands = view.trip.as_ref().map_or(moment.counted_window().is_some(), |it| it.stands);
        let hearsay = fleet.is_tripped() && !stands;
        if let Mode::Following { trip: followed, own, .. } = self.mode {
            let refuted = view.refuted == self.proposed && followed == Some(self.proposed);
            let objected = view.isolated.iter().any(|entry| Some(entry.trip) == followed);
            if refuted || (objected && self.failed_too) {
                self.isolation.suspect_until = moment.local + MEMORY;
            }
            let another = followed.zip(stored_trip).is_some_and(|(old, new)| old != new);
            if fleet.state == State::Closed
                || (another && hearsay && self.history.doubts(0, moment.local))
            {
                let phase = if self.isolation.active { own } else { CLOSED };
                self.leave_record(Mode::Own, phase, cause);
            }
        }
        if self.mode == Mode::CutOff && (fleet.is_tripped() || fleet.state == State::Closed) {
            return;
        }
        if fleet.state == State::Closed {
            self.mode = Mode::Own;
        } else if !(hearsay && self.is_closed() && self.carries_on(trip, moment)) {
            self.show_record(cause, moment);
        }
    }

    /// Weighs a trip that it has only heard of against its own calls, and objects if they refute it.
    fn carries_on(&mut self, trip: Option<u64>, moment: Moment<'_>) -> bool {
        if self.mode != Mode::Doubting || trip.is_some_and(|id| Some(id) != self.trial.trip) {
            (self.mode, self.trial) = (Mode::Doubting, self.trial.after(trip));
        }
        if self.trial.refutes_trip() {
            let by = self.ledger.view.trip.as_ref().map_or("an older release", |trip| &trip.by);
            let name = &self.name;
            self.warn(format!("replica {name:?} objects to the trip by {by:?}: its calls succeed"));
            self.ledger.add(Change::Objection(trip), moment);
            self.mode = Mode::Own;
            return true;
        }
        self.history.doubts(self.circuit.streak(), moment.local)
            && !self.trial.confirms_trip(&self.history)
    }

    /// Whether it leaves the next round of probes to the others, if any asks.
    pub(super) fn yields(&self) -> bool {
        let (view, rounds) = (&self.ledger.view, self.ledger.view.circuit.failed_rounds);
        let proposed = rounds == 0 && view.trip_id() == Some(self.proposed);
        self.isolation.active || proposed || self.leaves_round == Some(rounds)
    }

    fn show_record(&mut self, cause: Option<Cause>, moment: Moment<'_>) {
        let Record { circuit: mut fleet, reserved_until, .. } = self.ledger.view;
        let (period, trip) = (fleet.since, self.ledger.stored.trip_id());
        let (followed, known, own) = match self.mode {
            Mode::Following { period, trip, own } => (Some(period), trip, own),
            _ if self.is_closed() => (None, None, CLOSED),
            _ => (None, None, self.without_probes(moment)),
        };
        if followed.is_none() {
            self.failed_too = own != CLOSED || self.circuit.streak() > 1;
        }
        // Whatever it was doing before an operator's decision is over.
        let own = if fleet.is_tripped() { own } else { CLOSED };
        self.mode = Mode::Following { period, trip: trip.or(known), own };
        if fleet.is_tripped() && moment.now < reserved_until && self.yields() {
            (fleet.state, fleet.until) = (State::Open, reserved_until);
        }
        let mut next = self.new_period(fleet.phase(moment.now, moment.local_millis()));
        if followed == Some(period) {
            next.epoch = self.circuit.epoch;
        } else {
            (self.spares, self.unused_leases) = Default::default();
        }
        self.show(next, cause);
    }
}
