//! Fleets of 3 to 1,000 real breakers, on virtual time and under seeded faults.
//!
//! [`World`] checks each admission of each test. `TRIPWORD_SEEDS=N` runs N times as many seeds.

mod faults;
mod rules;
mod store;
mod world;

use self::world::World;

fn seeds(count: u64) -> std::ops::Range<u64> {
    0..count * std::env::var("TRIPWORD_SEEDS").map_or(1, |times| times.parse().unwrap())
}
