//! Full file systems and containers, each in a mount namespace of the test's own.

use std::ffi::{CStr, CString};
use std::io;
use std::os::unix::ffi::OsStrExt;

use tripword::{Limits, State, host};

use crate::process::{Child, alone};
use crate::*;

/// Gives this process mounts of its own. It must have one thread, as a new child has.
fn leave_the_machines_mounts() {
    // SAFETY: no pointers.
    let (user, group) = unsafe { (libc::geteuid(), libc::getegid()) };
    // SAFETY: no pointers.
    let unshare = |flags| unsafe { libc::unshare(libc::CLONE_NEWNS | flags) } == 0;
    if !unshare(0) {
        assert!(unshare(libc::CLONE_NEWUSER), "no user namespace: {}", io::Error::last_os_error());
        fs::write("/proc/self/setgroups", "deny").unwrap();
        fs::write("/proc/self/uid_map", format!("0 {user} 1")).unwrap();
        fs::write("/proc/self/gid_map", format!("0 {group} 1")).unwrap();
    }
    mount(Path::new("none"), Path::new("/"), libc::MS_REC | libc::MS_PRIVATE, c"");
}

fn mount(source: &Path, target: &Path, flags: libc::c_ulong, options: &CStr) {
    let [source, target] =
        [source, target].map(|path| CString::new(path.as_os_str().as_bytes()).unwrap());
    let (kind, options) = (c"tmpfs".as_ptr(), options.as_ptr().cast());
    // SAFETY: each string ends in NUL.
    let result = unsafe { libc::mount(source.as_ptr(), target.as_ptr(), kind, flags, options) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

/// Runs `test` on a file system that is short of blocks, and on one that is short of inodes.
fn on_small_file_systems(test: impl Fn(&Path)) {
    alone(|store| {
        for options in [c"nr_blocks=40", c"nr_inodes=40"] {
            Child::run(|| {
                leave_the_machines_mounts();
                mount(Path::new("tmpfs"), store, 0, options);
                test(store);
            });
        }
    });
}

/// Makes circuits and then other files until nothing more fits.
fn fill(store: &Path, prefix: &str) -> Vec<Breaker> {
    let held: Vec<_> = (0..).map_while(|n| try_join(store, &format!("{prefix}{n}")).ok()).collect();
    assert!((0..40).any(|n| fs::write(store.join(format!("{prefix}{n}")), "log").is_err()));
    held
}

#[test]
fn a_full_file_system_gives_up_its_least_useful_circuits() {
    on_small_file_systems(|store| {
        let held = join(store, "held");
        fail(&join(store, "open"), 3);
        let streak = join(store, "streak");
        fail(&streak, 2);
        drop((fill(store, "idle"), streak));
        churn(store, "new", 0..200);
        assert_eq!(join(store, "streak").snapshot().consecutive_failures, 2);

        (0..200).for_each(|n| fail(&join(store, &n.to_string()), 1));
        assert_eq!(refusal(&join(store, "open")), Reason::Open);
        host::force_open(store, "held").unwrap().expect("it was swept");
        assert_eq!(refusal(&held), Reason::ForcedOpen);
    });
}

#[test]
fn a_file_system_that_is_full_of_held_circuits_is_an_error_until_some_are_dropped() {
    on_small_file_systems(|store| {
        let mut held = fill(store, "held");
        let error = try_join(store, "new").unwrap_err();
        assert!(error.contains("No space left"), "{error}");
        held.truncate(held.len() - 3);
        join(store, "new");
    });
}

#[test]
fn a_full_file_system_gives_up_unused_files_for_limits_and_those_of_limits() {
    on_small_file_systems(|store| {
        let limits = |name: &str| Limits::builder().name(name).host(store).build().unwrap();
        let _held = limits("held");
        drop(fill(store, "idle"));
        (0..200).for_each(|n| drop(limits(&n.to_string())));
        let _circuits = [0, 1, 2, 3].map(|n| join(store, &format!("new{n}")));
        assert!(file_of(store, "held").with_extension("limits").exists());
    });
}

#[test]
fn an_operator_can_force_a_circuit_on_a_full_file_system() {
    on_small_file_systems(|store| {
        let _kept = fill(store, "idle").pop();
        Child::run(|| drop(host::force_open(store, "idle0").unwrap().expect("it was swept")));
        assert_eq!(refusal(&join(store, "idle0")), Reason::ForcedOpen);
    });
}

/// Runs `program` with a boot id of its own, as LXC and systemd-nspawn give a container.
fn in_container(id: &str, program: impl FnOnce()) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, id).unwrap();
    Child::run(|| {
        leave_the_machines_mounts();
        mount(file.path(), Path::new("/proc/sys/kernel/random/boot_id"), libc::MS_BIND, c"");
        program();
    });
}

#[test]
fn containers_with_boot_ids_of_their_own_keep_a_cool_down_until_the_machine_reboots() {
    // Only children touch the store, since a process reads its boot id once.
    alone(|store| {
        let trip = |name| {
            let policy = policy().cool_down(Duration::from_secs(3600)).build().unwrap();
            fail(&Breaker::builder(name).policy(policy).host(store).build().unwrap(), 3);
        };
        let still_open = |name| {
            assert_eq!(host::status(store, name).unwrap().unwrap().state, State::Open);
            assert_eq!(refusal(&join(store, name)), Reason::Open);
        };
        in_container("a", || trip("a's"));
        Child::run(|| trip("machine's"));
        for name in ["a's", "machine's"] {
            in_container("b", || still_open(name));
            Child::run(|| still_open(name));

            let file = fs::File::options().write(true).open(file_of(store, name)).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
            in_container("c", || std::mem::forget(join(store, name).try_acquire().unwrap()));
            in_container("d", || assert_eq!(refusal(&join(store, name)), Reason::Probing));
        }
    });
}
