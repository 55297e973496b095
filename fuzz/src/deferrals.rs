//! The JSON that a postponed job carries.

use std::time::{Duration, SystemTime};

use tripword::{Deferral, Reason, Rejection};

const HOUR: Duration = Duration::from_secs(3600);

pub fn check(input: &[u8]) -> bool {
    let parsed = Deferral::from_json(&String::from_utf8_lossy(input));
    parsed
        .inspect(defer_again)
        .inspect_err(|error| crate::check_message(&error.to_string()))
        .is_ok()
}

fn defer_again(job: &Deferral) {
    assert_eq!(Deferral::from_json(&job.to_json()).unwrap(), *job);
    let first = job.first_deferred();
    for now in [SystemTime::UNIX_EPOCH, first, job.due(), first + HOUR] {
        for not_before in [None, Some(job.due()), Some(now + 2 * HOUR)] {
            let hint = not_before.map(|time| (HOUR, time));
            let why = Rejection::from_parts("fuzz", Reason::Open, None, hint);
            match Deferral::after(Some(job), &why, now, HOUR, now) {
                Ok(next) => {
                    assert!(now < first + HOUR && (now..=first + HOUR).contains(&next.due()));
                    assert_eq!(next.first_deferred(), first);
                    assert_eq!(next.count(), job.count().saturating_add(1));
                    assert_eq!(Deferral::from_json(&next.to_json()).unwrap(), next);
                }
                Err(spent) => {
                    let end_of_9999 = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
                    assert!(now >= end_of_9999.min(first + HOUR));
                    assert_eq!((spent.first_deferred(), spent.count()), (first, job.count()));
                }
            }
        }
    }
}
