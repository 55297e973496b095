//! A hyper client behind a breaker.

pub mod supplier;

use std::time::SystemTime;

use hyper::body::Incoming;
use hyper::header::RETRY_AFTER;
use hyper::{Request, Response};
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::TokioExecutor;
use tower::{Service, ServiceBuilder};
use tripword::tower::BreakerLayer;
use tripword::{Breaker, Error, Outcome, parse_retry_after};

/// An HTTP client whose requests `breaker` guards.
pub fn client(
    breaker: Breaker,
) -> impl Service<Request<String>, Response = Response<Incoming>, Error = Error<legacy::Error>> + Clone
{
    ServiceBuilder::new()
        .layer(BreakerLayer::new(breaker).classify(classify))
        .service(Client::builder(TokioExecutor::new()).build_http())
}

fn classify(result: &Result<Response<Incoming>, legacy::Error>) -> Outcome {
    let Ok(response) = result else { return Outcome::Failure };
    let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let retry_after = header.and_then(|text| parse_retry_after(text, SystemTime::now()));
    Outcome::of_http_status(response.status().as_u16()).with_retry_after(retry_after)
}
