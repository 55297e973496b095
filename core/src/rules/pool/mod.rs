//! The two rules of a pool: which endpoint gets a call, and which is ejected.

pub(crate) mod ejection;
pub(crate) mod health;
pub(crate) mod pick;
