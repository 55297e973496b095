//! Steady rates and nothing else, where the backlog is a straight line that stops at zero.

use super::record::{Calls, Run};
use super::scenario::Scenario;

pub fn run(scenario: &Scenario) -> Run {
    let (arrivals, service, seconds) = (scenario.arrivals, scenario.service(), scenario.seconds);
    let (start, end) = (f64::from(scenario.backlog), f64::from(seconds));
    let backlog = |second: f64| (start + (arrivals - service) * second).max(0.0);
    let arrived = |second: f64| start + arrivals * second;
    let completed = |second: f64| arrived(second).min(service * second);
    let each_second = || (0..=seconds).map(f64::from);
    let growth = |total: &dyn Fn(f64) -> f64| {
        let before = |second: f64| if second == 0.0 { 0.0 } else { total(second - 1.0) };
        each_second().map(|second| Calls(tidy(total(second) - before(second)))).collect()
    };
    let nothing = || vec![Calls::default(); seconds as usize + 1];
    let mut run = Run {
        backlog: each_second().map(|second| Calls(tidy(backlog(second)))).collect(),
        arrived: growth(&arrived),
        completed: growth(&completed),
        retried: nothing(),
        failed: nothing(),
        rejected: nothing(),
        shed: nothing(),
        wasted: nothing(),
        timed_out: nothing(),
        over_quota: nothing(),
        ..Run::default()
    };
    run.summary.arrived = Calls(tidy(arrived(end)));
    run.summary.completed = Calls(tidy(completed(end)));
    run.summary.peak_backlog = Calls(tidy(start.max(backlog(end))));
    let drains = start > 0.0 && service > arrivals && tidy(backlog(end)) == 0.0;
    run.summary.time_to_drain = drains.then(|| tidy(start / (service - arrivals)));
    run
}

/// Hides what binary fractions make of rates such as 0.1.
fn tidy(number: f64) -> f64 {
    (number * 1e6).round() / 1e6
}
