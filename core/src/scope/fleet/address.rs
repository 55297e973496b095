//! Store URLs. No message quotes one, since a mistyped password can land in any part of it.

use std::fmt;
use std::sync::Arc;

use url::Url;

use super::{Store, StoreError, StoreErrorKind};

/// The store at `url`. It checks the URL and makes no request.
pub fn open(url: &str) -> Result<Arc<dyn Store>, StoreError> {
    let url = Url::parse(url).map_err(|error| {
        invalid(format_args!("{error} (special characters in a password need percent-encoding)"))
    })?;
    let lacks = |feature| invalid(format_args!("this build lacks the feature \"{feature}\""));
    match url.scheme() {
        _ if url.fragment().is_some() => Err(invalid("a # must be written as %23")),
        #[cfg(feature = "valkey")]
        "valkey" | "valkeys" | "redis" | "rediss" => Ok(Arc::new(super::valkey::Valkey::at(url)?)),
        #[cfg(feature = "dynamodb")]
        "dynamodb" => Ok(Arc::new(super::dynamodb::Table::at(&url)?)),
        scheme => Err(match scheme {
            "valkey" | "valkeys" | "redis" | "rediss" => lacks("valkey"),
            "dynamodb" => lacks("dynamodb"),
            _ => invalid("expected valkey://, valkeys://, redis://, rediss:// or dynamodb://"),
        }),
    }
}

pub(super) fn invalid(why: impl fmt::Display) -> StoreError {
    StoreError::new(StoreErrorKind::Invalid, format_args!("bad store URL: {why}"))
}

/// The prefix of every key, and the values of the store's `own` parameters.
#[cfg(any(feature = "valkey", feature = "dynamodb"))]
pub(super) fn parameters<const N: usize>(
    url: &Url,
    own: [&str; N],
) -> Result<(String, [Option<String>; N]), StoreError> {
    const MAX_PREFIX_BYTES: usize = 256;
    let (mut prefix, mut values) = (None, [const { None }; N]);
    for (key, value) in url.query_pairs() {
        let slot = match own.iter().position(|known| *known == key) {
            Some(at) => &mut values[at],
            None if key == "prefix" => &mut prefix,
            None => {
                let known = [&own[..], &["prefix"]].concat().join(", ");
                return Err(invalid(format_args!("unknown parameter: it takes only {known}")));
            }
        };
        if value.is_empty() || slot.replace(value.into_owned()).is_some() {
            return Err(invalid(format_args!("{key} must be given once, and not be empty")));
        }
    }
    let prefix = prefix.unwrap_or_else(|| "tripword:".to_owned());
    if prefix.len() > MAX_PREFIX_BYTES {
        return Err(invalid(format_args!("prefix may have at most {MAX_PREFIX_BYTES} bytes")));
    }
    Ok((prefix, values))
}
