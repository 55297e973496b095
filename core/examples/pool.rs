//! Spreads searches over three real HTTP servers, one of which sickens and heals.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use tripword::{Outcome, Pool, Sample};

/// Serves on loopback, and returns the address. While `sick`, it fails every second request at once.
fn serve(sick: Arc<AtomicBool>) -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").expect("a free port");
    let address = format!("http://{}", server.server_addr());
    thread::spawn(move || {
        for (number, request) in server.incoming_requests().enumerate() {
            let fails = sick.load(SeqCst) && number % 2 == 0;
            thread::sleep(Duration::from_millis(if fails { 0 } else { 2 }));
            let _ = request.respond(tiny_http::Response::empty(if fails { 503 } else { 200 }));
        }
    });
    address
}

/// Searches until `is_over` says so of the number of searches, and prints where they went.
fn search(title: &str, pool: &Pool, is_over: impl Fn(u32) -> bool) {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let client = config.timeout_global(Some(Duration::from_secs(5))).build().new_agent();
    let sent = || Vec::from_iter(pool.endpoints().iter().map(|it| it.breaker.snapshot().admitted));
    let (before, start, mut searches, mut failures) = (sent(), Instant::now(), 0, 0);
    while !is_over(searches) {
        assert!(start.elapsed() < Duration::from_secs(120), "{title}: it never came to an end");
        let get = |endpoint: &str| client.get(format!("{endpoint}/search?q=tea")).call();
        let response = pool.call_with(get, |response| match response {
            Ok(response) => Sample::of_http_status(response.status().as_u16()),
            Err(_) => Outcome::Failure.into(),
        });
        searches += 1;
        failures += u32::from(!response.is_ok_and(|response| response.status().is_success()));
    }
    let calls = Vec::from_iter(sent().iter().zip(before).map(|(now, before)| now - before));
    println!("{title}: the three got {calls:?} searches, and {failures} failed");
}

fn main() -> Result<(), tripword::BuildError> {
    let sick = Arc::new(AtomicBool::new(false));
    let servers = [serve(sick.clone()), serve(Arc::default()), serve(Arc::default())];
    let pool =
        Pool::builder("search").on_transition(|event| println!("  {event}")).build(servers)?;
    let is_ejected = || pool.endpoints()[0].ejected;

    search("all are well", &pool, |searches| searches == 300);
    sick.store(true, SeqCst);
    search("the first sickens", &pool, |_| is_ejected());
    search("it is ejected", &pool, |searches| searches == 300);
    sick.store(false, SeqCst);
    search("it heals", &pool, |_| !is_ejected());
    search("it starts to get its share back", &pool, |searches| searches == 600);
    Ok(())
}
