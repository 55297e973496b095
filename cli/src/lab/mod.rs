//! A dependency in trouble, and what protects its clients, in virtual time.

mod arrivals;
mod dependency;
mod draw;
mod plain;
mod plot;
mod pool;
mod properties;
mod protection;
mod record;
mod report;
mod scenario;
mod simulation;
mod survey;
mod trouble;
mod units;
mod waiters;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Args as _, Command, FromArgMatches};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use self::protection::{Flags, Protection};
use self::record::{Run, Score};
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
  tripword lab --arrivals 80 --workers 4 --latency 25ms --timeout 1s --seconds 60 --trouble surge=4@10..40 --breaker
  tripword lab --arrivals 500 --workers 50 --latency 20ms --seconds 60 --endpoints 10 --endpoint-trouble 1:errors=0.5
  tripword lab --outage 2..6 --retries 2 --replicas 3 --config tripword.toml --breaker supplier";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
#[command(
    args_conflicts_with_subcommands = true,
    args_override_self = true,
    disable_help_subcommand = true
)]
pub struct Args {
    #[command(subcommand)]
    series: Option<Series>,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
    /// Draw backlog, completions, rejections, what was learned and the breaker's state
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    experiment: Experiment,
    #[command(flatten)]
    pool: pool::Flags,
}

#[derive(clap::Subcommand)]
enum Series {
    /// Compare the default policy with no breaker and fixed rules, in each kind of trouble
    Survey(survey::Args),
    /// Check the default policy in scenarios that are drawn at random
    Draws(properties::Args),
}

#[derive(clap::Args)]
struct Experiment {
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
    // The program around the command may have a logger, and nothing here really happens.
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    let result = match &args.series {
        Some(Series::Survey(args)) => survey::run(args, out),
        Some(Series::Draws(args)) => properties::run(args, out),
        None if args.pool.endpoints.is_some() => args.experiment.spread(&args.pool, args.json, out),
        None => args.experiment.show(args.json, args.plot.as_deref(), out),
    };
    log::set_max_level(level);
    result
}

impl Experiment {
    fn from_flags(flags: &str) -> Result<Self> {
        let command =
            Self::augment_args(Command::new("lab").no_binary_name(true).args_override_self(true));
        Ok(Self::from_arg_matches(&command.try_get_matches_from(flags.split_whitespace())?)?)
    }

    fn show(&self, json: bool, plot: Option<&Path>, out: &mut dyn Write) -> Result<()> {
        let scenario = &self.scenario;
        scenario.check()?;
        let is_long = scenario.most_calls() >= LONG_RUN;
        let progress = if is_long { progress_bar(scenario.end())? } else { ProgressBar::hidden() };
        let comparison = self.compare(&progress)?;
        drop(progress);
        if let Some(file) = plot {
            save(file, &plot::svg(scenario, &comparison)?)?;
        }
        if json {
            Ok(text::json(out, &comparison)?)
        } else {
            Ok(report::print(out, scenario, &comparison)?)
        }
    }

    fn spread(&self, pool: &pool::Flags, json: bool, out: &mut dyn Write) -> Result<()> {
        self.scenario.check()?;
        pool.show(&self.scenario, &self.protection.resolve(&self.scenario)?, json, out)
    }

    fn compare(&self, progress: &ProgressBar) -> Result<Comparison> {
        let (scenario, protection) = (&self.scenario, self.protection.resolve(&self.scenario)?);
        if protection.is_none() && scenario.is_steady() {
            return Ok(Comparison { run: plain::run(scenario), unprotected: None });
        }
        let nothing = (!protection.is_none()).then(Protection::default);
        let protections = Vec::from_iter([protection].into_iter().chain(nothing));
        let mut runs = simulation::compete(scenario, &protections, progress)?;
        Ok(Comparison { run: runs.remove(0), unprotected: runs.pop() })
    }
}

impl Comparison {
    /// With protection, and without.
    fn scores(&self) -> Result<[&Score; 2]> {
        let unprotected = self.unprotected.as_ref().and_then(|run| run.summary.score.as_ref());
        let both = self.run.summary.score.as_ref().zip(unprotected);
        both.map(Into::into).context("the run has no protection")
    }
}

fn save(file: &Path, picture: &str) -> Result<()> {
    std::fs::write(file, picture).with_context(|| format!("cannot write {file:?}"))
}

/// A bar on standard error, if that is a terminal.
fn progress_bar(length: u64) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{msg:18} {wide_bar} {percent:>3}%, {eta} left")?;
    Ok(ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear))
}
