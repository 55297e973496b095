//! DynamoDB behind `HTTPS_PROXY`.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use crate::support::*;

/// A proxy that tunnels to loopback alone. Gives its address, and the head of each request.
fn proxy() -> (String, Receiver<String>) {
    let (listener, (sender, heads)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let target = head.first().and_then(|line| line.strip_prefix("CONNECT 127.0.0.1:"));
            let Some((port, _)) = target.and_then(|it| it.split_once(' ')) else { continue };
            let server = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
            let _ = (sender.send(head.join("\n")), client.write_all(b"HTTP/1.1 200 OK\r\n\r\n"));
            for ends in [[&client, &server], [&server, &client]] {
                let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                thread::spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    (address, heads)
}

fn use_store(environment: &[(&str, &str)]) {
    let (url, authority) = (shared("TRIPWORD_TEST_DYNAMODB_TLS"), variable("TRIPWORD_TEST_CA"));
    let unset = ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"].map(|name| (name, ""));
    let store = [("STORE", &*url), ("SSL_CERT_FILE", &authority)];
    in_child("support::child", &[&unset[..], &store, environment].concat());
}

#[test]
fn requests_go_through_the_proxy_with_its_password() {
    let (address, heads) = proxy();
    use_store(&[("HTTPS_PROXY", &format!("http://user:hunter2@{address}"))]);
    assert!(heads.try_recv().unwrap().contains("Basic dXNlcjpodW50ZXIy"));

    let (address, heads) = proxy();
    use_store(&[("https_proxy", &address), ("NO_PROXY", ".internal")]);
    assert!(heads.try_recv().is_ok());
}

#[test]
fn a_host_in_no_proxy_is_reached_directly() {
    let (address, heads) = proxy();
    for name in ["NO_PROXY", "no_proxy"] {
        use_store(&[
            ("HTTPS_PROXY", &format!("http://{address}")),
            (name, ".internal, 127.0.0.0/8"),
        ]);
    }
    assert!(heads.try_recv().is_err());
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_without_its_password() {
    use_store(&[("HTTPS_PROXY", "socks5://user:hunter2@127.0.0.1:1"), ("SAYS", "HTTPS_PROXY")]);
}
