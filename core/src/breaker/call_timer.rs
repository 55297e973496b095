//! Ends a pending future at its `call_timeout`.

use std::pin::Pin;
use std::task::Context;
use std::time::Duration;

use tokio::task::{Unconstrained, unconstrained};
use tokio::time::{Sleep, sleep};

/// Unconstrained, or a call that uses up its task's budget in each poll would never time out.
#[derive(Default)]
pub(crate) struct CallTimer(Option<Pin<Box<Unconstrained<Sleep>>>>);

impl CallTimer {
    /// The first `time_left` sets it.
    #[inline]
    pub fn has_fired(&mut self, time_left: Option<Duration>, context: &mut Context<'_>) -> bool {
        if self.0.is_none() {
            self.0 = time_left.map(|left| Box::pin(unconstrained(sleep(left))));
        }
        self.0.as_mut().is_some_and(|timer| timer.as_mut().poll(context).is_ready())
    }
}
