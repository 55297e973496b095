//! The step of admission at which the learned pace and limit have their say.

use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Duration;

use super::admit::{Caller, Halt};
use super::live::Mode;
use super::waiting::Obstacle;
use super::watch::{Watch, seconds};
use super::{Core, Patience, Ticket};
use crate::limits::{Claim, Limits, Waiter};
use crate::platform::wait::{Progress, Wait};
use crate::rules::learn::{Lessons, Seconds, Seen, Turns};
use crate::rules::machine::{Deadline, Phase, Round};
use crate::scope::Member;
use crate::storage::tally::{Tally, Totals};
use crate::storage::word::Word;
use crate::vocabulary::{Attempt, MAX_DURATION, Priority, Reason, Refusal, Resource, millis_up};

/// Without a pending queue, a caller waits if its turn is due this soon, or if nobody else waits.
const SOON: Seconds = 1.0;
/// A waiter looks this often for a change in what has been learned.
const LOOK: Duration = Duration::from_millis(100);

fn duration(seconds: Seconds) -> Duration {
    Duration::from_nanos((seconds * 1e9 + 0.5) as u64)
}

/// The first in line waits for its turn, and one whose turn seemed near is given some grace.
fn own_patience(is_first: bool, due_in: Seconds) -> Option<Duration> {
    if is_first { Some(MAX_DURATION) } else { (due_in <= SOON).then(|| duration(5.0 * SOON)) }
}

#[inline]
pub(super) fn watched_call() -> Claim {
    Claim::new(Resource::Request, Attempt::new())
}

/// A wait for a turn of the pace, or for room under the limit.
pub(super) struct TurnWait {
    /// The turn's number and what it is a turn of, or else the place in the gate's queue.
    turn: Result<(f64, Resource), Waiter>,
    /// In nanoseconds.
    deadline: u64,
    /// A place in the pending queue of the breaker's limits.
    place: Option<(Limits, Claim)>,
}

impl Core {
    /// Admits a call that needs only a free slot under the limit, as most watched calls do, and
    /// gives its start. On `None` nothing was done.
    #[inline(never)]
    pub(super) fn admit_under_limit(&self, closed: Word) -> Option<u64> {
        let watch = self.watch.get()?;
        if watch.is_open.load(Relaxed) || watch.has_turns.load(Relaxed) || watch.gate.is_full() {
            return None;
        }
        let (now, mine) = (self.clock.nanos(), self.tallies.mine()?);
        if watch.is_stale(now) || !watch.gate.take_at_once(watched_call()) {
            return None;
        }
        if !self.is_still_in_period(closed) {
            watch.gate.release(watched_call());
            return None;
        }
        mine.add(Tally::Admitted);
        Some(now)
    }

    /// Takes the call's turn and its slot, or says why not. `now` is in nanoseconds.
    #[inline]
    pub(super) fn take_turn(&self, caller: &mut Caller, now: u64) -> Result<(), Halt> {
        let watch = self.watch();
        self.look(watch, now);
        self.keep_pace(watch, caller, || now)?;
        if watch.gate.take(watched_call()).is_err() {
            self.meet_limit(watch, caller, now, self.sheds())?;
        }
        caller.holds |= Ticket::watching(watched_call());
        Ok(())
    }

    /// Takes the call's turn, if there is a pace. It comes before the slots, so that none is held
    /// in waiting; but a caller who queued for them takes its turn after.
    #[inline]
    pub(super) fn keep_pace(
        &self,
        watch: &Watch,
        caller: &mut Caller,
        now: impl FnOnce() -> u64,
    ) -> Result<(), Halt> {
        if watch.has_turns.load(Relaxed) && !caller.had_turn && self.sheds() {
            return self.follow_pace(watch, caller, now());
        }
        Ok(())
    }

    /// Turns that were kept through a queue would all be used at once, at its end.
    pub(super) fn forgo_turn(&self, caller: &mut Caller) {
        if std::mem::take(&mut caller.had_turn) {
            self.watch().return_turn();
        }
    }

    fn sheds(&self) -> bool {
        let mode = self.mode();
        mode.has(Mode::WATCHED) && !mode.has(Mode::DRY_RUN) && Word::load(self.word()).is_closed()
    }

    #[inline(never)]
    fn follow_pace(&self, watch: &Watch, caller: &mut Caller, now: u64) -> Result<(), Halt> {
        // The pace may refuse a caller who has not looked yet.
        self.look(watch, now);
        let lessons = watch.lessons.load().0;
        let Some(turns @ Turns { rate, resource, .. }) = lessons.turns else { return Ok(()) };
        let due = turns.due(seconds(now));
        // High priority takes turns before they are due, which puts the others' off.
        let lead =
            if caller.attempt.priority == Priority::High { 2.0 * turns.burst() } else { 0.0 };
        let (mut number, mut patience) = (0.0, None);
        let taken = watch.turns_taken.fetch_update(Relaxed, Relaxed, |taken| {
            number = f64::from_bits(taken).max(due - turns.burst());
            let by_itself = (resource == Resource::Rate || lessons.is_ramping())
                .then(|| own_patience(number - due <= 1.0, (number - due) / rate));
            patience = self.patience(caller, now, by_itself.flatten());
            (number <= due + lead || patience.is_some()).then(|| (number + 1.0).to_bits())
        });
        if number <= due + lead {
            caller.had_turn = true;
            return Ok(());
        }
        watch.note_met(resource, now);
        let hint = (number - due) / rate;
        let Some(patience) = patience.filter(|_| taken.is_ok()) else {
            return Err(Halt::Refused(self.shed(resource, hint)));
        };
        Err(self.wait_for(Ok((number, resource)), caller, now, patience).unwrap_or_else(|| {
            watch.return_turn();
            Halt::Refused(self.shed(resource, hint))
        }))
    }

    #[cold]
    fn meet_limit(
        &self,
        watch: &Watch,
        caller: &mut Caller,
        now: u64,
        sheds: bool,
    ) -> Result<(), Halt> {
        let is_high = caller.attempt.priority == Priority::High;
        let most = |limit: u64| if sheds { limit + limit.div_ceil(4) } else { u64::MAX };
        if (is_high || !sheds) && watch.gate.take_ahead(watched_call(), most) {
            return Ok(());
        }
        watch.note_met(Resource::Request, now);
        let (lessons, (in_flight, waiting)) = (&watch.lessons.load().0, watch.gate.load());
        let due_in = || lessons.ramp_time((in_flight + waiting + 1) as f64);
        let by_itself = lessons.is_ramping().then(|| own_patience(waiting == 0, due_in()));
        let shed = || Halt::Refused(self.shed(Resource::Request, self.slot_hint()));
        let patience = self.patience(caller, now, by_itself.flatten());
        let patience = patience.ok_or_else(shed)?;
        match watch.gate.begin(Resource::Request, Attempt::new().timeout(patience)) {
            Ok(None) => Ok(()),
            Ok(Some(waiter)) => {
                Err(self.wait_for(Err(waiter), caller, now, patience).unwrap_or_else(shed))
            }
            Err(_) => Err(shed()),
        }
    }

    /// The refusal of a call that would be a probe, if the limit has it rest.
    pub(super) fn rest_between_probes(&self) -> Option<Refusal> {
        let (lessons, now) = (&self.watch.get()?.lessons.load().0, seconds(self.clock.nanos()));
        let mut left = lessons.rest_until()? - now;
        if let Phase::HalfOpen(round @ Round { in_flight: 1.., .. }) = self.circuit().phase
            && let lease = self.live.load().policy.probe_lease()
            && let Some(beyond) = duration(lessons.probe_gap(now)).checked_sub(lease)
        {
            let end = Deadline::after(round.leases_end.0, millis_up(beyond));
            left = left.max(end.left(self.clock.now()) as f64 / 1e3);
        }
        let sheds = left > 0.0 && !self.mode().has(Mode::DRY_RUN) && self.foresee().is_ok();
        sheds.then(|| self.shed(Resource::Request, left))
    }

    /// How long the caller waits: as the pending queue has it, if there is one, or else `by_itself`.
    fn patience(&self, caller: &Caller, now: u64, by_itself: Option<Duration>) -> Option<Duration> {
        let queue = self.limits.as_ref().and_then(|it| it.pending_timeout(caller.attempt.priority));
        let whole = queue.or(by_itself).filter(|_| caller.patience == Patience::Full)?;
        caller.time_left(Some(whole), || now).filter(|left| !left.is_zero())
    }

    /// The wait, unless the pending queue is full.
    fn wait_for(
        &self,
        turn: Result<(f64, Resource), Waiter>,
        caller: &Caller,
        now: u64,
        patience: Duration,
    ) -> Option<Halt> {
        let priority = caller.attempt.priority;
        let claim = Claim::new(Resource::Pending, Attempt::new().priority(priority));
        // One who has been through the queue already is not turned away at its end.
        let queue = (self.limits.as_ref())
            .filter(|it| it.pending_timeout(priority).is_some() && caller.waiting_since.is_none());
        let place = queue.map(|it| it.take(claim).map(|()| (it.clone(), claim))).transpose();
        let deadline = now.saturating_add(patience.as_nanos() as u64);
        let wait = TurnWait { turn, deadline, place: place.ok()? };
        Some(Halt::Wait(Obstacle::Turn(Box::new(wait))))
    }

    /// A random part of a round trip, so that callers do not return together.
    fn slot_hint(&self) -> Seconds {
        let latency = Some(self.watch().latency.load(Relaxed)).filter(|nanos| *nanos > 0);
        latency.map_or(SOON, seconds) * self.clock.random()
    }

    fn shed(&self, resource: Resource, hint: Seconds) -> Refusal {
        let watch = self.watch();
        if !watch.is_shedding.load(Relaxed) && !watch.is_shedding.swap(true, Relaxed) {
            self.log_shedding("started", &watch.lessons.load().0);
        }
        let wait = millis_up(duration(hint)).max(1);
        Refusal::of(Reason::Shed, Some(resource)).hint(wait, self.clock.recent())
    }

    pub(super) fn log_end_of_shedding(&self, watch: &Watch, lessons: &Lessons, seen: &Seen) {
        if lessons.has_stopped_shedding(seen)
            && watch.is_shedding.load(Relaxed)
            && watch.is_shedding.swap(false, Relaxed)
        {
            self.log_shedding("stopped", lessons);
        }
    }

    fn log_shedding(&self, change: &str, lessons: &Lessons) {
        let ((latency, timeout), shed) =
            (lessons.latency(), Totals::of(&self.tallies).get(Tally::Rejected(Reason::Shed)));
        let figures = [
            lessons.limit().map(|calls| format!("limit {calls:.2} calls in flight")),
            lessons.rate().map(|rate| format!("pace {rate:.2} calls a second")),
            latency.map(|latency| format!("latency {:.1?}", duration(latency))),
            timeout.map(|timeout| format!("callers give up after {:.1?}", duration(timeout))),
            (shed > 0).then(|| format!("{shed} calls shed in all")),
        ];
        let figures = figures.into_iter().flatten().collect::<Vec<_>>().join(", ");
        self.log(
            log::Level::Warn,
            format_args!("breaker {:?}: {change} shedding ({figures})", self.name),
        );
    }
}

impl Watch {
    fn note_met(&self, resource: Resource, now: u64) {
        let at = if resource == Resource::Rate { &self.paced_at } else { &self.limited_at };
        at.fetch_max(now + 1, Relaxed);
    }

    /// Two waiters then share a number, and the rate stays right.
    fn return_turn(&self) {
        let fewer = |taken| Some((f64::from_bits(taken) - 1.0).to_bits());
        let _ = self.turns_taken.fetch_update(Relaxed, Relaxed, fewer);
    }
}

impl TurnWait {
    /// The refusal of a caller who waits no longer.
    pub fn give_up(&self, core: &Core) -> Refusal {
        core.shed(self.resource(), core.slot_hint())
    }

    /// Gives back a turn that has not come.
    pub fn cancel(&self, core: &Core, caller: &Caller) {
        if self.turn.is_ok() && !caller.had_turn {
            core.watch().return_turn();
        }
    }

    fn resource(&self) -> Resource {
        self.turn.as_ref().map_or(Resource::Request, |turn| turn.1)
    }

    pub fn poll(
        &mut self,
        core: &Core,
        caller: &mut Caller,
        waker: &Waker,
    ) -> Progress<Result<(), Refusal>> {
        let (watch, now) = (core.watch(), core.clock.nanos());
        watch.note_met(self.resource(), now);
        core.look(watch, now);
        if let Err(refusal) = core.foresee() {
            return Progress::Done(Err(refusal));
        }
        if !core.sheds() {
            self.cancel(core, caller);
            caller.had_turn = true;
            return Progress::Done(Ok(()));
        }
        let nap = match &mut self.turn {
            Ok((number, resource)) => {
                let turns = watch.lessons.load().0.turns;
                let left =
                    turns.map_or(0.0, |turns| (*number - turns.due(seconds(now))) / turns.rate);
                if left <= 0.0 {
                    caller.had_turn = true;
                    return Progress::Done(Ok(()));
                } else if now >= self.deadline {
                    return Progress::Done(Err(core.shed(*resource, left)));
                }
                // The far end of a long line need not look often.
                let nap = duration(left).min(duration(left / 4.0).clamp(LOOK, 10 * LOOK));
                nap.min(Duration::from_nanos(self.deadline - now)) + Duration::from_micros(1)
            }
            Err(waiter) => match waiter.poll(waker) {
                Progress::Pending(at_most) => at_most.min(LOOK),
                Progress::Done(Ok(())) => {
                    caller.holds |= Ticket::watching(watched_call());
                    return Progress::Done(Ok(()));
                }
                Progress::Done(Err(full)) => {
                    return Progress::Done(Err(core.shed(full, core.slot_hint())));
                }
            },
        };
        Progress::Pending(core.clock.nap(nap))
    }
}

impl Drop for TurnWait {
    fn drop(&mut self) {
        if let Some((limits, claim)) = &self.place {
            limits.release(*claim);
        }
    }
}
