//! The fuzz targets for what tripword parses. The one for C calls is `ffi/tests/c/fuzz.c`.

mod deferrals;
mod host_files;
mod urls;
mod values;

/// Panics if a promise is broken, and says whether the input was accepted.
pub type Target = fn(&[u8]) -> bool;

/// Each with the name of its folder in `corpus`.
pub const TARGETS: [(&str, Target); 5] = [
    ("values", values::check),
    ("urls", urls::check),
    ("host_files", host_files::check),
    ("records", records),
    ("deferrals", deferrals::check),
];

const SECRET: &str = "hunter2";

/// Whether the fuzzer has learned the secret from a comparison, and so may put it anywhere.
fn spells_secret(input: &[u8]) -> bool {
    String::from_utf8_lossy(input).contains(SECRET)
}

/// An error is one short line, whatever was typed.
#[track_caller]
fn check_message(message: &str) {
    assert!(message.len() < 1500 && !message.contains(char::is_control), "{message:?}");
}

/// Four bytes choose what the replica does, and the rest is what it finds in the store.
fn records(input: &[u8]) -> bool {
    let Some((choices, body)) = input.split_first_chunk() else { return false };
    let verdicts = [
        tripword::fuzzing::use_circuit_record(body, *choices),
        tripword::fuzzing::use_limits_record(body, *choices),
    ];
    for message in verdicts.iter().filter_map(|it| Some(it.as_ref().err()?.to_string())) {
        check_message(&message);
        // The key may hold somebody else's data.
        assert!(!message.contains(SECRET), "{message}");
    }
    verdicts.iter().any(Result::is_ok)
}
