//! All that a caller says of how its call ended.

use super::Outcome;

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub(crate) outcome: Outcome,
}

impl From<Outcome> for Sample {
    #[inline(always)]
    fn from(outcome: Outcome) -> Self {
        Self { outcome }
    }
}
