//! Several endpoints, some of them in trouble, under a pool and under other balancers.

mod balancer;
mod envoy;
mod peak_ewma;
mod simulation;
mod trouble;

use std::io::Write;

use anyhow::{Result, ensure};
use clap::{ValueEnum, value_parser};
use rayon::prelude::*;

use self::balancer::Kind;
use self::simulation::Run;
use self::trouble::{EndpointTrouble, HELP};
use super::protection::Protection;
use super::scenario::Scenario;
use super::units::percent;
use crate::text;

const ENDPOINTS: &str = "Several endpoints";
/// Bounds on memory: endpoints times replicas, and endpoints times seconds.
const MOST_BREAKERS: usize = 100_000;
const MOST_CELLS: usize = 5_000_000;

#[derive(clap::Args)]
#[group(id = "pool")]
pub struct Flags {
    /// Spread the calls over this many copies of the dependency, and compare balancers
    #[arg(long, value_name = "N", help_heading = ENDPOINTS, conflicts_with = "plot")]
    #[arg(value_parser = value_parser!(u16).range(1..=tripword::MAX_ENDPOINTS as i64))]
    pub endpoints: Option<u16>,
    /// Trouble for some of them, such as 1:errors=0.5 or 2-4:outage@10..30 (see --help)
    #[arg(long, value_name = "WHICH:KIND[@FROM..TO]", help_heading = ENDPOINTS)]
    #[arg(requires = "endpoints", long_help = HELP)]
    endpoint_trouble: Vec<EndpointTrouble>,
    /// Run only this balancer; repeat it for more
    #[arg(long, value_name = "NAME", requires = "endpoints", help_heading = ENDPOINTS)]
    balancer: Vec<Kind>,
}

impl Flags {
    pub fn show(
        &self,
        scenario: &Scenario,
        protection: &Protection,
        json: bool,
        out: &mut dyn Write,
    ) -> Result<()> {
        let count = usize::from(self.endpoints.unwrap_or(1));
        for (flag, times, most) in [
            ("replicas", usize::from(scenario.replicas), MOST_BREAKERS),
            ("seconds", scenario.seconds as usize, MOST_CELLS),
        ] {
            ensure!(count * times <= most, "--endpoints times --{flag} may be {most} at most");
        }
        self.endpoint_trouble.iter().try_for_each(|trouble| trouble.check(count, scenario))?;
        let kinds = if self.balancer.is_empty() { Kind::value_variants() } else { &self.balancer };
        let run =
            |&kind| simulation::run(scenario, protection, kind, count, &self.endpoint_trouble);
        let runs = kinds.par_iter().map(run).collect::<Result<Vec<_>>>()?;
        Ok(if json { text::json(out, &runs) } else { print(out, &runs) }?)
    }
}

fn print(out: &mut dyn Write, runs: &[Run]) -> std::io::Result<()> {
    /// Of more endpoints than this, only the first are listed.
    const LISTED: usize = 12;
    let mut rows: Vec<Vec<String>> = Vec::new();
    let mut row = |title: &str, cell: &dyn Fn(&Run) -> String| {
        rows.push([title.to_owned()].into_iter().chain(runs.iter().map(cell)).collect());
    };
    row("failed", &|run| format!("{:.2}%", 100.0 * run.failed));
    row("rejected", &|run| format!("{:.2}%", 100.0 * run.rejected));
    row("mean time", &|run| format!("{:.1}ms", 1e3 * run.mean_seconds));
    row("99th percentile", &|run| format!("{:.1}ms", 1e3 * run.p99_seconds));
    row("most in flight at one", &|run| run.most_in_flight.to_string());
    row("ejections", &|run| run.ejections.len().to_string());
    for index in 0..runs[0].shares.len().min(LISTED) {
        row(&format!("share of endpoint {}", index + 1), &|run| percent(run.shares[index]));
    }
    text::table(out, [""].into_iter().chain(runs.iter().map(|run| run.balancer)), rows)
}
