//! DynamoDB. A circuit is one item: `name`, `version`, `record`, and `expires` while it is closed.

mod renewal;
mod requests;

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use aws_config::{BehaviorVersion, ConfigLoader, SdkConfig};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::{IdentityCache, ProvideCredentials, Region};
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::types::AttributeValue;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use tokio::runtime::Runtime;
use url::Url;

use self::renewal::{Fetched, Renewable};
use super::address::{invalid, parameters};
use super::{Connection, Store, StoreError, StoreErrorKind};

/// The region and credentials get longer than a request: a look-up that is always cut short would
/// never end.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(10);

type Item = HashMap<String, AttributeValue>;

#[derive(Clone)]
pub(super) struct Table {
    name: String,
    prefix: String,
    region: Option<String>,
    endpoint: Option<String>,
}

impl Table {
    pub fn at(url: &Url) -> Result<Self, StoreError> {
        let has_secret = |url: &Url| !url.username().is_empty() || url.password().is_some();
        if has_secret(url) {
            return Err(invalid("DynamoDB takes its credentials from the AWS configuration"));
        }
        let name = url.host_str().unwrap_or_default();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let bare = url.port().is_none() && matches!(url.path(), "" | "/");
        if !(bare && (3..=255).contains(&name.len()) && name.chars().all(allowed)) {
            return Err(invalid("expected dynamodb://TABLE: 3 to 255 letters, digits, _, - or ."));
        }
        let (prefix, [region, endpoint]) = parameters(url, ["region", "endpoint"])?;
        let is_http = |url: Url| matches!(url.scheme(), "http" | "https") && !has_secret(&url);
        if endpoint.as_deref().is_some_and(|endpoint| !Url::parse(endpoint).is_ok_and(is_http)) {
            return Err(invalid("endpoint must be an http:// or https:// URL, with no password"));
        }
        Ok(Self { name: name.to_owned(), prefix, region, endpoint })
    }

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

    /// A client with the credentials of this moment. All those of one `config` share connections.
    fn client(&self, config: &SdkConfig) -> Fetched<Client> {
        let none = |why: &str| {
            self.error(StoreErrorKind::Credentials, format_args!("has no credentials: {why}"))
        };
        // Loaded afresh, since a provider reads the shared files only once.
        let look_up = async {
            let fresh = loader(config.region().cloned()).load().await;
            let provider = fresh.credentials_provider().ok_or_else(|| none("no provider"))?;
            provider.provide_credentials().await.map_err(|error| none(&causes(&error)))
        };
        let credentials = Executor::new(self)?.run(LOOK_UP_TIMEOUT, look_up);
        let credentials = credentials.ok_or_else(|| none("their provider did not answer"))??;
        let expiry = credentials.expiry();
        // One quick retry gets past a closed connection, and lets the SDK correct a skewed clock.
        let retry = RetryConfig::standard().with_max_attempts(2);
        let mut config = aws_sdk_dynamodb::config::Builder::from(config)
            .credentials_provider(credentials)
            .identity_cache(IdentityCache::no_cache())
            .retry_config(retry.with_max_backoff(Duration::from_millis(20)));
        if let Some(endpoint) = &self.endpoint {
            config = config.endpoint_url(endpoint);
        }
        Ok((Client::from_conf(config.build()), expiry))
    }
}

fn loader(region: Option<Region>) -> ConfigLoader {
    let tls =
        aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
    let loader = aws_config::defaults(BehaviorVersion::latest()).http_client(tls.build_https());
    match region {
        Some(region) => loader.region(region),
        None => loader,
    }
}

fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl Store for Table {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        let executor = Executor::new(self)?;
        let loader = loader(self.region.clone().map(Region::new)).no_credentials();
        let config = executor.run(LOOK_UP_TIMEOUT, loader.load());
        let Some(config) = config.filter(|config| config.region().is_some()) else {
            let what = "has no region: add ?region= to the URL, or set AWS_REGION";
            return Err(self.error(StoreErrorKind::Invalid, what));
        };
        let table = self.clone();
        let client = Renewable::new(move || table.client(&config), SystemTime::now())?;
        Ok(Box::new(Session { table: self.clone(), executor, client }))
    }
}

/// A runtime for one thread, which runs only while that thread waits for it.
struct Executor(Option<Runtime>);

impl Executor {
    fn new(table: &Table) -> Result<Self, StoreError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self(Some(runtime.map_err(|error| table.error(StoreErrorKind::Other, error))?)))
    }

    fn run<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.0.as_ref()?.block_on(async { tokio::time::timeout(timeout, work).await.ok() })
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // An ordinary drop would wait for a name lookup that hangs.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

struct Session {
    table: Table,
    executor: Executor,
    client: Renewable<Client>,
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

    /// Forgets credentials that were refused, so that rotated ones are found.
    fn checked<T>(&mut self, reply: Result<T, StoreError>) -> Result<T, StoreError> {
        reply.inspect_err(|error| {
            if error.kind() == StoreErrorKind::Credentials {
                self.client.refuse(error.clone());
            }
        })
    }
}
