//! Deferral of durable work.
