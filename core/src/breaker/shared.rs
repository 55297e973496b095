//! What the clones of a breaker share.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32 as UnmodelledU32, AtomicU64 as UnmodelledU64};
use std::time::Duration;

use once_cell::race::OnceBox;

use super::events::{History, LastFailure};
use super::live::{Live, Mode};
use super::watch::Watch;
use crate::breaker::{Listeners, Observer};
use crate::limits::Limits;
use crate::platform::sync::{self, AtomicU8, AtomicU64, Ordering, Swap};
use crate::platform::{Clock, barrier};
use crate::rules::learn::streak::LongestRun;
use crate::rules::machine::Command;
use crate::scope::{Member, OpenScope, ScopeError};
use crate::settings::{Policy, WindowSize};
use crate::storage::deadlines::Deadlines;
use crate::storage::stall::StallTimer;
use crate::storage::tally::{HostReadings, Source, Tallies, Tally, Totals, wrapping_sum};
use crate::storage::word::Applied;
use crate::vocabulary::{LabelSource, Name, PolicySource, Refusal, Rejection, Snapshot};

/// A breaker without its conveniences: admission and recording by [`Ticket`](super::Ticket).
// In this order. The name keeps what a healthy call reads off the line of the reference count.
#[repr(C)]
pub struct Core {
    pub(super) name: Name,
    pub(super) word: AtomicU64,
    pub(super) mode: AtomicU64,
    pub(super) stall: StallTimer,
    /// Wrapped probes that are running, so that a rejection need not look for one to ride on.
    pub(super) wrapped_probes: UnmodelledU32,
    /// A registry's note of its use, kept where a call reads anyway.
    pub(crate) eviction_mark: AtomicU8,
    pub(super) bounds: [AtomicU64; 2],
    pub(super) last_failure: LastFailure,
    pub(super) clock: Clock,
    pub(super) limits: Option<Limits>,
    pub(super) live: Swap<Live>,
    pub(super) longest_run: UnmodelledU64,
    pub(super) watch: sync::OnceBox<Watch>,
    pub(super) history: OnceBox<History>,
    pub(super) deadlines: sync::OnceBox<Deadlines>,
    pub(super) observer: OnceBox<Arc<dyn Observer>>,
    pub(super) tallies: Tallies,
    /// Last, since its size depends on the features, and the view must not.
    pub(super) scope: OpenScope,
}

/// What a breaker is made of, checked.
#[derive(Clone)]
pub(crate) struct Parts {
    pub policy: Policy,
    pub source: PolicySource,
    pub listeners: Listeners,
    pub clock: Clock,
    pub limits: Option<Limits>,
}

impl Core {
    pub(super) fn new(name: &str, scope: OpenScope, parts: Parts) -> Self {
        let Parts { policy, source, listeners, clock, limits } = parts;
        prepare_for(&policy, &clock);
        let fixed = Mode::fixed(limits.is_some(), scope.scope());
        let live = Live {
            version: 0,
            policy,
            source,
            listeners,
            window: None,
            watched: false,
            observed: false,
        };
        Self {
            name: name.into(),
            word: AtomicU64::new(0),
            mode: AtomicU64::new(live.mode(fixed).0),
            stall: StallTimer::default(),
            bounds: live.bounds().map(AtomicU64::new),
            wrapped_probes: UnmodelledU32::new(0),
            eviction_mark: AtomicU8::new(0),
            last_failure: LastFailure::default(),
            clock,
            limits,
            live: Swap::new(live),
            longest_run: UnmodelledU64::new(0),
            watch: Default::default(),
            history: OnceBox::new(),
            deadlines: Default::default(),
            observer: OnceBox::new(),
            tallies: Tallies::default(),
            scope,
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    #[inline(always)]
    pub(crate) fn tally(&self, tally: Tally) {
        self.tally_in(self.mode(), tally);
    }

    /// For a path that knows its mode, which spares the other scopes a test.
    #[inline(always)]
    pub(super) fn tally_in(&self, mode: Mode, tally: Tally) {
        self.tallies.with(move |mine| mine.add(tally));
        if cfg!(feature = "host") && mode.has(Mode::HOSTED) {
            self.scope.count(tally.index());
        }
    }

    /// Puts this breaker's name to a refusal.
    #[inline]
    pub fn rejection(&self, refusal: Refusal) -> Rejection {
        Rejection::of(&self.name, refusal)
    }

    pub(crate) fn change_policy<E>(
        &self,
        source: PolicySource,
        change: impl Fn(&Policy) -> Result<Policy, E>,
    ) -> Result<(), E> {
        self.edit(|live| {
            (live.policy, live.source) = (change(&live.policy)?, source);
            prepare_for(&live.policy, &self.clock);
            Ok(())
        })
    }

    pub(crate) fn add_listeners(&self, more: &Listeners) {
        let Ok(()) = self.edit::<Infallible>(|live| {
            live.listeners = live.listeners.with(more);
            Ok(())
        });
    }

    pub(super) fn command(&self, command: Command) -> Result<(), ScopeError> {
        self.scope.command(self, command)?;
        if command == Command::Reset {
            self.forget();
        }
        self.drop_old_window();
        Ok(())
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let snapshot = self.local_snapshot();
        #[cfg(feature = "fleet")]
        if let Some(link) = self.scope.link() {
            return link.replica().describe(snapshot);
        }
        snapshot
    }

    /// In host scope, puts the host's counts in the place of this process's.
    pub(crate) fn widen(
        &self,
        snapshot: &mut Snapshot,
        readings: &mut HostReadings,
    ) -> Option<Source> {
        let counts = self.scope.counts(readings)?;
        let totals = counts.totals();
        snapshot.rejections = totals.rejections();
        snapshot.rejected = wrapping_sum(snapshot.rejections);
        snapshot.admitted = totals.get(Tally::Admitted);
        snapshot.let_through = totals.get(Tally::LetThrough);
        snapshot.successes = totals.get(Tally::Successes);
        snapshot.failures = totals.get(Tally::Failures);
        snapshot.ignored = totals.get(Tally::Ignored);
        snapshot.abandoned = totals.get(Tally::Abandoned);
        snapshot.in_flight = counts.in_flight();
        snapshot.transitions = counts.transitions();
        Some(counts.source)
    }

    fn local_snapshot(&self) -> Snapshot {
        let live = self.live.load();
        let circuit = self.circuit();
        let now = circuit.time_at(self.clock.micros());
        let round = circuit.round(now);
        let (window_calls, window_failures) = self.window_contents();
        let totals = Totals::of(&self.tallies);
        let rejections = totals.rejections();
        let transitions = self.history.get().map_or_else(Default::default, |history| {
            history
                .transitions
                .each_ref()
                .map(|row| row.each_ref().map(|count| count.load(Ordering::Relaxed)))
        });
        let lessons = self.lessons();
        let time_left = circuit.cool_down_left(now);
        Snapshot {
            name: self.name.clone(),
            state: circuit.state(now),
            consecutive_failures: circuit.streak(),
            streak_threshold: self.streak_threshold(),
            learned_limit: lessons.and_then(|lessons| lessons.limit()),
            learned_rate: lessons.and_then(|lessons| lessons.rate()),
            last_failure: self.last_failure.get(),
            failed_rounds: circuit.failed_rounds(),
            time_left: (time_left > 0).then(|| Duration::from_millis(time_left)),
            probes_in_flight: round.map_or(0, |round| round.in_flight),
            probes_succeeded: round.map_or(0, |round| round.succeeded),
            window_calls,
            window_failures,
            admitted: totals.get(Tally::Admitted),
            rejected: rejections.iter().sum(),
            let_through: totals.get(Tally::LetThrough),
            successes: totals.get(Tally::Successes),
            failures: totals.get(Tally::Failures),
            ignored: totals.get(Tally::Ignored),
            abandoned: totals.get(Tally::Abandoned),
            scope: self.scope.scope(),
            policy_source: live.source,
            snapshot_age: None,
            store_errors: 0,
            store_outage: false,
            isolated: false,
            in_flight: totals.unfinished(),
            rejections,
            transitions,
        }
    }
}

impl Member for Core {
    #[inline(always)]
    fn word(&self) -> &AtomicU64 {
        self.scope.word(&self.word)
    }

    #[inline(always)]
    fn clock(&self) -> &Clock {
        &self.clock
    }

    fn policy(&self) -> Policy {
        self.live.load().policy.clone()
    }

    fn streak_threshold(&self) -> Option<u32> {
        let (mode, run) = (self.mode(), LongestRun(self.longest_run().load(Ordering::Relaxed)));
        let learned = mode.has(Mode::LEARNS_STREAK).then(|| run.threshold(self.clock.recent().now));
        learned.or(mode.streak_limit())
    }

    #[inline]
    fn announce(&self, applied: Applied, label: &LabelSource<'_>, peer: Option<String>) {
        if applied.step.cause.is_some() {
            self.fire(applied, label, peer);
        }
    }

    fn forget(&self) {
        self.stall.clear();
        self.forget_lessons();
        self.observer.get().inspect(|observer| observer.reset(self));
        self.last_failure.set(Default::default(), None);
    }

    #[cfg(feature = "fleet")]
    fn totals(&self) -> Totals {
        Totals::of(&self.tallies)
    }

    #[cfg(feature = "fleet")]
    fn streak_that_opens(&self) -> Option<u32> {
        let policy = &self.live.load().policy;
        let thin = |_: &f64| self.window_contents().0 < policy.min_calls().into();
        let by_rate = policy.failure_rate().filter(thin).map(|_| policy.min_calls());
        let by_count =
            policy.failure_count().filter(|_| matches!(policy.window(), WindowSize::Calls(_)));
        [self.streak_threshold(), by_count, by_rate].into_iter().flatten().min()
    }
}

fn prepare_for(policy: &Policy, clock: &Clock) {
    if policy.slow_call().or(policy.call_timeout()).is_some() {
        clock.prepare_stopwatch();
    }
    if matches!(policy.window(), WindowSize::Calls(_)) {
        barrier::prepare();
    }
}
