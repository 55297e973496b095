//! Valkey and Redis. A circuit is one string: its version in 16 hex digits, a space, its record.

mod link;
mod url;

use std::time::{Duration, Instant, SystemTime};

use redis::cluster_routing::{Route, SingleNodeRoutingInfo, SlotAddr};
use redis::{Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, Value, cmd};

use self::link::{Command, Link, Replies, Servers};
pub(super) use self::url::Valkey;
use super::executor::{Executor, Latency};
use super::{Connection, Reading, Store, StoreError, StoreErrorKind, Stored, Write, Written};

/// Arguments: the version expected (empty for none), the new value, its life in ms (0 for ever).
/// A write that is sent twice finds its own value.
const COMPARE_AND_SET: &str = "\
local old = redis.pcall('GET', KEYS[1])
if type(old) == 'table' then
  if not old.err:find('WRONGTYPE') then return old end
  old = ''
end
if old == ARGV[2] then return 1 end
local version = old and (old:match('^(' .. ('[0-9a-f]'):rep(16) .. ') ') or ('0'):rep(16)) or ''
if version ~= ARGV[1] then return 0 end
if ARGV[3] == '0' then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1";

/// How long a cluster with a shard down is used as it is, before its nodes are looked up afresh.
const LOOK_UP_PAUSE: Duration = Duration::from_secs(2);

type Answer<T> = Result<T, StoreError>;

impl Store for Valkey {
    fn connect(&self) -> Result<Box<dyn Connection>, StoreError> {
        let servers = Servers { store: self.clone(), cluster: None.into() };
        Ok(Box::new(Session { servers, kept: None, renew_at: None, latency: Latency::default() }))
    }
}

struct Session {
    servers: Servers,
    kept: Option<(Link, Executor)>,
    /// Set while the kept link reaches only some shards.
    renew_at: Option<Instant>,
    latency: Latency,
}

impl Session {
    /// The replies, unless no server gave any. Then the sockets are closed, so that nothing is sent
    /// or answered late.
    fn request(&mut self, commands: &[Command], timeout: Duration) -> Answer<Replies> {
        let (servers, timeout) = (&self.servers, timeout.min(self.servers.store.longest_request));
        if self.renew_at.take_if(|at| *at <= Instant::now()).is_some() {
            self.kept = None;
        }
        let (kept, executor) = match self.kept.take() {
            Some((link, executor)) => (Some(link), executor),
            None => (None, Executor::new()?),
        };
        // What the better attempt got, if neither got everything.
        let partial = std::cell::Cell::new(None);
        let attempt = async |link: Option<Link>| {
            let mut link = match link {
                Some(link) => link,
                None => servers.connect().await?,
            };
            let replies = servers.send(&mut link, commands, timeout).await?;
            let lost =
                || replies.iter().filter_map(|reply| reply.as_ref().err().filter(|it| is_lost(it)));
            let Some(error) = lost().next().cloned() else { return Ok((link, replies)) };
            if matches!(link, Link::Cluster(..)) && lost().count() < replies.len() {
                partial.set(Some((link, replies)));
            }
            Err(error)
        };
        let answer = match kept {
            Some(_) if self.renew_at.is_none() => {
                executor.run(timeout, self.latency.race(attempt(kept), attempt(None)))
            }
            _ => executor.run(timeout, attempt(kept)),
        };
        let answer = answer.unwrap_or_else(|| Err(late()));
        self.renew_at =
            answer.is_err().then(|| self.renew_at.unwrap_or(Instant::now() + LOOK_UP_PAUSE));
        let (link, replies) =
            answer.or_else(|error| partial.take().ok_or_else(|| self.explain(&error)))?;
        self.kept = Some((link, executor));
        Ok(replies)
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.servers.store.prefix)
    }

    fn is_cluster(&self) -> bool {
        self.servers.cluster.borrow().is_some()
    }

    /// The clock and then the values, by one `MGET`, unless the keys must be read one by one.
    fn get_all(&mut self, keys: &[String], timeout: Duration) -> Answer<Option<Replies>> {
        let commands = [cmd("TIME"), cmd("MGET").arg(keys).take(), cmd("EXISTS").arg(keys).take()];
        let mut replies = self.request(&commands.map(|command| beside("", command)), timeout)?;
        let (Some(Ok(Value::Int(present))), Some(Ok(Value::Array(values)))) =
            (replies.pop(), replies.pop())
        else {
            return Ok(None);
        };
        // To MGET, a key of another type is absent.
        let found = values.iter().filter(|value| **value != Value::Nil).count();
        replies.extend(values.into_iter().map(Ok));
        Ok((found as i64 >= present).then_some(replies))
    }

    /// The clock is that of the first key's shard, or of the first that answers.
    fn get_each(&mut self, keys: &[String], timeout: Duration) -> Answer<Replies> {
        let clock = |at: usize| beside(keys.get(at).map_or("", String::as_str), cmd("TIME"));
        let mut commands = vec![clock(0)];
        commands.extend(keys.iter().map(|key| beside(key, cmd("GET").arg(key).take())));
        let mut replies = self.request(&commands, timeout)?;
        if let Some(answered @ 1..) = replies.iter().position(Result::is_ok) {
            replies[0] = self.request(&[clock(answered - 1)], timeout)?.remove(0);
        }
        Ok(replies)
    }

    fn parse<T: FromRedisValue>(&self, reply: RedisResult<Value>) -> Answer<T> {
        let parsed = reply.and_then(|value| Ok(redis::from_redis_value(value)?));
        parsed.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &RedisError) -> StoreError {
        let store = &self.servers.store;
        let (kind, what) = classify(error);
        let hosts: Vec<_> = store.hosts.iter().map(ToString::to_string).collect();
        // A server that does not know a command echoes its arguments.
        let detail = error.to_string();
        let mut detail = detail.split(", with args").next().unwrap_or_default();
        let logins = store.sentinel.iter().map(|(_, login)| login).chain([&store.login]);
        if logins.filter_map(|login| login.password()).any(|password| detail.contains(password)) {
            detail = error.category();
        }
        StoreError::new(kind, format_args!("the store at {} {what}: {detail}", hosts.join(",")))
    }
}

impl Connection for Session {
    fn read(&mut self, names: &[&str], timeout: Duration) -> Result<Reading, StoreError> {
        let keys: Vec<_> = names.iter().map(|name| self.key(name)).collect();
        let started = Instant::now();
        let mut replies = match (!self.is_cluster()).then(|| self.get_all(&keys, timeout)) {
            Some(Ok(Some(all))) => all,
            Some(Err(error)) if !self.is_cluster() => return Err(error),
            _ => self.get_each(&keys, timeout.saturating_sub(started.elapsed()))?,
        };
        let (seconds, micros): (u32, u32) = self.parse(replies.remove(0))?;
        let time = Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into());
        let found = |reply: RedisResult<Value>| match reply {
            // It is no record of ours, so it reads as a damaged one.
            Err(error) if error.code() == Some("WRONGTYPE") => Ok(Some(Stored::new(0, []))),
            reply => Ok(self.parse::<Option<_>>(reply)?.map(split_version)),
        };
        let records = replies.into_iter().map(found).collect();
        Ok(Reading::new(records, SystemTime::UNIX_EPOCH + time, Duration::from_micros(1)))
    }

    fn write(&mut self, writes: &[Write<'_>], timeout: Duration) -> Vec<Written> {
        let command = |write: &Write<'_>| {
            let (key, mut eval) = (self.key(write.name), cmd("EVAL"));
            eval.arg(COMPARE_AND_SET).arg(1).arg(&key);
            eval.arg(write.expected.map_or_else(String::new, |old| format!("{old:016x}")));
            eval.arg(format!("{:016x} {}", write.version, write.body));
            eval.arg(write.expires.map_or(0, |life| life.as_millis()));
            beside(&key, eval)
        };
        match self.request(&writes.iter().map(command).collect::<Vec<_>>(), timeout) {
            Ok(replies) => replies.into_iter().map(|reply| self.parse(reply)).collect(),
            Err(error) => vec![Err(error); writes.len()],
        }
    }

    fn names(&mut self, timeout: Duration) -> Result<Vec<String>, StoreError> {
        // A new link, for the primaries of this moment.
        self.kept = None;
        self.request(&[], timeout)?;
        let nodes = self.servers.cluster.borrow().clone().unwrap_or_default();
        let mut primaries: Vec<_> = (nodes.into_iter().filter(|(.., is_primary)| *is_primary))
            .map(|(host, port, _)| SingleNodeRoutingInfo::ByAddress { host, port })
            .collect();
        if primaries.is_empty() {
            primaries.push(SingleNodeRoutingInfo::Random);
        }
        let prefix = self.key("");
        let pattern: String = prefix.chars().flat_map(|c| ['\\', c]).chain(['*']).collect();
        let (mut cursor, mut names) = (0, Vec::new());
        while let Some(primary) = primaries.last().cloned() {
            let mut scan = cmd("SCAN");
            scan.arg((cursor, "MATCH", &pattern, "COUNT", 1000));
            let page = self.request(&[(primary, scan)], timeout)?.remove(0);
            let (next, keys): (u64, Vec<Vec<u8>>) = self.parse(page)?;
            let name = |key| str::from_utf8(key).ok()?.strip_prefix(&prefix);
            names.extend(keys.iter().filter_map(|key| name(key)).map(str::to_owned));
            cursor = next;
            primaries.pop_if(|_| cursor == 0);
        }
        Ok(names)
    }
}

fn late() -> RedisError {
    std::io::Error::from(std::io::ErrorKind::TimedOut).into()
}

/// For the primary that holds `key`.
fn beside(key: &str, command: Cmd) -> Command {
    (SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master)), command)
}

/// Redis 6 gives a script's errors as `ERR Error running script ... -CODE ...`.
fn has_code(error: &RedisError, codes: &[&str]) -> bool {
    let inner = error.detail().and_then(|detail| detail.split_once(" -")?.1.split(' ').next());
    [error.code(), inner].into_iter().flatten().any(|code| codes.contains(&code))
}

fn classify(error: &RedisError) -> (StoreErrorKind, &'static str) {
    use StoreErrorKind::{Credentials, Other, Throttled, Unreachable, Unwritable};
    let has = |codes: &[&str]| has_code(error, codes);
    let not_ready = ["MOVED", "ASK", "CLUSTERDOWN", "MASTERDOWN", "LOADING", "REDIRECT"];
    match error.kind() {
        ErrorKind::AuthenticationFailed => (Credentials, "refused the credentials"),
        _ if has(&["NOAUTH", "WRONGPASS", "NOPERM"]) => (Credentials, "refused the credentials"),
        _ if error.is_timeout() => (Unreachable, "did not answer in time"),
        ErrorKind::Io | ErrorKind::ClusterConnectionNotFound => (Unreachable, "cannot be reached"),
        ErrorKind::MasterNameNotFoundBySentinel => (Unreachable, "knows no such primary"),
        _ if has(&not_ready) => (Unreachable, "has no primary that is ready"),
        _ if has(&["READONLY"]) => (Unwritable, "is not the primary"),
        _ if has(&["OOM", "MISCONF", "NOREPLICAS"]) => (Unwritable, "refuses writes"),
        _ if has(&["BUSY"]) => (Throttled, "is overloaded"),
        _ => (Other, "refused the request"),
    }
}

/// Whether a new connection, perhaps to another server, may do better.
fn is_lost(error: &RedisError) -> bool {
    classify(error).0 == StoreErrorKind::Unreachable || has_code(error, &["READONLY"])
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
