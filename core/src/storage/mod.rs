//! The atomics that calls share, each with the one way to change it. Nothing here knows of scopes.

pub(crate) mod deadlines;
pub(crate) mod gate;
pub(crate) mod stall;
pub(crate) mod tally;
pub(crate) mod window;
pub(crate) mod word;
