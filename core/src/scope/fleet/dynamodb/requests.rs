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
use tokio::task::JoinSet;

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
    client: Client,
    table: Table,
    mut keys: Vec<Item>,
    date: Date,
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

fn put(client: &Client, table: &Table, write: &Write<'_>) -> impl Future<Output = Written> + use<> {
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
    let table = table.clone();
    async move {
        match put.send().await {
            Ok(_) => Ok(true),
            Err(error) if error.code() == Some("ConditionalCheckFailedException") => Ok(false),
            Err(error) => Err(table.explain(&error)),
        }
    }
}

impl Connection for Session {
    fn read(&mut self, names: &[&str], timeout: Duration) -> Result<Reading, StoreError> {
        let (client, table, date) = (self.client()?, &self.table, Date::default());
        let repeat_until = Instant::now() + timeout / 2;
        let batches = self.executor.run(timeout, async {
            let mut requests = JoinSet::new();
            for names in names.chunks(MAX_KEYS) {
                let keys = names.iter().map(|name| Item::from([("name".into(), table.key(name))]));
                let (client, table) = (client.clone(), table.clone());
                requests.spawn(get_batch(
                    client,
                    table,
                    keys.collect(),
                    date.clone(),
                    repeat_until,
                ));
            }
            requests.join_all().await.into_iter().collect::<Result<Vec<_>, _>>()
        });
        let batches = self.checked(batches.unwrap_or_else(|| Err(table.late())))?;
        let table = &self.table;
        let mut found: HashMap<String, Found> = (batches.into_iter().flatten())
            .filter_map(|(key, found)| Some((table.name_of(&key)?.to_owned(), found)))
            .collect();
        let records = names.iter().map(|name| found.remove(*name).unwrap_or(Ok(None)));
        let no_date = || table.error(StoreErrorKind::Other, "sent no Date header");
        let time = *date.0.get().ok_or_else(no_date)?;
        Ok(Reading::new(records.collect(), time, Duration::from_secs(1)))
    }

    fn write(&mut self, writes: &[Write<'_>], timeout: Duration) -> Vec<Written> {
        let client = match self.client() {
            Ok(client) => client,
            Err(error) => return vec![Err(error); writes.len()],
        };
        let mut replies = vec![Err(self.table.late()); writes.len()];
        self.executor.run(timeout, async {
            let (mut requests, mut waiting) = (JoinSet::new(), writes.iter().enumerate());
            loop {
                for (index, write) in waiting.by_ref().take(MAX_WRITES_AT_ONCE - requests.len()) {
                    let request = put(&client, &self.table, write);
                    requests.spawn(async move { (index, request.await) });
                }
                let Some(Ok((index, reply))) = requests.join_next().await else { break };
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
