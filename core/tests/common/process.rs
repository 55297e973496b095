//! Child processes that run a closure.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(300);

/// Runs a test with a store, in a process of its own, where it may fork or change the umask.
pub fn alone(test: impl FnOnce(&Path)) {
    const STORE: &str = "TRIPWORD_TEST_STORE";
    if let Some(store) = std::env::var_os(STORE) {
        // SAFETY: no pointers. A test that blocks is ended by the signal.
        unsafe { libc::alarm(2 * PATIENCE.as_secs() as u32) };
        return test(store.as_ref());
    }
    let store = tempfile::tempdir().unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(STORE, store.path())
        .output()
        .unwrap();
    let (out, err) = (output.stdout.as_slice(), output.stderr.as_slice());
    let said = String::from_utf8_lossy(out) + String::from_utf8_lossy(err);
    assert!(output.status.success() && said.contains(" 1 passed"), "{}\n{said}", output.status);
}

/// One end of the line between a child and its parent.
pub struct Line(UnixStream);

impl Line {
    pub fn send(&self, number: u32) {
        (&self.0).write_all(&number.to_ne_bytes()).unwrap();
    }

    pub fn receive(&self) -> u32 {
        let mut bytes = [0; 4];
        (&self.0).read_exact(&mut bytes).expect("the other process went away");
        u32::from_ne_bytes(bytes)
    }

    /// Returns when the other end has got to its own `meet`.
    pub fn meet(&self) {
        self.send(0);
        self.receive();
    }
}

/// Killed when dropped.
pub struct Child {
    pid: Option<libc::pid_t>,
    pub line: Line,
}

impl Child {
    pub fn fork(program: impl FnOnce(&Line)) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        for end in [&ours, &theirs] {
            end.set_read_timeout(Some(PATIENCE)).unwrap();
        }
        // SAFETY: under `alone`, no other test's thread can hold a lock that the child needs.
        let pid = unsafe { libc::fork() };
        assert!(pid >= 0, "{}", io::Error::last_os_error());
        if pid == 0 {
            drop(ours);
            // SAFETY: no pointers. No child outlives a failed test for long.
            unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
            let failed = catch_unwind(AssertUnwindSafe(|| program(&Line(theirs)))).is_err();
            // SAFETY: ends the child without running its copy of the test harness.
            unsafe { libc::_exit(failed.into()) };
        }
        Self { pid: Some(pid), line: Line(ours) }
    }

    /// Runs `program` to its end in another process.
    pub fn run(program: impl FnOnce()) {
        Self::fork(|_| program()).finish();
    }

    pub fn finish(mut self) {
        assert!(!self.wait(), "the child stopped");
    }

    pub fn stop(&mut self) {
        self.signal(libc::SIGSTOP);
        assert!(self.wait(), "the child had ended");
    }

    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    pub fn kill(self) {}

    pub fn signal(&self, signal: i32) {
        // SAFETY: the process is our own child, and has not been reaped.
        assert_eq!(unsafe { libc::kill(self.pid.unwrap(), signal) }, 0);
    }

    /// Waits until the child stops (true) or ends well (false).
    fn wait(&mut self) -> bool {
        let mut status = 0;
        // SAFETY: `status` is valid for the call.
        assert!(unsafe { libc::waitpid(self.pid.unwrap(), &mut status, libc::WUNTRACED) } > 0);
        if !libc::WIFSTOPPED(status) {
            self.pid = None;
            assert_eq!(status, 0, "the child failed");
        }
        self.pid.is_some()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(pid) = self.pid {
            self.signal(libc::SIGKILL);
            // SAFETY: a null status is allowed.
            unsafe { libc::waitpid(pid, std::ptr::null_mut(), 0) };
        }
    }
}

/// Moves a child on in small steps, as a debugger does.
#[cfg(target_os = "linux")]
impl Child {
    /// The child runs `prepare` freely, and is stopped before `program`.
    pub fn traced<T>(prepare: impl FnOnce() -> T, program: impl FnOnce(T, &Line)) -> Self {
        let mut child = Self::fork(|line| {
            let prepared = prepare();
            // SAFETY: no pointers are used.
            unsafe {
                assert_eq!(libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize), 0);
                libc::raise(libc::SIGSTOP);
            }
            program(prepared, line);
        });
        assert!(child.wait());
        child
    }

    /// Runs through the next system call. False if the child has ended.
    pub fn system_call(&mut self) -> bool {
        (0..2).all(|_entry_and_exit| {
            let Some(pid) = self.pid else { return false };
            // SAFETY: the child is stopped under our trace, and no pointers are used.
            unsafe { libc::ptrace(libc::PTRACE_SYSCALL, pid, 0usize, 0usize) };
            self.wait()
        })
    }

    /// Runs one instruction. False if the child has ended.
    pub fn instruction(&mut self) -> bool {
        // SAFETY: as above.
        unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, self.pid.unwrap(), 0usize, 0usize) };
        self.wait()
    }

    pub fn release(&self) {
        // SAFETY: as above.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.pid.unwrap(), 0usize, 0usize) };
    }
}
