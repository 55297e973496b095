//! A row for each second, and the summary, as tables.

use std::io::{self, Write};

use tripword::State;

use super::Comparison;
use super::record::{Calls, States, Summary};
use super::scenario::Scenario;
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
        ("REJECTED", &run.rejected, unprotected.is_some()),
        ("BACKLOG", &run.backlog, true),
    ] {
        columns.extend(shown.then(|| (title, cells(list))));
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
    let timed_out = summaries.into_iter().flatten().any(|summary| summary.timed_out > 0);

    add(true, "calls", &|s| s.arrived.0.to_string());
    add(scenario.retries > 0, "retries", &|s| s.retried.0.to_string());
    add(true, "useful completions", &|s| s.completed.0.to_string());
    add(!is_plain, "failed", &|s| s.failed.0.to_string());
    add(scenario.outage.is_some(), "wasted on the dead dependency", &|s| s.wasted.to_string());
    add(timed_out, "timed out at the live dependency", &|s| s.timed_out.to_string());
    add(unprotected.is_some(), "rejected", &|s| s.rejected.0.to_string());
    for reason in run.summary.rejected_by_reason.keys() {
        add(true, &format!("  {reason}"), &|s| count(s.rejected_by_reason.get(reason)));
        for full in run.summary.overloaded_by_resource.keys().filter(|_| *reason == "overloaded") {
            add(true, &format!("    no {full} slot"), &|s| {
                count(s.overloaded_by_resource.get(full))
            });
        }
    }
    add(true, "peak backlog", &|s| s.peak_backlog.0.to_string());
    add(run.summary.time_to_drain.is_some(), "time to drain", &|s| time(s.time_to_drain));
    add(!run.states.is_empty(), "time to open", &|s| time(s.time_to_open));
    add(scenario.trouble().is_some(), "time to recover", &|s| time(s.time_to_recover));

    match unprotected {
        Some(_) => text::table(out, ["SUMMARY", "PROTECTED", "UNPROTECTED"], rows),
        None => text::table(out, ["SUMMARY", ""], rows),
    }
}
