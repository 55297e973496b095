//! Valkey and Redis. A circuit is one string: its version in 16 hex digits, a space, its record.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use redis::{Client, IntoConnectionInfo, RedisError, RedisResult, Value};
use url::Url;

use super::address::{invalid, parameters};
use super::{Connection, Reading, Store, StoreError, StoreErrorKind, Stored, Write, Written};
use crate::vocabulary::millis;

/// Arguments: the version expected (empty for none), the new value, its life in ms (0 for ever).
const COMPARE_AND_SET: &str = "\
local old = redis.pcall('GET', KEYS[1])
if type(old) == 'table' then
  if not old.err:find('WRONGTYPE') then return old end
  old = ''
end
local version = old and (old:match('^(' .. ('[0-9a-f]'):rep(16) .. ') ') or ('0'):rep(16)) or ''
if version ~= ARGV[1] then return 0 end
if ARGV[3] == '0' then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1";

#[derive(Clone)]
pub(super) struct Valkey {
    client: Client,
    prefix: String,
}

impl Valkey {
    pub fn at(url: Url) -> Result<Self, StoreError> {
        let (prefix, []) = parameters(&url, [])?;
        if url.query().is_some_and(|query| query.contains('@')) {
            return Err(invalid("a ? in a password must be written as %3F, and an @ as %40"));
        }
        let tls = matches!(url.scheme(), "valkeys" | "rediss");
        // The redis crate takes the process's provider, and panics if several are linked in.
        if tls && rustls::crypto::CryptoProvider::get_default().is_none() {
            #[allow(
                deprecated,
                reason = "aws-lc would add post-quantum key exchange, and megabytes"
            )]
            let _ = rustls::crypto::ring::default_provider().install_default();
        }
        let info = url.into_connection_info().map_err(invalid)?;
        let tcp = info.tcp_settings().clone().set_nodelay(true);
        let session = info.redis_settings().clone().set_skip_set_lib_name();
        let client = Client::open(info.set_tcp_settings(tcp).set_redis_settings(session));
        Ok(Self { client: client.map_err(invalid)?, prefix })
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn explain(&self, error: &RedisError) -> StoreError {
        // A pipeline's error has no code of its own.
        let first = error.clone().into_server_errors().and_then(|all| all.first().cloned());
        let error = first.map_or_else(|| error.clone(), |(_, first)| first.into());
        let refused = error.kind() == redis::ErrorKind::AuthenticationFailed
            || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"));
        let (kind, what) = match error.code() {
            _ if refused => (StoreErrorKind::Credentials, "refused the credentials"),
            _ if error.is_timeout() => (StoreErrorKind::Unreachable, "did not answer in time"),
            _ if error.is_io_error() => (StoreErrorKind::Unreachable, "cannot be reached"),
            Some("OOM" | "BUSY") => (StoreErrorKind::Throttled, "is overloaded"),
            Some("MOVED" | "CROSSSLOT") => (StoreErrorKind::Other, "is a cluster of shards"),
            _ => (StoreErrorKind::Other, "refused the request"),
        };
        let info = self.client.get_connection_info();
        let mut detail = error.to_string();
        // A server that does not know a command echoes its arguments.
        if info.redis_settings().password().is_some_and(|password| detail.contains(password)) {
            detail = error.category().to_owned();
        }
        StoreError::new(kind, format_args!("the store at {} {what}: {detail}", info.addr()))
    }
}

impl Store for Valkey {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        Ok(Box::new(Session { store: self.clone(), socket: None }))
    }
}

struct Session {
    store: Valkey,
    socket: Option<redis::Connection>,
}

impl Session {
    /// A key of another type reads as an empty value, which is a damaged record.
    fn get_each(
        &mut self,
        keys: &[String],
        timeout: Duration,
    ) -> Result<Vec<Option<Vec<u8>>>, StoreError> {
        let mut request = redis::pipe();
        for key in keys {
            request.cmd("GET").arg(key);
        }
        request.ignore_errors();
        let replies: Vec<Value> = self.request(timeout, |socket| request.query(socket))?;
        let value = |reply: Value| match reply.extract_error() {
            Ok(Value::BulkString(value)) => Ok(Some(value)),
            Ok(_) => Ok(None),
            Err(error) if error.code() == Some("WRONGTYPE") => Ok(Some(Vec::new())),
            Err(error) => Err(self.store.explain(&error)),
        };
        replies.into_iter().map(value).collect()
    }

    /// A socket that failed is dropped, so that its late reply cannot answer the next request.
    fn request<T>(
        &mut self,
        timeout: Duration,
        send: impl Fn(&mut redis::Connection) -> RedisResult<T>,
    ) -> Result<T, StoreError> {
        let (mut started, mut renewed) = (Instant::now(), false);
        loop {
            let left =
                move || timeout.saturating_sub(started.elapsed()).max(Duration::from_millis(1));
            let reused = self.socket.is_some();
            let connect = || self.store.client.get_connection_with_timeout(left());
            let reply = self.socket.take().map_or_else(connect, Ok).and_then(|mut socket| {
                socket.set_write_timeout(Some(left()))?;
                socket.set_read_timeout(Some(left()))?;
                send(&mut socket).inspect(|_| self.socket = Some(socket))
            });
            match reply {
                // A process that is stopped and continued meets this, and has lost its time.
                Err(error) if is_interrupted(&error) && !renewed => {
                    (started, renewed) = (Instant::now(), true);
                }
                Err(error) if is_interrupted(&error) && started.elapsed() < timeout => {}
                // Servers close idle connections. A conditional write is safe to repeat.
                Err(error) if reused && error.is_io_error() && !error.is_timeout() => {}
                reply => return reply.map_err(|error| self.store.explain(&error)),
            }
        }
    }
}

impl Connection for Session {
    fn read(&mut self, names: &[&str], timeout: Duration) -> Result<Reading, StoreError> {
        let keys: Vec<_> = names.iter().map(|name| self.store.key(name)).collect();
        let mut request = redis::pipe();
        request.cmd("TIME").cmd("MGET").arg(&keys).cmd("EXISTS").arg(&keys);
        let ((seconds, micros), mut values, present): ((u32, u32), Vec<Option<Vec<u8>>>, usize) =
            self.request(timeout, |socket| request.query(socket))?;
        // To MGET, a key of another type is absent.
        if present > values.iter().flatten().count() {
            values = self.get_each(&keys, timeout)?;
        }
        let time = Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into());
        let records = values.into_iter().map(|value| Ok(value.map(split_version))).collect();
        Ok(Reading::new(records, SystemTime::UNIX_EPOCH + time, Duration::from_micros(1)))
    }

    fn write(&mut self, writes: &[Write<'_>], timeout: Duration) -> Vec<Written> {
        let mut request = redis::pipe();
        for write in writes {
            request.cmd("EVAL").arg(COMPARE_AND_SET).arg(1).arg(self.store.key(write.name));
            request.arg(write.expected.map_or_else(String::new, |old| format!("{old:016x}")));
            request.arg(format!("{:016x} {}", write.version, write.body));
            request.arg(write.expires.map_or(0, millis));
        }
        request.ignore_errors();
        let replies: Vec<Value> = match self.request(timeout, |socket| request.query(socket)) {
            Ok(replies) => replies,
            Err(error) => return vec![Err(error); writes.len()],
        };
        let landed = |reply: Value| match reply.extract_error() {
            Ok(reply) => Ok(reply == Value::Int(1)),
            Err(error) => {
                // After a failover the same address leads to the new primary.
                self.socket.take_if(|_| error.code() == Some("READONLY"));
                Err(self.store.explain(&error))
            }
        };
        replies.into_iter().map(landed).collect()
    }

    fn names(&mut self, timeout: Duration) -> Result<Vec<String>, StoreError> {
        let escaped: String = self.store.prefix.chars().flat_map(|c| ['\\', c]).collect();
        let (mut cursor, mut names) = (0, Vec::new());
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(format!("{escaped}*")).arg("COUNT").arg(1000);
            let (next, keys): (u64, Vec<Vec<u8>>) =
                self.request(timeout, |socket| scan.query(socket))?;
            let name = |key| str::from_utf8(key).ok()?.strip_prefix(&self.store.prefix);
            names.extend(keys.iter().filter_map(|key| name(key)).map(str::to_owned));
            if next == 0 {
                return Ok(names);
            }
            cursor = next;
        }
    }
}

fn is_interrupted(error: &RedisError) -> bool {
    // The redis crate gives its source still wrapped.
    let source = error.source().and_then(|it| it.downcast_ref::<Arc<dyn Error + Send + Sync>>());
    let io = source.and_then(|source| source.downcast_ref::<io::Error>());
    io.is_some_and(|io| io.kind() == io::ErrorKind::Interrupted)
}

fn split_version(mut value: Vec<u8>) -> Stored {
    let digits = value.first_chunk::<17>().and_then(|head| head.strip_suffix(b" "));
    let version = digits
        .filter(|digits| digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')))
        .and_then(|digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
    if version.is_some() {
        value.drain(..17);
    }
    Stored::new(version.unwrap_or(0), value)
}
