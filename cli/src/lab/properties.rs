//! What must hold of the default policy over many random draws.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::value_parser;
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde::Serialize;

use super::draw::{Draw, Family};
use super::record::total;
use super::scenario::MAX_CALLS;
use super::units::percent;
use super::{Experiment, progress_bar};
use crate::text;

/// Shares are judged only where each client could have had this many good answers.
const LEAST_ANSWERS_EACH: u64 = 80;

#[derive(clap::Args)]
pub struct Args {
    /// Run the draws numbered from 0 to below this
    #[arg(long, default_value = "1000", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    count: u32,
    /// Skip the draws of the other families
    #[arg(long, value_name = "FAMILY")]
    only: Option<Family>,
    /// Draw no scenario with more calls than this; a lower bound gives other draws
    #[arg(long, default_value = "4000000", value_name = "CALLS")]
    #[arg(value_parser = value_parser!(u32).range(30_000..i64::from(MAX_CALLS)))]
    most_calls: u32,
    /// How many of the worst draws to list for each property
    #[arg(long, default_value = "3", value_name = "N")]
    worst: usize,
    /// Show one draw: its flags, and each of its seconds
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["count", "only", "worst"])]
    replay: Option<u32>,
    /// Plot the draw that is replayed
    #[arg(long, value_name = "FILE.svg", requires = "replay")]
    plot: Option<PathBuf>,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

/// How one draw went. Its fields are the keys of the JSON output.
#[derive(Serialize)]
struct Trial {
    number: u32,
    family: Family,
    flags: String,
    clients: u32,
    workers: u32,
    achievable: u64,
    goodput: f64,
    unprotected_goodput: f64,
    waste: f64,
    /// The poorest client's good answers, as a fraction of an equal share.
    fairness: Option<f64>,
    /// The fraction of calls admitted in the better of the last two stretches of calm.
    admitted_at_last: f64,
}

impl Trial {
    fn run(number: u32, most_calls: u32) -> Result<Self> {
        let Draw { flags, clients, workers, last_stretches } = Draw::new(number, most_calls)?;
        let comparison = Experiment::from_flags(&flags)?.compare(&ProgressBar::hidden())?;
        let ([score, unprotected], run) = (comparison.scores()?, &comparison.run);
        let [earlier, later] = last_stretches
            .map(|rows| 1.0 - total(&run.rejected[rows.clone()]) / total(&run.arrived[rows]));
        let is_shared = clients > 1 && score.achievable >= LEAST_ANSWERS_EACH * u64::from(clients);
        Ok(Self {
            number,
            family: Family::of(number),
            flags,
            clients,
            workers,
            achievable: score.achievable,
            goodput: score.goodput,
            unprotected_goodput: unprotected.goodput,
            waste: score.waste,
            fairness: is_shared.then(|| score.least_share() * f64::from(clients)),
            admitted_at_last: earlier.max(later),
        })
    }
}

/// A figure that some draws have, where more is better.
struct Property {
    name: &'static str,
    figure: fn(&Trial) -> Option<f64>,
    demand: Demand,
}

enum Demand {
    /// It is only reported.
    Nothing,
    Mean(f64),
    /// At least `least`, in `percent` of the draws.
    Each {
        least: f64,
        percent: usize,
    },
}

const PROPERTIES: [Property; 9] = [
    Property {
        name: "chance: goodput, of no breaker's",
        figure: |t| (t.family == Family::Chance).then(|| t.goodput / t.unprotected_goodput),
        demand: Demand::Each { least: 0.95, percent: 99 },
    },
    Property {
        name: "overload: goodput",
        figure: |t| (t.family == Family::Overload).then_some(t.goodput),
        demand: Demand::Mean(0.88),
    },
    Property {
        name: "  with more clients than workers",
        figure: |t| (t.family == Family::Overload && t.clients > t.workers).then_some(t.goodput),
        demand: Demand::Nothing,
    },
    Property {
        name: "overload: goodput, less no breaker's",
        figure: |t| (t.family == Family::Overload).then_some(t.goodput - t.unprotected_goodput),
        demand: Demand::Each { least: -0.05, percent: 100 },
    },
    Property {
        name: "mixed: goodput",
        figure: |t| (t.family == Family::Mixed).then_some(t.goodput),
        demand: Demand::Nothing,
    },
    Property {
        name: "mixed: goodput, less no breaker's",
        figure: |t| (t.family == Family::Mixed).then_some(t.goodput - t.unprotected_goodput),
        demand: Demand::Nothing,
    },
    Property {
        name: "all: attempts not wasted",
        figure: |t| Some(1.0 - t.waste),
        demand: Demand::Nothing,
    },
    Property {
        name: "all: calls admitted after the trouble",
        figure: |t| Some(t.admitted_at_last),
        demand: Demand::Each { least: 1.0, percent: 100 },
    },
    Property {
        name: "shared: poorest client, of an equal share",
        figure: |t| t.fairness.filter(|_| t.family != Family::Chance),
        demand: Demand::Each { least: 0.5, percent: 95 },
    },
];

impl Property {
    /// Its row of the table and whether it holds, unless no draw has the figure.
    fn judge(&self, trials: &[Trial], worst: usize) -> Option<([String; 6], bool)> {
        let figure = |trial: &Trial| Some(((self.figure)(trial)?, trial.number));
        let mut figures: Vec<_> = trials.iter().filter_map(figure).collect();
        figures.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count = Some(figures.len()).filter(|count| *count > 0)?;
        let mean = figures.iter().map(|figure| figure.0).sum::<f64>() / count as f64;
        let (demand, passed, holds) = match self.demand {
            Demand::Nothing => (String::new(), String::new(), true),
            Demand::Mean(least) => {
                (format!("{} on average", percent(least)), String::new(), mean >= least)
            }
            Demand::Each { least, percent: share } => {
                let passed = figures.iter().filter(|figure| figure.0 >= least).count();
                let demand = format!("{} in {share} of 100", percent(least));
                (demand, format!("{passed} "), 100 * passed >= share * count)
            }
        };
        let verdict = match (demand.is_empty(), holds) {
            (true, _) => "",
            (_, true) => "(holds)",
            (_, false) => "(FAILS)",
        };
        let worst = figures
            .iter()
            .take(worst)
            .map(|(it, number)| format!("#{number} {}", percent((it * 1e3).floor() / 1e3)));
        let worst = Vec::from_iter(worst).join(", ");
        Some((
            [self.name.into(), count.to_string(), percent(mean), demand, passed + verdict, worst],
            holds,
        ))
    }
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<()> {
    if let Some(number) = args.replay {
        let flags = Draw::new(number, args.most_calls)?.flags;
        if !args.json {
            writeln!(out, "tripword lab {flags}\n")?;
        }
        return Experiment::from_flags(&flags)?.show(args.json, args.plot.as_deref(), out);
    }
    let is_wanted = |number: &u32| args.only.is_none_or(|only| only == Family::of(*number));
    let numbers = Vec::from_iter((0..args.count).filter(is_wanted));
    let progress = progress_bar(numbers.len() as u64)?;
    let trials = numbers.into_par_iter().map(|number| Trial::run(number, args.most_calls));
    let trials = trials.inspect(|_| progress.inc(1)).collect::<Result<Vec<_>>>()?;
    drop(progress);
    if args.json {
        return Ok(text::json(out, &trials)?);
    }
    let (rows, verdicts): (Vec<_>, Vec<_>) =
        PROPERTIES.iter().filter_map(|property| property.judge(&trials, args.worst)).unzip();
    text::table(out, ["PROPERTY", "DRAWS", "MEAN", "AT LEAST", "PASSED", "WORST DRAWS"], rows)?;
    ensure!(!verdicts.contains(&false), "a property fails: --replay NUMBER shows a draw");
    Ok(())
}
