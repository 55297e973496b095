//! What a Valkey URL says. Its keys are redis-py's, so that a service's own URL can be pasted.

use std::time::Duration;

use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{Client, ClientTlsConfig, ConnectionInfo, IntoConnectionInfo, RedisResult};
pub(super) use redis::{ConnectionAddr as Host, RedisConnectionInfo as Login};
use redis::{ProtocolVersion, TlsCertificates, TlsMode};

use crate::scope::fleet::StoreError;
use crate::scope::fleet::address::{Parameters, invalid, parameters, parse, require};

/// From `decode_responses` on they tune redis-py's own pool and parser, and have no effect here.
const KEYS: &str = "db username password protocol sentinel_username sentinel_password \
    ssl_ca_certs ssl_certfile ssl_keyfile ssl_cert_reqs ssl_check_hostname \
    socket_timeout socket_connect_timeout socket_keepalive \
    decode_responses encoding encoding_errors health_check_interval legacy_responses \
    max_connections retry_on_error retry_on_timeout socket_read_size timeout";

/// Well within the minutes for which NAT gateways and load balancers keep a silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Valkey {
    pub prefix: String,
    /// The server, some nodes of its cluster, or its sentinels.
    pub hosts: Vec<Host>,
    /// The name by which the sentinels know the primary, and how to log in to them.
    pub sentinel: Option<(String, Login)>,
    pub login: Login,
    pub tcp: TcpSettings,
    pub tls: Option<Tls>,
    pub longest_request: Duration,
    pub longest_connect: Duration,
}

#[derive(Clone)]
pub struct Tls {
    pub mode: TlsMode,
    pub checks_hostname: bool,
    files: Parameters,
}

impl Valkey {
    /// `rest` is what follows `scheme://`.
    pub fn at(scheme: &str, rest: &str) -> Result<Self, StoreError> {
        let (base, form) = scheme.split_once('+').unwrap_or((scheme, ""));
        let is_unix = matches!(scheme, "unix" | "redis+unix" | "valkey+unix");
        let is_tcp = base != "unix" && matches!(form, "" | "cluster" | "sentinel");
        require(
            is_unix || is_tcp,
            "a scheme may end in +sentinel, +cluster or, without TLS, +unix",
        )?;
        // The url crate takes neither several hosts nor a login without one.
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let url = parse(&format!("redis://{user}localhost{tail}"))?;
        let suspect = if is_unix { url.query().unwrap_or_default() } else { tail };
        require(!suspect.contains('@'), "write @ as %40, and / or ? in a password as %2F or %3F")?;
        let (prefix, query) = parameters(&url, KEYS)?;
        let info = |host: &str| {
            parse(&format!("redis://{user}{host}"))?.into_connection_info().map_err(invalid)
        };
        let path = url.path().trim_matches('/');
        let (hosts, path) = if is_unix {
            require(hosts.is_empty() && !path.is_empty(), "expected unix:///PATH")?;
            let socket = format!("unix://{}", url.path()).into_connection_info();
            (vec![socket.map_err(invalid)?.addr().clone()], "")
        } else {
            let hosts = hosts.split(',').map(|host| Ok(info(host)?.addr().clone()));
            (hosts.collect::<Result<_, _>>()?, path)
        };
        let (service, database) = match form {
            "sentinel" => path.split_once('/').unwrap_or((path, "")),
            _ => ("", path),
        };
        let database = query.get("db").map_or(database, String::as_str);
        let database: u32 = match database {
            "" => 0,
            number => number.parse().map_err(|_| invalid("the database must be a number"))?,
        };
        let protocol = match query.get("protocol").map(String::as_str) {
            None | Some("2" | "resp2") => ProtocolVersion::RESP2,
            Some("3" | "resp3") => ProtocolVersion::RESP3,
            Some(_) => return Err(invalid("protocol must be 2 or 3")),
        };
        let login = with_login(info("localhost")?.redis_settings().clone(), &query, "");
        let tls = Tls::of(&query, matches!(base, "valkeys" | "rediss"))?;
        if form == "sentinel" {
            require(!service.is_empty(), "expected redis+sentinel://HOST:PORT,HOST:PORT/NAME")?;
            let relaxed = "with Sentinel, only ssl_cert_reqs=none without ssl_certfile relaxes TLS";
            require(tls.as_ref().is_none_or(Tls::suits_sentinel), relaxed)?;
        } else {
            let is_stray = query.keys().any(|key| key.starts_with("sentinel_"));
            require(!is_stray, "the sentinel_ parameters need redis+sentinel://")?;
        }
        let mut tcp = TcpSettings::default().set_nodelay(true);
        if is_on(&query, "socket_keepalive") {
            tcp = tcp.set_keepalive(TcpKeepalive::new().with_time(KEEP_ALIVE));
        }
        let sentinel_login = with_login(Login::default(), &query, "sentinel_");
        Ok(Self {
            prefix,
            hosts,
            sentinel: (form == "sentinel").then(|| (service.to_owned(), sentinel_login)),
            login: login.set_db(database.into()).set_protocol(protocol),
            tcp,
            tls,
            longest_request: seconds(&query, "socket_timeout")?,
            longest_connect: seconds(&query, "socket_connect_timeout")?,
        })
    }

    /// How to reach one server. It reads the certificates anew, since they may have been rotated.
    pub fn server(&self, host: &Host, login: &Login) -> RedisResult<ConnectionInfo> {
        let info = host.clone().into_connection_info()?;
        let info = info.set_tcp_settings(self.tcp.clone()).set_redis_settings(login.clone());
        let (Some(tls), Host::Tcp(host, port) | Host::TcpTls { host, port, .. }) =
            (&self.tls, host.clone())
        else {
            return Ok(info);
        };
        let insecure = tls.mode == TlsMode::Insecure;
        let info = info.set_addr(Host::TcpTls { host, port, insecure, tls_params: None });
        let info = Client::build_with_tls(info, tls.certificates()?)?.get_connection_info().clone();
        let mut address = info.addr().clone();
        address.set_danger_accept_invalid_hostnames(!tls.checks_hostname);
        Ok(info.set_addr(address))
    }
}

impl Tls {
    fn of(query: &Parameters, is_tls: bool) -> Result<Option<Self>, StoreError> {
        if !is_tls {
            let is_stray = query.keys().any(|key| key.starts_with("ssl_"));
            return require(!is_stray, "the ssl_ parameters need rediss://").map(|()| None);
        }
        // The redis crate takes the process's provider, and panics if several are linked in.
        #[allow(deprecated, reason = "aws-lc would add post-quantum key exchange, and megabytes")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let requirement = query.get("ssl_cert_reqs").map(|value| value.to_ascii_lowercase());
        let mode = match requirement.as_ref().map(|it| it.trim_start_matches("cert_")) {
            None | Some("required" | "optional") => TlsMode::Secure,
            Some("none") => TlsMode::Insecure,
            Some(_) => return Err(invalid("ssl_cert_reqs must be required, optional or none")),
        };
        let has = |key| query.contains_key(key);
        require(has("ssl_certfile") || !has("ssl_keyfile"), "ssl_keyfile needs ssl_certfile")?;
        let checks_hostname = is_on(query, "ssl_check_hostname");
        let tls = Self { mode, checks_hostname, files: query.clone() };
        tls.certificates().map_err(invalid)?;
        Ok(Some(tls))
    }

    /// The redis crate checks a primary's role with settings that can say no more than this.
    fn suits_sentinel(&self) -> bool {
        match self.mode {
            TlsMode::Insecure => !self.files.contains_key("ssl_certfile"),
            _ => self.checks_hostname,
        }
    }

    pub fn certificates(&self) -> std::io::Result<TlsCertificates> {
        let read = |key| {
            let named = |error| std::io::Error::other(format!("{key} cannot be read: {error}"));
            self.files.get(key).map(|path| std::fs::read(path).map_err(named)).transpose()
        };
        let key = read("ssl_keyfile")?;
        let client_tls = read("ssl_certfile")?.map(|client_cert| ClientTlsConfig {
            client_key: key.unwrap_or_else(|| client_cert.clone()),
            client_cert,
        });
        Ok(TlsCertificates { client_tls, root_cert: read("ssl_ca_certs")? })
    }
}

/// What stands before the host wins, as in redis-py.
fn with_login(mut login: Login, query: &Parameters, of: &str) -> Login {
    if let (None, Some(username)) = (login.username(), query.get(&format!("{of}username"))) {
        login = login.set_username(username);
    }
    if let (None, Some(password)) = (login.password(), query.get(&format!("{of}password"))) {
        login = login.set_password(password);
    }
    login
}

fn is_on(query: &Parameters, key: &str) -> bool {
    let value = query.get(key).map(|value| value.to_ascii_lowercase());
    !matches!(value.as_deref(), Some("0" | "f" | "false" | "n" | "no" | "off"))
}

fn seconds(query: &Parameters, key: &str) -> Result<Duration, StoreError> {
    let Some(value) = query.get(key) else { return Ok(Duration::MAX) };
    let time = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let bad = || invalid(format_args!("{key} must be a positive number of seconds"));
    time.filter(|time| !time.is_zero()).ok_or_else(bad)
}
