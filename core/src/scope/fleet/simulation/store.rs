//! A store in memory, on virtual time, with every fault that a real one can have.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::World;
use crate::scope::fleet::record::Record;
use crate::scope::fleet::{
    Connection, Reading, Store, StoreError, StoreErrorKind, Stored, Write, Written,
};
use crate::vocabulary::{Millis, State};

thread_local! {
    /// A store must be `Send`, and the world is not.
    pub(super) static WORLD: RefCell<Option<Rc<World>>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(super) struct Server {
    /// Each record that it has held, and from when.
    history: Vec<(Millis, Option<Stored>, State)>,
    /// Writes that timed out, and when each will arrive.
    delayed: Vec<(Millis, Option<u64>, Stored)>,
    pub down_until: Millis,
    pub writes: u64,
    pub races_lost: u64,
    pub replies_lost: u64,
    pub late_landings: u64,
}

impl Server {
    pub fn stored(&self) -> Option<Stored> {
        self.history.last().and_then(|(_, stored, _)| stored.clone())
    }

    pub fn record(&self) -> Record {
        self.stored().map(|stored| Record::decode(&stored.body).unwrap()).unwrap_or_default()
    }

    /// Whether it has held one of `states` at any time after `since`.
    pub fn has_held(&self, states: &[State], since: Millis) -> bool {
        for (from, _, state) in self.history.iter().rev() {
            if states.contains(state) || *from <= since {
                return states.contains(state);
            }
        }
        states.contains(&State::Closed)
    }

    /// Whether it has held a trip that a replica may retract at any time after `since`.
    pub fn has_held_pooled_trip(&self, since: Millis) -> bool {
        let current = self.history.iter().rposition(|entry| entry.0 <= since).unwrap_or(0);
        let mut held = self.history[current..].iter().filter_map(|entry| entry.1.as_ref());
        held.any(|stored| Record::decode(&stored.body).unwrap().circuit.streak_from.is_some())
    }

    fn put(&mut self, stored: Option<Stored>, now: Millis) {
        let record = stored.as_ref().map(|stored| Record::decode(&stored.body).unwrap());
        self.history.push((now, stored, record.unwrap_or_default().circuit.state()));
    }

    fn compare_and_set(&mut self, expected: Option<u64>, new: Stored, now: Millis) -> bool {
        let holds = self.stored().map(|stored| stored.version) == expected;
        if holds {
            self.put(Some(new), now);
        }
        holds
    }

    pub fn deliver_delayed(&mut self, now: Millis) {
        let due: Vec<_> = self.delayed.extract_if(.., |write| write.0 <= now).collect();
        for (_, expected, new) in due {
            self.late_landings += u64::from(self.compare_and_set(expected, new, now));
        }
    }

    /// A failover forgets the last `writes`, which may be all of them.
    pub fn forget(&mut self, writes: usize, now: Millis) {
        let older = self.history.iter().rev().nth(writes).and_then(|entry| entry.1.clone());
        self.put(older, now);
    }
}

pub(super) struct Client;

impl Store for Client {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(Self))
    }
}

fn fault<T>(kind: StoreErrorKind) -> Result<T, StoreError> {
    Err(StoreError::new(kind, "a simulated fault"))
}

fn world() -> Rc<World> {
    WORLD.with_borrow(|world| world.clone().unwrap())
}

impl Connection for Client {
    fn read(&mut self, _: &[&str], _: Duration) -> Result<Reading, StoreError> {
        let world = world();
        world.travel();
        if world.is_down() || world.faults(0.02) {
            return fault(StoreErrorKind::Unreachable);
        }
        let stored = world.server.borrow().stored();
        let found = if world.faults(0.02) { fault(StoreErrorKind::Throttled) } else { Ok(stored) };
        let time = world.store_time();
        world.travel();
        Ok(Reading::new(vec![found], time, Duration::from_millis(world.resolution)))
    }

    fn write(&mut self, writes: &[Write<'_>], _: Duration) -> Vec<Written> {
        writes.iter().map(|write| write_one(&world(), write)).collect()
    }
}

fn write_one(world: &World, write: &Write<'_>) -> Written {
    world.travel();
    let new = Stored::new(write.version, write.body.as_bytes());
    let mut server = world.server.borrow_mut();
    server.writes += 1;
    if world.now.get() < server.down_until || world.faults(0.03) {
        return fault(StoreErrorKind::Throttled);
    }
    if world.faults(0.05) {
        server.delayed.push((world.now.get() + world.pick(40), write.expected, new));
        return fault(StoreErrorKind::Unreachable);
    }
    let landed = server.compare_and_set(write.expected, new, world.now.get());
    server.races_lost += u64::from(!landed);
    let lost = world.faults(0.1);
    server.replies_lost += u64::from(lost && landed);
    drop(server);
    world.travel();
    match lost {
        // A client that repeats the request finds its own write in the way.
        true if world.chance(0.5) => Ok(false),
        true => fault(StoreErrorKind::Unreachable),
        false => Ok(landed),
    }
}
