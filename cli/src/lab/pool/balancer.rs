//! One client's way of choosing an endpoint: a real pool, or a model of another balancer.

use std::sync::mpsc::Sender;

use anyhow::Result;
use fastrand::Rng;
use tripword::raw::{Patience, Ticket, native_task};
use tripword::{Attempt, Breaker, Cause, ManualClock, Outcome, Pool};

use super::envoy::Envoy;
use super::peak_ewma::PeakEwma;
use crate::lab::dependency::{Call, Reply};
use crate::lab::protection::Protection;
use crate::lab::units::Time;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kind {
    Pool,
    RoundRobin,
    PeakEwma,
    Envoy,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["pool", "round-robin", "peak-ewma", "envoy"][self as usize]
    }

    /// The balancer sends `ejections` the index of each endpoint that it ejects.
    pub fn make(
        self,
        setting: &Setting<'_>,
        random: &mut Rng,
        ejections: Sender<usize>,
    ) -> Result<Box<dyn Balancer>> {
        let turn = RoundRobin(random.usize(..setting.endpoints));
        Ok(match self {
            Self::Pool => Box::new(RealPool::new(setting, ejections)?),
            Self::RoundRobin => Box::new(turn),
            Self::PeakEwma => Box::new(PeakEwma::new(setting.endpoints, random.fork())),
            Self::Envoy => Box::new(Envoy::new(setting.endpoints, turn, ejections)),
        })
    }
}

pub struct Setting<'a> {
    pub endpoints: usize,
    pub listed: &'a [usize],
    pub protection: &'a Protection,
    pub clock: &'a ManualClock,
}

pub trait Balancer {
    /// One of `listed`, or none for a rejection. `tried` is where a retry's last attempt went.
    fn pick(
        &mut self,
        listed: &[usize],
        tried: Option<usize>,
        now: Time,
    ) -> Option<(usize, Option<Ticket>)>;

    fn finish(&mut self, _endpoint: usize, _call: &Call, _reply: Reply, _now: Time) {}

    fn relist(&mut self, _listed: &[usize]) -> Result<()> {
        Ok(())
    }
}

pub struct RoundRobin(usize);

impl RoundRobin {
    pub fn next(&mut self, listed: &[usize]) -> usize {
        self.0 = (self.0 + 1) % listed.len();
        listed[self.0]
    }
}

impl Balancer for RoundRobin {
    fn pick(
        &mut self,
        listed: &[usize],
        _: Option<usize>,
        _: Time,
    ) -> Option<(usize, Option<Ticket>)> {
        Some((self.next(listed), None))
    }
}

/// Its endpoints are named by their indices.
struct RealPool {
    pool: Pool,
    /// Each endpoint's breakers, with the time of their first call. One that left the list and
    /// came back has had several.
    breakers: Vec<Vec<(Time, Breaker)>>,
}

impl RealPool {
    fn new(setting: &Setting<'_>, ejections: Sender<usize>) -> Result<Self> {
        let guard = setting.protection.guard(setting.clock)?;
        let mut builder = Pool::builder("lab").policy(guard.policy()).clock(setting.clock.clone());
        if let Some(limits) = guard.limits() {
            builder = builder.limits(limits.clone());
        }
        let pool = builder.build(setting.listed.iter().map(usize::to_string))?;
        pool.on_transition(move |event| {
            if event.cause == Cause::Ejected {
                let _ = ejections.send(index_of(event.name()));
            }
        });
        Ok(Self { pool, breakers: vec![Vec::new(); setting.endpoints] })
    }
}

fn index_of(name: &str) -> usize {
    name.parse().expect("an endpoint is named by its index")
}

impl Balancer for RealPool {
    fn pick(
        &mut self,
        _: &[usize],
        tried: Option<usize>,
        now: Time,
    ) -> Option<(usize, Option<Ticket>)> {
        let (attempt, tried) =
            (Attempt::new().retry(tried.is_some()), tried.map(|it| it.to_string()));
        let choice =
            self.pool.choose(attempt, Patience::None, tried.as_deref().as_slice(), &native_task);
        let (breaker, ticket) = choice.block().ok()?;
        let index = index_of(breaker.name());
        if !self.breakers[index].last().is_some_and(|(_, known)| known.ptr_eq(&breaker)) {
            self.breakers[index].push((now, breaker));
        }
        Some((index, Some(ticket)))
    }

    fn finish(&mut self, endpoint: usize, call: &Call, reply: Reply, _: Time) {
        let outcome = match reply {
            Reply::Good => Outcome::Success,
            Reply::Failed => Outcome::Failure,
            Reply::Throttled => Outcome::Throttled(None),
        };
        let breaker = self.breakers[endpoint].iter().rfind(|(since, _)| *since <= call.sent);
        if let Some(((_, breaker), ticket)) = breaker.zip(call.ticket) {
            breaker.raw().finish(ticket, &outcome.into());
        }
    }

    fn relist(&mut self, listed: &[usize]) -> Result<()> {
        Ok(self.pool.set_endpoints(listed.iter().map(usize::to_string))?)
    }
}
