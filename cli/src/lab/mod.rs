//! A queue under pressure, in virtual time.

mod dependency;
mod plain;
mod plot;
mod protection;
mod record;
mod report;
mod scenario;
mod simulation;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use self::protection::{Flags, Protection};
use self::record::Run;
use self::scenario::Scenario;
use crate::text;

/// Smaller runs are over before a progress bar could be read.
const LONG_RUN: f64 = 2e6;

const EXAMPLES: &str = "\
A run has at most 20,000,000 calls, with every possible retry counted.

Examples:
  tripword lab --arrivals 4 --service 3 --backlog 4 --seconds 10
  tripword lab --arrivals 4 --service 3 --max-pending 2
  tripword lab --arrivals 80 --service 100 --seconds 60 --outage 10..30 --breaker --plot lab.svg
  tripword lab --outage 2..6 --retries 2 --replicas 3 --config tripword.toml --breaker supplier";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
    /// Draw backlog, completions, rejections and the breaker's state
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    scenario: Scenario,
    #[command(flatten)]
    protection: Flags,
}

/// The run that was asked for and, if it has protection, the same run without.
#[derive(Serialize)]
struct Comparison {
    #[serde(flatten)]
    run: Run,
    unprotected: Option<Run>,
}

pub fn run(args: Args, out: &mut dyn Write) -> Result<()> {
    let Args { json, plot, scenario, protection } = args;
    scenario.check()?;
    let comparison = compare(&scenario, &protection.resolve(&scenario)?)?;
    if let Some(file) = plot {
        let picture = plot::svg(&scenario, &comparison)?;
        std::fs::write(&file, picture).with_context(|| format!("cannot write {file:?}"))?;
    }
    if json {
        Ok(text::json(out, &comparison)?)
    } else {
        Ok(report::print(out, &scenario, &comparison)?)
    }
}

fn compare(scenario: &Scenario, protection: &Protection) -> Result<Comparison> {
    if protection.is_none() && scenario.is_steady() {
        return Ok(Comparison { run: plain::run(scenario), unprotected: None });
    }
    let progress = progress_bar(scenario)?;
    let simulate = |protection, label| {
        progress.reset();
        progress.set_message(label);
        simulation::run(scenario, protection, &progress)
    };
    let (run, nothing) = (simulate(protection, "simulating")?, Protection::default());
    let unprotected = (!protection.is_none()).then(|| simulate(&nothing, "without protection"));
    Ok(Comparison { run, unprotected: unprotected.transpose()? })
}

/// A bar on standard error, if that is a terminal.
fn progress_bar(scenario: &Scenario) -> Result<ProgressBar> {
    if scenario.most_calls() < LONG_RUN {
        return Ok(ProgressBar::hidden());
    }
    let style = ProgressStyle::with_template("{msg:18} {wide_bar} {percent:>3}%, {eta} left")?;
    let bar = ProgressBar::new(scenario.end()).with_style(style);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}
