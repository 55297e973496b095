//! Finding the servers that hold the records, and getting commands to them.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::{join, select_ok};
use futures_util::stream::FuturesUnordered;
use redis::aio::MultiplexedConnection as Socket;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{RoutingInfo, SingleNodeRoutingInfo};
use redis::sentinel::{SentinelClientBuilder as Builder, SentinelServerType};
use redis::{AsyncConnectionConfig, Client, Cmd, RedisResult, ServerErrorKind, Value, cmd};
use tokio::time::{sleep, timeout};

use super::url::{Host, Login, Valkey};

/// How long one host has to answer before the next is tried too.
const HEAD_START: Duration = Duration::from_millis(50);
/// The least that a request waits for one server when the others have answered.
const LEAST_GRACE: Duration = Duration::from_millis(200);

/// A command, and the node that gets it if there are several.
pub(super) type Command = (SingleNodeRoutingInfo, Cmd);
pub(super) type Replies = Vec<RedisResult<Value>>;

pub(super) enum Link {
    Node(Box<Node>),
    /// With the time that one shard may lag behind the others.
    Cluster(ClusterConnection, Duration),
}

pub(super) struct Node {
    host: Host,
    socket: Socket,
    sentinel: Option<Socket>,
    is_new: bool,
}

/// A cluster's nodes as last seen, each with whether it is a primary.
pub(super) type Nodes = Vec<(String, u16, bool)>;

pub(super) struct Servers {
    pub store: Valkey,
    /// `Some` once the server has said that it is in cluster mode.
    pub cluster: RefCell<Option<Nodes>>,
}

impl Servers {
    /// Connects to the first host that leads to a primary, or to any node of a cluster.
    pub async fn connect(&self) -> RedisResult<Link> {
        let nodes = self.cluster.borrow().clone().into_iter().flatten();
        let mut hosts = self.store.hosts.clone();
        hosts.extend(nodes.map(|(host, port, _)| Host::Tcp(host, port)));
        let has_choice = hosts.len() > 1;
        let attempts = (0..).zip(hosts).map(|(place, host)| {
            Box::pin(async move {
                if place > 0 {
                    sleep(HEAD_START * place.min(8)).await;
                }
                self.connect_through(host, has_choice).await
            })
        });
        select_ok(attempts).await.map(|(link, _)| link)
    }

    async fn connect_through(&self, mut host: Host, has_choice: bool) -> RedisResult<Link> {
        let mut sentinel = None;
        if let Some((name, login)) = &self.store.sentinel {
            let asked = join(self.primary(&host, name, login), self.dial(&host, login)).await;
            (host, sentinel) = (asked.0?, Some(asked.1?));
        }
        let mut socket = self.dial(&host, &self.store.login).await?;
        if has_choice && sentinel.is_none() {
            self.pipe(&mut socket, &[]).await?;
        }
        Ok(Link::Node(Box::new(Node { host, socket, sentinel, is_new: true })))
    }

    async fn dial(&self, host: &Host, login: &Login) -> RedisResult<Socket> {
        let server = self.store.server(host, &login.clone().set_skip_set_lib_name())?;
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let config = config.set_connection_timeout(Some(self.store.longest_connect));
        Client::open(server)?.get_multiplexed_async_connection_with_config(&config).await
    }

    /// Gives each command's reply, or why there is none. `time` is what the whole request has.
    pub async fn send(
        &self,
        to: &mut Link,
        all: &[Command],
        time: Duration,
    ) -> RedisResult<Replies> {
        let grace = LEAST_GRACE.max(time / 8);
        loop {
            let node = match to {
                Link::Cluster(cluster, grace) => return Ok(scatter(cluster, all, *grace).await),
                Link::Node(node) => node,
            };
            let mut socket = node.socket.clone();
            let (moved, answer) =
                join(self.has_moved(node, grace), self.pipe(&mut socket, all)).await;
            if moved == Some(true) {
                return Err(
                    (ServerErrorKind::ReadOnly.into(), "Sentinel has chosen another").into()
                );
            }
            let (replies, is_cluster) = answer?;
            // Asking first would cost every other kind of server a round trip.
            if !(std::mem::take(&mut node.is_new) && is_cluster) {
                return Ok(replies);
            }
            let Some(cluster) = self.join_cluster(node, grace).await? else { return Ok(replies) };
            *to = cluster;
        }
    }

    /// The replies of one server, and whether it is in cluster mode. A replica's are stale.
    async fn pipe(&self, socket: &mut Socket, all: &[Command]) -> RedisResult<(Replies, bool)> {
        let mut pipeline = redis::pipe();
        all.iter().for_each(|(_, command)| _ = pipeline.add_command(command.clone()));
        // Last, to vouch for all before it. Unlike ROLE and INFO it needs no permission.
        pipeline.cmd("HELLO").arg(2 + u8::from(self.store.login.protocol().supports_resp3()));
        let mut replies: Vec<Value> = pipeline.ignore_errors().query_async(socket).await?;
        let hello = replies.pop().unwrap_or_default();
        let is_cluster = field(&hello, "mode") == Some("cluster");
        if field(&hello, "role") == Some("replica") && !is_cluster {
            return Err((ServerErrorKind::ReadOnly.into(), "it is a replica").into());
        }
        Ok((replies.into_iter().map(Value::extract_error).collect(), is_cluster))
    }

    /// A client of the whole cluster, unless `node` is all of it.
    async fn join_cluster(&self, node: &mut Node, grace: Duration) -> RedisResult<Option<Link>> {
        let (asked, slots) = (Instant::now(), cmd("CLUSTER").arg("SLOTS").take());
        let ranges: Vec<Vec<Value>> = slots.query_async(&mut node.socket).await?;
        let grace = grace + 5 * asked.elapsed();
        let describe = |(place, owner): (usize, &Value)| {
            let [name, Value::Int(port), ..] = owner.as_sequence()? else { return None };
            // No name means the host that was asked.
            let name = match (text(name), &node.host) {
                (None | Some(""), Host::Tcp(asked, _)) => asked,
                (name, _) => name?,
            };
            Some((name.to_owned(), u16::try_from(*port).ok()?, place == 0))
        };
        let owners = ranges.iter().flat_map(|range| range.iter().skip(2).enumerate());
        let mut nodes: Nodes = owners.filter_map(describe).collect();
        nodes.sort_unstable();
        nodes.dedup();
        if self.cluster.borrow_mut().insert(nodes).len() < 2 {
            return Ok(None);
        }
        let mut client =
            ClusterClient::builder([self.store.server(&node.host, &self.store.login)?])
                .tcp_settings(self.store.tcp.clone())
                .connection_timeout(grace.min(self.store.longest_connect))
                .retries(3)
                .min_retry_wait(5)
                .max_retry_wait(20);
        if let Some(tls) = &self.store.tls {
            client = client.tls(tls.mode).certs(tls.certificates()?);
            client = client.danger_accept_invalid_hostnames(!tls.checks_hostname);
        }
        Ok(Some(Link::Cluster(client.build()?.get_async_connection().await?, grace)))
    }

    /// The primary called `name`, according to one sentinel.
    async fn primary(&self, sentinel: &Host, name: &str, login: &Login) -> RedisResult<Host> {
        let sentinel = self.store.server(sentinel, login)?.addr().clone();
        let mut client = Builder::new([sentinel], name, SentinelServerType::Master)?;
        let logins = [
            (login.username(), Builder::set_client_to_sentinel_username as fn(_, _) -> _),
            (login.password(), Builder::set_client_to_sentinel_password),
            (self.store.login.username(), Builder::set_client_to_redis_username),
            (self.store.login.password(), Builder::set_client_to_redis_password),
        ];
        for (value, set) in logins {
            client = value.map(str::to_owned).into_iter().fold(client, set);
        }
        if let Some(tls) = &self.store.tls {
            client = client.set_client_to_redis_tls_mode(tls.mode);
            client = client.set_client_to_redis_certificates(tls.certificates()?);
        }
        Ok(client.build()?.async_get_client().await?.get_connection_info().addr().clone())
    }

    /// Whether the sentinel has chosen another primary: the old one learns of it seconds later.
    /// A sentinel that gives no answer is not asked again, since the primary may be well.
    async fn has_moved(&self, node: &mut Node, grace: Duration) -> Option<bool> {
        let ask = cmd("SENTINEL").arg("MASTER").arg(&self.store.sentinel.as_ref()?.0).take();
        let mut sentinel = node.sentinel.take()?;
        let named = timeout(grace, ask.query_async(&mut sentinel)).await.ok()?.ok()?;
        node.sentinel = Some(sentinel);
        Some(
            format!("{}:{}", field(&named, "ip")?, field(&named, "port")?) != node.host.to_string(),
        )
    }
}

/// Once any shard has answered, a silent one holds the others up for only `grace`.
async fn scatter(cluster: &ClusterConnection, commands: &[Command], grace: Duration) -> Replies {
    let mut pending: FuturesUnordered<_> = (commands.iter().cloned().enumerate())
        .map(|(index, (node, command))| async move {
            (index, cluster.clone().route_command(command, RoutingInfo::SingleNode(node)).await)
        })
        .collect();
    let (mut replies, mut wait) = (vec![Err(super::late()); commands.len()], Duration::MAX);
    while let Ok(Some((index, reply))) = timeout(wait, pending.next()).await {
        wait = if reply.is_ok() { grace } else { wait };
        replies[index] = reply.and_then(Value::extract_error);
    }
    replies
}

fn field<'a>(map: &'a Value, key: &str) -> Option<&'a str> {
    text(map.as_map_iter()?.find(|(found, _)| text(found) == Some(key))?.1)
}

fn text(value: &Value) -> Option<&str> {
    if let Value::BulkString(bytes) = value { str::from_utf8(bytes).ok() } else { None }
}
