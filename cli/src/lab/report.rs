//! A row for each second, and the summary, as tables.

use std::io::{self, Write};
use std::time::Duration;

use tripword::State;

use super::Comparison;
use super::record::{Calls, Score, States, Summary, total};
use super::scenario::Scenario;
use super::units::percent;
use crate::text;

pub fn print(out: &mut dyn Write, scenario: &Scenario, comparison: &Comparison) -> io::Result<()> {
    seconds(out, scenario, comparison)?;
    writeln!(out)?;
    summary(out, scenario, comparison)
}

fn seconds(out: &mut dyn Write, scenario: &Scenario, comparison: &Comparison) -> io::Result<()> {
    let Comparison { run, unprotected } = comparison;
    let cells = |list: &[Calls]| list.iter().map(|calls| calls.0.to_string()).collect::<Vec<_>>();
    let mut columns = vec![("SECOND", (0..=scenario.seconds).map(|n| n.to_string()).collect())];
    for (title, list, shown) in [
        ("ARRIVED", &run.arrived, true),
        ("RETRIED", &run.retried, scenario.retries > 0),
        ("COMPLETED", &run.completed, true),
        ("FAILED", &run.failed, !scenario.is_steady() || run.summary.failed.0 > 0.0),
        ("TIMED\nOUT", &run.timed_out, run.summary.timed_out.0 > 0.0),
        ("OVER\nQUOTA", &run.over_quota, run.summary.over_quota.0 > 0.0),
        ("REJECTED", &run.rejected, unprotected.is_some()),
        ("SHED", &run.shed, total(&run.shed) > 0.0),
        ("BACKLOG", &run.backlog, true),
    ] {
        columns.extend(shown.then(|| (title, cells(list))));
    }
    let time: fn(f64) -> String = |seconds| format!("{:.1?}", Duration::from_secs_f64(seconds));
    let number: fn(f64) -> String = |number| number.to_string();
    for (title, list, show, wanted) in [
        ("LATENCY", &run.latency, time, scenario.timeout.is_some()),
        ("LEARNED\nLIMIT", &run.learned_limit, number, true),
        ("LEARNED\nRATE", &run.learned_rate, number, true),
    ] {
        if wanted && list.iter().any(Option::is_some) {
            columns.push((title, list.iter().map(|cell| cell.map_or("-".into(), show)).collect()));
        }
    }
    if !run.states.is_empty() {
        columns.push(("STATE", run.states.iter().map(describe).collect()));
    }
    if let Some(unprotected) = unprotected {
        columns.push(("UNPROTECTED\nCOMPLETED", cells(&unprotected.completed)));
        columns.push(("UNPROTECTED\nBACKLOG", cells(&unprotected.backlog)));
    }
    let row = |second: usize| columns.iter().map(move |(_, cells)| &cells[second]);
    text::table(out, columns.iter().map(|(title, _)| title), (0..run.backlog.len()).map(row))
}

fn describe(states: &States) -> String {
    let States { closed, open, half_open } = *states;
    let counts = [(closed, State::Closed), (open, State::Open), (half_open, State::HalfOpen)];
    let is_alone = closed + open + half_open == 1;
    let name =
        |(count, state)| if is_alone { format!("{state}") } else { format!("{count} {state}") };
    counts.into_iter().filter(|(count, _)| *count > 0).map(name).collect::<Vec<_>>().join(", ")
}

fn shares(score: &Score) -> String {
    let most = score.shares.iter().copied().fold(0.0, f64::max);
    format!("{} to {}", percent(score.least_share()), percent(most))
}

fn summary(out: &mut dyn Write, scenario: &Scenario, comparison: &Comparison) -> io::Result<()> {
    let Comparison { run, unprotected } = comparison;
    let summaries = [Some(&run.summary), unprotected.as_ref().map(|run| &run.summary)];
    let mut rows: Vec<Vec<String>> = Vec::new();
    let mut add = |shown: bool, label: &str, cell: &dyn Fn(&Summary) -> String| {
        let cells = summaries.into_iter().flatten().map(cell);
        rows.extend(shown.then(|| std::iter::once(label.to_owned()).chain(cells).collect()));
    };
    let time = |time: Option<f64>| time.map_or("never".to_owned(), |seconds| format!("{seconds}s"));
    let count = |count: Option<&u64>| count.unwrap_or(&0).to_string();
    let is_plain = scenario.is_steady() && unprotected.is_none();
    let any =
        |count: fn(&Summary) -> Calls| summaries.into_iter().flatten().any(|s| count(s).0 > 0.0);

    add(true, "calls", &|s| s.arrived.0.to_string());
    add(scenario.retries > 0, "retries", &|s| s.retried.0.to_string());
    add(true, "useful completions", &|s| s.completed.0.to_string());
    add(!is_plain, "failed", &|s| s.failed.0.to_string());
    add(any(|s| s.wasted), "wasted on the dead dependency", &|s| s.wasted.0.to_string());
    add(any(|s| s.timed_out), "timed out at the live dependency", &|s| s.timed_out.0.to_string());
    add(any(|s| s.over_quota), "over the quota", &|s| s.over_quota.0.to_string());
    add(unprotected.is_some(), "rejected", &|s| s.rejected.0.to_string());
    for reason in run.summary.rejected_by_reason.keys() {
        add(true, &format!("  {reason}"), &|s| count(s.rejected_by_reason.get(reason)));
        for full in run.summary.overloaded_by_resource.keys().filter(|_| *reason == "overloaded") {
            add(true, &format!("    no {full} slot"), &|s| {
                count(s.overloaded_by_resource.get(full))
            });
        }
        for resource in run.summary.shed_by_resource.keys().filter(|_| *reason == "shed") {
            let learner = if *resource == "rate" { "pace" } else { "limit" };
            add(true, &format!("    by the {learner}"), &|s| {
                count(s.shed_by_resource.get(resource))
            });
        }
    }
    add(true, "peak backlog", &|s| s.peak_backlog.0.to_string());
    add(run.summary.time_to_drain.is_some(), "time to drain", &|s| time(s.time_to_drain));
    add(!run.states.is_empty(), "time to open", &|s| time(s.time_to_open));
    add(scenario.troubled().is_some(), "time to recover", &|s| time(s.time_to_recover));
    let scored =
        |s: &Summary, show: fn(&Score) -> String| s.score.as_ref().map(show).unwrap_or_default();
    add(!is_plain, "goodput, of the achievable", &|s| scored(s, |score| percent(score.goodput)));
    add(!is_plain, "waste", &|s| scored(s, |score| percent(score.waste)));
    add(!is_plain && scenario.replicas > 1, "each replica's share", &|s| scored(s, shares));

    match unprotected {
        Some(_) => text::table(out, ["SUMMARY", "PROTECTED", "UNPROTECTED"], rows),
        None => text::table(out, ["SUMMARY", ""], rows),
    }
}
