//! Postponing durable work that a breaker rejected, without using up its attempts.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::vocabulary::{Reason, Rejection, millis, millis_up};

const FORMAT: u64 = 1;
/// The last millisecond of the year 9999, which every language's dates can hold.
const LAST_TIME: u64 = 253_402_300_799_999;

/// What a postponed job carries: since when it has been put off, until when, and why.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use tripword::{Breaker, Deferral, Policy, Reason};
///
/// let supplier = Breaker::new("supplier", Policy::default());
/// supplier.force_open()?;
/// let rejection = supplier.try_acquire().unwrap_err();
///
/// let now = SystemTime::now();
/// let deferral = Deferral::after(None, &rejection, now, Duration::from_secs(3600), now)?;
/// assert_eq!(deferral.reason(), Reason::ForcedOpen);
/// assert!(deferral.due() >= now + Deferral::UNHINTED_DELAY);
/// assert_eq!(Deferral::from_json(&deferral.to_json())?, deferral);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Carried", into = "Carried")]
pub struct Deferral {
    first_deferred: u64,
    due: u64,
    reason: Reason,
    count: u32,
}

/// A job has been put off for its whole `max_deferral`, and was rejected once more.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: deferred {count} times, and then {rejection}", Self::CODE)]
pub struct DeferralExhausted {
    rejection: Rejection,
    first_deferred: SystemTime,
    count: u32,
}

/// Text that is not a [`Deferral`].
#[derive(Debug, thiserror::Error)]
// The parser quotes a misplaced string whole.
#[error("not a deferral: {:.200}", .0.to_string())]
pub struct ParseDeferralError(serde_json::Error);

impl Deferral {
    /// How long a rejection without a hint puts a job off.
    pub const UNHINTED_DELAY: Duration = Duration::from_secs(5);

    /// Puts a rejected job off. `previous` is what it carries from its last rejection, and
    /// `retry_at` is when its own retry policy would run it.
    ///
    /// It is due at the later of `retry_at` and the rejection's `not_before`, but no later than
    /// `max_deferral` after it was first put off. A rejection from that time on is the error.
    pub fn after(
        previous: Option<&Self>,
        rejection: &Rejection,
        retry_at: SystemTime,
        max_deferral: Duration,
        now: SystemTime,
    ) -> Result<Self, DeferralExhausted> {
        let rounded_up = |time| millis_up(since_epoch(time));
        let (earliest, now) = (rounded_up(now), millis(since_epoch(now)).min(LAST_TIME));
        let (first_deferred, count) = previous.map_or((now, 0), |it| (it.first_deferred, it.count));
        let latest = first_deferred.saturating_add(millis(max_deferral)).min(LAST_TIME);
        if now >= latest {
            let (rejection, first_deferred) = (rejection.clone(), time(first_deferred));
            return Err(DeferralExhausted { rejection, first_deferred, count });
        }
        let unhinted = earliest.saturating_add(millis(Self::UNHINTED_DELAY));
        let not_before = rejection.not_before().map_or(unhinted, rounded_up);
        let due = not_before.max(rounded_up(retry_at)).clamp(now, latest);
        Ok(Self { first_deferred, due, reason: rejection.reason(), count: count.saturating_add(1) })
    }

    /// When the job should run next.
    pub fn due(&self) -> SystemTime {
        time(self.due)
    }

    /// When the job was first put off.
    pub fn first_deferred(&self) -> SystemTime {
        time(self.first_deferred)
    }

    /// Why it was last rejected.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// How many times it has been put off.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The form that a job carries, which is the same in every language.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a deferral has only numbers and a name")
    }

    /// The reverse of [`to_json`](Self::to_json).
    pub fn from_json(text: &str) -> Result<Self, ParseDeferralError> {
        serde_json::from_str(text).map_err(ParseDeferralError)
    }
}

impl DeferralExhausted {
    /// The name of this ending, for a job's error field.
    pub const CODE: &str = "circuit_deferral_exhausted";

    /// The last rejection, whose reason tells an open circuit from an unavailable store.
    pub fn rejection(&self) -> &Rejection {
        &self.rejection
    }

    /// When the job was first put off.
    pub fn first_deferred(&self) -> SystemTime {
        self.first_deferred
    }

    /// How many times it was put off.
    pub fn count(&self) -> u32 {
        self.count
    }
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

fn time(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}

#[derive(Serialize, Deserialize)]
struct Carried {
    format: u64,
    first_deferred_ms: u64,
    due_ms: u64,
    reason: String,
    count: u32,
}

impl From<Deferral> for Carried {
    fn from(Deferral { first_deferred, due, reason, count }: Deferral) -> Self {
        let reason = reason.as_str().to_owned();
        Self { format: FORMAT, first_deferred_ms: first_deferred, due_ms: due, reason, count }
    }
}

impl TryFrom<Carried> for Deferral {
    type Error = String;

    fn try_from(carried: Carried) -> Result<Self, String> {
        let Carried { format, first_deferred_ms: first_deferred, due_ms: due, reason, count } =
            carried;
        if format != FORMAT {
            return Err(format!("it has format {format}, and this release reads {FORMAT}"));
        }
        if first_deferred.max(due) > LAST_TIME {
            return Err("it has a time after the year 9999".to_owned());
        }
        let unknown =
            || format!("it has the unknown reason {:?}", crate::settings::shorten(&reason));
        Ok(Self {
            first_deferred,
            due,
            reason: Reason::from_name(&reason).ok_or_else(unknown)?,
            count,
        })
    }
}
