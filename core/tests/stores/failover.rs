//! A primary that gives way to its replica, behind one address or behind Sentinel.

use tripword::fleet::{self, StoreErrorKind};
use tripword::{Attempt, Limits, Reason, Resource, Slot};

use crate::support::server::*;
use crate::support::*;

fn pair(program: &str, config: &str) -> [Server; 2] {
    let [primary, standby] = [(); 2].map(|()| Server::of(program, config, &[]));
    standby.tell(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
    standby.catch_up_with(&primary);
    [primary, standby]
}

#[test]
fn a_demoted_primary_is_not_read_and_its_address_is_followed() {
    for program in [VALKEY, REDIS_6] {
        let user = "user least on >pw ~* +time +mget +exists +eval +get +set";
        let [old, new] = pair(program, user);
        let name = Middlebox::before(&format!("redis://least:pw@{}", old.host()));
        let [mut reader, mut writer, mut early] = [(); 3].map(|()| connect(&name.url));
        for store in [&mut reader, &mut writer, &mut early] {
            assert_eq!(read(&mut **store, "a"), Ok(None));
        }
        new.tell("REPLICAOF NO ONE");
        // It keeps its clients, and hears nothing more.
        old.tell("REPLICAOF 127.0.0.1 0");

        let refusals = [
            read(&mut *early, "a").unwrap_err(),
            early.write(&[write("a", None, 1)], PATIENCE).remove(0).unwrap_err(),
        ];
        for error in refusals {
            assert_eq!(error.kind(), StoreErrorKind::Unwritable);
            assert!(error.to_string().contains("is not the primary"), "{error}");
        }
        assert_eq!(replica(&name.url, NAME).acquire().unwrap_err().reason(), Reason::Unavailable);

        name.point_at(&new.url());
        assert_eq!(writer.write(&[write("a", None, 1)], PATIENCE), [Ok(true)]);
        assert_eq!(read(&mut *reader, "a"), written("a", 1));
    }
}

#[test]
fn a_server_without_hello_is_left_when_a_script_is_refused() {
    let [old, new] = pair(REDIS_6, "rename-command HELLO \"\"");
    let name = Middlebox::before(&old.url());
    let mut store = connect(&name.url);
    assert_eq!(read(&mut *store, "a"), Ok(None));
    new.tell("REPLICAOF NO ONE");
    old.tell(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    name.point_at(&new.url());
    assert_eq!(store.write(&[write("a", None, 1)], PATIENCE), [Ok(true)]);
}

#[test]
fn of_several_hosts_the_primary_is_used() {
    let [primary, standby] = pair(VALKEY, "");
    assert_works(&format!("{},{}", standby.url(), primary.host()));
}

fn sentinel(primary: &Server, config: &str) -> Server {
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 1\n{config}", primary.port);
    let sentinel = Server::of(VALKEY, &monitor, &["--sentinel"]);
    eventually("the sentinel knows the replica", || {
        let replicas = sentinel.send::<redis::Value>("SENTINEL REPLICAS main");
        format!("{replicas:?}").contains("\"ok\"")
    });
    sentinel
}

#[test]
fn sentinel_leads_past_a_dead_primary_and_a_silent_sentinel() {
    let [mut old, new] = pair(VALKEY, "");
    let silent = Server::of(VALKEY, "", &["--sentinel"]);
    silent.freeze();
    let mut sentinel = sentinel(&old, "");
    let url = format!("redis+sentinel://{},{}/main/2", silent.host(), sentinel.host());
    eventually("it is reached", || read(&mut *connect(&url), NAME).is_ok());
    let breaker = replica(&url, NAME);
    breaker.force_open().unwrap();
    new.catch_up_with(&old);
    assert!(new.says("INFO keyspace", "db2:keys=1"));

    old.kill();
    sentinel.tell("SENTINEL SET main down-after-milliseconds 1000 failover-timeout 2000");
    eventually("the new primary is found", || breaker.flush().is_ok());
    assert_eq!(breaker.acquire().unwrap_err().reason(), Reason::ForcedOpen);

    // The primary is well, so it needs no sentinel.
    let mut store = connect(&url);
    eventually("it is reached", || read(&mut *store, "a").is_ok());
    sentinel.kill();
    assert_eq!(store.write(&[write("a", None, 1)], PATIENCE), [Ok(true)]);
}

#[test]
fn a_primary_that_sentinel_has_replaced_is_left_before_it_knows() {
    let login = format!("{}requirepass hunter2\n", only_tls());
    let user = "user least on >pw ~* +time +mget +exists +eval +get +set +role";
    let [old, new] = pair(VALKEY, &format!("{login}masterauth hunter2\n{user}"));
    let user = "user asker on >pw2 +role +sentinel|masters +sentinel|master";
    let sentinel = sentinel(&old, &format!("{login}sentinel auth-pass main hunter2\n{user}"));
    let url = |name, password| {
        let query = format!("sentinel_username=asker&sentinel_password={password}&{}", tls_query());
        format!("rediss+sentinel://least:pw@{}/{name}?{query}", sentinel.host())
    };
    let mut store = connect(&url("main", "pw2"));
    eventually("it is reached", || read(&mut *store, "a").is_ok());
    assert_eq!(failure(&url("main", "wrong")).kind(), StoreErrorKind::Credentials);
    assert!(failure(&url("mian", "pw2")).to_string().contains("name not found"));

    // So it never learns.
    old.tell("ACL SETUSER default -replicaof -slaveof");
    sentinel.tell("SENTINEL FAILOVER main");
    let mut newcomer = connect(&url("main", "pw2"));
    eventually("the new primary is written to", || {
        let _ = newcomer.write(&[write("a", None, 1)], PATIENCE);
        new.send::<bool>("EXISTS tripword:a") && new.says("INFO replication", "role:master") && {
            format!("{:?}", sentinel.send::<redis::Value>("SENTINEL MASTER main"))
                .contains(&format!("\"{}\"", new.port))
        }
    });
    eventually("it is overwritten", || {
        newcomer.write(&[write("a", Some(1), 2)], PATIENCE) == [Ok(true)]
    });
    assert!(old.says("INFO replication", "role:master"));
    let mut found = None;
    eventually("it reads", || found.insert(read(&mut *store, "a")).is_ok());
    assert_eq!(found, Some(written("a", 2)));
}

#[test]
fn limits_keep_their_ceiling_through_a_failover_that_loses_their_lease() {
    let [mut old, new] = pair(VALKEY, "");
    let sentinel = sentinel(&old, "");
    let url = format!("redis+sentinel://{}/main", sentinel.host());
    let replica = |name: &str| {
        let keys = Limits::builder().name("db").fleet(&url).replica(name).max_requests(2);
        keys.lease(2 * PATIENCE).build().unwrap()
    };
    let take = |limits: &Limits| {
        limits.try_acquire(Resource::Request, Attempt::new()).ok().map(Slot::into_owned)
    };
    let fill = |limits: &Limits| {
        let mut slots = Vec::new();
        eventually("it has both slots", || {
            slots.extend(take(limits));
            slots.len() == 2
        });
        slots
    };
    let shares = || {
        let listed = fleet::list_limits(&url).unwrap_or_default().into_iter().flatten();
        let holders = listed.flat_map(|limits| limits.holders);
        Vec::from_iter(holders.map(|it| (it.name, it.holdings[0].share.unwrap())))
    };

    // From here on, nothing that the primary acknowledges reaches its successor.
    old.tell("ACL SETUSER default -psync -sync");
    old.tell("CLIENT KILL TYPE replica");
    let first = replica("first");
    let slots = fill(&first);
    assert_eq!(new.send::<u64>("DBSIZE"), 0);
    old.kill();
    // It promotes no replica that has been cut off for ten times this.
    sentinel.tell("SENTINEL SET main down-after-milliseconds 4000 failover-timeout 2000");
    eventually("the lease is written again", || shares() == [("first".to_owned(), 2)]);
    assert!(new.says("INFO replication", "role:master"));

    let second = replica("second");
    eventually("the newcomer has asked", || {
        assert!(take(&second).is_none());
        shares() == [("first".to_owned(), 2), ("second".to_owned(), 0)]
    });
    drop((slots, first));
    assert!((fill(&second), take(&second)).1.is_none());
}
