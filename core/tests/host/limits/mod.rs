//! Limits that processes share.

mod faults;
mod files;
mod waiting;

use std::path::Path;
use std::time::{Duration, Instant};

use tripword::Resource::{Connection, ConnectionPool, Pending, Request, Retry};
use tripword::{
    Attempt, Breaker, Limits, LimitsBuilder, OwnedSlot, Priority, Reason, Registry, Resource,
    Scope, SettingErrorKind, host,
};

use crate::process::{Child, alone};

const PLAIN: Attempt = Attempt::new();
const LONG: Duration = Duration::from_secs(120);

fn share(store: &Path, keys: LimitsBuilder) -> Limits {
    keys.name("db").host(store).build().unwrap()
}

fn slots(store: &Path, count: u32) -> Limits {
    share(store, Limits::builder().max_requests(count))
}

fn take(limits: &Limits, resource: Resource, attempt: Attempt) -> Result<OwnedSlot, Resource> {
    let slot = limits.try_acquire(resource, attempt);
    slot.map(|slot| slot.into_owned()).map_err(|rejection| rejection.resource().unwrap())
}

fn in_use(limits: &Limits, resource: Resource) -> u64 {
    limits.usage(resource, Priority::Default).in_use
}

fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < LONG, "it never came about");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// A process that holds a request slot until its line is next met.
fn holder(limits: &Limits) -> Child {
    let child = Child::fork(|line| {
        let _slot = limits.try_acquire(Request, PLAIN).unwrap();
        line.meet();
        line.meet();
    });
    child.line.meet();
    child
}

#[test]
fn every_resource_and_priority_has_one_count_for_the_host() {
    alone(|store| {
        let keys = || Limits::builder().max_requests(2).max_retries(1).max_connections(1);
        let keys = || keys().max_connection_pools(1).max_pending_requests(1).high(keys());
        let (high, retry) = (PLAIN.priority(Priority::High), PLAIN.retry(true));
        let child = Child::fork(|line| {
            let limits = share(store, keys());
            let asks =
                [(Request, retry), (Connection, PLAIN), (ConnectionPool, PLAIN), (Pending, PLAIN)];
            let held = asks.map(|(resource, attempt)| take(&limits, resource, attempt).unwrap());
            line.meet();
            line.meet();
            drop(held);
        });
        child.line.meet();
        let limits = share(store, keys());
        assert_eq!(limits.scope(), Scope::Host);
        assert_eq!(take(&limits, Request, retry).err(), Some(Retry));
        let _second = take(&limits, Request, PLAIN).unwrap();
        for full in [Request, Connection, ConnectionPool, Pending, Resource::Rate] {
            assert_eq!(take(&limits, full, PLAIN).err(), Some(full));
        }
        assert!(take(&limits, Request, high.retry(true)).is_ok());
        assert!(take(&limits, Connection, high).is_ok());
        assert_eq!([Request, Retry, Connection].map(|each| in_use(&limits, each)), [2, 1, 1]);
        child.line.meet();
        child.finish();
        assert_eq!([Request, Retry, Connection].map(|each| in_use(&limits, each)), [1, 0, 0]);
    });
}

#[test]
fn names_and_directories_keep_limits_apart() {
    let [one, other] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let named = |name| Limits::builder().max_requests(1).name(name).host(&one).build().unwrap();
    let all = [slots(one.path(), 1), slots(other.path(), 1), named("../DB"), named("")];
    let _held = all.each_ref().map(|limits| take(limits, Request, PLAIN).unwrap());
    assert!(take(&named("db"), Request, PLAIN).is_err());
}

#[test]
fn each_process_holds_the_total_to_its_own_ceiling() {
    let store = tempfile::tempdir().unwrap();
    let (old, new) = (slots(store.path(), 1), slots(store.path(), 2));
    let _first = take(&new, Request, PLAIN).unwrap();
    assert!(take(&old, Request, PLAIN).is_err());
    assert!(take(&new, Request, PLAIN).is_ok());
    old.update(Limits::builder().max_requests(2)).unwrap();
    assert!(take(&old, Request, PLAIN).is_ok());
    let moved = old.update(Limits::builder().host("elsewhere")).unwrap_err();
    assert_eq!(moved.to_string(), "scope and store are fixed at construction");
}

#[test]
fn a_breaker_draws_on_them() {
    alone(|store| {
        let limits = slots(store, 1);
        let breaker = Breaker::builder("supplier").limits(limits.clone()).build().unwrap();
        let permit = breaker.try_acquire().unwrap();
        Child::run(|| assert_eq!(breaker.try_acquire().unwrap_err().reason(), Reason::Overloaded));
        permit.success();
        Child::run(|| breaker.try_acquire().unwrap().failure());
        assert_eq!(in_use(&limits, Request), 0);
    });
}

#[test]
fn slots_may_change_threads_however_many_there_are() {
    let store = tempfile::tempdir().unwrap();
    let (limits, together) = (slots(store.path(), 100), std::sync::Barrier::new(100));
    let mut held: Vec<_> = std::thread::scope(|scope| {
        let work = || {
            (0..100).for_each(|_| drop(take(&limits, Request, PLAIN).unwrap()));
            (take(&limits, Request, PLAIN).unwrap(), together.wait()).0
        };
        let threads: Vec<_> = (0..100).map(|_| scope.spawn(work)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    held.truncate(60);
    // Whoever joins counts the slots again.
    assert_eq!(in_use(&slots(store.path(), 100), Request), 60);
    let status = host::list_limits(&store).unwrap().remove(0).unwrap();
    assert_eq!(status.holders[0].holdings[0].in_use, 60);
}

#[test]
fn a_forked_child_neither_frees_nor_keeps_its_parents_slots() {
    alone(|store| {
        let limits = slots(store, 2);
        let parent = Child::fork(|line| {
            let mut slot = Some(take(&limits, Request, PLAIN).unwrap());
            Child::run(|| {
                slot.take();
                assert_eq!(in_use(&limits, Request), 1);
            });
            // It outlives its parent, and never touches the limits.
            std::mem::forget(Child::fork(|_| line.meet()));
            line.send(0);
            std::thread::sleep(LONG);
        });
        parent.line.receive();
        parent.line.receive();
        assert_eq!(in_use(&limits, Request), 1);
        parent.signal(libc::SIGKILL);
        eventually(|| in_use(&limits, Request) == 0);
        parent.line.send(0);
    });
}

#[test]
fn status_shows_who_holds_what_and_disturbs_nobody() {
    alone(|store| {
        let limits = slots(store, 3);
        let _own = take(&limits, Request, PLAIN.retry(true)).unwrap();
        let (_alive, dead) = (holder(&limits), holder(&limits));
        dead.kill();
        let status = host::list_limits(store).unwrap().remove(0).unwrap();
        assert_eq!((status.name.as_str(), status.holders.len()), ("db", 2));
        assert_eq!(status.holders[0].name, std::process::id().to_string());
        let held = |at: usize| {
            Vec::from_iter(
                status.holders[at].holdings.iter().map(|it| (it.resource, it.in_use, it.limit)),
            )
        };
        assert_eq!(held(0), [(Request, 1, Some(3)), (Retry, 1, None)]);
        assert_eq!(held(1), [(Request, 1, Some(3))]);
        drop(slots(store, 3));
        Child::run(|| assert_eq!(in_use(&limits, Request), 2));
    });
}

#[test]
fn a_scope_that_is_not_whole_is_refused() {
    let store = tempfile::tempdir().unwrap();
    let refusal = |keys: LimitsBuilder| keys.build().unwrap_err();
    assert_eq!(refusal(Limits::builder().host(&store)).key(), "name");
    assert_eq!(refusal(Limits::builder().high(Limits::builder().host(&store))).key(), "scope");
    let mut keys = Limits::builder().name("db");
    assert!(keys.set(Priority::High, "scope", "host").is_err());
    keys.set(Priority::Default, "scope", "host").unwrap();
    assert_eq!(refusal(keys.clone()).key(), "store");
    std::fs::write(store.path().join("file"), "").unwrap();
    assert_eq!(refusal(keys.host(store.path().join("file"))).kind(), SettingErrorKind::Store);
}

#[test]
fn a_config_file_shares_them_and_a_reload_cannot_move_them() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tripword.toml");
    let write = |store: &str, rest: &str| {
        let table = format!("[limits.db]\nscope = 'host'\nstore = '{store}'\n{rest}");
        std::fs::write(&file, format!("[defaults]\nlimits = 'db'\n{table}")).unwrap();
    };
    write("run", "max_requests = 1");
    tripword::Config::read(&file).unwrap();
    assert!(!folder.path().join("run").exists());
    let registry = Registry::from_file(&file).unwrap();
    let _other = take(&slots(&folder.path().join("run"), 1), Request, PLAIN).unwrap();
    let is_admitted = || registry.get("a").unwrap().try_acquire().is_ok();
    assert!(!is_admitted());

    for (store, rest, why) in [
        ("moved", "", "only at a restart"),
        ("redis://x", "", "tripword.toml:5: "),
        ("run", "[limits.new]\nscope = 'host'\nstore = 'tripword.toml'", "host store"),
    ] {
        write(store, rest);
        let error = registry.reload().unwrap_err().to_string();
        assert!(error.contains(why) && !is_admitted(), "{error}");
    }
    write("run", "max_requests = 2");
    registry.reload().unwrap();
    assert!(is_admitted());
}
