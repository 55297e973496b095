//! What is particular to DynamoDB. Replies that the emulator never gives come from a script.

use serde_json::json;
use tripword::fleet::{self, StoreErrorKind, Stored};
use tripword::{Breaker, Reason};

use crate::support::mock::*;
use crate::support::*;

fn table(name: &str) -> String {
    let name = format!("://{name}-{}", std::process::id());
    variable("TRIPWORD_TEST_DYNAMODB").replacen("://tripword", &name, 1)
}

#[test]
fn a_missing_table_says_so_and_is_created_once() {
    let url = table("missing");
    let replica = replica(&url, NAME);
    assert_eq!(replica.acquire().unwrap_err().reason(), Reason::Unavailable);
    let error = replica.store_error().unwrap();
    assert_eq!(error.as_store_error().unwrap().kind(), StoreErrorKind::MissingTable);
    assert!(error.to_string().contains("does not exist"), "{error}");

    assert_eq!([fleet::create_table(&url), fleet::create_table(&url)], [Ok(true), Ok(false)]);
    replica.force_open().unwrap();
}

#[test]
fn an_item_without_a_version_is_damage_that_a_reset_replaces() {
    let url = shared("TRIPWORD_TEST_DYNAMODB");
    let (endpoint, prefix) = url.split_once("endpoint=").unwrap().1.split_once("&prefix=").unwrap();
    let item = json!({"TableName": "tripword", "Item": {"name": {"S": format!("{prefix}{NAME}")}}});
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    (agent.post(endpoint).header("Content-Type", "application/x-amz-json-1.0"))
        .header("X-Amz-Target", "DynamoDB_20120810.PutItem")
        .header("X-Amz-Date", "20000101T000000Z")
        .header(
            "Authorization",
            "AWS4-HMAC-SHA256 Credential=test, SignedHeaders=host, Signature=test",
        )
        .send(item.to_string())
        .unwrap();
    assert_eq!(fleet::status(&url, NAME).unwrap_err().kind(), StoreErrorKind::Damaged);
    assert!(fleet::reset(&url, NAME).unwrap().is_some());
}

#[test]
fn reads_are_consistent_and_unprocessed_keys_are_asked_for_again() {
    // Each reply serves two keys, and leaves the rest.
    let (url, requests) = scripted(|request| {
        let (served, left) = keys(request).split_at(keys(request).len().min(2));
        partly_read(served, left)
    });
    let mut store = connect(&url);
    let reading = store.read(&["a", "b", "c", "d", "e"], PATIENCE).unwrap();
    assert_eq!(reading.records, vec![Ok(Some(Stored::new(7, "x"))); 5]);
    let requests = requests.lock().unwrap();
    assert_eq!(requests.len(), 3);
    assert!(
        requests.iter().all(|request| request["RequestItems"]["table"]["ConsistentRead"] == true)
    );
}

#[test]
fn a_key_that_is_never_processed_does_not_read_as_absent() {
    let (url, _) = scripted(|request| {
        (200, json!({"Responses": {"table": []}, "UnprocessedKeys": request["RequestItems"]}))
    });
    let replica = Breaker::builder(NAME).fleet(&url).store_timeout(SECOND).build().unwrap();
    eventually("it is known to be throttled", || {
        assert_eq!(replica.acquire().unwrap_err().reason(), Reason::Unavailable);
        let error = replica.store_error();
        error.is_some_and(|error| {
            error.as_store_error().unwrap().kind() == StoreErrorKind::Throttled
        })
    });
}

#[test]
fn a_throttled_key_spoils_no_other() {
    // DynamoDB refuses a request outright if it can serve none of its keys.
    let (url, _) = scripted(|request| {
        let (hot, served): (Vec<_>, Vec<_>) =
            keys(request).iter().cloned().partition(|key| key["name"]["S"] == "tripword:hot");
        match served[..] {
            [] => exception("ProvisionedThroughputExceededException", "slow down"),
            _ => partly_read(&served, &hot),
        }
    });
    let others: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    // It is asked for again, is alone in a second batch, and is all that is read.
    for count in [2, 100, 0] {
        let names: Vec<_> = others[..count].iter().map(String::as_str).chain(["hot"]).collect();
        let mut records = connect(&url).read(&names, PATIENCE).unwrap().records;
        assert_eq!(records.pop().unwrap().unwrap_err().kind(), StoreErrorKind::Throttled);
        assert_eq!(records, vec![Ok(Some(Stored::new(7, "x"))); count]);
    }
}

#[test]
fn a_write_that_meets_a_server_error_may_have_landed() {
    let (url, _) = scripted(|_| (500, exception("InternalServerError", "try again").1));
    let write = fleet::Write::new(NAME, None, 2, "x".into());
    let error = connect(&url).write(&[write], PATIENCE).remove(0).unwrap_err();
    assert_eq!(error.kind(), StoreErrorKind::Unreachable, "{error}");
}

#[test]
fn an_empty_reply_does_not_read_as_absent() {
    let (url, _) = scripted(|_| (200, json!({})));
    assert!(fleet::exists(&url, NAME).is_err());
}

#[test]
fn refusals_say_why_and_are_not_retried_for_long() {
    let signature =
        "The signature does not match.\nThe canonical string: x-amz-security-token:hunter2";
    for (name, message, kind) in [
        ("ProvisionedThroughputExceededException", "slow down", StoreErrorKind::Throttled),
        ("ThrottlingException", "slow down", StoreErrorKind::Throttled),
        ("UnrecognizedClientException", "The token is invalid", StoreErrorKind::Credentials),
        ("AccessDeniedException", "not authorized", StoreErrorKind::Credentials),
        ("InvalidSignatureException", signature, StoreErrorKind::Credentials),
    ] {
        let (url, requests) = scripted(move |_| exception(name, message));
        let error = fleet::exists(&url, NAME).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(
            error.to_string().contains(name) && !error.to_string().contains("hunter2"),
            "{error}"
        );
        assert!(requests.lock().unwrap().len() <= 2);
    }
}

#[test]
fn a_failed_condition_that_returns_no_item_is_a_lost_race() {
    let (url, _) = scripted(|_| exception("ConditionalCheckFailedException", "failed"));
    let mut store = connect(&url);
    assert_eq!(
        store.write(&[fleet::Write::new(NAME, Some(1), 2, "x".into())], PATIENCE),
        [Ok(false)]
    );
}
