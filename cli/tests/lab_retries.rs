//! The lab's retry budgets, against a dependency that fails at once.

#[expect(dead_code, reason = "other tests use the rest")]
mod command;

use command::{Run, tripword};

#[test]
fn a_ratio_bounds_retries_that_a_budget_on_those_in_flight_lets_through() {
    let retries_per_call = |budget: &str| {
        let flags =
            format!("lab --arrivals 200 --seconds 30 --trouble refusals --retries 3 {budget}");
        let run = tripword(&Vec::from_iter(flags.split(' '))).json();
        let total = |key: &str| -> f64 {
            run[key].as_array().unwrap().iter().map(|count| count.as_f64().unwrap()).sum()
        };
        (total("retried") - total("rejected")) / total("arrived")
    };
    assert!((0.09..=0.1).contains(&retries_per_call("--retry-ratio 0.1")));
    assert!(retries_per_call("--retry-budget 10") > 1.0);
}
