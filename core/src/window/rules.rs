//! What a window's contents mean under a policy. Pure.

use crate::machine::Evidence;
use crate::policy::Policy;
use crate::state::Cause;

/// Judges a window that holds `calls`. `at_least(n)` says whether `n` of them failed, and
/// `after_failure` whether the outcome just added was one.
pub(crate) fn assess(
    policy: &Policy,
    calls: u64,
    after_failure: bool,
    at_least: impl Fn(u64) -> bool,
) -> Evidence {
    if after_failure && policy.failure_count().is_some_and(|count| at_least(count.into())) {
        return Evidence::Trip(Cause::FailureCount);
    }
    match policy.failure_rate() {
        Some(_) if calls < policy.min_calls().into() => Evidence::Thin,
        Some(rate) if at_least(fewest_failures(rate, calls)) => Evidence::Trip(Cause::FailureRate),
        _ => Evidence::None,
    }
}

/// The least `failures` with `failures / calls >= rate`. The product alone can round either way.
fn fewest_failures(rate: f64, calls: u64) -> u64 {
    let below = (rate * calls as f64) as u64;
    below + u64::from((below as f64 / calls as f64) < rate)
}

#[cfg(test)]
mod tests {
    use super::fewest_failures;

    #[test]
    fn the_fewest_failures_agree_with_division_for_every_whole_percent() {
        for percent in 1..=100 {
            let rate = f64::from(percent) / 100.0;
            for calls in 1..=1000 {
                let naive = (0..=calls).find(|&failures| failures as f64 / calls as f64 >= rate);
                assert_eq!(Some(fewest_failures(rate, calls)), naive, "{rate} of {calls}");
            }
        }
    }
}
