//! Where a circuit's state lives. Each scope offers *admit*, *record* and *command*.

#[cfg(feature = "fleet")]
pub mod fleet;
#[cfg(any(feature = "host", feature = "fleet"))]
mod holdings;
#[cfg(feature = "host")]
pub mod host;
#[cfg(feature = "fleet")]
pub(crate) mod leases;
#[cfg(any(feature = "host", feature = "fleet"))]
mod status;

use std::time::Duration;

use crate::platform::sync::AtomicU64;
use crate::platform::{Clock, fork};
use crate::rules::machine::{self, Admission, Circuit, Command, Evidence, Report, Role, Verdict};
use crate::settings::{Policy, ScopeKeys};
use crate::storage::tally::{HostCounts, HostReadings, Tally};
use crate::storage::word::{self, Applied, Word};
use crate::vocabulary::{LabelSource, Reason, Refusal, Scope};

/// The scope could not be set up, or its store did not take a command.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ScopeError(Box<dyn std::error::Error + Send + Sync>);

impl ScopeError {
    pub(crate) fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }

    /// The store's own error, if a fleet's store is the cause.
    #[cfg(feature = "fleet")]
    pub fn as_store_error(&self) -> Option<&fleet::StoreError> {
        self.0.downcast_ref()
    }
}

/// A breaker, as its scope sees it.
pub(crate) trait Member: Send + Sync {
    fn word(&self) -> &AtomicU64;
    fn clock(&self) -> &Clock;
    fn policy(&self) -> Policy;
    /// The streak that opens the circuit now, named or learned.
    fn streak_threshold(&self) -> Option<u32>;
    /// Fires the event that a step owes, if any.
    fn announce(&self, applied: Applied, label: &LabelSource<'_>, peer: Option<String>);
    /// Clears what a reset clears, besides the circuit.
    fn forget(&self);
    #[cfg(feature = "fleet")]
    fn totals(&self) -> crate::storage::tally::Totals;
    /// The shortest streak that would meet one of its rules now.
    #[cfg(feature = "fleet")]
    fn streak_that_opens(&self) -> Option<u32>;

    #[inline]
    fn circuit(&self) -> Circuit {
        Word::load(self.word()).unpack()
    }
}

pub(crate) const MAX_MARK: u8 = 7;

/// The events that a caller owes for what it has recorded.
#[derive(Clone, Copy)]
pub(crate) enum Owed {
    Step(Applied),
    /// The fleet's replica holds them.
    #[cfg(feature = "fleet")]
    Queued,
}

/// What a scope says to a caller.
#[cfg_attr(not(feature = "fleet"), expect(dead_code, reason = "only a store refuses or waits"))]
pub(crate) enum Answer {
    Admit(Role),
    /// This circuit refuses, for this reason.
    Reject(Circuit, Reason),
    /// The store gave no leave.
    Refuse(Refusal),
    Wait(StoreWait),
}

#[cfg(feature = "fleet")]
pub(crate) type StoreWait = Box<fleet::Waiter>;

#[cfg(not(feature = "fleet"))]
pub(crate) enum StoreWait {}

#[cfg(not(feature = "fleet"))]
impl StoreWait {
    pub fn poll_answer(
        &mut self,
        _: &dyn Member,
        _: &std::task::Waker,
    ) -> crate::platform::wait::Progress<Answer> {
        match *self {}
    }

    pub fn poll_fresh(&mut self, _: &std::task::Waker) -> crate::platform::wait::Progress<()> {
        match *self {}
    }
}

/// A breaker's open scope: at most one of these, and in process scope none.
// Not an enum, so that a call picks its word with a conditional move, at one cost in every scope.
#[derive(Default)]
pub(crate) struct OpenScope {
    #[cfg(feature = "host")]
    mapping: Option<host::Mapping>,
    #[cfg(feature = "fleet")]
    link: Option<fleet::Link>,
}

impl OpenScope {
    #[allow(unused_variables, clippy::needless_update, reason = "it depends on the features")]
    pub fn open(name: &str, keys: &ScopeKeys, clock: &Clock) -> Result<Self, ScopeError> {
        match (keys.scope, &keys.store) {
            (Scope::Process, _) => Ok(Self::default()),
            #[cfg(feature = "host")]
            (Scope::Host, Some(directory)) => {
                fork::watch();
                let mapping = host::Mapping::open(directory.as_ref(), name);
                Ok(Self { mapping: Some(mapping.map_err(ScopeError::new)?), ..Self::default() })
            }
            #[cfg(feature = "fleet")]
            (Scope::Fleet, _) => {
                let link = fleet::Link::open(name, keys, clock);
                Ok(Self { link: Some(link.map_err(ScopeError::new)?), ..Self::default() })
            }
            (scope, _) => {
                Err(ScopeError::new(format!("this build of tripword lacks scope = \"{scope}\"")))
            }
        }
    }

    #[inline(always)]
    pub fn scope(&self) -> Scope {
        #[cfg(feature = "host")]
        if self.mapping.is_some() {
            return Scope::Host;
        }
        #[cfg(feature = "fleet")]
        if self.link.is_some() {
            return Scope::Fleet;
        }
        Scope::Process
    }

    #[cfg(feature = "fleet")]
    #[inline(always)]
    pub fn link(&self) -> Option<&fleet::Link> {
        self.link.as_ref()
    }

    /// The circuit's word, which is `local` unless it is mapped.
    #[inline(always)]
    pub fn word<'a>(&'a self, local: &'a AtomicU64) -> &'a AtomicU64 {
        #[cfg(feature = "host")]
        if let Some(mapping) = &self.mapping {
            return mapping.word();
        }
        local
    }

    /// What has been learned about the streak, where that is shared.
    #[inline]
    pub fn longest_run(&self) -> Option<&std::sync::atomic::AtomicU64> {
        #[cfg(feature = "host")]
        if let Some(mapping) = &self.mapping {
            return Some(mapping.lesson());
        }
        None
    }

    /// In host scope, a mark that changes when any process resets the circuit.
    #[inline]
    pub fn last_reset(&self) -> Option<u64> {
        #[cfg(feature = "host")]
        if let Some(mapping) = &self.mapping {
            return mapping.last_reset();
        }
        None
    }

    /// Adds one to a cell of the host's totals, in host scope.
    #[inline(never)]
    pub fn count(&self, _cell: usize) {
        #[cfg(feature = "host")]
        if let Some(mapping) = &self.mapping {
            mapping.count(_cell);
        }
    }

    /// This thread's cell for `tally` in the host's totals, once it has counted there. Wait-free.
    #[inline(always)]
    pub fn own_count(&self, _tally: Tally) -> Option<&std::sync::atomic::AtomicU64> {
        #[cfg(feature = "host")]
        if let Some(mapping) = &self.mapping {
            return mapping.own_cell(_tally.index());
        }
        None
    }

    /// The host's totals, in host scope.
    pub fn counts(&self, _readings: &mut HostReadings) -> Option<HostCounts> {
        #[cfg(feature = "host")]
        if let Some(mapping) = &self.mapping {
            return mapping.counts(_readings);
        }
        None
    }

    /// Changes in a forked child, in a build where that can matter to a word.
    #[inline(always)]
    pub fn process() -> u32 {
        if cfg!(any(feature = "host", feature = "fleet")) { fork::generation() } else { 0 }
    }
}

#[cfg_attr(not(feature = "fleet"), expect(unused_variables, reason = "only a store needs them"))]
impl OpenScope {
    /// Whether a closed word is enough to admit a call in fleet scope.
    #[inline(always)]
    pub fn is_armed(&self, clock: &Clock) -> bool {
        #[cfg(feature = "fleet")]
        if let Some(link) = &self.link {
            return link.is_armed(clock);
        }
        false
    }

    /// The word, if a call may be refused on it without asking further.
    #[inline(always)]
    pub fn known_word(&self, member: &impl Member) -> Result<Option<Word>, Refusal> {
        #[cfg(feature = "fleet")]
        if let Some(link) = &self.link {
            return link.known_word(member);
        }
        Ok(Some(Word::load(member.word())))
    }

    /// A wait for fresh state, in a scope whose word can be stale.
    pub fn refresh(&self) -> Option<StoreWait> {
        #[cfg(feature = "fleet")]
        if let Some(link) = &self.link {
            return Some(link.refresh());
        }
        None
    }

    /// Gives a call its role, or not. A caller who `waits` does so for `at_most`, if that is given.
    #[inline(always)]
    pub fn admit(&self, member: &impl Member, waits: bool, at_most: Option<Duration>) -> Answer {
        #[cfg(feature = "fleet")]
        if let Some(link) = &self.link {
            return link.admit(member, waits, at_most);
        }
        match Word::load(member.word()) {
            word if word.is_closed() => Answer::Admit(Role::Closed(word.unpack().epoch)),
            _ => admit_by_policy(member),
        }
    }

    /// What a fleet's call carries from its start to [`record`](Self::record): up to [`MAX_MARK`].
    pub fn mark(&self, role: Role) -> u8 {
        #[cfg(feature = "fleet")]
        if let Some(link) = &self.link {
            return link.mark(role);
        }
        0
    }

    /// Counts a call's verdict. In fleet scope the call has a `mark`.
    #[inline(always)]
    pub fn record(
        &self,
        member: &impl Member,
        mark: Option<u8>,
        (role, verdict, evidence): (Role, Verdict, Evidence),
        streak_limit: Option<u32>,
    ) -> Option<Owed> {
        #[cfg(feature = "fleet")]
        if let (Some(mark), Some(link)) = (mark, &self.link) {
            return link.record(member, (role, verdict, evidence), mark).then_some(Owed::Queued);
        }
        let is_done = role == Role::Uncounted
            || (evidence == Evidence::None
                && word::move_streak(
                    member.word(),
                    #[inline(always)]
                    |circuit| machine::next_streak(circuit, role, verdict, streak_limit),
                ));
        if is_done {
            return None;
        }
        Some(Owed::Step(record_by_policy(member, role, verdict, evidence)))
    }

    /// Fires what [`record`](Self::record) left owing, for an outcome with this label.
    #[cold]
    pub fn announce(&self, member: &impl Member, owed: Owed, label: &LabelSource<'_>) {
        match owed {
            Owed::Step(applied) => member.announce(applied, label, None),
            #[cfg(feature = "fleet")]
            Owed::Queued => self.link.iter().for_each(|link| link.replica().announce(label)),
        }
    }

    /// Carries out an operator's decision.
    pub fn command(&self, member: &impl Member, command: Command) -> Result<(), ScopeError> {
        #[cfg(feature = "fleet")]
        if let Some(link) = &self.link {
            return link.replica().order(Some(command)).map_err(ScopeError::new);
        }
        let (applied, ()) = word::apply(member.word(), |now| (machine::command(now, command), ()));
        #[cfg(feature = "host")]
        if let (Command::Reset, Some(mapping)) = (command, &self.mapping) {
            mapping.forget();
        }
        member.announce(applied, &LabelSource::None, None);
        Ok(())
    }
}

#[inline(never)]
fn admit_by_policy(member: &impl Member) -> Answer {
    let admit = |circuit: Circuit| {
        machine::admit(circuit, &member.policy(), circuit.time_at(member.clock().micros()))
    };
    let (applied, admission) = word::apply(member.word(), admit);
    member.announce(applied, &LabelSource::None, None);
    match admission {
        Admission::Admit(role) => Answer::Admit(role),
        Admission::Reject(reason) => Answer::Reject(applied.from, reason),
    }
}

#[cold]
#[inline(never)]
fn record_by_policy(
    member: &impl Member,
    role: Role,
    verdict: Verdict,
    evidence: Evidence,
) -> Applied {
    let record = |circuit| {
        let (now, micros_past) = member.clock().start();
        let report = report(member, (role, verdict, evidence), micros_past);
        (machine::record(circuit, report, &member.policy(), now), ())
    };
    word::apply(member.word(), record).0
}

/// Adds what the machine needs of chance and of the learned streak.
fn report(
    member: &(impl Member + ?Sized),
    (role, verdict, evidence): (Role, Verdict, Evidence),
    micros_past: u16,
) -> Report {
    let random = if member.policy().jitter() > 0.0 { member.clock().random() } else { 0.0 };
    let streak_threshold = member.streak_threshold();
    Report { role, verdict, evidence, streak_threshold, random, micros_past }
}
