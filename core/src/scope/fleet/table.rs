//! What a DynamoDB URL says. It is apart from the store so that fuzzing it needs no AWS SDK.
#![cfg_attr(not(feature = "dynamodb"), allow(dead_code))]

use url::Url;

use super::StoreError;
use super::address::{parameters, parse, require};

#[derive(Clone)]
pub(super) struct Table {
    pub name: String,
    pub prefix: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl Table {
    pub fn at(url: &str) -> Result<Self, StoreError> {
        let url = &parse(url)?;
        let has_secret = |url: &Url| !url.username().is_empty() || url.password().is_some();
        require(!has_secret(url), "DynamoDB takes its credentials from the AWS configuration")?;
        let name = url.host_str().unwrap_or_default();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let bare = url.port().is_none() && matches!(url.path(), "" | "/");
        let is_table = bare && (3..=255).contains(&name.len()) && name.chars().all(allowed);
        require(is_table, "expected dynamodb://TABLE: 3 to 255 letters, digits, _, - or .")?;
        let (prefix, mut query) = parameters(url, "region endpoint")?;
        let (region, endpoint) = (query.remove("region"), query.remove("endpoint"));
        let is_http = |url: Url| matches!(url.scheme(), "http" | "https") && !has_secret(&url);
        let is_good = endpoint.as_deref().is_none_or(|it| Url::parse(it).is_ok_and(is_http));
        require(is_good, "endpoint must be an http:// or https:// URL, with no password")?;
        Ok(Self { name: name.to_owned(), prefix, region, endpoint })
    }
}

/// For the fuzz target of store URLs.
#[cfg(feature = "_fuzzing")]
pub fn check_table_url(url: &str) -> Result<(), StoreError> {
    Table::at(url).map(drop)
}
