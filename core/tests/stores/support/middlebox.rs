//! A loopback relay in front of a store, which can hold back, lose or cut what passes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Traffic {
    #[default]
    Flows,
    /// Requests arrive, and replies wait until traffic flows again.
    RepliesHeld,
    /// Every connection is cut.
    Cut,
}

#[derive(Default)]
struct Shared {
    traffic: Traffic,
    target: String,
    connections: usize,
    /// So many of the first connections get nothing through, and are not told.
    forgotten: usize,
}

pub struct Middlebox {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
}

fn address(url: &str) -> String {
    let (_, rest) = url.split_once("127.0.0.1:").unwrap();
    format!("127.0.0.1:{}", rest.chars().take_while(char::is_ascii_digit).collect::<String>())
}

impl Middlebox {
    /// Stands before the store at `url`.
    pub fn before(url: &str) -> Self {
        let (target, listener) = (address(url), TcpListener::bind("127.0.0.1:0").unwrap());
        let url = url.replacen(&target, &listener.local_addr().unwrap().to_string(), 1);
        let shared = Arc::new(Mutex::new(Shared { target, ..Shared::default() }));
        let state = shared.clone();
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|client| relay(&client, &state));
        });
        Self { url, shared }
    }

    pub fn connections(&self) -> usize {
        self.shared.lock().unwrap().connections
    }

    pub fn set(&self, traffic: Traffic) {
        self.shared.lock().unwrap().traffic = traffic;
    }

    /// Silently drops all that the present connections send, as a NAT gateway does to idle ones.
    pub fn forget_connections(&self) {
        let mut shared = self.shared.lock().unwrap();
        shared.forgotten = shared.connections;
    }

    /// Leads new connections elsewhere, as a changed DNS name does.
    #[cfg(feature = "valkey")]
    pub fn point_at(&self, url: &str) {
        self.shared.lock().unwrap().target = address(url);
    }
}

fn relay(client: &TcpStream, shared: &Arc<Mutex<Shared>>) {
    let mut state = shared.lock().unwrap();
    let Ok(server) = TcpStream::connect(&state.target) else { return };
    state.connections += 1;
    let number = state.connections;
    for (from, to, is_reply) in [(client, &server, false), (&server, client, true)] {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        let shared = shared.clone();
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            let (mut buffer, traffic) = (vec![0; 1 << 16], || shared.lock().unwrap().traffic);
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                while is_reply && traffic() == Traffic::RepliesHeld {
                    thread::sleep(Duration::from_millis(2));
                }
                let is_known = number > shared.lock().unwrap().forgotten;
                if traffic() == Traffic::Cut || is_known && to.write_all(&buffer[..length]).is_err()
                {
                    break;
                }
            }
            let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
        });
    }
}
