//! What is particular to Valkey and Redis.

use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use tripword::fleet::{self, StoreErrorKind};
use tripword::{Breaker, Reason, State};

use crate::support::*;

fn fleet() -> Fleet {
    Fleet::at("TRIPWORD_TEST_VALKEY")
}

fn send<T: redis::FromRedisValue>(words: &[&str]) -> T {
    let client = redis::Client::open(variable("TRIPWORD_TEST_VALKEY")).unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut client.get_connection().unwrap()).unwrap()
}

fn key(fleet: &Fleet) -> String {
    format!("{}{NAME}", fleet.url.split_once("prefix=").unwrap().1)
}

#[test]
fn an_emptied_store_is_recreated_in_every_state() {
    let fleet = fleet();
    let empty = || assert_eq!(send::<u32>(&["DEL", &key(&fleet)]), 1);
    let replica = fleet.replica(policy());
    fail(&replica, 1);
    replica.flush().unwrap();
    empty();
    replica.flush().unwrap();
    trip(&replica);

    empty();
    replica.flush().unwrap();
    assert_eq!(fleet.replica(policy()).acquire().unwrap_err().retry_after(), Some(COOL_DOWN));

    fleet.clock.advance(COOL_DOWN);
    let void = replica.acquire().unwrap();
    empty();
    replica.flush().unwrap();
    void.success();
    replica.flush().unwrap();
    assert_eq!(replica.state(), State::HalfOpen);
    succeed(&replica, 1);
    replica.flush().unwrap();

    fail(&replica, 2);
    empty();
    replica.flush().unwrap();
    assert_eq!(fleet.streak(), 2);
}

#[test]
fn only_a_closed_record_expires() {
    let fleet = fleet();
    let replica = fleet.replica(policy());
    replica.reset().unwrap();
    assert!(send::<i64>(&["TTL", &key(&fleet)]) > 29 * 24 * 3600);
    replica.force_open().unwrap();
    assert_eq!(send::<i64>(&["TTL", &key(&fleet)]), -1);
}

#[test]
fn a_value_that_is_not_ours_is_damage_and_is_not_shown() {
    for value in ["", "secret", "+123456789abcdef secret", "{\"format\":\"secret\"}"] {
        let fleet = fleet();
        send::<()>(&["SET", &key(&fleet), value]);
        let error = fleet::status(&fleet.url, NAME).unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Damaged);
        assert!(!error.to_string().contains("secret"), "{error}");
        assert_eq!(fleet::reset(&fleet.url, NAME).unwrap().unwrap().state, State::Closed);
    }
}

#[test]
fn a_key_of_another_type_is_damage_and_is_left_alone_until_a_reset() {
    let fleet = fleet();
    send::<()>(&["RPUSH", &key(&fleet), "theirs"]);
    let writes = [NAME, "other"].map(|name| fleet::Write::new(name, None, 1, "ours".to_owned()));
    assert_eq!(fleet.connection().write(&writes, PATIENCE), [Ok(false), Ok(true)]);
    let records = fleet.connection().read(&["other", "absent", NAME], PATIENCE).unwrap().records;
    assert_eq!(records[..2], [Ok(Some(fleet::Stored::new(1, "ours"))), Ok(None)]);

    let replica = fleet.replica(policy());
    assert_eq!(refusal(&replica), Reason::Unavailable);
    assert_eq!(fleet::status(&fleet.url, NAME).unwrap_err().kind(), StoreErrorKind::Damaged);
    assert_eq!(send::<u32>(&["LLEN", &key(&fleet)]), 1);
    replica.reset().unwrap();
    succeed(&replica, 1);
}

#[test]
fn the_documented_commands_are_enough_and_a_wrong_password_says_so() {
    let fleet = fleet();
    let rules = ["on", ">p@ss word", "~*", "+time", "+mget", "+exists", "+eval", "+get", "+set"];
    send::<()>(&[&["ACL", "SETUSER", "least"], &rules[..]].concat());
    let replica = |password: &str| {
        let url = fleet.url.replace("://", &format!("://least:{password}@"));
        Breaker::builder(NAME).fleet(&url).store_timeout(PATIENCE).build().unwrap()
    };
    replica("p%40ss%20word").force_open().unwrap();

    let wrong = replica("hunter2");
    assert_eq!(refusal(&wrong), Reason::Unavailable);
    let error = wrong.store_error().unwrap();
    assert_eq!(error.as_store_error().unwrap().kind(), StoreErrorKind::Credentials);
    let shown = format!("{error} {error:?} {wrong:?}");
    assert!(shown.contains("refused the credentials") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn a_connection_that_the_server_closed_while_idle_refuses_no_call() {
    let fleet = fleet();
    send::<()>(&["ACL", "SETUSER", "idler", "on", ">pw", "~*", "+@all"]);
    let replica = Breaker::builder(NAME).fleet(&fleet.url.replace("://", "://idler:pw@"));
    let replica = replica.store_timeout(PATIENCE).clock(fleet.clock.clone()).build().unwrap();
    succeed(&replica, 1);
    assert_eq!(send::<u32>(&["CLIENT", "KILL", "USER", "idler"]), 1);
    fleet.clock.advance(Duration::from_secs(300));
    succeed(&replica, 1);
    assert_eq!(replica.snapshot().store_errors, 0);
}

/// Valkey's clock is fine enough to order outcomes that are microseconds apart.
#[test]
fn outcomes_are_ordered_in_real_time_with_no_pause_between_them() {
    let fleet = fleet();
    let replicas: [_; 5] = std::array::from_fn(|_| {
        let policy = policy().consecutive_failures(5).cool_down(10 * PATIENCE);
        fleet.in_real_time(&fleet.store(), policy).max_staleness(100 * PATIENCE).build().unwrap()
    });
    replicas.iter().for_each(|replica| succeed(replica, 1));
    for replica in &replicas {
        succeed(replica, 800);
        fail(replica, 1);
    }
    flush(replicas.iter().chain(&replicas));
    assert!(replicas.iter().all(|replica| replica.state() == State::Closed));

    replicas.iter().for_each(|replica| succeed(replica, 800));
    std::thread::sleep(Duration::from_millis(1));
    replicas.iter().for_each(|replica| fail(replica, 1));
    flush(replicas.iter().chain(&replicas));
    assert!(replicas.iter().all(|replica| replica.state() == State::Open));
}

#[cfg(target_os = "linux")]
#[test]
fn a_read_that_a_signal_interrupts_is_repeated() {
    use std::os::unix::thread::JoinHandleExt;

    extern "C" fn ignore(_: libc::c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
    let proxy = Proxy::before(&fleet().url);
    proxy.set(Traffic::RepliesHeld);
    let store = fleet::open(&proxy.url).unwrap();
    let reader = std::thread::spawn(move || store.connect()?.read(&[NAME], PATIENCE));
    eventually("it tries again", || {
        assert!(!reader.is_finished());
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(reader.as_pthread_t(), libc::SIGUSR1) };
        proxy.connections() > 1
    });
    proxy.set(Traffic::Flows);
    assert_eq!(reader.join().unwrap().unwrap().records, [Ok(None)]);
}

#[test]
fn a_missing_password_is_a_fault_of_the_credentials() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let store = fleet::open(&format!("valkey://{}", server.local_addr().unwrap())).unwrap();
    let reader = std::thread::spawn(move || store.connect()?.read(&[NAME], PATIENCE));
    let (mut client, _) = server.accept().unwrap();
    client.write_all(&b"-NOAUTH Authentication required.\r\n".repeat(3)).unwrap();
    assert_eq!(reader.join().unwrap().unwrap_err().kind(), StoreErrorKind::Credentials);
}
