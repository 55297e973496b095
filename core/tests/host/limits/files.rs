//! The limits file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Mutex;

use tripword::metrics::Scrape;

use super::*;

fn file_of_db(store: &Path) -> PathBuf {
    crate::file_of(store, "db").with_extension("limits")
}

/// Version 1 as the manual gives it, left by a process of another boot that held every slot.
fn abandoned() -> Vec<u8> {
    let mut bytes = b"TRIPSLOT\x01\0\0\0\x02\0\0\0db".to_vec();
    bytes.resize(12_288 + 2048, 0);
    for (at, number) in [(2048, 2), (3072, 1), (3080, u64::MAX / 2), (4096, 77), (12_288 + 128, 2)]
    {
        bytes[at..at + 8].copy_from_slice(&u64::to_ne_bytes(number));
    }
    bytes
}

#[test]
fn a_file_that_a_reboot_or_a_power_failure_left_has_every_slot_free() {
    for bytes in [abandoned(), abandoned()[..12_288].to_vec(), vec![0; 12_288]] {
        let store = tempfile::tempdir().unwrap();
        fs::write(file_of_db(store.path()), bytes).unwrap();
        let listed = || host::list_limits(&store).unwrap().into_iter().map(Result::unwrap);
        assert!(listed().all(|status| status.holders.is_empty()));
        let limits = slots(store.path(), 2);
        let held: Vec<_> = (0..3).filter_map(|_| take(&limits, Request, PLAIN).ok()).collect();
        assert_eq!((held.len(), listed().next().unwrap().name.as_str()), (2, "db"));
    }
}

#[test]
fn a_file_that_is_not_ours_is_refused_and_left_as_it_is() {
    let with = |at: usize, byte| {
        let mut bytes = abandoned();
        bytes[at] = byte;
        bytes
    };
    for (bytes, why) in [
        (Vec::new(), "too short"),
        (abandoned()[..5000].to_vec(), "too short"),
        (with(0, b'X'), "not a tripword"),
        (with(8, 2), "version 2"),
        (with(15, 255), "another name"),
        (with(16, b'x'), "another name"),
    ] {
        let store = tempfile::tempdir().unwrap();
        fs::write(file_of_db(store.path()), &bytes).unwrap();
        let error = Limits::builder().name("db").host(&store).build().unwrap_err().to_string();
        assert!(error.contains(why) && error.contains(".limits"), "{error}");
        assert!(host::list_limits(&store).unwrap()[0].is_err());
        assert_eq!(fs::read(file_of_db(store.path())).unwrap(), bytes);
    }
}

#[test]
fn circuits_and_limits_of_one_name_do_not_mind_each_other() {
    let store = tempfile::tempdir().unwrap();
    drop(slots(store.path(), 1));
    let _breaker = crate::join(store.path(), "db");
    assert!(file_of_db(store.path()).exists(), "the first circuit brings a sweep");
    assert_eq!(host::list(&store).unwrap().len(), 1);
    assert_eq!(host::list_limits(&store).unwrap().len(), 1);
}

#[test]
fn past_the_last_row_joining_is_an_error_and_a_forked_child_gets_no_slot() {
    alone(|store| {
        let mut all: Vec<_> = (0..1024).map(|_| slots(store, 1)).collect();
        let error = Limits::builder().name("db").host(store).build().unwrap_err();
        assert!(error.to_string().contains("1024 processes"), "{error}");
        let child = Child::fork(|line| {
            assert!(all[0].acquire(Request, PLAIN).is_err());
            line.meet();
            line.meet();
            assert!(all[0].acquire(Request, PLAIN).is_ok());
        });
        child.line.meet();
        all.pop();
        child.line.meet();
        child.finish();
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_that_copies_the_file_keeps_its_slots() {
    alone(|store| {
        let limits = slots(store, 1);
        let _slot = take(&limits, Request, PLAIN).unwrap();
        fs::read(file_of_db(store)).unwrap();
        Child::run(|| assert_eq!(take(&limits, Request, PLAIN).err(), Some(Request)));
    });
}

#[test]
fn a_child_that_can_no_longer_open_the_file_takes_and_keeps_slots() {
    alone(|store| {
        let limits = slots(store, 1);
        fs::set_permissions(file_of_db(store), PermissionsExt::from_mode(0o000)).unwrap();
        let child = Child::fork(|line| {
            // SAFETY: no pointers. It fails unless this is root, whom the mode does not stop.
            unsafe { libc::setuid(65_534) };
            let _slot = take(&limits, Request, PLAIN).unwrap();
            line.meet();
            line.meet();
        });
        child.line.meet();
        Child::run(|| assert_eq!(take(&limits, Request, PLAIN).err(), Some(Request)));
        child.kill();
        eventually(|| take(&limits, Request, PLAIN).is_ok());
    });
}

fn named(store: &Path, name: &str, slots: u32) -> Limits {
    Limits::builder().name(name).max_requests(slots).host(store).build().unwrap()
}

#[test]
fn changing_names_leave_a_bounded_store_and_split_no_limits_that_are_in_use() {
    alone(|store| {
        let newer = crate::file_of(store, "newer").with_extension("limits");
        fs::write(&newer, [b"TRIPSLOT\x02", &abandoned()[9..]].concat()).unwrap();
        let own = named(store, "own", 0);
        take(&own, Request, PLAIN).unwrap_err();
        // Only the child has them, and it has never joined them itself.
        let mut child = holder(&slots(store, 1));
        child.stop();

        for number in 0..4_000 {
            take(&named(store, &number.to_string(), 0), Request, PLAIN).unwrap_err();
        }

        let files = crate::tree(store).len();
        assert!(files < 1_300 && newer.exists(), "{files} files");
        let pages = fs::metadata(store.join(".tallies1")).unwrap().len() / 4096;
        assert!(pages <= 50, "{pages} pages of totals");
        assert_eq!(take(&slots(store, 1), Request, PLAIN).err(), Some(Request));
        let overflows = |name| {
            let scrape = Scrape::new().limits(&named(store, name, 0));
            crate::totals::sum(&scrape, "tripword_limit_overflows_total", &[])
        };
        assert_eq!(["own", "0", "3999"].map(overflows), [1, 0, 1]);
    });
}

/// Uses the registry, as a user's logger may.
struct Curious(Registry, Mutex<Vec<String>>);

impl log::Log for Curious {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.limits("db");
        self.1.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn what_limits_log_as_a_reload_opens_them_is_logged_under_no_lock() {
    alone(|store| {
        fs::create_dir(store.join(".tallies1")).unwrap();
        let config = store.join("tripword.toml");
        fs::write(&config, "").unwrap();
        let hosts = Registry::from_file(&config).unwrap();
        let logger = Box::leak(Box::new(Curious(hosts.clone(), Mutex::default())));
        log::set_logger(logger).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        fs::write(&config, "limits.db = { scope = 'host', store = '.' }").unwrap();
        hosts.reload().unwrap();
        assert!(logger.1.lock().unwrap().concat().contains("totals lack some calls"));
        assert_eq!(hosts.limits("db").unwrap().scope(), Scope::Host);
    });
}
