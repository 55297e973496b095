//! One outage from start to end, against a real HTTP supplier, with its log.

#[path = "common/rig.rs"]
mod rig;

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rig::*;
use tripword::State::{Closed, HalfOpen, Open};
use tripword::{Error, Outcome, Policy};

struct Log(Mutex<Vec<(log::Level, String)>>);

static LOG: Log = Log(Mutex::new(Vec::new()));

impl log::Log for Log {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target() == "tripword"
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            self.0.lock().unwrap().push((record.level(), record.args().to_string()));
        }
    }

    fn flush(&self) {}
}

/// Answers `/STATUS` with that status, and `/hang` never.
fn serve(calls: Arc<AtomicU32>) -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let address = format!("http://{}", server.server_addr());
    std::thread::spawn(move || {
        let mut hanging = Vec::new();
        for request in server.incoming_requests() {
            calls.fetch_add(1, SeqCst);
            match request.url()[1..].parse::<u16>() {
                Ok(status) => request.respond(tiny_http::Response::empty(status)).unwrap(),
                Err(_) => hanging.push(request),
            }
        }
    });
    address
}

#[test]
fn an_outage_runs_its_course_and_is_logged() {
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    let calls = Arc::new(AtomicU32::new(0));
    let address = serve(calls.clone());
    let rig = Rig::new(Policy::builder().consecutive_failures(5).cool_down(secs(60)).probes(2));
    let look_up = |path: &str| {
        let before = calls.load(SeqCst);
        let patience = if path == "hang" { ms(20) } else { secs(60) };
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let client: ureq::Agent = config.timeout_recv_response(Some(patience)).build().into();
        let get =
            || client.get(format!("{address}/{path}")).call().map(|got| got.status().as_u16());
        let result = rig.call_with(get, |got| {
            got.as_ref().map_or(Outcome::Failure, |s| Outcome::of_http_status(*s))
        });
        let start = std::time::Instant::now();
        while matches!(result, Err(Error::Inner(_))) && calls.load(SeqCst) == before {
            assert!(start.elapsed() < secs(60), "the supplier never saw the call");
            std::thread::yield_now();
        }
        result
    };
    let time_out = |times| {
        for _ in 0..times {
            assert!(matches!(look_up("hang"), Err(Error::Inner(ureq::Error::Timeout(_)))));
        }
    };

    time_out(3);
    assert_eq!((rig.state(), rig.streak()), (Closed, 3));
    look_up("200").unwrap();
    assert_eq!((rig.state(), rig.streak()), (Closed, 0));
    time_out(5);
    assert_eq!((rig.state(), calls.swap(0, SeqCst)), (Open, 9));

    for _ in 0..12 {
        assert!(matches!(look_up("200"), Err(Error::Rejected(_))));
        assert_eq!(rig.state(), Open);
        rig.wait(secs(5));
    }
    assert_eq!(calls.swap(0, SeqCst), 0);

    look_up("200").unwrap();
    assert_eq!(rig.state(), HalfOpen);
    time_out(1);
    assert_eq!((rig.state(), calls.swap(0, SeqCst)), (Open, 2));
    assert_eq!(rig.rejection().retry_after(), Some(secs(60)));

    rig.wait(secs(60));
    look_up("200").unwrap();
    assert_eq!(rig.state(), HalfOpen);
    look_up("200").unwrap();
    assert_eq!((rig.state(), rig.streak(), calls.swap(0, SeqCst)), (Closed, 0, 2));

    time_out(2);
    assert_eq!((look_up("400").unwrap(), rig.streak()), (400, 2));
    assert_eq!((look_up("404").unwrap(), rig.streak()), (404, 0));

    let expected = [
        (log::Level::Warn, "closed -> open (consecutive_failures)", 0),
        (log::Level::Info, "open -> half_open (cool_down_elapsed)", 60),
        (log::Level::Warn, "half_open -> open (probe_failed)", 60),
        (log::Level::Info, "open -> half_open (cool_down_elapsed)", 120),
        (log::Level::Warn, "half_open -> closed (probes_succeeded)", 120),
    ]
    .map(|(level, change, second)| {
        let at = jiff::Timestamp::try_from(rig.clock.wall_time() - secs(120 - second)).unwrap();
        (level, format!(r#"breaker "supplier": {change} at {at:.3}"#))
    });
    assert_eq!(*LOG.0.lock().unwrap(), expected);
}
