//! A pool's pick and its outcome, beside tower's two-choice balancer with peak EWMA.

use std::future::{Ready, ready};
use std::hint::black_box;
use std::time::Duration;

use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PeakEwmaDiscover};
use tower::service_fn;
use tripword::Pool;

use crate::harness::Bench;
use crate::tower::reused;

fn answer(_fails: bool) -> Result<u32, std::io::Error> {
    Ok(black_box(1))
}

pub fn run(bench: &mut Bench) {
    for count in [10, 1000] {
        let names = (0..count).map(|number| format!("http://10.0.0.{number}:9200"));
        let pool = Pool::new("search", names).expect("valid endpoints");
        let services = vec![service_fn(|fails| -> Ready<_> { ready(answer(fails)) }); count];
        let (first_estimate, decay) = (Duration::from_millis(30), Duration::from_secs(10));
        let loads = PeakEwmaDiscover::new(
            ServiceList::new(services),
            first_estimate,
            decay,
            CompleteOnResponse::default(),
        );
        (bench.row(&format!("pool, pick and outcome, {count} endpoints")))
            .run("tripword", |_| {
                assert!(pool.call(|name| answer(black_box(name).is_empty())).is_ok())
            })
            .custom("tower balance", reused(Balance::new(loads), true));
    }
}
