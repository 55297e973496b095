//! The commands that act on a store.

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tripword::{SettingError, Value};

use crate::store::{Circuit, Listing, Order, Store};
use crate::{limits, text, watch};

#[derive(clap::Args)]
pub struct Options {
    /// A host directory, or a valkey://, redis://, rediss:// or dynamodb:// URL
    #[arg(long, env = "TRIPWORD_STORE", hide_env_values = true, value_name = "DIR|URL")]
    store: OsString,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Show only the circuit and the limits of this name
    name: Option<String>,
    #[command(flatten)]
    options: Options,
    /// Show shared limits in place of circuits; a table shows both anyway
    #[arg(long, conflicts_with = "watch")]
    limits: bool,
    /// Keep running, and print a line for each change
    #[arg(long)]
    watch: bool,
    /// How often --watch looks [default: 250ms in a directory, 1s at a URL]
    #[arg(long, requires = "watch", value_name = "DURATION", value_parser = interval)]
    interval: Option<Duration>,
}

fn interval(text: &str) -> Result<Duration, SettingError> {
    Value::from(text).duration("interval")
}

#[derive(clap::Args)]
pub struct Target {
    /// The circuit's name
    name: String,
    #[command(flatten)]
    options: Options,
    /// Create the circuit if the store lacks it, as a fleet's does until the first failure
    #[arg(long)]
    create: bool,
}

pub fn status(args: &StatusArgs, out: &mut dyn Write) -> Result<()> {
    let (store, json) = (Store::at(&args.options.store), args.options.json);
    let look = || match &args.name {
        Some(name) => Ok(Listing { circuits: Vec::from_iter(store.find(name)?), faults: vec![] }),
        None => store.list(),
    };
    let mut listing = if args.limits { Listing::default() } else { look()? };
    let mut shared = Vec::new();
    if args.limits || !(json || args.watch) {
        shared = limits::list(&store, args.name.as_deref(), &mut listing.faults)?;
    }
    if let Some(name) = args.name.as_ref().filter(|_| listing.circuits.len() + shared.len() == 0) {
        let no_limits =
            || anyhow!("no limits {name:?} in this store: `status --limits` lists them");
        return Err(if args.limits { no_limits() } else { store.unknown(name) });
    }
    if args.watch {
        let interval = args.interval.unwrap_or_else(|| store.watch_interval());
        return watch::follow(listing, look, interval, json, out);
    }
    match (json, &args.name) {
        (true, Some(_)) if args.limits => text::json(out, &shared[0])?,
        (true, None) if args.limits => text::json(out, &shared)?,
        (true, Some(_)) => text::json(out, &listing.circuits[0])?,
        (true, None) => text::json(out, &listing.circuits)?,
        (false, _) if shared.is_empty() && !args.limits => table(out, &listing.circuits)?,
        (false, _) => {
            if !listing.circuits.is_empty() {
                table(out, &listing.circuits)?;
                writeln!(out)?;
            }
            limits::table(out, &shared)?;
        }
    }
    match &listing.faults[..] {
        [] => Ok(()),
        [only] => Err(anyhow!("{only:#}")),
        [first, rest @ ..] => Err(anyhow!("{first:#} (and {} more cannot be read)", rest.len())),
    }
}

pub fn steer(target: &Target, order: Order, out: &mut dyn Write) -> Result<()> {
    let store = Store::at(&target.options.store);
    if target.create {
        store.create(&target.name)?;
    }
    let circuit = store.steer(&target.name, order)?.ok_or_else(|| store.unknown(&target.name))?;
    Ok(if target.options.json { text::json(out, &circuit) } else { table(out, &[circuit]) }?)
}

pub fn init(options: &Options, out: &mut dyn Write) -> Result<()> {
    let created = Store::at(&options.store).prepare()?;
    if options.json {
        return Ok(text::json(out, &serde_json::json!({ "created": created }))?);
    }
    let done = if created { "created the table" } else { "nothing to create" };
    Ok(writeln!(out, "{done}: the store is ready")?)
}

fn table(out: &mut dyn Write, circuits: &[Circuit]) -> io::Result<()> {
    let header = [
        "NAME",
        "STATE",
        "TIME LEFT",
        "STREAK",
        "PROBES",
        "FAILED ROUNDS",
        "TRIPPED BY",
        "ISOLATED",
    ];
    let names_replicas = circuits.iter().any(|it| it.tripped_by().or(it.isolated()).is_some());
    let columns = if names_replicas { header.len() } else { header.len() - 2 };
    let row = |circuit: &Circuit| {
        let cells = [
            Some(text::harmless(&circuit.name).into_owned()),
            Some(circuit.state.to_owned()),
            circuit.time_left(),
            Some(circuit.consecutive_failures.to_string()),
            circuit.probes(),
            Some(circuit.failed_rounds.to_string()),
            circuit.tripped_by(),
            circuit.isolated(),
        ];
        cells.into_iter().take(columns).map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
    };
    text::table(out, &header[..columns], circuits.iter().map(row))
}
