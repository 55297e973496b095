//! Store URLs. No message quotes one, since a mistyped password can land in any part of it.
#![cfg_attr(not(any(feature = "valkey", feature = "dynamodb")), allow(dead_code))]

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use url::Url;

use super::{Store, StoreError, StoreErrorKind};

const MAX_PREFIX_BYTES: usize = 256;

/// The store at `url`. It checks the URL and makes no request.
pub fn open(url: &str) -> Result<Arc<dyn Store>, StoreError> {
    let url = url.trim();
    let scheme = url.split_once("://").map_or("", |(scheme, _)| scheme).to_ascii_lowercase();
    let feature = match scheme.split('+').next().unwrap_or_default() {
        "valkey" | "valkeys" | "redis" | "rediss" | "unix" => "valkey",
        _ if scheme == "dynamodb" => "dynamodb",
        _ => "",
    };
    match feature {
        "" => Err(invalid("expected valkey://, redis://, rediss://, unix:// or dynamodb://")),
        #[cfg(feature = "valkey")]
        "valkey" => Ok(Arc::new(super::valkey::Valkey::at(&scheme, &url[scheme.len() + 3..])?)),
        #[cfg(feature = "dynamodb")]
        "dynamodb" => Ok(Arc::new(super::table::Table::at(url)?)),
        _ => Err(invalid(format_args!("this build lacks the feature \"{feature}\""))),
    }
}

pub(super) fn invalid(why: impl fmt::Display) -> StoreError {
    StoreError::new(StoreErrorKind::Invalid, format_args!("bad store URL: {why}"))
}

pub(super) fn require(holds: bool, otherwise: &str) -> Result<(), StoreError> {
    if holds { Ok(()) } else { Err(invalid(otherwise)) }
}

pub(super) fn parse(url: &str) -> Result<Url, StoreError> {
    let url = Url::parse(url).map_err(|error| {
        invalid(format_args!("{error} (special characters in a password need percent-encoding)"))
    })?;
    require(url.fragment().is_none(), "a # must be written as %23").map(|()| url)
}

pub(super) type Parameters = HashMap<String, String>;

/// The prefix of every key, and the store's `own` parameters, whose keys are apart by spaces.
pub(super) fn parameters(url: &Url, own: &str) -> Result<(String, Parameters), StoreError> {
    let known: Vec<_> = own.split_whitespace().chain(["prefix"]).collect();
    let mut values = Parameters::new();
    for (number, (key, value)) in (1..).zip(url.query_pairs()) {
        if !known.contains(&&*key) {
            let known = known.join(", ");
            return Err(invalid(format_args!("parameter {number} is not one of {known}")));
        }
        if value.is_empty() || values.insert(key.to_string(), value.into_owned()).is_some() {
            return Err(invalid(format_args!("{key} must be given once, and not be empty")));
        }
    }
    let prefix = values.remove("prefix").unwrap_or_else(|| "tripword:".to_owned());
    if prefix.len() > MAX_PREFIX_BYTES {
        return Err(invalid(format_args!("prefix may have at most {MAX_PREFIX_BYTES} bytes")));
    }
    Ok((prefix, values))
}
