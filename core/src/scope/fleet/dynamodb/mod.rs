//! DynamoDB. A circuit is one item: `name`, `version`, `record`, and `expires` while it is closed.

mod renewal;
mod requests;

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use aws_config::BehaviorVersion;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::{IdentityCache, ProvideCredentials, Region, SharedHttpClient};
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::AttributeValue;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector, proxy::ProxyConfig};

use self::renewal::{Fetched, Renewable};
use super::executor::{Executor, Latency};
use super::table::Table;
use super::{Connection, Store, StoreError, StoreErrorKind};

/// The region and credentials get longer than a request: a look-up that is always cut short would
/// never end.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(10);

type Item = HashMap<String, AttributeValue>;

impl Table {
    fn key(&self, name: &str) -> AttributeValue {
        AttributeValue::S(format!("{}{name}", self.prefix))
    }

    fn name_of<'a>(&self, item: &'a Item) -> Option<&'a str> {
        item.get("name")?.as_s().ok()?.strip_prefix(&self.prefix)
    }

    fn error(&self, kind: StoreErrorKind, what: impl std::fmt::Display) -> StoreError {
        StoreError::new(kind, format_args!("DynamoDB table {:?} {what}", self.name))
    }

    fn late(&self) -> StoreError {
        self.error(StoreErrorKind::Unreachable, "did not answer in time")
    }

    fn explain<E, R>(&self, error: &SdkError<E, R>) -> StoreError
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        R: std::fmt::Debug,
    {
        let Some(code) = error.code() else {
            let what = format_args!("cannot be reached: {}", causes(error));
            return self.error(StoreErrorKind::Unreachable, what);
        };
        let any = |parts: &[&str]| parts.iter().any(|part| code.contains(part));
        let (kind, what) = if code == "ResourceNotFoundException" {
            (StoreErrorKind::MissingTable, "does not exist in this region")
        } else if any(&["Throttl", "Throughput", "RequestLimit"]) {
            (StoreErrorKind::Throttled, "is throttled")
        } else if any(&["AccessDenied", "UnrecognizedClient", "Signature", "Token"]) {
            (StoreErrorKind::Credentials, "refused the credentials")
        } else if any(&["Internal", "Unavailable"]) {
            // The request may have been carried out all the same.
            (StoreErrorKind::Unreachable, "had a fault")
        } else {
            (StoreErrorKind::Other, "refused the request")
        };
        // A signature error goes on to quote the request, session token and all.
        let detail = error.message().and_then(|message| message.lines().next()).unwrap_or_default();
        self.error(kind, format_args!("{what}: {code}: {detail}"))
    }

    /// A client with the credentials of this moment. The configuration is loaded afresh, since a
    /// provider reads the shared files only once.
    fn client(&self) -> Fetched<Client> {
        let none = |why: &str| {
            self.error(StoreErrorKind::Credentials, format_args!("has no credentials: {why}"))
        };
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(self.http()?);
        if let Some(region) = &self.region {
            loader = loader.region(Region::new(region.clone()));
        }
        let look_up = Executor::new()?.run(LOOK_UP_TIMEOUT, async {
            let config = loader.load().await;
            let no_region = "has no region: add ?region= to the URL, or set AWS_REGION";
            config.region().ok_or_else(|| self.error(StoreErrorKind::Invalid, no_region))?;
            let provider = config.credentials_provider().ok_or_else(|| none("no provider"))?;
            let credentials = provider.provide_credentials().await;
            Ok((credentials.map_err(|error| none(&causes(&error)))?, config))
        });
        let (credentials, config) =
            look_up.ok_or_else(|| none("their provider did not answer"))??;
        let expiry = credentials.expiry();
        // One quick retry gets past a closed connection, and lets the SDK correct a skewed clock.
        let retry = RetryConfig::standard().with_max_attempts(2);
        let mut config = aws_sdk_dynamodb::config::Builder::from(&config)
            .http_client(self.http()?)
            .credentials_provider(credentials)
            .identity_cache(IdentityCache::no_cache())
            .retry_config(retry.with_max_backoff(Duration::from_millis(20)));
        if let Some(endpoint) = &self.endpoint {
            config = config.endpoint_url(endpoint);
        }
        Ok((Client::from_conf(config.build()), expiry))
    }

    /// A new pool of connections. Only HTTPS takes a proxy: the plain HTTP of an instance's or a
    /// container's credentials must never reach one.
    fn http(&self) -> Result<SharedHttpClient, StoreError> {
        let variable = |names: [&str; 2]| {
            names.into_iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
        };
        let proxy = match variable(["HTTPS_PROXY", "https_proxy"]) {
            Some(url) if url.contains("://") => ProxyConfig::https(url),
            Some(host) => ProxyConfig::https(format!("http://{host}")),
            None => Ok(ProxyConfig::disabled()),
        };
        let bad = |_| self.error(StoreErrorKind::Invalid, "needs an http(s) URL in HTTPS_PROXY");
        let proxy =
            proxy.map_err(bad)?.no_proxy(variable(["NO_PROXY", "no_proxy"]).unwrap_or_default());
        Ok(Builder::new().build_with_connector_fn(move |settings, parts| {
            let mut connector = Connector::builder().proxy_config(proxy.clone());
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(parts.and_then(|parts| parts.sleep_impl()));
            connector.tls_provider(Provider::Rustls(CryptoMode::Ring)).build()
        }))
    }
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl Store for Table {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        let (table, executor, latency) = (self.clone(), Executor::new()?, Latency::default());
        let client = Renewable::new(move || table.client(), SystemTime::now());
        Ok(Box::new(Session { table: self.clone(), executor, client, latency, is_warm: false }))
    }
}

struct Session {
    table: Table,
    executor: Executor,
    client: Renewable<Client>,
    latency: Latency,
    /// A late read may be on a dead connection: it is not the first, and the last was not refused.
    is_warm: bool,
}

impl Session {
    fn client(&mut self) -> Result<Client, StoreError> {
        self.client.get(SystemTime::now())
    }

    fn request<T, E, R>(
        &self,
        timeout: Duration,
        send: impl Future<Output = Result<T, SdkError<E, R>>>,
    ) -> Result<T, StoreError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        R: std::fmt::Debug,
    {
        let reply = self.executor.run(timeout, send).ok_or_else(|| self.table.late())?;
        reply.map_err(|error| self.table.explain(&error))
    }
}
