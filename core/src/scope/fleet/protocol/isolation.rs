//! How long a replica whose failures are its own keeps them from the fleet.

use super::MEMORY;
use crate::scope::fleet::time::Micros;

pub const LONGEST: Micros = 10 * MEMORY;

/// By the replica's own clock, since 0.1 drops the record's list when it writes.
#[derive(Default)]
pub struct Isolation {
    pub active: bool,
    pub until: Micros,
    term: Micros,
    /// The others have shown that its last failures were its own. Until then, its next are too.
    pub suspect_until: Micros,
}

impl Isolation {
    /// A minute, or twice the last term for a replica that has stayed sick.
    pub fn next_term(&self, now: Micros) -> Micros {
        let sick = self.active || now < self.until + MEMORY;
        if sick { (2 * self.term).clamp(MEMORY, LONGEST) } else { MEMORY }
    }

    /// Starts the next term, which ends by `latest`, and gives its length.
    pub fn begin(&mut self, latest: Micros, now: Micros) -> Micros {
        let term = self.next_term(now);
        *self = Self { active: true, until: latest.min(now + term), term, suspect_until: 0 };
        term
    }
}
