//! The `tripword` command, as a library, so that the Python package can ship it too.

mod check;
mod lab;
mod limits;
mod operate;
mod store;
mod text;
mod watch;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use crate::store::Order;

const FAILURE: u8 = 1;
const USAGE: u8 = 2;

/// Operate tripword circuits, and see what a policy does before deploying it
#[derive(Parser)]
#[command(name = "tripword", bin_name = "tripword", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  tripword status --store /run/shop/circuits --watch
  tripword force-open supplier --store valkey://127.0.0.1:6379
  tripword check tripword.toml
  tripword lab --arrivals 4 --service 3 --backlog 4 --seconds 10";

#[derive(Subcommand)]
enum Command {
    /// Show each circuit's state, time left, streak, probes and failed rounds
    Status(operate::StatusArgs),
    /// Reject every call, in every process, until `reset` or `force-closed`
    ForceOpen(operate::Target),
    /// Admit every call and never trip, in every process, until `reset` or `force-open`
    ForceClosed(operate::Target),
    /// Close a circuit, forget its failures and lift a forced state
    Reset(operate::Target),
    /// Create the DynamoDB table; safe to run again
    Init(operate::Options),
    /// Validate a config file, and print each breaker's effective policy with its source
    Check(check::Args),
    /// Show a queue under pressure, with and without protection, in virtual time
    Lab(Box<lab::Args>),
}

/// Runs the command on standard output and error. `args` begins with the program's name.
///
/// Returns the exit status: 0, 1 after an error, or 2 if the arguments are wrong. It sets no signal
/// handler, so an interpreter that calls it must give Ctrl-C its default action first.
pub fn run(args: impl IntoIterator<Item = OsString>) -> u8 {
    let args: Vec<OsString> = args.into_iter().collect();
    let (status, cause) = match Cli::try_parse_from(&args) {
        Ok(cli) => match execute(cli) {
            Ok(()) => return 0,
            Err(error) => (FAILURE, format!("{error:#}")),
        },
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            let _ = help.print();
            return if help.use_stderr() { USAGE } else { 0 };
        }
        Err(mistake) => (USAGE, usage_cause(&mistake)),
    };
    text::complain(&text::without_secrets(cause, &args));
    status
}

fn execute(Cli { command }: Cli) -> anyhow::Result<()> {
    let mut out = BufWriter::new(Stdout { closed: false });
    let result = match command {
        Command::Status(args) => operate::status(&args, &mut out),
        Command::ForceOpen(target) => operate::steer(&target, Order::ForceOpen, &mut out),
        Command::ForceClosed(target) => operate::steer(&target, Order::ForceClosed, &mut out),
        Command::Reset(target) => operate::steer(&target, Order::Reset, &mut out),
        Command::Init(options) => operate::init(&options, &mut out),
        Command::Check(args) => check::run(&args, &mut out),
        Command::Lab(args) => lab::run(*args, &mut out),
    };
    let flushed = out.flush();
    // A reader such as `head` has all that it wants.
    if out.get_ref().closed { Ok(()) } else { result.and(flushed.map_err(Into::into)) }
}

/// Clap's message and tips, without the usage that follows them.
fn usage_cause(mistake: &clap::Error) -> String {
    let message = mistake.to_string();
    let is_cause = |part: &&str| !part.starts_with("Usage:") && !part.starts_with("For more");
    let parts: Vec<_> = message.split("\n\n").take_while(is_cause).map(str::trim).collect();
    format!("{} (see --help)", parts.join("; ").trim_start_matches("error: "))
}

/// Remembers a closed pipe, whatever error a library makes of it.
struct Stdout {
    closed: bool,
}

impl Stdout {
    fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.note(io::stdout().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.note(io::stdout().flush())
    }
}
