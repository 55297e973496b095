//! Calls a supplier that fails and then recovers.

use std::time::Duration;

use tower::ServiceExt;
use tripword::{Breaker, Error, Policy};
use tripword_tower_example::client;
use tripword_tower_example::supplier::Supplier;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let policy = Policy::builder()
        .consecutive_failures(3)
        .call_timeout(Duration::from_secs(1))
        .cool_down(Duration::from_millis(500));
    let breaker = Breaker::builder("supplier")
        .policy(policy.build()?)
        .on_transition(|transition| println!("{transition}"))
        .build()?;
    let (client, supplier) = (client(breaker), Supplier::start().await?);

    for path in ["/200", "/503", "/503", "/hang", "/200", "/200", "/200"] {
        match client.clone().oneshot(supplier.get(path)).await {
            Ok(response) => println!("{path}: {}", response.status()),
            Err(Error::Rejected(rejection)) => {
                println!("{path}: {rejection}");
                tokio::time::sleep(rejection.retry_after().unwrap_or_default()).await;
            }
            Err(error) => println!("{path}: {error}"),
        }
    }
    Ok(())
}
