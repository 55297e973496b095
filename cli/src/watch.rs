//! `status --watch`: a line for each change between two looks at a store.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use crate::store::{Circuit, Listing};
use crate::text;

/// Stands for the state of a circuit that has left the store.
const REMOVED: &str = "removed";
/// How much the time left may seem to grow, in seconds, through a store's latency alone.
const CLOCK_NOISE: f64 = 2.0;

#[derive(Serialize)]
struct Change<'a> {
    at: &'a str,
    #[serde(flatten)]
    circuit: &'a Circuit,
}

/// Runs until the output is closed. A store that fails is reported once, and tried again.
pub fn follow(
    first: Listing,
    look: impl Fn() -> Result<Listing>,
    interval: Duration,
    json: bool,
    out: &mut dyn Write,
) -> Result<()> {
    let mut known = BTreeMap::new();
    let mut reported = BTreeSet::new();
    let mut listing = first;
    loop {
        let at = format!("{:.3}", Timestamp::now());
        let faults: BTreeSet<_> = listing.faults.iter().map(|fault| format!("{fault:#}")).collect();
        faults.difference(&reported).for_each(|fault| text::complain(fault));
        for circuit in &changes(&mut known, listing.circuits, faults.is_empty()) {
            if json {
                text::json(out, &Change { at: &at, circuit })
            } else {
                line(out, &at, circuit)
            }?;
        }
        out.flush()?;
        reported = faults;
        thread::sleep(interval);
        if reader_has_left() {
            return Ok(());
        }
        listing = look().unwrap_or_else(|fault| Listing { circuits: vec![], faults: vec![fault] });
    }
}

/// Lets `--watch | grep -m1 open` end without waiting for one more change to write.
#[cfg(unix)]
fn reader_has_left() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let stdout = io::stdout();
    let mut output = [PollFd::new(&stdout, PollFlags::OUT)];
    poll(&mut output, Some(&Timespec::default())).is_ok()
        && output[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
fn reader_has_left() -> bool {
    false
}

/// Brings `known` up to date. Only a `whole` listing shows that a circuit is gone.
fn changes(known: &mut BTreeMap<String, Circuit>, seen: Vec<Circuit>, whole: bool) -> Vec<Circuit> {
    let mut unseen = std::mem::take(known);
    let mut changed = Vec::new();
    for circuit in seen {
        if unseen.remove(&circuit.name).is_none_or(|before| differs(&before, &circuit)) {
            changed.push(circuit.clone());
        }
        known.insert(circuit.name.clone(), circuit);
    }
    if whole {
        let removed = |name| Circuit { name, state: REMOVED, ..Circuit::default() };
        changed.extend(unseen.into_keys().map(removed));
    } else {
        known.append(&mut unseen);
    }
    changed
}

/// Time running out and calls going by are no change; a cool-down that starts again is one.
fn differs(before: &Circuit, now: &Circuit) -> bool {
    let timeless = |circuit: &Circuit| Circuit { time_left: None, calls: None, ..circuit.clone() };
    timeless(before) != timeless(now)
        || now.time_left > before.time_left.map(|left| left + CLOCK_NOISE)
}

fn line(out: &mut dyn Write, at: &str, circuit: &Circuit) -> io::Result<()> {
    let count = |label, count: u32| (count > 0).then(|| format!("{label} {count}"));
    let details = [
        circuit.time_left().map(|left| format!("{left} left")),
        count("streak", circuit.consecutive_failures),
        circuit.probes().map(|probes| format!("probes: {probes}")),
        count("failed rounds", circuit.failed_rounds),
        circuit.tripped_by().map(|replica| format!("tripped by {replica}")),
        circuit.isolated().map(|replicas| format!("isolated: {replicas}")),
    ];
    write!(out, "{at}  {}  {}", text::harmless(&circuit.name), circuit.state)?;
    details.iter().flatten().try_for_each(|detail| write!(out, "  {detail}"))?;
    writeln!(out)
}
