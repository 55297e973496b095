//! The requests that make DynamoDB a store.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::{BoxError, ProvideErrorMetadata};
use aws_sdk_dynamodb::operation::describe_table::DescribeTableOutput;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, KeysAndAttributes,
    ScalarAttributeType, TableStatus,
};
use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt, stream};

use super::{Item, Session, Table};
use crate::scope::fleet::{
    Connection, Found, Reading, StoreError, StoreErrorKind, Stored, Write, Written,
};

/// DynamoDB's limit for one `BatchGetItem`.
const MAX_KEYS: usize = 100;
const MAX_WRITES_AT_ONCE: usize = 32;
const TABLE_CREATION: Duration = Duration::from_secs(120);

/// Keeps the `Date` header, which is the only clock that DynamoDB shows.
#[derive(Clone, Debug, Default)]
struct Date(Arc<OnceLock<SystemTime>>);

impl Intercept for Date {
    fn name(&self) -> &'static str {
        "tripword date"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let header = context.response().headers().get("date");
        let epoch = SystemTime::UNIX_EPOCH;
        if let Some(date) =
            header.and_then(|date| crate::vocabulary::parse_retry_after(date, epoch))
        {
            epoch.checked_add(date).map(|date| self.0.set(date));
        }
        Ok(())
    }
}

/// What one `BatchGetItem` and its repeats say of each key that is not absent.
async fn get_batch(
    client: &Client,
    table: &Table,
    mut keys: Vec<Item>,
    date: &Date,
    repeat_until: Instant,
) -> Result<Vec<(Item, Found)>, StoreError> {
    let (mut found, mut pause) = (Vec::new(), Duration::from_millis(5));
    let unread = loop {
        let wanted = KeysAndAttributes::builder().set_keys(Some(keys.clone()));
        let wanted = wanted.consistent_read(true).build();
        let wanted = wanted.map_err(|error| table.error(StoreErrorKind::Other, error))?;
        let request = client.batch_get_item().request_items(&table.name, wanted);
        let reply = request.customize().interceptor(date.clone()).send().await;
        let reply = match reply.map_err(|error| table.explain(&error)) {
            // It is the answer whenever none of these keys can be read, and says nothing of others.
            Err(error) if error.kind() == StoreErrorKind::Throttled => break error,
            reply => reply?,
        };
        // An empty reply from something that is not DynamoDB must not read as "no records".
        if reply.responses.is_none() && reply.unprocessed_keys.is_none() {
            return Err(table.error(StoreErrorKind::Other, "gave an empty reply"));
        }
        for item in reply.responses.into_iter().flatten().flat_map(|(_, items)| items) {
            let record = stored(&item);
            found.push((item, Ok(Some(record))));
        }
        keys =
            reply.unprocessed_keys.into_iter().flatten().flat_map(|(_, left)| left.keys).collect();
        if keys.is_empty() || Instant::now() + pause >= repeat_until {
            break table.error(StoreErrorKind::Throttled, "is throttled: the key was not read");
        }
        tokio::time::sleep(pause).await;
        pause *= 2;
    };
    found.extend(keys.into_iter().map(|key| (key, Err(unread.clone()))));
    Ok(found)
}

fn stored(item: &Item) -> Stored {
    let version = item.get("version").and_then(|version| version.as_n().ok()?.parse().ok());
    let body = item.get("record").and_then(|record| record.as_s().ok());
    Stored::new(version.unwrap_or(0), body.cloned().unwrap_or_default())
}

fn number(value: u64) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

async fn put(client: &Client, table: &Table, write: &Write<'_>) -> Written {
    let mut put = (client.put_item().table_name(&table.name))
        .item("name", table.key(write.name))
        .item("version", number(write.version))
        .item("record", AttributeValue::S(write.body.clone()));
    if let Some(life) = write.expires {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        put = put.item("expires", number((now + life).as_secs()));
    }
    let put = match write.expected {
        None => put
            .condition_expression("attribute_not_exists(#name)")
            .expression_attribute_names("#name", "name"),
        Some(0) => put
            .condition_expression(
                "attribute_exists(#name) AND NOT (#version BETWEEN :least AND :most)",
            )
            .expression_attribute_names("#name", "name")
            .expression_attribute_names("#version", "version")
            .expression_attribute_values(":least", number(1))
            .expression_attribute_values(":most", number(u64::MAX)),
        Some(version) => put
            .condition_expression("#version = :expected")
            .expression_attribute_names("#version", "version")
            .expression_attribute_values(":expected", number(version)),
    };
    match put.send().await {
        Ok(_) => Ok(true),
        Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(false),
        Err(error) => Err(table.explain(&error)),
    }
}

async fn get_all(
    client: Client,
    table: &Table,
    names: &[&str],
    repeat_until: Instant,
) -> Result<(Reading, Client), StoreError> {
    let date = Date::default();
    let batches = try_join_all(names.chunks(MAX_KEYS).map(|names| {
        let keys = names.iter().map(|name| Item::from([("name".into(), table.key(name))]));
        get_batch(&client, table, keys.collect(), &date, repeat_until)
    }));
    let mut found: HashMap<String, Found> = (batches.await?.into_iter().flatten())
        .filter_map(|(key, found)| Some((table.name_of(&key)?.to_owned(), found)))
        .collect();
    let records = names.iter().map(|name| found.remove(*name).unwrap_or(Ok(None)));
    let no_date = || table.error(StoreErrorKind::Other, "sent no Date header");
    let time = *date.0.get().ok_or_else(no_date)?;
    Ok((Reading::new(records.collect(), time, Duration::from_secs(1)), client))
}

impl Connection for Session {
    fn read(&mut self, names: &[&str], timeout: Duration) -> Result<Reading, StoreError> {
        let (client, table) = (self.client()?, &self.table);
        // Throttled keys must not hold up the others for as long as a caller waits.
        let repeat_until = Instant::now() + timeout / 8;
        let kept = get_all(client.clone(), table, names, repeat_until);
        let new = async {
            let config = client.config().to_builder().http_client(table.http()?);
            get_all(Client::from_conf(config.build()), table, names, repeat_until).await
        };
        let answer = match self.is_warm {
            true => self.executor.run(timeout, self.latency.race(kept, new)),
            false => self.executor.run(timeout, kept),
        };
        let (reading, client) =
            answer.unwrap_or_else(|| Err(table.late())).inspect_err(|error| {
                self.client.is_refused = error.kind() == StoreErrorKind::Credentials;
                self.is_warm = error.kind() == StoreErrorKind::Unreachable;
            })?;
        self.client.accept(client, SystemTime::now());
        self.is_warm = reading.records.iter().all(Result::is_ok);
        Ok(reading)
    }

    fn write(&mut self, writes: &[Write<'_>], timeout: Duration) -> Vec<Written> {
        let client = match self.client() {
            Ok(client) => client,
            Err(error) => return vec![Err(error); writes.len()],
        };
        let mut replies = vec![Err(self.table.late()); writes.len()];
        let send = |(index, write)| put(&client, &self.table, write).map(move |it| (index, it));
        let requests = stream::iter(writes.iter().enumerate().map(send));
        let mut requests = requests.buffer_unordered(MAX_WRITES_AT_ONCE);
        self.executor.run(timeout, async {
            while let Some((index, reply)) = requests.next().await {
                replies[index] = reply;
            }
        });
        replies
    }

    fn names(&mut self, timeout: Duration) -> Result<Vec<String>, StoreError> {
        let scan = (self.client()?.scan().table_name(&self.table.name).consistent_read(true))
            .projection_expression("#name")
            .expression_attribute_names("#name", "name");
        let (mut names, mut start) = (Vec::new(), None);
        loop {
            let page = self.request(timeout, scan.clone().set_exclusive_start_key(start).send())?;
            let found = page.items().iter().filter_map(|item| self.table.name_of(item));
            names.extend(found.map(str::to_owned));
            start = page.last_evaluated_key;
            if start.is_none() {
                return Ok(names);
            }
        }
    }

    fn prepare(&mut self, timeout: Duration) -> Result<bool, StoreError> {
        let (client, table) = (self.client()?, &self.table);
        let other = |error| table.error(StoreErrorKind::Other, error);
        let key = KeySchemaElement::builder().attribute_name("name").key_type(KeyType::Hash);
        let text = AttributeDefinition::builder().attribute_type(ScalarAttributeType::S);
        let (key, text) =
            (key.build().map_err(other)?, text.attribute_name("name").build().map_err(other)?);
        let create = (client.create_table().table_name(&table.name))
            .key_schema(key.clone())
            .attribute_definitions(text.clone())
            .billing_mode(BillingMode::PayPerRequest);
        let created = self.request(timeout, async {
            match create.send().await {
                Err(error) if error.code() == Some("ResourceInUseException") => Ok(false),
                reply => reply.map(|_| true),
            }
        })?;
        let started = Instant::now();
        while started.elapsed() < TABLE_CREATION {
            match self.request(timeout, client.describe_table().table_name(&table.name).send()) {
                Ok(DescribeTableOutput { table: Some(found), .. }) => {
                    if found.key_schema() != [key.clone()]
                        || !found.attribute_definitions().contains(&text)
                    {
                        let what = "exists with another key: it needs only the string \"name\"";
                        return Err(table.error(StoreErrorKind::Invalid, what));
                    }
                    if matches!(
                        found.table_status(),
                        Some(TableStatus::Active | TableStatus::Updating)
                    ) {
                        return Ok(created);
                    }
                }
                Err(error) if error.kind() != StoreErrorKind::MissingTable => return Err(error),
                _ => {}
            }
            std::thread::sleep((started.elapsed() / 2).min(timeout).max(Duration::from_millis(20)));
        }
        Err(table.error(StoreErrorKind::Unreachable, "is not active yet"))
    }
}
