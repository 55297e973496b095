//! What a window's contents mean under a policy. Pure.

use crate::rules::machine::Evidence;
use crate::settings::Policy;
use crate::vocabulary::Cause;

/// Judges a window that holds `calls`. `at_least(n)` says whether `n` of them failed, and
/// `after_failure` whether the outcome just added was one.
#[inline(always)]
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
        Some(rate) if meets_rate(rate, calls, at_least) => Evidence::Trip(Cause::FailureRate),
        _ => Evidence::None,
    }
}

/// Whether `failures / calls >= rate`. The product can round either way, so near it division decides.
#[inline(always)]
fn meets_rate(rate: f64, calls: u64, at_least: impl Fn(u64) -> bool) -> bool {
    let below = (rate * calls as f64) as u64;
    at_least(below) && (below as f64 / calls as f64 >= rate || at_least(below + 1))
}

#[cfg(test)]
mod tests {
    use super::meets_rate;

    #[test]
    fn a_rate_is_met_as_division_says_for_every_whole_percent() {
        for percent in 1..=100 {
            let rate = f64::from(percent) / 100.0;
            for calls in 1..=1000 {
                let meets = |failures| meets_rate(rate, calls, |count| failures >= count);
                let naive = (0..=calls).find(|&failures| failures as f64 / calls as f64 >= rate);
                assert_eq!(
                    (0..=calls).find(|&failures| meets(failures)),
                    naive,
                    "{rate} of {calls}"
                );
            }
        }
    }
}
