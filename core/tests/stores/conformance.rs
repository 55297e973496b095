//! What every store must do.

use std::sync::Barrier;
use std::time::{Duration, SystemTime};

use tripword::fleet::StoreErrorKind;
use tripword::{Breaker, MAX_NAME_BYTES, ManualClock};

use crate::support::*;

fn on_each_store(test: impl Fn(&str)) {
    #[cfg(feature = "valkey")]
    test(&shared("TRIPWORD_TEST_VALKEY"));
    #[cfg(feature = "dynamodb")]
    test(&shared("TRIPWORD_TEST_DYNAMODB"));
}

#[test]
fn a_write_lands_only_on_the_version_it_expects() {
    on_each_store(|url| {
        let mut store = connect(url);
        assert_eq!(store.read(&["a"], PATIENCE).unwrap().records, [Ok(None)]);
        let steps = [
            (Some(7), 8, false),
            (Some(0), 8, false),
            (None, u64::MAX, true),
            (None, 9, false),
            (Some(0), 9, false),
            (Some(u64::MAX - 1), 9, false),
            (Some(u64::MAX), 1, true),
            (Some(u64::MAX), 2, false),
        ];
        for (expected, version, lands) in steps {
            assert_eq!(
                store.write(&[write("a", expected, version)], PATIENCE),
                [Ok(lands)],
                "{expected:?}"
            );
        }
        assert_eq!(store.read(&["a"], PATIENCE).unwrap().records, [written("a", 1)]);
    });
}

#[test]
fn of_racing_writes_exactly_one_lands() {
    on_each_store(|url| {
        let names: Vec<_> = (0..20).map(|round| round.to_string()).collect();
        let start = Barrier::new(4);
        let race = |version| {
            let mut store = connect(url);
            let wins = |name: &&String| {
                start.wait();
                store.write(&[write(name, None, version)], PATIENCE) == [Ok(true)]
            };
            names.iter().filter(wins).count()
        };
        let wins: usize = std::thread::scope(|scope| {
            let racers = [1, 2, 3, 4].map(|version| scope.spawn(move || race(version)));
            racers.map(|racer| racer.join().unwrap()).iter().sum()
        });
        assert_eq!(wins, names.len());
    });
}

#[test]
fn a_batch_of_any_size_is_answered_in_order() {
    on_each_store(|url| {
        let names: Vec<_> = (0..350).map(|number| format!("c{number}")).collect();
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let present = |index: usize| !index.is_multiple_of(3);
        let writes: Vec<_> =
            (0..350).map(|index| write(names[index], (!present(index)).then_some(1), 5)).collect();
        let mut store = connect(url);
        let landed: Vec<_> = (0..350).map(|index| Ok(present(index))).collect();
        assert_eq!(store.write(&writes, PATIENCE), landed);

        let found = |index| if present(index) { written(names[index], 5) } else { Ok(None) };
        assert_eq!(
            store.read(&names, PATIENCE).unwrap().records,
            (0..350).map(found).collect::<Vec<_>>()
        );
        assert_eq!(store.names(PATIENCE).unwrap().len(), 233);
    });
}

#[test]
fn names_stay_text() {
    on_each_store(|url| {
        let longest = "é".repeat(MAX_NAME_BYTES / 2);
        let mut names =
            vec!["", " ", "*", "a\r\nFLUSHALL", "a\0b", "{a}", "\"", "A", "a", &longest];
        let mut store = connect(url);
        let writes: Vec<_> = names.iter().map(|name| write(name, None, 1)).collect();
        assert_eq!(store.write(&writes, PATIENCE), vec![Ok(true); names.len()]);
        let expected: Vec<_> = names.iter().map(|name| written(name, 1)).collect();
        assert_eq!(store.read(&names, PATIENCE).unwrap().records, expected);
        let mut listed = store.names(PATIENCE).unwrap();
        listed.sort();
        names.sort();
        assert_eq!(listed, names);
    });
}

#[test]
fn prefixes_keep_fleets_apart() {
    on_each_store(|url| {
        let under = |more| connect(&format!("{url}{more}"));
        assert_eq!(under("x").write(&[write("a", None, 1)], PATIENCE), [Ok(true)]);
        for other in ["y", "*", "%3F", "[x]"] {
            assert_eq!(under(other).read(&["a"], PATIENCE).unwrap().records, [Ok(None)]);
            assert!(under(other).names(PATIENCE).unwrap().is_empty());
        }
    });
}

#[test]
fn a_reading_carries_the_stores_clock() {
    on_each_store(|url| {
        let before = SystemTime::now();
        let reading = connect(url).read(&["a"], PATIENCE).unwrap();
        // An overloaded HTTP server is slow to renew its Date.
        assert!(
            before < reading.time + reading.resolution + PATIENCE
                && reading.time <= SystemTime::now()
        );
        assert!(reading.resolution <= SECOND);
    });
}

#[test]
fn a_late_reply_never_answers_a_later_request() {
    on_each_store(|url| {
        let proxy = Middlebox::before(url);
        let mut store = connect(&proxy.url);
        assert_eq!(
            store.write(&[write("a", None, 1), write("b", None, 2)], PATIENCE),
            [Ok(true), Ok(true)]
        );
        proxy.set(Traffic::RepliesHeld);
        let error = store.read(&["a"], Duration::from_millis(50)).unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Unreachable);
        assert!(error.to_string().contains("did not answer in time"), "{error}");
        proxy.set(Traffic::Flows);
        assert_eq!(store.read(&["b"], PATIENCE).unwrap().records, [written("b", 2)]);
    });
}

#[test]
fn a_cut_connection_is_an_error_and_is_made_again() {
    on_each_store(|url| {
        let proxy = Middlebox::before(url);
        let mut store = connect(&proxy.url);
        store.read(&["a"], PATIENCE).unwrap();
        proxy.set(Traffic::Cut);
        assert_eq!(store.read(&["a"], PATIENCE).unwrap_err().kind(), StoreErrorKind::Unreachable);
        assert!(store.write(&[write("a", None, 1)], PATIENCE)[0].is_err());
        proxy.set(Traffic::Flows);
        assert_eq!(store.read(&["a"], PATIENCE).unwrap().records, [Ok(None)]);
    });
}

#[test]
fn a_silently_dropped_connection_is_replaced_and_refuses_no_call() {
    on_each_store(|url| {
        let (proxy, clock) = (Middlebox::before(url), ManualClock::new());
        let replica = Breaker::builder(NAME).fleet(&proxy.url).store_timeout(PATIENCE);
        let replica = replica.clock(clock.clone()).build().unwrap();
        replica.acquire().unwrap().success();
        for _ in 0..3 {
            let connections = proxy.connections();
            proxy.forget_connections();
            clock.advance(300 * SECOND);
            replica.acquire().unwrap().success();
            assert!(proxy.connections() > connections);
        }
        assert_eq!(replica.snapshot().store_errors, 0);
    });
}

#[test]
fn tls_works_and_needs_a_trusted_certificate() {
    on_each_store(|url| {
        let store = if url.starts_with("dynamodb") { "DYNAMODB" } else { "VALKEY" };
        let url = shared(&format!("TRIPWORD_TEST_{store}_TLS"));
        let authority = variable("TRIPWORD_TEST_CA");
        in_child("support::child", &[("STORE", &url), ("SSL_CERT_FILE", &authority)]);
        // The server's own certificate is no authority.
        let stranger = authority.replace("ca.crt", "server.crt");
        in_child(
            "support::child",
            &[("STORE", &url), ("SSL_CERT_FILE", &stranger), ("SAYS", "certificate")],
        );
    });
}
