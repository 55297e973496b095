//! Where the core's log lines go: standard error, unless the program says otherwise.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use arc_swap::ArcSwapOption;
use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::boundary::{c_string, guard};
use crate::callback::{UserData, tripword_destructor, uncancellable};
use crate::enums::no_constant;
use crate::status::tripword_status;

/// How much is logged.
pub type tripword_log_level = i32;
/// Nothing.
pub const TRIPWORD_LOG_OFF: tripword_log_level = 0;
/// Faults alone.
pub const TRIPWORD_LOG_ERROR: tripword_log_level = 1;
/// Also every transition but the one to half-open. This is the default.
pub const TRIPWORD_LOG_WARNING: tripword_log_level = 2;
/// Every transition.
pub const TRIPWORD_LOG_INFO: tripword_log_level = 3;

/// Takes one line, which has no newline and lasts until it returns. It may be called on several
/// threads at once.
pub type tripword_logger = Option<
    unsafe extern "C" fn(user_data: *mut c_void, level: tripword_log_level, line: *const c_char),
>;

struct Sink {
    level: LevelFilter,
    logger: tripword_logger,
    user_data: UserData,
}

static SINK: ArcSwapOption<Sink> = ArcSwapOption::const_empty();

struct Bridge;

impl Log for Bridge {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("tripword")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let sink = SINK.load_full();
        if record.level() > sink.as_ref().map_or(LevelFilter::Warn, |sink| sink.level) {
            return;
        }
        if let Some(Sink { logger: Some(logger), user_data, .. }) = sink.as_deref() {
            let level = match record.level() {
                Level::Error => TRIPWORD_LOG_ERROR,
                Level::Warn => TRIPWORD_LOG_WARNING,
                _ => TRIPWORD_LOG_INFO,
            };
            // SAFETY: `sink` keeps the user data alive, and the line outlives the call.
            uncancellable(|| unsafe {
                logger(user_data.get(), level, c_string(record.args()).as_ptr())
            });
        } else {
            // One write and no lock: lines stay whole, and a fork meanwhile hangs no child.
            let line = format!("tripword: {}\n", record.args());
            uncancellable(|| {
                // SAFETY: the pointer and the length are those of `line`.
                unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
            });
        }
    }

    fn flush(&self) {}
}

/// Called by whatever makes something that can log.
pub(crate) fn start() {
    if log::max_level() == LevelFilter::Off {
        let _ = log::set_logger(&Bridge);
        log::set_max_level(LevelFilter::Info);
    }
}

/// Sets how much this process logs, and where. With no `logger` (it is optional), lines go to
/// standard error, as they do until this is called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tripword_set_log(
    level: tripword_log_level,
    logger: tripword_logger,
    user_data: *mut c_void,
    destructor: tripword_destructor,
) -> tripword_status {
    guard(|| {
        // SAFETY: the contract of `tripword_destructor`.
        let user_data = unsafe { UserData::new(user_data, destructor) };
        let level = match level {
            TRIPWORD_LOG_OFF => LevelFilter::Off,
            TRIPWORD_LOG_ERROR => LevelFilter::Error,
            TRIPWORD_LOG_WARNING => LevelFilter::Warn,
            TRIPWORD_LOG_INFO => LevelFilter::Info,
            _ => return Err(no_constant("level", level)),
        };
        SINK.store(Some(Arc::new(Sink { level, logger, user_data })));
        Ok(())
    })
}
