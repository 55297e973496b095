//! How the built-in stores wait for their async clients, and get past a dead connection.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{Either, select_ok};
use tokio::runtime::Runtime;

use super::{StoreError, StoreErrorKind};

/// A runtime for one thread, which runs only while that thread waits for it.
pub(super) struct Executor(Option<Runtime>);

impl Executor {
    pub fn new() -> Result<Self, StoreError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        Ok(Self(Some(runtime.map_err(|error| StoreError::new(StoreErrorKind::Other, error))?)))
    }

    pub fn run<T>(&self, timeout: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.0.as_ref()?.block_on(async { tokio::time::timeout(timeout, work).await.ok() })
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // An ordinary drop would wait for a name lookup that hangs.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

/// How long the last two answers took. The quicker counts, so that one stall teaches nothing.
#[derive(Default)]
pub(super) struct Latency([Duration; 2]);

impl Latency {
    const MARGIN: Duration = Duration::from_millis(50);

    /// Makes a request on a `kept` connection, and also on a `new` one if that fails or is late.
    ///
    /// A connection that a middlebox has dropped looks just like a slow store, so both get a chance.
    pub async fn race<T, E>(
        &mut self,
        kept: impl Future<Output = Result<T, E>>,
        new: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let (mut kept, new) = (pin!(timed(kept)), pin!(timed(new)));
        let late = Self::MARGIN + 2 * self.0[0].min(self.0[1]);
        let (answer, took) = match tokio::time::timeout(late, &mut kept).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => new.await?,
            Err(_) => select_ok([Either::Left(kept), Either::Right(new)]).await?.0,
        };
        self.0 = [self.0[1], took];
        Ok(answer)
    }
}

async fn timed<T, E>(request: impl Future<Output = Result<T, E>>) -> Result<(T, Duration), E> {
    let started = Instant::now();
    Ok((request.await?, started.elapsed()))
}
