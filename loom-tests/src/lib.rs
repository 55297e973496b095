//! Models that drive the real core under loom. Run them with `make test-loom`.
//!
//! A [`Race`] gives each thread a script of public calls. It is run under loom with the threads
//! in every order of starting, and also one call at a time, for comparison.

#[cfg(loom)]
mod race;
#[cfg(loom)]
mod stage;

#[cfg(loom)]
pub use {
    race::{Endings, Race, reached},
    stage::{Answer, Ending, Op, Stage, calls, policy},
};

#[cfg(not(loom))]
#[test]
fn the_models_were_compiled() {
    panic!("no model ran: they need RUSTFLAGS=\"--cfg loom\", which `make test-loom` sets");
}
