//! One breaker per key, in bounded memory.

#[path = "common/rig.rs"]
mod rig;

use std::sync::{Arc, Mutex};

use rig::*;
use tripword::State::{Closed, ForcedClosed, HalfOpen, Open};
use tripword::metrics::Scrape;
use tripword::{Attempt, Limits, ManualClock, Reason, Registry, RegistryError};

fn registry(max_breakers: u32) -> (Registry, ManualClock) {
    let (clock, policy) = (ManualClock::new(), usual().consecutive_failures(1).build().unwrap());
    let builder = Registry::builder().policy(policy).max_breakers(max_breakers);
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

fn trip(registry: &Registry, key: &str) {
    registry.get(key).unwrap().try_acquire().unwrap().failure();
}

fn names(registry: &Registry) -> Vec<String> {
    let mut names = registry.names();
    names.sort();
    names
}

#[test]
fn a_million_keys_leave_memory_and_series_bounded_and_kept_breakers_alone() {
    let (hosts, _) = registry(1000);
    let token = Arc::new(());
    let kept = token.clone();
    hosts.on_transition(move |_| _ = &kept);
    trip(&hosts, "dead");
    hosts.get("forced").unwrap().force_closed().unwrap();
    let held = hosts.get("held").unwrap();
    let in_flight = hosts.acquire_any(["in flight"], Attempt::new()).unwrap();
    for number in 0..1_000_000 {
        hosts.get(&number.to_string()).unwrap().try_acquire().unwrap().success();
    }
    assert_eq!(hosts.len(), 1000);
    assert_eq!(hosts.get("dead").unwrap().state(), Open);
    assert_eq!(hosts.get("forced").unwrap().state(), ForcedClosed);
    assert!(hosts.get("held").unwrap().ptr_eq(&held));
    assert!(hosts.get("in flight").unwrap().ptr_eq(in_flight.breaker()));
    let page = Scrape::new().registry(&hosts).prometheus();
    assert_eq!(
        page.lines().filter(|line| line.starts_with("tripword_failed_rounds{")).count(),
        1000
    );
    drop((hosts, held, in_flight));
    assert_eq!(Arc::strong_count(&token), 1, "every breaker is freed");
}

#[test]
fn every_key_is_found_and_listed_once_while_the_registry_grows_and_turns_over() {
    let (hosts, _) = registry(3000);
    let key = |number: usize| format!("{number:0width$}", width = number % 90);
    let held: Vec<_> = (0..5).map(|number| hosts.get(&key(number)).unwrap()).collect();
    std::thread::scope(|scope| {
        let adding = scope.spawn(|| (5..20_000).for_each(|number| drop(hosts.get(&key(number)))));
        while !adding.is_finished() {
            let names = hosts.names();
            for breaker in &held {
                assert!(hosts.find(breaker.name()).unwrap().ptr_eq(breaker));
                assert_eq!(names.iter().filter(|name| *name == breaker.name()).count(), 1);
            }
        }
    });
    let found: Vec<_> = (0..20_000).filter_map(|number| hosts.find(&key(number))).collect();
    assert_eq!((found.len(), hosts.names().len(), hosts.len()), (3000, 3000, 3000));
}

#[test]
fn a_key_in_steady_use_outlasts_keys_seen_once() {
    let (hosts, _) = registry(10);
    for number in 0..1000 {
        hosts.get("busy").unwrap().try_acquire().unwrap().success();
        hosts.get(&number.to_string()).unwrap();
    }
    assert_eq!(hosts.get("busy").unwrap().snapshot().successes, 1000);
}

#[test]
fn a_registry_of_open_breakers_refuses_new_keys_until_a_cool_down_ends() {
    let (hosts, clock) = registry(2);
    trip(&hosts, "a");
    clock.advance(secs(5));
    trip(&hosts, "b");
    assert!(matches!(hosts.get("c"), Err(RegistryError::Full { max_breakers: 2 })));
    let Err(RegistryError::Rejected(why)) = hosts.get_for_call("c") else { panic!() };
    assert_eq!((why.name(), why.reason()), ("c", Reason::Overloaded));
    clock.advance(secs(5));
    assert_eq!(hosts.get("c").unwrap().state(), Closed);
    assert_eq!(names(&hosts), ["b", "c"]);
}

#[test]
fn a_breaker_that_awaits_a_probe_outlasts_closed_ones_for_an_hour() {
    let (hosts, clock) = registry(2);
    trip(&hosts, "dead");
    let churn = || (0..10).for_each(|number| _ = hosts.get(&number.to_string()).unwrap());
    clock.advance(secs(3600));
    churn();
    assert_eq!(hosts.find("dead").unwrap().state(), HalfOpen);
    clock.advance(secs(10));
    churn();
    assert!(hosts.find("dead").is_none());
}

#[test]
fn a_listener_hears_present_and_future_breakers() {
    let (hosts, _) = registry(10);
    hosts.get("old").unwrap();
    let heard = Arc::new(Mutex::new(Vec::new()));
    let (kept, inner) = (heard.clone(), hosts.clone());
    hosts.on_transition(move |event| {
        inner.get("from a listener").unwrap();
        kept.lock().unwrap().push(event.name().to_owned());
    });
    trip(&hosts, "old");
    trip(&hosts, "new");
    assert_eq!(*heard.lock().unwrap(), ["old", "new"]);
}

#[tokio::test]
async fn acquire_any_takes_the_first_that_admits_or_hints_at_the_earliest() {
    let (hosts, clock) = registry(10);
    hosts.get("a").unwrap().force_open().unwrap();
    trip(&hosts, "c");
    clock.advance(secs(4));
    let permit = hosts.acquire_any(["a", "b", "c"], Attempt::new()).unwrap();
    assert_eq!(permit.name(), "b");
    permit.failure();
    let refused = hosts.acquire_any_async(["a", "b", "c"], Attempt::new()).await;
    let Err(RegistryError::Rejected(rejection)) = refused else { panic!("{refused:?}") };
    assert_eq!((rejection.reason(), rejection.name()), (Reason::NoEndpoint, "c"));
    assert_eq!(rejection.retry_after(), Some(secs(6)));
    assert!(matches!(hosts.acquire_any([""; 0], Attempt::new()), Err(RegistryError::Rejected(_))));
}

#[test]
fn a_bad_bound_or_a_long_key_is_refused() {
    assert!(
        Registry::builder()
            .max_breakers(0)
            .build()
            .unwrap_err()
            .to_string()
            .contains("max_breakers")
    );
    let (hosts, _) = registry(1);
    hosts.get(&"x".repeat(1024)).unwrap();
    assert!(hosts.get(&"x".repeat(1025)).unwrap_err().to_string().contains("at most 1024"));
    assert_eq!(names(&hosts), ["x".repeat(1024)]);
}

#[test]
fn a_scrape_counts_each_call_once_under_a_valid_label() {
    let limits = Limits::builder().name("cluster").max_requests(4).build().unwrap();
    let policy = usual().consecutive_failures(1).build().unwrap();
    let hosts = Registry::builder()
        .policy(policy)
        .clock(ManualClock::new())
        .limits(limits.clone())
        .build()
        .unwrap();
    let breaker = hosts.get("a\"b\\c\nd").unwrap();
    breaker.try_acquire().unwrap().failure();
    breaker.try_acquire().unwrap_err();
    let namesake = Rig::named(breaker.name(), usual());
    let page = Scrape::new()
        .registry(&hosts)
        .breaker(&breaker)
        .breaker(&namesake)
        .limits(&limits)
        .prometheus();
    let labels = r#"breaker="a\"b\\c\nd",scope="process",policy_source="defaults""#;
    for expected in [
        "# TYPE tripword_calls_total counter".to_owned(),
        format!(r#"tripword_admissions_total{{{labels},result="admitted",reason="none"}} 1"#),
        format!(r#"tripword_admissions_total{{{labels},result="rejected",reason="open"}} 1"#),
        format!(r#"tripword_calls_total{{{labels},outcome="failure"}} 1"#),
        format!("tripword_refused_calls_total{{{labels}}} 1"),
        format!(r#"tripword_transitions_total{{{labels},old="closed",new="open"}} 1"#),
        format!(r#"tripword_state{{{labels},state="open"}} 1"#),
        r#"tripword_failed_rounds{breaker="a\"b\\c\nd#2",scope="process",policy_source="override"} 0"#.to_owned(),
        r#"tripword_limit_remaining{limits="cluster",resource="request",priority="default"} 4"#.to_owned(),
    ] {
        assert_eq!(page.lines().filter(|line| *line == expected).count(), 1, "{expected}\n{page}");
    }
}

#[test]
fn control_characters_in_names_are_spelt_out_in_labels() {
    let name = "a\r\u{1b}[0m\0\u{85}\u{2028}é";
    let limits = Limits::builder().name(name).build().unwrap();
    let spelt = r"a\r\u{1b}[0m\u{0}\u{85}\u{2028}é";
    let [odd, lookalike] = [name, spelt].map(|name| Rig::named(name, usual()));
    let scrape = Scrape::new().breaker(&odd).breaker(&lookalike).limits(&limits);
    let mut names = std::collections::BTreeSet::new();
    for family in tripword::metrics::FAMILIES {
        scrape.samples(family, |labels, _| _ = names.insert(labels[0].to_owned()));
    }
    assert_eq!(Vec::from_iter(names), [spelt.to_owned(), format!("{spelt}#2")]);
    assert!(!scrape.prometheus().contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn a_thread_that_is_ending_can_still_look_up_and_make_breakers() {
    struct TripsWhenDropped(Registry);
    impl Drop for TripsWhenDropped {
        fn drop(&mut self) {
            trip(&self.0, "old");
            trip(&self.0, "new");
        }
    }
    thread_local!(static LAST_WORDS: std::cell::OnceCell<TripsWhenDropped> = Default::default());

    let (hosts, _) = registry(10);
    let shared = hosts.clone();
    let thread = std::thread::spawn(move || {
        LAST_WORDS.with(|words| _ = words.set(TripsWhenDropped(shared.clone())));
        shared.get("old").unwrap();
    });
    thread.join().unwrap();
    assert_eq!(
        hosts.snapshots().iter().map(|breaker| breaker.state).collect::<Vec<_>>(),
        [Open; 2]
    );
}
