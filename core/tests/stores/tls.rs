//! A private authority and a client's certificate, named in a Valkey URL.

use crate::support::server::*;
use crate::support::*;

#[test]
fn the_url_names_the_authority_and_the_clients_certificate() {
    let server = Server::start(&only_tls());
    let url = |query: &str| format!("rediss://{}?{query}", server.host());
    assert_works(&url(&tls_query()));
    assert_works(&url(&format!("{}&ssl_cert_reqs=required&ssl_check_hostname=true", tls_query())));

    let stranger = tls_query().replace("ca.crt", "client.crt");
    assert!(failure(&url(&stranger)).to_string().contains("certificate"));
    failure(&url(&format!("ssl_ca_certs={}", certificate("ca.crt"))));
    assert_works(&url(&format!("{stranger}&ssl_cert_reqs=none")));
    assert_works(&url(&format!("{stranger}&ssl_cert_reqs=CERT_NONE")));
}

#[test]
fn the_hosts_name_is_checked_unless_the_url_says_not() {
    // That certificate names no host.
    let server = Server::start(&only_tls().replace("server.", "client."));
    let url = format!("valkeys://{}?{}", server.host(), tls_query());
    assert!(failure(&url).to_string().contains("not valid for name"));
    let url = format!("{url}&ssl_check_hostname=False");
    assert_works(&url);
    assert!(failure(&url.replace("ca.crt", "server.crt")).to_string().contains("certificate"));
}

#[test]
fn one_file_may_hold_certificate_and_key_and_is_read_again_after_rotation() {
    let (server, file) = (Server::start(&only_tls()), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "").unwrap();
    let (authority, path) = (certificate("ca.crt"), file.path().display());
    let mut store = connect(&format!(
        "rediss://{}?ssl_ca_certs={authority}&ssl_certfile={path}",
        server.host()
    ));
    assert!(read(&mut *store, NAME).unwrap_err().to_string().contains("private key"));
    let parts =
        ["client.crt", "client.key"].map(|it| std::fs::read_to_string(certificate(it)).unwrap());
    std::fs::write(&file, parts.concat().replace('\n', "\r\n")).unwrap();
    assert_eq!(read(&mut *store, NAME), Ok(None));
}
