//! The main job, from a dependency: trip on a dead supplier, reject, and recover.

use std::time::Duration;

use tripword::{Breaker, Error, ManualClock, Policy, State};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let minute = Duration::from_secs(60);
    let clock = ManualClock::new();
    let policy = Policy::builder().consecutive_failures(5).cool_down(minute).probes(2).build()?;
    let supplier = Breaker::builder("supplier").policy(policy).clock(clock.clone()).build()?;
    let lookup = |up| supplier.call(|| if up { Ok("in stock") } else { Err("down") });

    for _ in 0..5 {
        assert_eq!(lookup(false), Err(Error::Inner("down")));
    }
    assert!(matches!(lookup(true), Err(Error::Rejected(r)) if r.retry_after() == Some(minute)));
    clock.advance(minute);
    assert_eq!([lookup(true), lookup(true)], [Ok("in stock"), Ok("in stock")]);
    assert_eq!(supplier.state(), State::Closed);
    println!("tripped and recovered");
    Ok(())
}
