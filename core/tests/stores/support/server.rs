//! Servers of a test's own, on 127.0.0.1.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::{PATIENCE, eventually, variable};

/// The variables that name the programs.
pub const VALKEY: &str = "TRIPWORD_TEST_VALKEY_SERVER";
pub const REDIS_6: &str = "TRIPWORD_TEST_REDIS_6_SERVER";

pub struct Server {
    pub port: u16,
    pub bus_port: u16,
    process: Child,
    folder: TempDir,
}

/// One of the files that `scripts/with-servers` issues, such as `client.key`.
pub fn certificate(file: &str) -> String {
    variable("TRIPWORD_TEST_CA").replace("ca.crt", file)
}

/// The lines that make a server speak only TLS, and ask for a client's certificate.
pub fn only_tls() -> String {
    let [authority, chain, key] = ["ca.crt", "server.crt", "server.key"].map(certificate);
    format!(
        "port 0\ntls-port $PORT\ntls-ca-cert-file {authority}\ntls-cert-file {chain}\n\
         tls-key-file {key}\ntls-replication yes\ntls-cluster yes\n"
    )
}

/// The parameters that such a server needs.
pub fn tls_query() -> String {
    let [authority, chain, key] = ["ca.crt", "client.crt", "client.key"].map(certificate);
    format!("ssl_ca_certs={authority}&ssl_certfile={chain}&ssl_keyfile={key}")
}

impl Server {
    pub fn start(config: &str) -> Self {
        Self::of(VALKEY, config, &[])
    }

    /// In `config`, `$PORT` and `$BUS` stand for free ports.
    pub fn of(program: &str, config: &str, arguments: &[&str]) -> Self {
        let mut log = String::new();
        // It cannot pick its own ports, and another program may take these first.
        for _ in 0..5 {
            let folder = tempfile::tempdir().unwrap();
            let [port, bus_port] = [(); 2]
                .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
                .map(|free| free.local_addr().unwrap().port());
            let socket = folder.path().join("a socket");
            let config = format!(
                "bind 127.0.0.1\nport $PORT\nunixsocket {socket:?}\nlogfile log\nsave \"\"\n\
                 repl-diskless-sync-delay 0\n{config}"
            );
            let config =
                config.replace("$PORT", &port.to_string()).replace("$BUS", &bus_port.to_string());
            std::fs::write(folder.path().join("config"), config).unwrap();
            let mut command = Command::new(variable(program));
            command.arg("./config").args(arguments).current_dir(&folder).stdout(Stdio::null());
            let mut server = Self { port, bus_port, process: command.spawn().unwrap(), folder };
            let mut is_up = false;
            eventually("the server starts or gives up", || {
                // A refusal is an answer too.
                is_up = server.try_send::<()>("PING").err().is_none_or(|it| it.code().is_some());
                is_up || server.process.try_wait().unwrap().is_some()
            });
            if is_up {
                return server;
            }
            log = std::fs::read_to_string(server.folder.path().join("log")).unwrap_or_default();
        }
        panic!("the server did not start:\n{log}")
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.host())
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("a socket")
    }

    fn try_send<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        let client = redis::Client::open(redis::ConnectionAddr::Unix(self.socket()))?;
        let mut connection = client.get_connection_with_timeout(PATIENCE)?;
        // The one password that tests give to a server. One that has none minds no refusal.
        let _ = redis::cmd("AUTH").arg("hunter2").exec(&mut connection);
        let words: Vec<_> = line.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
    }

    /// Sends a command, whose words are apart by spaces.
    #[track_caller]
    pub fn send<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_send(line).unwrap()
    }

    #[track_caller]
    pub fn tell(&self, line: &str) {
        self.send(line)
    }

    pub fn says(&self, line: &str, words: &str) -> bool {
        self.try_send::<String>(line).is_ok_and(|reply| reply.contains(words))
    }

    /// Waits until it holds all that `primary` has now.
    pub fn catch_up_with(&self, primary: &Self) {
        let offset = |server: &Self| {
            server.send::<redis::InfoDict>("INFO replication").get::<u64>("master_repl_offset")
        };
        eventually("the replica is linked", || self.says("INFO replication", "link_status:up"));
        let wanted = offset(primary);
        eventually("the replica has caught up", || offset(self) >= wanted);
    }

    /// Stops it with its sockets open, like a machine that has lost its power.
    pub fn freeze(&self) {
        // SAFETY: it only signals this child, which has not been waited for.
        assert_eq!(unsafe { libc::kill(self.process.id().cast_signed(), libc::SIGSTOP) }, 0);
    }

    pub fn kill(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
