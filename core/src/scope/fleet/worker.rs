//! The thread that talks to a store: one batched read, then the writes that it calls for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Sender};

use super::hub::Hub;
use super::process::{self, Starting};
use super::replica::Replica;
use super::time::{Bounds, Offset, micros};
use super::{Connection, Reading, StoreError, StoreErrorKind};
use crate::vocabulary::millis;

pub(super) struct Worker {
    hub: Arc<Hub>,
    connection: Option<Box<dyn Connection>>,
    bounds: Bounds,
    /// A test's manual clock is the fleet's time too, so that it can skip a cool-down.
    follows_store: bool,
    /// Runs listeners, so that one which blocks or uses its breaker holds up no request.
    announcer: Option<Sender<Arc<Replica>>>,
}

impl Worker {
    pub fn new(hub: Arc<Hub>) -> Self {
        let follows_store = !hub.source.clock.is_manual();
        let (connection, bounds, announcer) = Default::default();
        Self { hub, connection, bounds, follows_store, announcer }
    }

    /// A worker that takes its manual clock for a machine's own.
    #[cfg(test)]
    pub fn following_store(hub: Arc<Hub>) -> Self {
        Self { follows_store: true, ..Self::new(hub) }
    }

    pub fn run(mut self, starting: Starting) {
        process::become_worker();
        // An error here comes again with the first read, which has callers to tell.
        let _ = self.with_connection(|_| ());
        drop(starting);
        let mut first = true;
        while let Some(batch) = self.hub.next_batch() {
            let starting = std::mem::take(&mut first).then(Starting::now);
            self.serve(batch);
            drop(starting);
        }
    }

    /// Gives each replica its turn.
    pub fn serve(&mut self, mut batch: Vec<Arc<Replica>>) {
        batch.retain(|replica| replica.begin_turn());
        self.exchange(&batch);
        for replica in batch {
            if replica.end_turn() {
                self.announce(replica);
            }
        }
    }

    fn exchange(&mut self, batch: &[Arc<Replica>]) {
        let hub = self.hub.clone();
        let (clock, timeout) = (&hub.source.clock, hub.source.timeout);
        if batch.is_empty() {
            return;
        }
        if let Some(outage) = &hub.outage() {
            let (now, retry_at) = (clock.now(), hub.down_until.load(Ordering::Relaxed));
            if now < retry_at && !batch.iter().any(|replica| replica.has_orders()) {
                batch.iter().for_each(|replica| replica.fail(outage));
                return;
            }
            // While an outage goes on, nobody waits for a retry. After a long silence they do.
            if (retry_at..retry_at + hub.source.retry_delay).contains(&now) {
                hub.down_until.store(now + millis(timeout), Ordering::Relaxed);
            }
        }

        // Two breakers of one process may have the same name.
        let mut names: Vec<&str> = batch.iter().map(|replica| &*replica.name).collect();
        names.sort_unstable();
        names.dedup();
        let (reading, sent) = match self.read(&names) {
            Ok(answer) => answer,
            Err(error) => {
                if hub.back_off(&error) {
                    log::error!(target: "tripword", "calls will be rejected as unavailable: {error}");
                }
                for replica in batch {
                    replica.signals.store_errors.fetch_add(1, Ordering::Relaxed);
                    replica.fail(&error);
                }
                return;
            }
        };
        let offset = match self.follows_store {
            true => self.bounds.narrow(&reading, sent, clock),
            false => Offset::of_wall(clock),
        };
        let proposals: Vec<_> = (batch.iter())
            .filter_map(|replica| {
                let found = &reading.records[names.binary_search(&&*replica.name).ok()?];
                Some((replica, replica.take_reading(found, sent / 1000, offset)?))
            })
            .collect();
        if hub.end_outage() {
            log::warn!(target: "tripword", "the fleet's store answers again");
        }
        if proposals.is_empty() {
            return;
        }

        let writes: Vec<_> =
            proposals.iter().map(|(replica, proposal)| proposal.to_write(&replica.name)).collect();
        let sent = clock.now();
        let replies = self.with_connection(|store| store.write(&writes, timeout));
        let mut replies = replies.unwrap_or_default().into_iter();
        for (replica, proposal) in proposals {
            let reply = replies.next().unwrap_or_else(|| Err(broken("left a write unanswered")));
            replica.take_reply(proposal, reply, sent);
        }
    }

    /// The reading, and the local time at which its request was sent.
    fn read(&mut self, names: &[&str]) -> Result<(Reading, u64), StoreError> {
        let hub = self.hub.clone();
        let (sent, reading) = self.with_connection(|store| {
            let (clock, timeout) = (&hub.source.clock, hub.source.timeout);
            let mut read = || (clock.micros(), store.read(names, timeout));
            match read() {
                // So long a wait means that this process was frozen, which is not the store's fault.
                (sent, Err(_)) if clock.micros() - sent > micros(timeout * 3 / 2) => read(),
                answer => answer,
            }
        })?;
        match reading? {
            reading if reading.records.len() == names.len() => Ok((reading, sent)),
            _ => Err(broken("did not answer for each name")),
        }
    }

    fn with_connection<T>(
        &mut self,
        request: impl FnOnce(&mut dyn Connection) -> T,
    ) -> Result<T, StoreError> {
        let attempt = AssertUnwindSafe(|| {
            let mut connection =
                self.connection.take().map_or_else(|| self.hub.store.connect(), Ok)?;
            let reply = request(&mut *connection);
            self.connection = Some(connection);
            Ok(reply)
        });
        catch_unwind(attempt).unwrap_or_else(|_| Err(broken("panicked")))
    }

    fn announce(&mut self, replica: Arc<Replica>) {
        if !process::is_worker() {
            return replica.announce();
        }
        let announcer = self.announcer.get_or_insert_with(|| {
            let (announcer, replicas) = mpsc::channel::<Arc<Replica>>();
            let thread = std::thread::Builder::new().name("tripword-events".to_owned());
            let _ = thread.spawn(|| replicas.into_iter().for_each(|replica| replica.announce()));
            announcer
        });
        // Without a thread, the events stay with the replica until the next try.
        if announcer.send(replica).is_err() {
            self.announcer = None;
        }
    }
}

fn broken(what: &str) -> StoreError {
    StoreError::new(StoreErrorKind::Other, format_args!("the store's client {what}"))
}
