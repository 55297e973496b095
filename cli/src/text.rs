//! Output, in which users' text stays text.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, Write};

use comfy_table::{Row, Table, presets};
use serde::Serialize;

/// Spells out what a terminal would obey or hide: controls, line breaks, direction overrides.
pub fn harmless(text: &str) -> Cow<'_, str> {
    // After a letter, `escape_debug` lets combining marks be, which most scripts need.
    let is_plain = |character: char| {
        character.is_ascii_graphic() || format!("a{character}").escape_debug().count() == 2
    };
    if text.chars().all(is_plain) {
        return text.into();
    }
    let show = |c: char| if is_plain(c) { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(show).collect()
}

/// Writes one line to standard error.
pub fn complain(cause: &str) {
    let line = cause.lines().map(str::trim).collect::<Vec<_>>().join(" ");
    let _ = writeln!(io::stderr(), "tripword: {}", harmless(&line));
}

/// A URL in the wrong place is quoted back by the error, and may hold a password.
pub fn without_secrets(mut message: String, args: &[OsString]) -> String {
    for arg in args {
        if let Some((_, rest)) = arg.to_string_lossy().split_once("://")
            && rest.contains(['@', '?'])
        {
            let quoted = format!("{rest:?}");
            message = message.replace(rest, "...").replace(quoted.trim_matches('"'), "...");
        }
    }
    message
}

pub fn table<R: Into<Row>>(
    out: &mut dyn Write,
    header: impl Into<Row>,
    rows: impl IntoIterator<Item = R>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    writeln!(out, "{}", table.trim_fmt())
}

/// Writes `value` as one line.
pub fn json(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    writeln!(out)
}
