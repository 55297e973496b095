//! The manual's Rust examples.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
