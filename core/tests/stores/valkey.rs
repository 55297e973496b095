//! What is particular to one Valkey or Redis server.

use tripword::fleet::{self, StoreErrorKind};
use tripword::{Breaker, ManualClock, Policy, Reason, State};

use crate::support::server::*;
use crate::support::*;

#[test]
fn only_a_closed_record_expires() {
    let server = Server::start("");
    let replica = replica(&server.url(), NAME);
    replica.reset().unwrap();
    assert!(server.send::<i64>("TTL tripword:supplier") > 29 * 24 * 3600);
    replica.force_open().unwrap();
    assert_eq!(server.send::<i64>("TTL tripword:supplier"), -1);
}

#[test]
fn a_value_that_is_not_ours_is_damage_and_is_not_shown() {
    let server = Server::start("");
    for value in ["", "secret", "+123456789abcdef\tsecret", "{\"format\":\"secret\"}"] {
        server.tell(&format!("SET tripword:supplier {value}"));
        let error = fleet::status(&server.url(), NAME).unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Damaged);
        assert!(!error.to_string().contains("secret"), "{error}");
        assert_eq!(fleet::reset(&server.url(), NAME).unwrap().unwrap().state, State::Closed);
    }
}

#[test]
fn a_key_of_another_type_is_damage_and_is_left_alone_until_a_reset() {
    let server = Server::start("");
    server.tell("RPUSH tripword:supplier theirs");
    let mut store = connect(&server.url());
    let writes = [NAME, "other"].map(|name| write(name, None, 1));
    assert_eq!(store.write(&writes, PATIENCE), [Ok(false), Ok(true)]);
    let records = store.read(&["other", "absent", NAME], PATIENCE).unwrap().records;
    assert_eq!(records[..2], [written("other", 1), Ok(None)]);

    let replica = replica(&server.url(), NAME);
    assert_eq!(replica.acquire().unwrap_err().reason(), Reason::Unavailable);
    assert_eq!(fleet::status(&server.url(), NAME).unwrap_err().kind(), StoreErrorKind::Damaged);
    assert_eq!(server.send::<u32>("LLEN tripword:supplier"), 1);
    replica.reset().unwrap();
    replica.acquire().unwrap().success();
}

#[test]
fn the_documented_commands_are_enough_and_a_wrong_password_says_so() {
    for program in [VALKEY, REDIS_6] {
        let user = "user least on \">p@ss, word\" ~* +time +mget +exists +eval +get +set";
        let server = Server::of(program, &format!("requirepass hunter2\n{user}"), &[]);
        let host = server.host();
        assert_works(&format!("redis://least:p%40ss,%20word@{host}"));
        assert_works(&format!("redis://{host}?username=least&password=p%40ss,+word&protocol=3"));
        assert_works(&format!("redis://:hunter2@{host}?password=loses"));
        assert_eq!(server.send::<Vec<redis::Value>>("ACL LOG"), []);

        for url in [
            server.url(),
            format!("redis://least:hunter2@{host}"),
            format!("redis://least:hunter2@{host}?protocol=3"),
        ] {
            let wrong = replica(&url, NAME);
            assert_eq!(wrong.acquire().unwrap_err().reason(), Reason::Unavailable);
            let error = wrong.store_error().unwrap();
            assert_eq!(error.as_store_error().unwrap().kind(), StoreErrorKind::Credentials);
            let shown = format!("{error} {error:?} {wrong:?}");
            assert!(
                shown.contains("refused the credentials") && !shown.contains("hunter2"),
                "{shown}"
            );
        }
    }
}

#[test]
fn a_server_that_echoes_a_command_does_not_get_its_password_shown() {
    let server = Server::of(REDIS_6, "rename-command AUTH \"\"\nrename-command HELLO \"\"", &[]);
    for (password, protocol) in
        [("hunter2".to_owned(), 2), ("hunter2".repeat(40), 2), ("hunter2".repeat(40), 3)]
    {
        let error = failure(&format!("redis://:{password}@{}?protocol={protocol}", server.host()));
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn the_database_and_protocol_of_a_pasted_url_are_obeyed() {
    let server = Server::start("requirepass hunter2");
    let (host, socket) = (server.host(), server.socket().display().to_string().replace(' ', "%20"));
    let tuning = "decode_responses=True&health_check_interval=30&socket_timeout=60.5";
    for (url, facts) in [
        (format!("redis://:hunter2@{host}/1"), ["db=1 ", "resp=2"]),
        (
            format!("REDIS://default:hunter2@{host}/1?db=2&protocol=3&{tuning}\n"),
            ["db=2 ", "resp=3"],
        ),
        (format!("unix://{socket}?db=3&password=hunter2"), ["db=3 ", "flags=U"]),
        (format!("unix://:hunter2@{socket}?db=4&protocol=3"), ["db=4 ", "resp=3"]),
        (format!("redis+unix://default:hunter2@{socket}?db=5"), ["db=5 ", "flags=U"]),
    ] {
        assert_works(&url);
        let mut store = connect(&url);
        assert_eq!(store.names(PATIENCE).unwrap().len(), 1);
        let clients: String = server.send("CLIENT LIST");
        assert!(clients.lines().any(|line| facts.iter().all(|fact| line.contains(fact))), "{url}");
    }
}

#[test]
fn the_timeouts_of_a_pasted_url_are_obeyed() {
    let server = Server::start("");
    server.freeze();
    for query in ["socket_timeout=0.05", "socket_connect_timeout=0.05&db=1"] {
        let mut store = connect(&format!("{}?{query}", server.url()));
        let error = store.read(&[NAME], std::time::Duration::MAX).unwrap_err();
        assert!(error.to_string().contains("did not answer in time"), "{error}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn connections_are_kept_alive_unless_the_url_says_not() {
    for (query, is_kept_alive) in [("", true), ("?socket_keepalive=false", false)] {
        let server = Server::start("");
        let mut store = connect(&format!("{}{query}", server.url()));
        read(&mut *store, NAME).unwrap();
        // The columns are the peer, the state (1 is established) and the timer (2 is keep-alive).
        let (peer, timer) =
            (format!(":{:04X}", server.port), if is_kept_alive { "02:" } else { "00:" });
        eventually("the socket has the right timer", || {
            let sockets = std::fs::read_to_string("/proc/self/net/tcp").unwrap();
            let mut rows = sockets.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
            rows.any(|row| row[2].ends_with(&peer) && row[3] == "01" && row[5].starts_with(timer))
        });
    }
}

#[test]
fn a_server_that_refuses_writes_says_so_and_is_still_read() {
    let refusals = [("maxmemory", "OOM"), ("min-replicas-to-write", "NOREPLICAS")];
    // Redis 6 lets a script write without its replicas.
    for (program, refusals) in [(VALKEY, &refusals[..]), (REDIS_6, &refusals[..1])] {
        let server = Server::of(program, "", &[]);
        let mut store = connect(&server.url());
        assert_eq!(store.write(&[write("a", None, 1)], PATIENCE), [Ok(true)]);

        for (setting, code) in refusals {
            server.tell(&format!("CONFIG SET {setting} 1"));

            let error = store.write(&[write("a", Some(1), 2)], PATIENCE).remove(0).unwrap_err();
            assert_eq!(error.kind(), StoreErrorKind::Unwritable, "{error}");
            assert!(error.to_string().contains(code), "{error}");
            assert_eq!(read(&mut *store, "a"), written("a", 1));
            server.tell(&format!("CONFIG SET {setting} 0"));
        }
    }
}

#[test]
fn an_open_circuit_on_a_store_that_refuses_writes_follows_on_store_outage() {
    let refusals = [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("REPLICAOF 127.0.0.1 0", "REPLICAOF NO ONE"),
    ];
    for (refuse, relent) in refusals {
        let (server, clock) = (Server::start(""), ManualClock::new());
        let [strict, local] = ["reject", "local"].map(|choice| {
            let policy = Policy::builder().consecutive_failures(1).cool_down(10 * SECOND).probes(1);
            let builder = Breaker::builder(choice).policy(policy.build().unwrap());
            let builder = builder.fleet(&server.url()).store_timeout(PATIENCE).clock(clock.clone());
            let replica = builder.on_store_outage(choice).build().unwrap();
            replica.acquire().unwrap().failure();
            replica.flush().unwrap();
            replica
        });
        let recovers = |replica: &Breaker| {
            eventually("it closes", || {
                clock.advance(SECOND);
                replica.acquire().map(|permit| permit.success()).is_ok()
                    && replica.state() == State::Closed
            });
        };
        server.tell(refuse);
        clock.advance(20 * SECOND);
        assert_eq!(strict.acquire().unwrap_err().reason(), Reason::Unavailable);
        let error = strict.store_error().unwrap();
        assert_eq!(error.as_store_error().unwrap().kind(), StoreErrorKind::Unwritable);
        recovers(&local);
        server.tell(relent);
        recovers(&strict);
    }
}

#[test]
fn a_connection_that_the_server_closed_while_idle_fails_no_request() {
    let server = Server::start("");
    let mut store = connect(&server.url());
    read(&mut *store, "a").unwrap();
    server.tell("CLIENT KILL TYPE normal");
    assert_eq!(store.write(&[write("a", None, 1)], PATIENCE), [Ok(true)]);
    server.tell("CLIENT KILL TYPE normal");
    assert_eq!(read(&mut *store, "a"), written("a", 1));
}

#[test]
fn a_write_that_is_sent_twice_has_landed() {
    let mut store = connect(&shared("TRIPWORD_TEST_VALKEY"));
    let twice = [write("a", None, 1), write("a", None, 1)];
    assert_eq!(store.write(&twice, PATIENCE), [Ok(true), Ok(true)]);
}
