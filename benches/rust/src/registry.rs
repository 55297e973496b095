//! A breaker per key, and a scrape of them.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::RwLock;

use tripword::Registry;
use tripword::metrics::Scrape;

use crate::contenders::*;
use crate::harness::Bench;

fn hosts(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("host-{number}.example.com")).collect()
}

fn registry_of(hosts: &[String]) -> Registry {
    let policy = streak_policy().build().expect("a valid policy");
    let builder = Registry::builder().policy(policy).max_breakers(hosts.len() as u32);
    let registry = builder.build().expect("a registry");
    for host in hosts {
        registry.get(host).expect("room").guard(false);
    }
    registry
}

pub fn run(bench: &mut Bench) {
    if !bench.wants("registry") {
        return;
    }
    let sizes = [100, 10_000, 100_000].into_iter();
    for (keys, threads) in sizes.flat_map(|keys| [1, 2, 8].map(|threads| (keys, threads))) {
        let hosts = hosts(keys);
        let draws = Draws::new(|random| random.u32(..keys as u32));
        let host = |number| hosts[draws.at(number) as usize].as_str();
        let ours = registry_of(&hosts);
        let theirs: HashMap<_, _> = hosts.iter().map(|host| (host.clone(), failsafe())).collect();
        let theirs = RwLock::new(theirs);
        (bench.shared_row(&format!("registry lookup and call, {keys} keys"), threads))
            .run("tripword", |number| assert!(ours.get(host(number)).expect("room").guard(false)))
            .run("RwLock<HashMap> of failsafe", |number| {
                // Cloned, since a slow call must not hold the lock against new keys.
                let breaker = theirs.read().expect("no panic")[host(number)].clone();
                assert!(breaker.guard(false));
            });
    }
    let (registry, strangers) = (registry_of(&hosts(10_000)), hosts(1_000_000));
    bench.row("registry scrape, 10000 breakers").run("tripword", |_| {
        black_box(Scrape::new().registry(&registry).prometheus());
    });
    let next = std::sync::atomic::AtomicUsize::new(0);
    bench.row("registry, a new key evicts another").run("tripword", |_| {
        let number = next.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        assert!(registry.get(&strangers[number % strangers.len()]).expect("room").guard(false));
    });
}
