//! Guards stock lookups against a real HTTP supplier that works, fails and recovers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use tripword::{Breaker, Error, Outcome, Policy, State};

const COOL_DOWN: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Supplier {
    down: AtomicBool,
    calls: AtomicU32,
}

/// Serves `/stock/SKU` on loopback, and returns the address.
fn serve(supplier: Arc<Supplier>) -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").expect("a free port");
    let address = format!("http://{}", server.server_addr());
    thread::spawn(move || {
        for request in server.incoming_requests() {
            supplier.calls.fetch_add(1, SeqCst);
            let status = match request.url() {
                _ if supplier.down.load(SeqCst) => 503,
                "/stock/kettle" => 200,
                "/stock/" => 400,
                _ => 404,
            };
            let _ = request.respond(tiny_http::Response::empty(status));
        }
    });
    address
}

struct Shop {
    address: String,
    client: ureq::Agent,
    breaker: Breaker,
}

impl Shop {
    fn look_up(&self, sku: &str) {
        let get = || self.client.get(format!("{}/stock/{sku}", self.address)).call();
        let response = self.breaker.call_with(get, |response| match response {
            Ok(response) => Outcome::of_http_status(response.status().as_u16()),
            Err(_) => Outcome::Failure,
        });
        // Without an answer from the supplier, the fallback claims nothing about its stock.
        let seen = match response.map(|response| response.status().as_u16()) {
            Ok(200) => "in stock".to_owned(),
            Ok(404) => "no stock".to_owned(),
            Ok(400) => "our request was malformed".to_owned(),
            Ok(status) => format!("availability unknown: the supplier answered {status}"),
            Err(Error::Rejected(rejection)) => format!("availability unknown: {rejection}"),
            Err(error) => format!("availability unknown: {error}"),
        };
        println!("  {sku:?}: {seen}");
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let supplier = Arc::new(Supplier::default());
    let policy =
        Policy::builder().consecutive_failures(5).cool_down(COOL_DOWN).probes(2).build()?;
    let breaker = Breaker::new("supplier", policy);
    breaker.on_transition(|transition| println!("* {transition}"));
    let client = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None)
        .timeout_global(Some(Duration::from_secs(10)));
    let shop = Shop { address: serve(supplier.clone()), client: client.build().into(), breaker };

    let act = |title: &str, down: bool, skus: &[&str]| {
        println!("{title}");
        supplier.down.store(down, SeqCst);
        skus.iter().for_each(|sku| shop.look_up(sku));
        println!("  ({} of {} calls reached it)", supplier.calls.swap(0, SeqCst), skus.len());
    };
    act("The supplier works.", false, &["kettle", "teapot", ""]);
    act("The supplier fails.", true, &["kettle"; 8]);
    thread::sleep(COOL_DOWN);
    act("After the cool-down it still fails.", true, &["kettle"; 3]);
    thread::sleep(COOL_DOWN);
    act("After another it is back.", false, &["kettle"; 3]);
    assert_eq!(shop.breaker.state(), State::Closed);
    Ok(())
}
