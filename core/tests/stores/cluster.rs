//! Valkey in cluster mode.

use std::time::Instant;

use tripword::fleet::{self, Connection, StoreErrorKind};
use tripword::{Reason, State};

use crate::support::server::*;
use crate::support::*;

const NODE: &str = "cluster-enabled yes\ncluster-port $BUS\ncluster-require-full-coverage no\n";

/// Three primaries, and last a replica of the first. Only a test makes it fail over.
fn three_shards(config: &str) -> [Server; 4] {
    let config =
        format!("{NODE}cluster-node-timeout 5000\ncluster-replica-no-failover yes\n{config}");
    let nodes = [(); 4].map(|()| Server::start(&config));
    for (epoch, slots) in [(1, "0 5460"), (2, "5461 10922"), (3, "10923 16383")] {
        nodes[epoch - 1].tell(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        nodes[epoch - 1].tell(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
    }
    for node in &nodes[1..] {
        nodes[0].tell(&format!("CLUSTER MEET 127.0.0.1 {} {}", node.port, node.bus_port));
    }
    let first = id(&nodes[0]);
    eventually("the replica knows its primary", || nodes[3].says("CLUSTER NODES", &first));
    nodes[3].tell(&format!("CLUSTER REPLICATE {first}"));
    let facts = ["cluster_state:ok", "slots_ok:16384", "known_nodes:4"];
    eventually("the cluster has formed", || {
        nodes.iter().all(|node| facts.iter().all(|fact| node.says("CLUSTER INFO", fact)))
    });
    nodes
}

fn id(node: &Server) -> String {
    node.send("CLUSTER MYID")
}

const NAMES: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "{l}"];

fn slot(node: &Server, name: &str) -> u16 {
    node.send(&format!("CLUSTER KEYSLOT tripword:{name}"))
}

fn write_all(store: &mut dyn Connection, expected: Option<u64>, version: u64) {
    let writes = NAMES.map(|name| write(name, expected, version));
    assert_eq!(store.write(&writes, PATIENCE), NAMES.map(|_| Ok(true)));
}

fn all_read(store: &mut dyn Connection, version: u64) -> bool {
    let reading = store.read(&NAMES, 2 * SECOND);
    reading.is_ok_and(|reading| reading.records == NAMES.map(|name| written(name, version)))
}

/// Twenty circuits, every other one forced open, as a new process and an operator see them.
fn assert_serves_many_circuits(url: &str) {
    let names: Vec<_> = (10..30).map(|number| format!("circuit-{number}")).collect();
    names.iter().step_by(2).for_each(|name| replica(url, name).force_open().unwrap());
    let replicas: Vec<_> = names.iter().map(|name| replica(url, name)).collect();
    let started = Instant::now();
    // Past `max_staleness`, so that they are refreshed together.
    eventually("two seconds have passed", || {
        for pair in replicas.chunks(2) {
            assert_eq!(pair[0].acquire().unwrap_err().reason(), Reason::ForcedOpen);
            pair[1].acquire().unwrap().success();
        }
        started.elapsed() > 2 * SECOND
    });
    let listed = fleet::list(url).unwrap().into_iter().map(Result::unwrap);
    let forced = listed.filter(|it| it.state == State::ForcedOpen).map(|it| it.name);
    assert_eq!(forced.collect::<Vec<_>>(), names.into_iter().step_by(2).collect::<Vec<_>>());
}

#[test]
fn one_node_in_cluster_mode_serves_many_circuits() {
    // As in a container, the address that it announces leads nowhere.
    let node = Server::start(&format!("{NODE}cluster-announce-port 1"));
    node.tell("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("it is up", || node.says("CLUSTER INFO", "cluster_state:ok"));
    assert_serves_many_circuits(&node.url());
    assert_eq!(node.send::<u32>("EXISTS tripword:circuit-10"), 1);
}

#[test]
fn three_shards_serve_through_any_node_with_tls_and_the_documented_permissions() {
    let user = "user least on >pw ~tripword:* +time +mget +exists +get +set +eval +scan \
                +cluster|slots +ping +asking";
    let nodes = three_shards(&format!("{}{user}", only_tls()));
    let url = |node: &Server| format!("rediss://least:pw@{}?{}", node.host(), tls_query());
    assert_serves_many_circuits(&url(&nodes[3]));
    assert!(nodes[..3].iter().all(|node| node.send::<u32>("DBSIZE") > 0));
    nodes.iter().for_each(|node| assert_works(&format!("{}&protocol=3", url(node))));
}

#[test]
fn a_dead_shard_spoils_no_other_and_its_replica_takes_over() {
    for stop in [Server::kill, |node: &mut Server| node.freeze()] {
        let mut nodes = three_shards("");
        // The one node that the URL names is the one that dies.
        let mut store = connect(&nodes[0].url());
        write_all(&mut *store, None, 1);
        nodes[3].catch_up_with(&nodes[0]);
        let is_lost = NAMES.map(|name| slot(&nodes[1], name) <= 5460);
        assert!(is_lost.contains(&true) && is_lost.contains(&false));
        let mut of_one_circuit = connect(&nodes[0].url());
        let lost = NAMES[is_lost.iter().position(|lost| *lost).unwrap()];
        assert_eq!(read(&mut *of_one_circuit, lost), written(lost, 1));
        stop(&mut nodes[0]);

        let expected =
            is_lost.map(|lost| if lost { Err(StoreErrorKind::Unreachable) } else { Ok(true) });
        let mut newcomer = connect(&format!("{},{}", nodes[0].url(), nodes[1].host()));
        for store in [&mut store, &mut newcomer] {
            eventually("only the dead shard's circuits go unread", || {
                let records = store.read(&NAMES, 2 * SECOND).into_iter().flat_map(|it| it.records);
                records
                    .map(|found| found.map(|it| it.is_some()).map_err(|it| it.kind()))
                    .eq(expected)
            });
        }
        assert!(of_one_circuit.read(&[lost], SECOND / 5).map_or(true, |it| it.records[0].is_err()));

        nodes[3].tell("CLUSTER FAILOVER TAKEOVER");
        eventually("every circuit is read", || all_read(&mut *store, 1));
        eventually("a process with one circuit finds it", || {
            of_one_circuit
                .read(&[lost], 2 * SECOND)
                .is_ok_and(|it| it.records == [written(lost, 1)])
        });
        write_all(&mut *store, Some(1), 2);
        eventually("the newcomer reads every circuit", || all_read(&mut *newcomer, 2));
    }
}

#[test]
fn a_planned_failover_and_a_moving_slot_fail_no_request() {
    let nodes = three_shards("");
    let mut store = connect(&nodes[1].url());
    write_all(&mut *store, None, 1);
    nodes[3].catch_up_with(&nodes[0]);
    nodes[3].tell("CLUSTER FAILOVER TAKEOVER");
    nodes[0].catch_up_with(&nodes[3]);
    let demoted = format!("slave,nofailover {}", id(&nodes[3]));
    eventually("all know", || nodes.iter().all(|node| node.says("CLUSTER NODES", &demoted)));
    write_all(&mut *store, Some(1), 2);

    let name = NAMES.into_iter().find(|name| slot(&nodes[1], name) > 10922).unwrap();
    let (slot, [_, to, from, _]) = (slot(&nodes[1], name), &nodes);
    to.tell(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.tell(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    from.tell(&format!("MIGRATE 127.0.0.1 {} tripword:{name} 0 60000", to.port));
    write_all(&mut *store, Some(2), 3);
    assert_eq!(store.read(&NAMES, PATIENCE).unwrap().records, NAMES.map(|name| written(name, 3)));
}
