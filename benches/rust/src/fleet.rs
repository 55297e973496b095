//! A fleet breaker with a fresh snapshot, on a real server.

use tripword::Breaker;

use crate::contenders::*;
use crate::harness::Bench;

pub fn run(bench: &mut Bench) {
    if !bench.wants("fleet scope") {
        return;
    }
    let store = std::env::var("TRIPWORD_TEST_VALKEY").expect("run this under scripts/with-servers");
    let policy = streak_policy().build().expect("a valid policy");
    let breaker =
        Breaker::builder("bench").policy(policy).fleet(&store).build().expect("a circuit");
    for threads in [1, 2] {
        (bench.shared_row("fleet scope, closed, success", threads))
            .run("tripword", healthy(&breaker))
            .run("failsafe, local", healthy(&failsafe()));
    }
}
