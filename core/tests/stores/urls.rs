//! Store URLs: what is refused, and that no message shows a password.

use tripword::Breaker;
use tripword::fleet::{self, StoreErrorKind};

fn refusal(url: &str) -> String {
    let error = fleet::open(url).err().unwrap_or_else(|| panic!("{url} was accepted"));
    assert_eq!(error.kind(), StoreErrorKind::Invalid);
    error.to_string()
}

#[test]
fn a_bad_url_fails_the_build_and_says_what_is_expected() {
    let error =
        Breaker::builder("a").fleet("postgres://u:hunter2@127.0.0.1/db").build().unwrap_err();
    let shown = format!("{error} {error:?}");
    assert!(shown.contains("expected valkey://") && !shown.contains("hunter2"), "{shown}");
}

#[cfg(feature = "valkey")]
#[test]
fn valkey_urls_are_checked() {
    for url in [
        "valkey://127.0.0.1",
        "redis://:p%40ss@[::1]:7/3?prefix=a",
        "valkeys://u:p@127.0.0.1/",
        "redis+cluster://127.0.0.1:1,[::1]:2",
        "rediss+sentinel://:p@127.0.0.1:1,127.0.0.1:2/main/3?ssl_cert_reqs=none",
        "unix:///absent/valkey@1.sock?db=1",
    ] {
        assert_eq!(fleet::open(url).err(), None, "{url}");
    }
    for (url, words) in [
        ("redis://127.0.0.1/zero", "database"),
        ("redis://127.0.0.1?db=-1", "database"),
        ("redis://127.0.0.1:99999", "port"),
        ("redis://127.0.0.1,", "host"),
        ("redis://127.0.0.1?db=1&prefx=a", "parameter 2 is not one of db, "),
        ("rediss://127.0.0.1?ssl_validate_ocsp=true", "parameter 1 is not one of"),
        ("redis://127.0.0.1?prefix=a&prefix=b", "once"),
        ("redis://127.0.0.1?protocol=4", "2 or 3"),
        ("redis://127.0.0.1?socket_timeout=nan", "seconds"),
        ("redis://:12/34@127.0.0.1", "%2F"),
        ("rediss://127.0.0.1#insecure", "%23"),
        ("redis://127.0.0.1?ssl_cert_reqs=required", "need rediss://"),
        ("rediss://127.0.0.1?ssl_cert_reqs=maybe", "required, optional or none"),
        ("rediss://127.0.0.1?ssl_ca_certs=/absent", "ssl_ca_certs cannot be read"),
        ("rediss://127.0.0.1?ssl_keyfile=/absent", "needs ssl_certfile"),
        ("rediss+unix:///absent", "without TLS"),
        ("unix://relative/path", "unix:///PATH"),
        ("redis+sentinel://127.0.0.1:1", "/NAME"),
        ("rediss+sentinel://127.0.0.1:1/main?ssl_check_hostname=no", "Sentinel"),
        ("redis://127.0.0.1?sentinel_password=p", "redis+sentinel://"),
    ] {
        assert!(refusal(url).contains(words), "{url}: {}", refusal(url));
    }
}

#[cfg(feature = "dynamodb")]
#[test]
fn dynamodb_urls_are_checked() {
    assert!(fleet::open("dynamodb://My_Table.1-a?region=eu-west-1&prefix=a").is_ok());
    assert!(refusal("dynamodb://ab").contains("3 to 255"));
    assert!(refusal("dynamodb://eu-west-1/table").contains("dynamodb://TABLE"));
    assert!(refusal("dynamodb://key:secret@table").contains("AWS configuration"));
    assert!(refusal("dynamodb://table?endpoint=127.0.0.1:8000").contains("http://"));
    assert!(refusal("dynamodb://table?regoin=a").contains("region, endpoint, prefix"));
}
