//! Tells this boot from earlier ones, whose monotonic clocks have no relation to ours.
//!
//! The stamp is the first 8 bytes, read big-endian, of the SHA-256 of the boot's identifier:
//! `/proc/sys/kernel/random/boot_id` on Linux and the sysctl `kern.bootsessionuuid` on macOS. A
//! process that joins reads the word and then the stamp. If the stamp is from another boot, it
//! swaps an open or half-open word for an open one whose cool-down has ended, by compare-and-swap,
//! and then stores the new stamp.
//!
//! LXC and systemd-nspawn mount a boot id of their own over the kernel's. A process that finds one
//! has the stamp 0. Where its stamp or the file's is 0, the file is from this boot if it was
//! modified since the machine started, by the wall clock.

use std::io;
use std::time::{Duration, SystemTime};

use once_cell::race::OnceBox;

use super::key::Key;
use crate::platform::Clock;
use crate::rules::machine::{Circuit, Deadline, Phase};
use crate::scope::host::HostError;

#[derive(Clone, Copy, Debug)]
pub(super) struct Boot {
    pub stamp: u64,
    pub at: SystemTime,
}

/// The stamp of a container that hides the kernel's boot id behind one of its own.
pub(super) const UNKNOWN: u64 = 0;

impl Boot {
    pub fn current() -> Result<Self, HostError> {
        static CURRENT: OnceBox<Boot> = OnceBox::new();
        let read = || {
            let id = boot_id().map_err(|error| HostError::new(SOURCE, error))?;
            let uptime = Duration::from_millis(Clock::default().now());
            let at = SystemTime::now().checked_sub(uptime).unwrap_or(SystemTime::UNIX_EPOCH);
            let stamp = id.map_or(UNKNOWN, |id| (Key::of(id.trim()).0 >> 64) as u64);
            Ok(Box::new(Self { stamp, at }))
        };
        CURRENT.get_or_try_init(read).copied()
    }
}

/// What a circuit from an earlier boot means now: its cool-down and its leases are over.
pub(super) fn carried_over(circuit: Circuit) -> Circuit {
    let (Phase::Open { .. } | Phase::HalfOpen(_)) = circuit.phase else { return circuit };
    let until = Deadline::after(Clock::default().now(), 0);
    Circuit {
        phase: Phase::Open { until, lead: 0, failed_rounds: circuit.failed_rounds() },
        ..circuit
    }
}

#[cfg(target_os = "linux")]
const SOURCE: &str = "/proc/sys/kernel/random/boot_id";

#[cfg(target_os = "linux")]
fn boot_id() -> io::Result<Option<String>> {
    let file = std::fs::File::open(SOURCE)?;
    let is_the_kernels = rustix::fs::fstatfs(&file)?.f_type == rustix::fs::PROC_SUPER_MAGIC;
    is_the_kernels.then(|| io::read_to_string(file)).transpose()
}

#[cfg(target_os = "macos")]
const SOURCE: &str = "kern.bootsessionuuid";

#[cfg(target_os = "macos")]
fn boot_id() -> io::Result<Option<String>> {
    let name = std::ffi::CString::new(SOURCE)?;
    let mut id = [0u8; 64];
    let mut length = id.len();
    // SAFETY: the name ends in NUL, and `id` has room for `length` bytes.
    let result = unsafe {
        let out = id.as_mut_ptr().cast();
        libc::sysctlbyname(name.as_ptr(), out, &mut length, std::ptr::null_mut(), 0)
    };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(Some(String::from_utf8_lossy(&id).trim_end_matches('\0').to_owned()))
}
