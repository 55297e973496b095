//! Models that drive the real core under loom.
