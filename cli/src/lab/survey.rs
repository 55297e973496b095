//! The default policy beside no breaker and the usual fixed rules, in each kind of trouble.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use rayon::prelude::*;
use serde::Serialize;

use super::plot::{GRID, PROTECTED, UNPROTECTED, WIDTH, font};
use super::record::{Run, Score};
use super::simulation;
use super::units::percent;
use super::{Experiment, progress_bar, save};
use crate::text;

/// A service at half its capacity. A later flag stands over an earlier one.
const SERVICE: &str = "--arrivals 500 --random --workers 25 --latency 25ms --spread 0.3 \
                       --timeout 1s --seconds 82";

/// Each trouble lasts from second 10 to 67, unless it says otherwise. A round length would end
/// just as a fixed cool-down does.
const TROUBLES: [(&str, &[&str], &str); 18] = [
    ("healthy", &[], "--score 10..82"),
    ("10% errors", &["errors=0.1"], ""),
    ("30% errors", &["errors=0.3"], ""),
    ("60% errors", &["errors=0.6"], ""),
    ("30% of calls lost", &["losses=0.3"], ""),
    ("outage, refusing", &["refusals"], ""),
    ("outage, hanging", &["outage"], ""),
    ("down for 250 ms every 4 s", &["blips=250ms/4s"], ""),
    ("cold restart", &["refusals@10..20", "cold@20..67"], ""),
    ("twice the capacity", &["surge=4"], ""),
    ("the same, from 20 clients", &["surge=4"], "--replicas 20"),
    ("the same, with a heavy tail", &["surge=4"], "--spread 1.5"),
    ("the same, and thrashing", &["surge=4", "thrashing=500"], ""),
    ("5 times slower", &["slowdown=5"], ""),
    ("the same, with spare workers", &["slowdown=5"], "--workers 250"),
    ("429 above a third of the calls", &["quota=167"], ""),
    ("5% stray 429s", &["stray-429s=0.05"], ""),
    (
        "outage, errors, surge in turn",
        &["outage@10..20", "errors=0.3@20..40", "surge=4@40..67"],
        "",
    ),
];

const GUARDS: [(&str, &str); 4] = [
    ("default", "--breaker"),
    ("no breaker", ""),
    ("5 in a row", "--consecutive-failures 5 --cool-down 5s"),
    (
        "half of 100",
        "--failure-rate 0.5 --window-calls 100 --min-calls 100 --cool-down 1m --probes 10",
    ),
];

#[derive(clap::Args)]
pub struct Args {
    /// Draw the goodputs as a chart
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Print JSON, for programs; it has each row's flags
    #[arg(long)]
    json: bool,
}

/// Its fields are the keys of the JSON output.
#[derive(Serialize)]
struct Row {
    trouble: &'static str,
    flags: String,
    results: Vec<Cell>,
}

#[derive(Serialize)]
struct Cell {
    guard: &'static str,
    flags: &'static str,
    goodput: f64,
    waste: f64,
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<()> {
    let progress = progress_bar(TROUBLES.len() as u64)?;
    let rows = TROUBLES.into_par_iter().map(row).inspect(|_| progress.inc(1));
    let mut rows = rows.collect::<Result<Vec<_>>>()?;
    drop(progress);
    rows.push(average(&rows));
    if let Some(file) = &args.plot {
        save(file, &chart(&rows)?)?;
    }
    if args.json {
        return Ok(text::json(out, &rows)?);
    }
    let cell = |cell: &Cell| format!("{:>6} ({})", percent(cell.goodput), percent(cell.waste));
    let line = |row: &Row| {
        Vec::from_iter([row.trouble.into()].into_iter().chain(row.results.iter().map(cell)))
    };
    let header = ["goodput (waste)"].into_iter().chain(GUARDS.map(|guard| guard.0));
    Ok(text::table(out, header.map(str::to_uppercase), rows.iter().map(line))?)
}

fn row((trouble, kinds, extra): (&'static str, &[&str], &str)) -> Result<Row> {
    let flag = |kind: &&str| {
        format!(" --trouble {kind}{}", if kind.contains('@') { "" } else { "@10..67" })
    };
    let flags = format!("{SERVICE}{} {extra}", String::from_iter(kinds.iter().map(flag)));
    let scenario = Experiment::from_flags(&flags)?.scenario;
    let protections =
        GUARDS.iter().map(|guard| Experiment::from_flags(guard.1)?.protection.resolve(&scenario));
    let protections = protections.collect::<Result<Vec<_>>>()?;
    let runs = simulation::compete(&scenario, &protections, &ProgressBar::hidden())?;
    let cell = |((guard, flags), run): (_, Run)| {
        let Score { goodput, waste, .. } = run.summary.score.unwrap_or_default();
        Cell { guard, flags, goodput, waste }
    };
    Ok(Row {
        trouble,
        flags: flags.trim().into(),
        results: GUARDS.into_iter().zip(runs).map(cell).collect(),
    })
}

fn average(rows: &[Row]) -> Row {
    let cell = |(column, (guard, flags))| {
        let mean = |of: fn(&Cell) -> f64| {
            rows.iter().map(|row| of(&row.results[column])).sum::<f64>() / rows.len() as f64
        };
        Cell { guard, flags, goodput: mean(|cell| cell.goodput), waste: mean(|cell| cell.waste) }
    };
    let results = GUARDS.into_iter().enumerate().map(cell).collect();
    Row { trouble: "average", flags: String::new(), results }
}

/// A row of bars for each trouble, and a column for each guard.
fn chart(rows: &[Row]) -> Result<String> {
    const LABELS: i32 = 250;
    const COLUMN: i32 = 162;
    const BAR: i32 = 108;
    const ROW: i32 = 24;
    const TOP: i32 = 84;
    let height = TOP + ROW * rows.len() as i32 + 10;
    let mut picture = String::new();
    let root = SVGBackend::with_string(&mut picture, (WIDTH, height as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    let write = |text: &str, size, side, at| {
        root.draw_text(text, &font(size).pos(Pos::new(side, VPos::Center)), at)
    };
    write("Good answers, as a share of those that were there to be had", 22, HPos::Left, (12, 22))?;
    let lefts = (LABELS..).step_by(COLUMN as usize);
    for ((guard, _), left) in GUARDS.into_iter().zip(lefts.clone()) {
        write(guard, 19, HPos::Left, (left, TOP - ROW))?;
    }
    for (index, row) in rows.iter().enumerate() {
        let is_average = index + 1 == rows.len();
        let y = TOP + ROW * index as i32 + if is_average { 10 } else { 0 };
        let size = if is_average { 20 } else { 17 };
        write(row.trouble, size, HPos::Right, (LABELS - 14, y))?;
        for (cell, left) in row.results.iter().zip(lefts.clone()) {
            let colour = if left == LABELS { PROTECTED } else { UNPROTECTED };
            for (share, colour) in [(1.0, GRID.mix(0.5)), (cell.goodput, colour.into())] {
                let right = left + (share * f64::from(BAR)).round() as i32;
                root.draw(&Rectangle::new([(left, y - 8), (right, y + 8)], colour.filled()))?;
            }
            let figure = format!("{:.0}%", 100.0 * cell.goodput);
            write(&figure, size, HPos::Right, (left + BAR + 42, y))?;
        }
    }
    root.present()?;
    drop(root);
    Ok(picture)
}
