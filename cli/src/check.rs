//! `check`: what a config file means.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::json;
use tripword::{BreakerConfig, Config, Limits, Priority, Scope, Value};

use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// A TOML config file
    file: PathBuf,
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, out: &mut dyn Write) -> Result<()> {
    let config = Config::read(&args.file)?;
    let limits = config
        .limits()
        .map(|(_, keys)| keys.clone().unshared().build().map(|it| (it, keys.scope())));
    let limits = limits.collect::<Result<Vec<_>, _>>()?;
    if args.json {
        let (defaults, breakers) = (breaker_json(config.defaults()), Breakers(&config));
        let limits = limits
            .iter()
            .map(|(one, scope)| (one.name().to_owned(), limits_json(one, *scope)))
            .collect();
        return Ok(text::json(out, &Report { defaults, breakers, limits })?);
    }
    breaker_table(out, "[defaults]", config.defaults())?;
    for (name, breaker) in config.overrides() {
        breaker_table(out, &format!("\n[breakers.{name:?}]"), breaker)?;
    }
    limits.iter().try_for_each(|(limits, scope)| limits_table(out, limits, *scope))
}

fn breaker_table(out: &mut dyn Write, title: &str, breaker: &BreakerConfig) -> Result<()> {
    let limits = breaker.limits().map(|name| format!(", limits {name:?}")).unwrap_or_default();
    writeln!(out, "{title}  {} scope{limits}", breaker.scope())?;
    let row = |(key, value): (&str, Value)| {
        [key.to_owned(), value.to_string(), breaker.source_of(key).to_string()]
    };
    Ok(text::table(out, ["KEY", "VALUE", "SOURCE"], breaker.policy().entries().map(row))?)
}

fn limits_table(out: &mut dyn Write, limits: &Limits, scope: Scope) -> Result<()> {
    writeln!(out, "\n[limits.{:?}]  {scope} scope", limits.name())?;
    let rows = (limits.entries(Priority::Default).zip(limits.entries(Priority::High)))
        .map(|((key, default), (_, high))| [key.to_owned(), default.to_string(), high.to_string()]);
    Ok(text::table(out, ["KEY", "DEFAULT PRIORITY", "HIGH PRIORITY"], rows)?)
}

#[derive(Serialize)]
struct Report<'a> {
    defaults: serde_json::Value,
    breakers: Breakers<'a>,
    limits: serde_json::Value,
}

/// Written one at a time, since a report is far larger than its file.
struct Breakers<'a>(&'a Config);

impl Serialize for Breakers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.overrides().map(|(name, own)| (name, breaker_json(own))))
    }
}

fn breaker_json(breaker: &BreakerConfig) -> serde_json::Value {
    let entry = |(key, value)| {
        (key, json!({"value": value_json(value), "source": breaker.source_of(key).as_str()}))
    };
    json!({
        "scope": breaker.scope().as_str(),
        "limits": breaker.limits(),
        "source": breaker.source().as_str(),
        "policy": breaker.policy().entries().map(entry).collect::<serde_json::Value>(),
    })
}

fn limits_json(limits: &Limits, scope: Scope) -> serde_json::Value {
    let keys = |priority| -> serde_json::Value {
        limits.entries(priority).map(|(key, value)| (key, value_json(value))).collect()
    };
    let priorities = Priority::ALL.iter().map(|&priority| (priority.as_str(), keys(priority)));
    priorities.chain([("scope", scope.as_str().into())]).collect()
}

fn value_json(value: Value) -> serde_json::Value {
    match value {
        Value::Off => serde_json::Value::Null,
        Value::Bool(on) => on.into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) => number.into(),
        Value::Duration(duration) => duration.as_secs_f64().into(),
        other => other.to_string().into(),
    }
}
