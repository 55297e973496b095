//! What operators do with a URL alone.

use tripword::fleet::{self, StoreErrorKind, Stored};
use tripword::{Reason, State};

use crate::support::*;

on_each_store!(
    a_mistyped_name_creates_nothing,
    a_circuit_that_never_failed_is_paused_once_it_is_created,
    the_list_shows_each_circuit_or_why_it_cannot,
    it_works_inside_a_runtime,
);

fn a_mistyped_name_creates_nothing(Fleet { url, .. }: Fleet) {
    assert_eq!(fleet::exists(&url, "suplier"), Ok(false));
    for call in [fleet::status, fleet::force_open, fleet::force_closed, fleet::reset] {
        assert_eq!(call(&url, "suplier"), Ok(None));
    }
    assert_eq!(fleet::create(&url, &"x".repeat(1025)).unwrap_err().kind(), StoreErrorKind::Invalid);
    assert_eq!(fleet::list(&url), Ok(Vec::new()));
}

fn a_circuit_that_never_failed_is_paused_once_it_is_created(fleet: Fleet) {
    let replica =
        fleet.in_real_time(&fleet.store(), policy()).max_staleness(PATIENCE).build().unwrap();
    succeed(&replica, 5);
    assert_eq!(fleet::create(&fleet.url, NAME), Ok(true));
    assert_eq!(fleet::force_open(&fleet.url, NAME).unwrap().unwrap().state, State::ForcedOpen);
    assert_eq!(fleet::create(&fleet.url, NAME), Ok(false));
    replica.flush().unwrap();
    assert_eq!(refusal(&replica), Reason::ForcedOpen);
    assert_eq!(fleet::force_closed(&fleet.url, NAME).unwrap().unwrap().state, State::ForcedClosed);
    assert_eq!(fleet::reset(&fleet.url, NAME).unwrap().unwrap().state, State::Closed);
    replica.flush().unwrap();
    succeed(&replica, 1);
}

fn the_list_shows_each_circuit_or_why_it_cannot(fleet: Fleet) {
    let builder = fleet.in_real_time(&fleet.store(), policy().cool_down(10 * PATIENCE));
    trip(&builder.max_staleness(PATIENCE).build().unwrap());
    fleet::create(&fleet.url, "a").unwrap();
    let [Ok(first), Ok(second)] = &fleet::list(&fleet.url).unwrap()[..] else { panic!() };
    assert_eq!((&*first.name, first.state, first.time_left), ("a", State::Closed, None));
    assert_eq!((&*second.name, second.state), (NAME, State::Open));
    assert!(second.time_left.is_some_and(|left| left > 5 * PATIENCE));

    fleet.overwrite(&Stored::new(1, "?"));
    let [Ok(_), Err(error)] = &fleet::list(&fleet.url).unwrap()[..] else { panic!() };
    assert_eq!(error.kind(), StoreErrorKind::Damaged);
    assert_eq!(fleet::exists(&fleet.url, NAME), Ok(true));
    assert_eq!(fleet::reset(&fleet.url, NAME).unwrap().unwrap().state, State::Closed);
}

fn it_works_inside_a_runtime(fleet: Fleet) {
    assert_eq!(block_on(async { fleet::create_table(&fleet.url) }), Ok(false));
}
