//! Something that expires, and is renewed on a thread of its own while the old one goes on serving.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use crate::scope::fleet::{StoreError, StoreErrorKind, process};

const RENEW_AHEAD: Duration = Duration::from_secs(240);
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const RENEW_PAUSE: Duration = Duration::from_secs(30);

/// A value, and when it expires.
pub(super) type Fetched<T> = Result<(T, Option<SystemTime>), StoreError>;

pub(super) struct Renewable<T> {
    fetch: Arc<dyn Fn() -> Fetched<T> + Send + Sync>,
    current: Fetched<T>,
    renewal: Option<JoinHandle<Fetched<T>>>,
    asked_at: SystemTime,
    /// Has [`get`](Self::get) look for another value.
    pub is_refused: bool,
    /// Between fetches that give nothing usable. It doubles, to spare the provider.
    pause: Duration,
}

fn failed(why: impl std::fmt::Display) -> StoreError {
    StoreError::new(StoreErrorKind::Other, format_args!("no credentials were fetched: {why}"))
}

impl<T: Clone + Send + 'static> Renewable<T> {
    pub fn new(fetch: impl Fn() -> Fetched<T> + Send + Sync + 'static, now: SystemTime) -> Self {
        let (current, fetch) = (fetch(), Arc::new(fetch));
        let pause = if current.is_ok() { Duration::ZERO } else { LEAST_PAUSE };
        Self { fetch, current, renewal: None, asked_at: now, is_refused: false, pause }
    }

    /// It waits only if the value has expired or was refused.
    pub fn get(&mut self, now: SystemTime) -> Result<T, StoreError> {
        if self.renewal.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish_renewal();
        }
        let is_spent = self.is_refused || self.ends_by(now);
        let pause = if is_spent { self.pause } else { RENEW_PAUSE };
        let is_due = now.duration_since(self.asked_at).map_or(true, |waited| waited >= pause);
        if self.renewal.is_none() && is_due && (is_spent || self.ends_by(now + RENEW_AHEAD)) {
            self.begin_renewal(now);
            if is_spent {
                self.pause = (2 * pause).clamp(LEAST_PAUSE, RENEW_PAUSE);
            }
        }
        if is_spent {
            self.finish_renewal();
        }
        self.current.clone().map(|(value, _)| value)
    }

    /// Notes that `value`, which was made from the current one, has worked.
    pub fn accept(&mut self, value: T, now: SystemTime) {
        self.is_refused = false;
        // By a clock that is far ahead, even new keys have expired.
        if !self.ends_by(now) {
            self.pause = Duration::ZERO;
        }
        if let Ok((current, _)) = &mut self.current {
            *current = value;
        }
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
        if fetched.is_ok() || self.is_refused || self.current.is_err() {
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
        (Renewable::new(fetch, at(0)), answer)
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
    fn an_expiry_cuts_the_pause_short() {
        let (mut keys, answer) = scripted();
        // A provider that has a cache gives the same keys until they expire.
        answer.send(Ok((1, Some(at(1000))))).unwrap();
        assert_eq!(keys.get(at(990)), Ok(1));
        await_renewal(&keys);
        // By a clock that is far ahead, new keys have expired already.
        answer.send(Ok((2, Some(at(999))))).unwrap();
        answer.send(Ok((3, None))).unwrap();
        assert_eq!(keys.get(at(1000)), Ok(2));
        keys.accept(2, at(1000));
        assert_eq!([1000, 1001].map(|second| keys.get(at(second))), [Ok(2), Ok(3)]);
    }

    #[test]
    fn values_that_stay_refused_are_fetched_ever_more_rarely() {
        let (mut keys, answer) = scripted();
        (2..9).for_each(|value| answer.send(Ok((value, None))).unwrap());
        keys.is_refused = true;
        let given = [0, 0, 1, 2, 3, 6, 7].map(|second| keys.get(at(second)).unwrap());
        assert_eq!(given, [2, 2, 3, 3, 4, 4, 5]);
        keys.accept(5, at(7));
        assert_eq!(keys.get(at(99)), Ok(5));
        keys.is_refused = true;
        assert_eq!([99, 99].map(|second| keys.get(at(second))), [Ok(6), Ok(6)]);
    }
}
