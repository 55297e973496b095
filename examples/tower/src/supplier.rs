//! A loopback server that stands in for the dependency.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use hyper::body::Incoming;
use hyper::header::RETRY_AFTER;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

/// Answers `/404` with that status, and so on. `/429` asks for a minute's rest, `/hang` never
/// answers, and any other path drops the connection.
pub struct Supplier {
    address: SocketAddr,
    requests: Arc<AtomicU32>,
}

impl Supplier {
    /// Serves on a free port until the runtime ends.
    pub async fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let supplier = Self { address: listener.local_addr()?, requests: Arc::default() };
        let requests = supplier.requests.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let requests = requests.clone();
                let service = service_fn(move |request| {
                    requests.fetch_add(1, Ordering::Relaxed);
                    answer(request)
                });
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(supplier)
    }

    /// A request for `path`.
    pub fn get(&self, path: &str) -> Request<String> {
        let url = format!("http://{}{path}", self.address);
        Request::get(url).body(String::new()).expect("a valid URL")
    }

    /// How many requests have reached it.
    pub fn requests(&self) -> u32 {
        self.requests.load(Ordering::Relaxed)
    }
}

async fn answer(request: Request<Incoming>) -> hyper::http::Result<Response<String>> {
    let response = match request.uri().path().trim_start_matches('/') {
        "hang" => std::future::pending().await,
        "429" => Response::builder().status(429).header(RETRY_AFTER, 60),
        status => Response::builder().status(status),
    };
    response.body(String::new())
}
