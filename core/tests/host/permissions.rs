//! Who can reach a store's files.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

use tripword::host;

use crate::process::{Child, alone};
use crate::*;

fn set_umask(mask: libc::mode_t) {
    // SAFETY: no pointers.
    unsafe { libc::umask(mask) };
}

fn directory(path: PathBuf, mode: u32) -> PathBuf {
    fs::create_dir(&path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
    path
}

fn assert_modes(store: &Path, of_files: u32, of_directories: u32) {
    let found = tree(store);
    assert!(found.len() >= 3);
    for path in found {
        let metadata = path.metadata().unwrap();
        let wanted = if metadata.is_dir() { of_directories } else { of_files };
        assert_eq!(format!("{:o}", metadata.mode() & 0o777), format!("{wanted:o}"), "{path:?}");
    }
}

#[test]
fn files_are_private_unless_the_directory_grants_its_group_under_any_umask() {
    alone(|parent| {
        for mask in [0, 0o022, 0o077, 0o777] {
            set_umask(mask);
            let private = [0o700, 0o755, 0o1777].map(|mode| (mode, 0o600, 0o700));
            let shared = [0o770, 0o2775].map(|mode| (mode, 0o660, 0o770));
            for (mode, files, directories) in private.into_iter().chain(shared) {
                let store = directory(parent.join(format!("{mask}-{mode}")), mode);
                let _breaker = join(&store, "supplier");
                assert_modes(&store, files, directories);
            }
            let made = directory(parent.join(mask.to_string()), 0o777);
            let _breaker = join(&made.join("new/store"), "supplier");
            assert_modes(&made, 0o600, 0o700);
        }
    });
}

/// Only root can be several users. Anyone else takes all the parts, and checks less.
fn as_user(user: u32, group: u32, program: impl FnOnce()) {
    Child::run(|| {
        // SAFETY: `group` is valid for the call, and the process has one thread.
        unsafe {
            if libc::geteuid() == 0 {
                assert_eq!(libc::setgroups(1, &group), 0);
                assert_eq!((libc::setgid(user), libc::setuid(user)), (0, 0));
            }
        }
        program();
    });
}

#[test]
fn users_of_the_directorys_group_share_circuits_and_sweep_each_others() {
    alone(|parent| {
        fs::set_permissions(parent, fs::Permissions::from_mode(0o755)).unwrap();
        let store = &directory(parent.join("store"), 0o770);
        let _ = chown(store, None, Some(60_000));
        set_umask(0o777);
        as_user(60_001, 60_000, || {
            fail(&join(store, "supplier"), 3);
            churn(store, "a", 0..1_000);
        });
        as_user(60_002, 60_000, || {
            assert_ne!(join(store, "supplier").state(), tripword::State::Closed);
            churn(store, "b", 0..1_000);
        });
        assert!(tree(store).len() < 1_300);
    });
}

#[test]
fn what_root_makes_belongs_to_the_directorys_owner() {
    alone(|parent| {
        fs::set_permissions(parent, fs::Permissions::from_mode(0o755)).unwrap();
        let store = &directory(parent.join("store"), 0o700);
        let _ = chown(store, Some(60_001), None);
        let master = join(store, "supplier");
        as_user(60_001, 60_001, || fail(&join(store, "supplier"), 2));
        assert_eq!(master.snapshot().consecutive_failures, 2);
    });
}

#[test]
fn a_symbolic_link_in_the_store_is_not_followed() {
    let (store, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (store, elsewhere) = (store.path(), elsewhere.path());
    drop(join(elsewhere, "real"));
    let before = tree(elsewhere);
    for name in ["real", "dangling"] {
        symlink(file_of(elsewhere, name), file_of(store, name)).unwrap();
        let error = try_join(store, name).unwrap_err();
        assert!(error.contains("symbolic link"), "{error}");
        assert_eq!(host::force_open(store, name).unwrap_err().path(), file_of(store, name));
    }
    fs::remove_dir_all(store.join(".holders")).unwrap();
    symlink(elsewhere, store.join(".holders")).unwrap();
    assert!(try_join(store, "other").unwrap_err().contains(".holders"));
    assert_eq!(tree(elsewhere), before);
}

#[test]
fn the_store_itself_may_be_reached_through_a_link() {
    let parent = tempfile::tempdir().unwrap();
    let (real, link) = (directory(parent.path().join("real"), 0o700), parent.path().join("link"));
    symlink(&real, &link).unwrap();
    fail(&join(&link, "supplier"), 2);
    assert_eq!(join(&real, "supplier").snapshot().consecutive_failures, 2);
}
