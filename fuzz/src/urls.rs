//! Store URLs. `fleet::open` only checks one: it resolves no name and makes no connection.
//!
//! In the input, `^` stands for a password. `<`, `>` and `|` stand for the parameters that name a
//! file, since those are read, and the fuzzer must choose no path.

use tripword::fleet::{self, StoreErrorKind};

use crate::SECRET;

const FILES: [(char, &str, &str); 3] = [
    ('<', "ssl_ca_certs", "Cargo.toml"),
    ('>', "ssl_certfile", "Cargo.toml"),
    ('|', "ssl_keyfile", "absent"),
];

pub fn check(input: &[u8]) -> bool {
    let mut url = String::from_utf8_lossy(input).into_owned();
    // As the parser sees it.
    let bare = url.replace(['\t', '\r', '\n'], "");
    let decoded = percent_encoding::percent_decode_str(&bare).decode_utf8_lossy();
    if FILES.iter().any(|(_, key, _)| decoded.contains(key)) {
        return false;
    }
    let folder = env!("CARGO_MANIFEST_DIR").as_bytes();
    let folder = percent_encoding::percent_encode(folder, percent_encoding::NON_ALPHANUMERIC);
    url = url.replace('^', SECRET);
    for (mark, key, file) in FILES {
        url = url.replace(mark, &format!("{key}={folder}/{file}&"));
    }

    let refusal = match url.starts_with("dynamodb://") {
        true => tripword::fuzzing::check_table_url(&url).err(),
        false => fleet::open(&url).err(),
    };
    let padded = fleet::open(&format!(" {url}\r\n")).err();
    assert_eq!(padded, fleet::open(&url).err(), "space around it is ignored");
    let Some(error) = refusal else { return true };
    let message = error.to_string();
    crate::check_message(&message);
    assert!(error.kind() == StoreErrorKind::Invalid && message.starts_with("bad store URL: "));
    assert!(!format!("{error:?}").contains(SECRET), "{error:?}");
    false
}
