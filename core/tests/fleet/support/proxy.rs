//! A loopback proxy in front of a store, which can hold back, lose or cut its replies.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Traffic {
    Flows,
    /// Requests arrive, and replies wait until traffic flows again.
    RepliesHeld,
    /// The next write arrives, and its connection is cut in place of its reply.
    WriteUnanswered,
    /// Every connection is cut.
    Cut,
}

pub struct Proxy {
    pub url: String,
    traffic: Arc<Mutex<Traffic>>,
}

impl Proxy {
    /// Stands before the store at `url`.
    pub fn before(url: &str) -> Self {
        let (_, rest) = url.split_once("127.0.0.1:").unwrap();
        let port: String = rest.chars().take_while(char::is_ascii_digit).collect();
        let target = format!("127.0.0.1:{port}");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = url.replacen(&target, &listener.local_addr().unwrap().to_string(), 1);
        let traffic = Arc::new(Mutex::new(Traffic::Flows));
        let shared = traffic.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                relay(client, TcpStream::connect(&target).unwrap(), shared.clone());
            }
        });
        Self { url, traffic }
    }

    pub fn set(&self, traffic: Traffic) {
        *self.traffic.lock().unwrap() = traffic;
    }

    pub fn traffic(&self) -> Traffic {
        *self.traffic.lock().unwrap()
    }
}

fn relay(client: TcpStream, server: TcpStream, traffic: Arc<Mutex<Traffic>>) {
    let doomed = Arc::new(Mutex::new(false));
    let (state, doom) = (traffic.clone(), doomed.clone());
    pump(&client, &server, move |request| {
        let text = String::from_utf8_lossy(request);
        let mut state = state.lock().unwrap();
        if *state == Traffic::WriteUnanswered && (text.contains("EVAL") || text.contains("PutItem"))
        {
            (*state, *doom.lock().unwrap()) = (Traffic::Flows, true);
        }
        *state != Traffic::Cut
    });
    pump(&server, &client, move |_| {
        while *traffic.lock().unwrap() == Traffic::RepliesHeld {
            thread::sleep(Duration::from_millis(2));
        }
        !*doomed.lock().unwrap()
    });
}

fn pump(from: &TcpStream, to: &TcpStream, passes: impl Fn(&[u8]) -> bool + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && passes(&buffer[..length])
            && to.write_all(&buffer[..length]).is_ok()
        {}
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    });
}
