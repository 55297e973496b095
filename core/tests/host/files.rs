//! Names, the file format, and files that are not as they should be.

use tempfile::tempdir;
use tripword::{MAX_NAME_BYTES, State, host};

use crate::*;

/// Copies the stored sample, which is from another boot.
#[cfg(target_endian = "little")]
fn sample() -> tempfile::TempDir {
    let store = tempdir().unwrap();
    for file in tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/host/sample")) {
        fs::write(store.path().join(file.file_name().unwrap()), fs::read(&file).unwrap()).unwrap();
    }
    store
}

#[test]
#[cfg(target_endian = "little")]
fn the_stored_sample_of_version_1_opens() {
    let store = sample();
    let expected = [
        ("billing", State::ForcedOpen, 0, 0),
        ("search", State::HalfOpen, 0, 3),
        ("supplier", State::Closed, 2, 0),
    ];
    let listed: Vec<_> = host::list(&store).unwrap().into_iter().map(Result::unwrap).collect();
    let summary =
        listed.iter().map(|s| (&*s.name, s.state, s.consecutive_failures, s.failed_rounds));
    assert_eq!(summary.collect::<Vec<_>>(), expected);
    for (name, state, ..) in expected {
        assert_eq!(join(store.path(), name).state(), state);
    }
}

#[test]
#[cfg(target_endian = "little")]
fn a_new_file_is_written_as_the_sample_is() {
    let (sample, store) = (sample(), tempdir().unwrap());
    fail(&join(store.path(), "supplier"), 2);
    let [stored, written] = [sample.path(), store.path()].map(|store| {
        poke(store, "supplier", STAMP_AT, 0);
        fs::read(file_of(store, "supplier")).unwrap()
    });
    assert_eq!(written, stored);
}

#[test]
fn a_reboot_ends_cool_downs_and_leases_and_keeps_forced_states() {
    let store = tempdir().unwrap();
    let store = store.path();
    let day = Duration::from_secs(24 * 3600);
    let slow = |name| {
        let policy = policy().cool_down(day).probe_lease(day).build().unwrap();
        Breaker::builder(name).policy(policy).host(store).build().unwrap()
    };
    let reboot = |name| poke(store, name, STAMP_AT, 1);

    fail(&slow("supplier"), 3);
    assert_eq!(refusal(&slow("supplier")), Reason::Open);
    reboot("supplier");
    assert_eq!(host::status(store, "supplier").unwrap().unwrap().state, State::HalfOpen);
    std::mem::forget(slow("supplier").try_acquire().unwrap());
    assert_eq!(refusal(&slow("supplier")), Reason::Probing, "a boot is noticed only once");
    reboot("supplier");
    slow("supplier").try_acquire().unwrap().success();
    assert_eq!(slow("supplier").state(), State::Closed);

    host::force_open(store, "supplier").unwrap();
    reboot("supplier");
    assert_eq!(slow("supplier").state(), State::ForcedOpen);
    host::force_closed(store, "supplier").unwrap();
    reboot("supplier");
    assert_eq!(slow("supplier").state(), State::ForcedClosed);
}

fn whole_file(store: &Path, name: &str) -> Vec<u8> {
    drop(join(store, name));
    fs::read(file_of(store, name)).unwrap()
}

#[test]
fn a_bad_file_is_named_in_the_error_and_left_alone() {
    let store = tempdir().unwrap();
    let (store, path) = (store.path(), file_of(store.path(), "supplier"));
    let whole = whole_file(store, "supplier");
    let mut cases = vec![
        (vec![], "empty"),
        (b"#!/bin/sh\n".repeat(4), "not a tripword file"),
        (vec![0; whole.len()], "not a tripword file"),
        ([b"TRIPWORD", &2u32.to_le_bytes()[..]].concat(), "version 2"),
        ([&whole[..8], &[9], &whole[9..]].concat(), "version 9"),
        ([&whole[..], &[0; 100_000]].concat(), "too long"),
        (whole_file(store, "Supplier"), "another name"),
    ];
    cases.extend((1..whole.len()).map(|length| (whole[..length].to_vec(), "too short")));
    for (bytes, cause) in cases {
        fs::write(&path, &bytes).unwrap();
        let listed = host::list(store).unwrap();
        assert_eq!(listed[0].as_ref().unwrap().name, "Supplier", "the others are still listed");
        for error in [
            try_join(store, "supplier").unwrap_err(),
            host::reset(store, "supplier").unwrap_err().to_string(),
            listed[1].as_ref().unwrap_err().to_string(),
        ] {
            assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
        }
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
}

#[test]
fn a_pipe_or_a_directory_in_a_files_place_is_an_error_and_no_hang() {
    let store = tempdir().unwrap();
    let store = store.path();
    fs::create_dir(file_of(store, "directory")).unwrap();
    let pipe = std::ffi::CString::new(file_of(store, "pipe").to_str().unwrap()).unwrap();
    // SAFETY: the path ends in NUL.
    assert_eq!(unsafe { libc::mkfifo(pipe.as_ptr(), 0o600) }, 0);
    for name in ["directory", "pipe"] {
        let error = try_join(store, name).unwrap_err();
        assert!(error.contains(file_of(store, name).to_str().unwrap()), "{error}");
        assert_eq!(host::status(store, name).unwrap_err().path(), file_of(store, name));
    }
    let error = try_join(&file_of(store, "pipe"), "supplier").unwrap_err();
    assert!(error.contains("Not a directory"), "{error}");
}

#[test]
fn awkward_names_are_distinct_and_stay_inside_the_store() {
    let parent = tempdir().unwrap();
    let store = parent.path().join("store");
    let long = |last| "x".repeat(MAX_NAME_BYTES - 1) + last;
    let (long_a, long_b) = (long("a"), long("b"));
    let mut names = [
        "../x", "x", "X", "x/y", ".", "..", ".holders", "x\0", "x\n", " ", "\u{e9}", "e\u{301}",
        &long_a, &long_b,
    ];
    for name in names {
        fail(&join(&store, name), 1);
    }
    names.sort_unstable();
    let listed: Vec<_> = host::list(&store).unwrap().into_iter().map(Result::unwrap).collect();
    assert_eq!(listed.iter().map(|status| &*status.name).collect::<Vec<_>>(), names);
    assert!(listed.iter().all(|status| status.consecutive_failures == 1));
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
    assert!(try_join(&store, &long("ab")).unwrap_err().contains("1024"));
}

#[test]
fn a_reset_clears_its_circuits_lesson_and_a_damaged_table_stops_nothing() {
    let store = tempdir().unwrap();
    let (store, table) = (store.path(), store.path().join(".holders/lessons1"));
    drop(join(store, "supplier"));
    let mut bytes = vec![0xff; fs::read(&table).unwrap().len()];
    fs::write(&table, &bytes).unwrap();
    host::reset(store, "supplier").unwrap().unwrap();
    let key = Sha256::digest("supplier");
    let entry = usize::from(u16::from_be_bytes([key[14], key[15]])) % 4096;
    let mark = u64::from(u32::from_be_bytes([key[0], key[1], key[2], key[3]])) << 32;
    bytes[entry * 16..][..16].copy_from_slice([0, mark].map(u64::to_ne_bytes).as_flattened());
    assert!(fs::read(&table).unwrap() == bytes);

    fs::write(&table, "short").unwrap();
    fail(&join(store, "supplier"), 3);
    assert_eq!(host::reset(store, "supplier").unwrap().unwrap().state, State::Closed);
    assert_eq!(fs::read(&table).unwrap(), b"short");
}
