//! What the default policy achieves in scenarios that are drawn at random.

use serde_json::Value;

use super::{Run, lab};

/// One draw's figures, by their keys.
type Figures<'a> = &'a dyn Fn(&str) -> Option<f64>;

fn mean(figures: &[f64]) -> f64 {
    figures.iter().sum::<f64>() / figures.len() as f64
}

fn share(figures: &[f64], at_least: f64) -> f64 {
    figures.iter().filter(|figure| **figure >= at_least).count() as f64 / figures.len() as f64
}

#[test]
fn it_is_harmless_among_stray_errors_and_keeps_goodput_in_overload() {
    let output = lab("draws --count 250 --most-calls 100000 --json").output().unwrap();
    let draws: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    let of = |families: &[&str], figure: fn(Figures) -> Option<f64>| {
        let draws = draws.iter().filter(|draw| families.iter().any(|it| draw["family"] == *it));
        draws.filter_map(|draw| figure(&|key| draw[key].as_f64())).collect::<Vec<_>>()
    };
    assert_eq!(draws.len(), 250);

    let kept = of(&["chance"], |draw| Some(draw("goodput")? / draw("unprotected_goodput")?));
    assert!(share(&kept, 0.95) >= 0.99, "{kept:?}");
    let goodput = of(&["overload"], |draw| draw("goodput"));
    assert!(mean(&goodput) >= 0.885, "{}", mean(&goodput));
    let gain = of(&["overload"], |draw| Some(draw("goodput")? - draw("unprotected_goodput")?));
    assert_eq!(share(&gain, -0.05), 1.0, "{gain:?}");

    let mixed = of(&["mixed"], |draw| draw("goodput"));
    assert!(mean(&mixed) >= 0.925, "{}", mean(&mixed));

    // With room for the few draws that another platform's rounding sends another way.
    let admitted = of(&["chance", "overload", "mixed"], |draw| draw("admitted_at_last"));
    assert!(share(&admitted, 1.0) >= 0.99 && share(&admitted, 0.95) == 1.0, "{admitted:?}");
    let poorest = of(&["overload", "mixed"], |draw| draw("fairness"));
    assert!(mean(&poorest) >= 0.78 && share(&poorest, 0.5) >= 0.9, "{poorest:?}");
}

#[test]
fn a_dependency_that_is_slow_after_a_trip_keeps_its_calls() {
    let service = "--arrivals 100 --workers 500 --latency 100ms --spread 0.2 --timeout 1s --random";
    // Slow from the first probe on, and only once the ramp is over.
    for (since, least) in [(2, 0.97), (20, 0.9)] {
        for factor in [4, 5, 6, 7] {
            let troubles = format!("--trouble outage@2..8 --trouble slowdown={factor}@{since}..80");
            let flags = format!("{service} {troubles} --no-wait --seconds 80 --score 20..80");
            let run = lab(&format!("{flags} --breaker")).json();
            let goodput = run["summary"]["goodput"].as_f64().unwrap();
            assert!(goodput > least, "{goodput} with {troubles}");
        }
    }
}
