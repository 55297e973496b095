//! Telling of an ejection or a return: the counts, the log and the listeners.

use std::sync::atomic::Ordering::Relaxed;

use super::endpoint::Record;
use crate::breaker::Core;
use crate::platform::contain;
use crate::scope::Member;
use crate::vocabulary::{Cause, Sample, Transition};

impl Record {
    /// `ejected_by` is the failure that ejected it, and `None` for a return.
    #[cold]
    pub(super) fn announce(&self, core: &Core, ejected_by: Option<&Sample<'_>>) {
        let (cause, count) = match ejected_by {
            Some(_) => (Cause::Ejected, &self.ejections),
            None => (Cause::Returned, &self.returns),
        };
        count.fetch_add(1, Relaxed);
        let Some(pool) = self.pool.upgrade() else { return };
        let circuit = core.circuit();
        let transition = Transition {
            name: core.name().into(),
            old: circuit.stored_state(),
            new: circuit.stored_state(),
            cause,
            at: core.clock().wall(),
            failed_rounds: circuit.failed_rounds(),
            label: ejected_by.and_then(|sample| sample.label.to_label()),
            peer: None,
        };
        contain(|| log::warn!(target: "tripword", "pool {:?}: {transition}", pool.name));
        core.notify(&transition);
    }
}
