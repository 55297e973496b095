//! Keeps what is logged.

use std::sync::Mutex;

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Keeper;

impl log::Log for Keeper {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        LINES.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

pub fn keep() {
    let _ = log::set_logger(&Keeper);
    log::set_max_level(log::LevelFilter::Info);
}

/// The lines about the breaker called `name`.
pub fn of(name: &str) -> Vec<String> {
    let name = format!("{name:?}");
    LINES.lock().unwrap().iter().filter(|line| line.contains(&name)).cloned().collect()
}
