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

type Column = (&'static str, fn(&Circuit) -> Option<String>);

const CIRCUIT: &[Column] = &[
    ("NAME", |it| Some(text::harmless(&it.name).into_owned())),
    ("STATE", |it| Some(it.state.to_owned())),
    ("TIME LEFT", Circuit::time_left),
    ("STREAK", |it| Some(it.consecutive_failures.to_string())),
    ("PROBES", Circuit::probes),
    ("FAILED ROUNDS", |it| Some(it.failed_rounds.to_string())),
];
const REPLICAS: &[Column] = &[("TRIPPED BY", Circuit::tripped_by), ("ISOLATED", Circuit::isolated)];
const CALLS: &[Column] = &[
    ("ADMITTED", |it| Some(it.calls?.admitted.to_string())),
    ("FAILURES", |it| Some(it.calls?.failures.to_string())),
    ("REJECTED", |it| Some(it.calls?.rejected.to_string())),
    ("IN FLIGHT", |it| Some(it.calls?.in_flight.to_string())),
];

fn table(out: &mut dyn Write, circuits: &[Circuit]) -> io::Result<()> {
    let is_filled = |group: &&[Column]| {
        group.iter().any(|(_, cell)| circuits.iter().any(|it| cell(it).is_some()))
    };
    let optional = [REPLICAS, CALLS].into_iter().filter(is_filled).flatten();
    let columns: Vec<_> = CIRCUIT.iter().chain(optional).collect();
    let row = |it| columns.iter().map(move |(_, cell)| cell(it).unwrap_or_else(|| "-".to_owned()));
    text::table(out, columns.iter().map(|(header, _)| header), circuits.iter().map(row))
}
