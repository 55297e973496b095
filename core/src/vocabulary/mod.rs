//! The words that every layer and every language shares.

mod attempt;
mod enums;
mod label;
mod name;
mod outcome;
mod rejection;
mod sample;
mod snapshot;
mod state;
mod time;

pub(crate) use enums::named_enum;
pub use {
    attempt::*, label::*, name::*, outcome::*, rejection::*, sample::*, snapshot::*, state::*,
    time::*,
};
