//! Host scope in a build or on a platform that has none.

use std::path::Path;
use std::time::Duration;

use crate::storage::gate::Held;
use crate::storage::tally::{HostCounts, HostReadings};
use crate::vocabulary::{Priority, Resource};

pub(super) enum HostLimits {}

impl HostLimits {
    pub const BEAT: Duration = Duration::MAX;

    pub fn open(_: &Path, _: &str) -> Result<Self, &'static str> {
        Err(r#"scope = "host" needs Linux or macOS, and a build of tripword that has it"#)
    }

    pub fn take(
        &self,
        _: (Priority, Resource),
        _: u64,
        _: Option<u64>,
        _: impl Fn(Held, u64) -> Option<Resource>,
    ) -> Result<Held, Resource> {
        match *self {}
    }
}

macro_rules! never_called {
    ($($method:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        impl HostLimits {
            $(pub fn $method(&self, $(_: $argument),*) $(-> $result)? {
                match *self {}
            })+
        }
    };
}

never_called! {
    leave_parent() -> bool;
    held(Priority, Resource) -> Held;
    audited(Priority, Resource) -> Held;
    take_free(Priority, Resource, u64) -> Option<u64>;
    give_back(Priority, Resource, u64) -> bool;
    note_ceiling(Priority, Resource, u64);
    count_overflow(Priority, Resource);
    overflows(&mut HostReadings) -> Option<HostCounts>;
    draw_turn() -> u64;
    announce((Priority, Resource), Option<u64>, u64, u64);
    serve_and_sleep(impl FnOnce()) -> bool;
    has_callers_in_line() -> bool;
}
