//! A model of Envoy: round robin, with the defaults of its outlier detection.

use std::sync::mpsc::Sender;

use tripword::raw::Ticket;

use super::balancer::{Balancer, RoundRobin};
use crate::lab::dependency::{Call, Reply};
use crate::lab::units::{SECOND, Time};

const CONSECUTIVE_5XX: u32 = 5;
const INTERVAL: Time = 10 * SECOND;
const BASE_EJECTION_TIME: Time = 30 * SECOND;
const MAX_EJECTION_TIME: Time = 300 * SECOND;
const MAX_EJECTION_PERCENT: usize = 10;
const SUCCESS_RATE_MINIMUM_HOSTS: usize = 5;
const SUCCESS_RATE_REQUEST_VOLUME: u32 = 100;
const SUCCESS_RATE_STDEV_FACTOR: f64 = 1.9;

#[derive(Clone, Default)]
struct Host {
    streak: u32,
    /// In this interval.
    calls: u32,
    successes: u32,
    ejected_until: Option<Time>,
    multiplier: u64,
}

pub struct Envoy {
    hosts: Vec<Host>,
    turn: RoundRobin,
    listed: usize,
    next_sweep: Time,
    ejections: Sender<usize>,
}

impl Envoy {
    pub fn new(endpoints: usize, turn: RoundRobin, ejections: Sender<usize>) -> Self {
        let hosts = vec![Host::default(); endpoints];
        Self { hosts, turn, listed: endpoints, next_sweep: INTERVAL, ejections }
    }

    fn eject(&mut self, index: usize, now: Time) {
        let ejected = self.hosts.iter().filter(|host| host.ejected_until.is_some()).count();
        let host = &mut self.hosts[index];
        if host.ejected_until.is_none() && 100 * (ejected + 1) <= MAX_EJECTION_PERCENT * self.listed
        {
            host.multiplier = (host.multiplier + 1).min(MAX_EJECTION_TIME / BASE_EJECTION_TIME);
            host.ejected_until = Some(now + host.multiplier * BASE_EJECTION_TIME);
            let _ = self.ejections.send(index);
        }
    }

    fn sweep(&mut self, now: Time) {
        let mut rates = Vec::new();
        for (index, host) in self.hosts.iter_mut().enumerate() {
            if host.ejected_until.is_none() {
                host.multiplier = host.multiplier.saturating_sub(1);
                if host.calls >= SUCCESS_RATE_REQUEST_VOLUME {
                    rates.push((index, f64::from(host.successes) / f64::from(host.calls)));
                }
            }
            host.ejected_until.take_if(|until| *until <= now);
            (host.calls, host.successes) = (0, 0);
        }
        if rates.len() >= SUCCESS_RATE_MINIMUM_HOSTS {
            let mean_of = |term: &dyn Fn(f64) -> f64| {
                rates.iter().map(|(_, rate)| term(*rate)).sum::<f64>() / rates.len() as f64
            };
            let mean = mean_of(&|rate| rate);
            let least =
                mean - SUCCESS_RATE_STDEV_FACTOR * mean_of(&|rate| (rate - mean).powi(2)).sqrt();
            rates
                .iter()
                .filter(|(_, rate)| *rate < least)
                .for_each(|(index, _)| self.eject(*index, now));
        }
    }
}

impl Balancer for Envoy {
    fn pick(
        &mut self,
        listed: &[usize],
        _: Option<usize>,
        now: Time,
    ) -> Option<(usize, Option<Ticket>)> {
        self.listed = listed.len();
        while self.next_sweep <= now {
            self.sweep(self.next_sweep);
            self.next_sweep += INTERVAL;
        }
        let mut turns = listed.iter().map(|_| self.turn.next(listed));
        Some((turns.find(|&index| self.hosts[index].ejected_until.is_none())?, None))
    }

    fn finish(&mut self, endpoint: usize, _: &Call, reply: Reply, now: Time) {
        // To Envoy a 429 is no failure.
        let (host, failed) = (&mut self.hosts[endpoint], reply == Reply::Failed);
        host.calls += 1;
        host.successes += u32::from(!failed);
        host.streak = if failed { host.streak + 1 } else { 0 };
        if host.streak == CONSECUTIVE_5XX {
            host.streak = 0;
            self.eject(endpoint, now);
        }
    }
}
