//! The thread that talks to a store: one batched read, then the writes that it calls for.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use super::hub::Hub;
use super::process::{self, Starting};
use super::protocol::Draft;
use super::replica::Replica;
use super::time::{Bounds, Micros, Offset, micros};
use super::{Connection, Reading, StoreError, StoreErrorKind, Write, Written};
use crate::platform::contain;
use crate::vocabulary::{LabelSource, Millis};

pub(super) struct Worker {
    pub hub: Arc<Hub>,
    connection: Option<Box<dyn Connection>>,
    bounds: Bounds,
    /// Runs listeners, so that one which blocks or uses its breaker holds up no request.
    announcer: Option<Sender<Arc<Replica>>>,
}

/// One batch on its way through the worker's steps. Times are local, and of sending.
#[derive(Default)]
pub(super) struct Turn {
    batch: Vec<Arc<Replica>>,
    reading: Option<(Micros, Result<Reading, StoreError>)>,
    drafts: Vec<(Arc<Replica>, Draft)>,
    replies: (Millis, Vec<Written>),
}

impl Worker {
    pub fn new(hub: Arc<Hub>) -> Self {
        let (connection, bounds, announcer) = Default::default();
        Self { hub, connection, bounds, announcer }
    }

    pub fn run(mut self, starting: Starting) {
        process::become_worker();
        // An error here comes again with the first read, which has callers to tell.
        let _ = self.with_connection(|_| Ok(()));
        drop(starting);
        let mut first = true;
        while let Some(batch) = self.hub.next_batch() {
            let starting = std::mem::take(&mut first).then(Starting::now);
            if !batch.is_empty() {
                let mut turn = self.begin(batch);
                self.take_reading(&mut turn);
                self.write(&mut turn);
                self.end(turn);
            }
            self.renew_leases();
            drop(starting);
        }
    }

    /// Reads for the replicas that have a use for it.
    pub fn begin(&mut self, mut batch: Vec<Arc<Replica>>) -> Turn {
        batch.retain(|replica| replica.begin_turn());
        batch.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        let reading = match self.hub.begin_read(|| batch.iter().any(|it| it.has_orders())) {
            Ok(()) if !batch.is_empty() => Some(self.read(&names(&batch))),
            Ok(()) => None,
            Err(outage) => {
                batch.iter().for_each(|replica| replica.fail(&outage, false));
                None
            }
        };
        Turn { batch, reading, ..Turn::default() }
    }

    pub fn take_reading(&mut self, turn: &mut Turn) {
        let Some((sent, reading)) = turn.reading.take() else { return };
        self.hub.end_read(reading.as_ref().err(), sent / 1000);
        let reading = match reading {
            Ok(reading) => reading,
            Err(error) => return turn.batch.iter().for_each(|replica| replica.fail(&error, true)),
        };
        let offset = match self.hub.in_real_time {
            true => self.bounds.narrow(&reading, sent, &self.hub.source.clock),
            false => Offset::of_wall(&self.hub.source.clock),
        };
        let namesakes = turn.batch.chunk_by(|one, other| one.name == other.name);
        for (replicas, found) in namesakes.zip(&reading.records) {
            for replica in replicas {
                let draft = replica.take_reading(found, sent / 1000, offset);
                turn.drafts.extend(draft.map(|draft| (replica.clone(), draft)));
            }
        }
    }

    pub fn write(&mut self, turn: &mut Turn) {
        let writes: Vec<_> =
            turn.drafts.iter().map(|(of, draft)| draft.to_write(&of.name)).collect();
        turn.replies = (self.hub.source.clock.now(), self.send(&writes));
    }

    /// One answer for each write.
    pub fn send(&mut self, writes: &[Write<'_>]) -> Vec<Written> {
        if writes.is_empty() {
            return Vec::new();
        }
        let timeout = self.hub.source.request_timeout();
        let replies = self.with_connection(|store| Ok(store.write(writes, timeout)));
        self.hub.note_answer();
        let mut replies = replies.unwrap_or_default();
        replies.resize_with(writes.len(), || Err(broken("left a write unanswered")));
        replies
    }

    pub fn end(&mut self, Turn { batch, drafts, replies: (sent, replies), .. }: Turn) {
        for ((replica, draft), reply) in drafts.into_iter().zip(replies) {
            replica.take_reply(draft, reply, sent);
        }
        for replica in batch {
            if replica.end_turn() {
                self.announce(replica);
            }
        }
    }

    /// The local time at which the request was sent, and its answer.
    pub fn read(&mut self, names: &[&str]) -> (Micros, Result<Reading, StoreError>) {
        let (clock, timeout) = (self.hub.source.clock.clone(), self.hub.source.request_timeout());
        let mut sent = clock.micros();
        let reading = self.with_connection(|store| {
            sent = clock.micros();
            let mut reading = store.read(names, timeout);
            // So long a wait means that this process was frozen, which is not the store's fault.
            if reading.is_err() && clock.micros() - sent > micros(timeout * 3 / 2) {
                sent = clock.micros();
                reading = store.read(names, timeout);
            }
            let whole = Some(reading?).filter(|reading| reading.records.len() == names.len());
            whole.ok_or_else(|| broken("did not answer for each name"))
        });
        self.hub.note_answer();
        (sent, reading)
    }

    fn with_connection<T>(
        &mut self,
        request: impl FnOnce(&mut dyn Connection) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let reply = contain(|| {
            let mut connection =
                self.connection.take().map_or_else(|| self.hub.store.connect(), Ok)?;
            let reply = request(&mut *connection);
            self.connection = Some(connection);
            reply
        });
        reply.unwrap_or_else(|| Err(broken("panicked")))
    }

    fn announce(&mut self, replica: Arc<Replica>) {
        if !process::is_worker() {
            return replica.announce(&LabelSource::None);
        }
        let announcer = self.announcer.get_or_insert_with(|| {
            let (announcer, replicas) = mpsc::channel::<Arc<Replica>>();
            let thread = std::thread::Builder::new().name("tripword-events".to_owned());
            let _ = thread.spawn(|| {
                replicas.into_iter().for_each(|replica| replica.announce(&LabelSource::None))
            });
            announcer
        });
        // Without a thread, the events stay with the replica until the next try.
        if announcer.send(replica).is_err() {
            self.announcer = None;
        }
    }
}

/// Each once, since two breakers of one process may have the same.
fn names(sorted: &[Arc<Replica>]) -> Vec<&str> {
    sorted.chunk_by(|one, other| one.name == other.name).map(|same| &*same[0].name).collect()
}

fn broken(what: &str) -> StoreError {
    StoreError::new(StoreErrorKind::Other, format_args!("the store's client {what}"))
}
