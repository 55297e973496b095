//! Something that expires, and is renewed on a thread of its own while the old one goes on serving.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use crate::scope::fleet::{StoreError, StoreErrorKind, process};

const RENEW_AHEAD: Duration = Duration::from_secs(240);
const RENEW_PAUSE: Duration = Duration::from_secs(30);

/// A value, and when it expires.
pub(super) type Fetched<T> = Result<(T, Option<SystemTime>), StoreError>;

pub(super) struct Renewable<T> {
    fetch: Arc<dyn Fn() -> Fetched<T> + Send + Sync>,
    current: Fetched<T>,
    renewal: Option<JoinHandle<Fetched<T>>>,
    asked_at: SystemTime,
}

fn failed(why: impl std::fmt::Display) -> StoreError {
    StoreError::new(StoreErrorKind::Other, format_args!("no credentials were fetched: {why}"))
}

impl<T: Clone + Send + 'static> Renewable<T> {
    pub fn new(
        fetch: impl Fn() -> Fetched<T> + Send + Sync + 'static,
        now: SystemTime,
    ) -> Result<Self, StoreError> {
        Ok(Self { current: Ok(fetch()?), fetch: Arc::new(fetch), renewal: None, asked_at: now })
    }

    /// It waits only if the value has expired or was refused.
    pub fn get(&mut self, now: SystemTime) -> Result<T, StoreError> {
        if self.renewal.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish_renewal();
        }
        let just_expired = self.ends_by(now) && !self.ends_by(self.asked_at);
        let may_ask = self.current.is_err() || just_expired || self.asked_at + RENEW_PAUSE <= now;
        if self.renewal.is_none() && may_ask && self.ends_by(now + RENEW_AHEAD) {
            self.begin_renewal(now);
        }
        if self.ends_by(now) {
            self.finish_renewal();
        }
        self.current.clone().map(|(value, _)| value)
    }

    /// Has the next [`get`](Self::get) fetch another.
    pub fn refuse(&mut self, why: StoreError) {
        self.current = Err(why);
    }

    fn ends_by(&self, time: SystemTime) -> bool {
        self.current.as_ref().map_or(true, |(_, expiry)| expiry.is_some_and(|at| at <= time))
    }

    fn begin_renewal(&mut self, now: SystemTime) {
        let fetch = self.fetch.clone();
        let thread = thread::Builder::new().name("tripword-renew".to_owned()).spawn(move || {
            process::become_worker();
            fetch()
        });
        self.asked_at = now;
        match thread {
            Ok(thread) => self.renewal = Some(thread),
            Err(error) => self.adopt(Err(failed(error))),
        }
    }

    fn finish_renewal(&mut self) {
        if let Some(thread) = self.renewal.take() {
            self.adopt(thread.join().unwrap_or_else(|_| Err(failed("their provider panicked"))));
        }
    }

    /// After a failure the old value stays, since it may have minutes left.
    fn adopt(&mut self, fetched: Fetched<T>) {
        if fetched.is_ok() || self.current.is_err() {
            self.current = fetched;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Mutex, mpsc};

    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    /// Holds 1, until second 1,000. Each later fetch waits for its answer.
    fn scripted() -> (Renewable<u32>, mpsc::Sender<Fetched<u32>>) {
        let (answer, answers) = mpsc::channel();
        let answers = Mutex::new(answers);
        let fetch = move || answers.lock().unwrap().recv_timeout(Duration::from_secs(60)).unwrap();
        answer.send(Ok((1, Some(at(1000))))).unwrap();
        (Renewable::new(fetch, at(0)).unwrap(), answer)
    }

    fn await_renewal(keys: &Renewable<u32>) {
        while !keys.renewal.as_ref().unwrap().is_finished() {
            thread::sleep(Duration::from_millis(1));
        }
    }

    #[test]
    fn the_old_value_serves_while_a_renewal_is_slow_or_fails() {
        let (mut keys, answer) = scripted();
        assert_eq!((keys.get(at(759)), keys.renewal.is_some()), (Ok(1), false));
        assert_eq!([760, 761].map(|second| keys.get(at(second))), [Ok(1), Ok(1)]);
        answer.send(Err(failed("down"))).unwrap();
        await_renewal(&keys);
        assert_eq!((keys.get(at(789)), keys.renewal.is_some()), (Ok(1), false));

        assert_eq!(keys.get(at(790)), Ok(1));
        answer.send(Ok((2, None))).unwrap();
        await_renewal(&keys);
        assert_eq!((keys.get(at(9999)), keys.renewal.is_some()), (Ok(2), false));
    }

    #[test]
    fn a_renewal_that_expired_unused_is_made_again_and_waited_for() {
        let (mut keys, answer) = scripted();
        assert_eq!(keys.get(at(900)), Ok(1));
        answer.send(Ok((2, Some(at(2000))))).unwrap();
        await_renewal(&keys);
        answer.send(Ok((3, None))).unwrap();
        assert_eq!(keys.get(at(2000)), Ok(3));
    }

    #[test]
    fn an_expiry_cuts_the_pause_short_once() {
        let (mut keys, answer) = scripted();
        // A provider that has a cache gives the same keys until they expire.
        answer.send(Ok((1, Some(at(1000))))).unwrap();
        assert_eq!(keys.get(at(990)), Ok(1));
        await_renewal(&keys);
        // By a clock that is far ahead, new keys have expired already.
        answer.send(Ok((2, Some(at(999))))).unwrap();
        answer.send(Ok((3, None))).unwrap();
        assert_eq!([1000, 1029, 1030].map(|second| keys.get(at(second))), [Ok(2), Ok(2), Ok(3)]);
    }

    #[test]
    fn a_refused_value_is_never_given_again() {
        let (mut keys, answer) = scripted();
        keys.refuse(failed("refused"));
        answer.send(Err(failed("down"))).unwrap();
        answer.send(Ok((2, None))).unwrap();
        assert_eq!([1, 2].map(|second| keys.get(at(second))), [Err(failed("down")), Ok(2)]);
    }
}
