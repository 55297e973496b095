//! Prometheus's text format.
//!
//! A page is mostly the same labels over and over, which a general encoder would escape anew for
//! every line. Here each line is put together from three pieces, which are seldom written twice.

use std::fmt::Write;
use std::mem::MaybeUninit;

use super::families::Reader;
use super::{FAMILIES, Family, Kind, Scrape, breaker_labels};
use crate::platform::memory::prepare_to_fill;
use crate::vocabulary::Snapshot;

/// The `Content-Type` of [`Scrape::prometheus`].
pub const PROMETHEUS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

impl Scrape {
    /// Every sample, in Prometheus's text format.
    pub fn prometheus(self) -> String {
        Page::of(self).into_string()
    }
}

/// Writes `name="value"` for each, with a comma between them.
fn push_labels(text: &mut String, names: &[&str], values: &[&str]) {
    for (place, (name, value)) in names.iter().zip(values).enumerate() {
        text.extend([if place == 0 { "" } else { "," }, name, "=\""]);
        if value.bytes().fold(false, |found, byte| found | b"\\\"\n".contains(&byte)) {
            *text += &value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        } else {
            *text += value;
        }
        text.push('"');
    }
}

/// Ends a line whose labels have been written.
fn push_value(text: &mut String, value: f64) {
    *text += "} ";
    if value as u64 as f64 == value {
        *text += itoa::Buffer::new().format(value as u64);
    } else {
        let _ = write!(text, "{value}");
    }
    text.push('\n');
}

/// What follows a breaker's labels on one of its lines. The next breaker's often has the same.
#[derive(Default)]
struct LineEnd {
    own_labels: Vec<&'static str>,
    value: Option<f64>,
    text: String,
    value_at: usize,
}

impl LineEnd {
    #[inline]
    fn of(&mut self, family: &Family, own_labels: &[&'static str], value: f64) -> &str {
        if !self.own_labels.iter().zip(own_labels).all(|(a, b)| std::ptr::eq(*a, *b))
            || self.own_labels.len() != own_labels.len()
        {
            let names = &family.labels[family.labels.len() - own_labels.len()..];
            own_labels.clone_into(&mut self.own_labels);
            ",".clone_into(&mut self.text);
            push_labels(&mut self.text, names, own_labels);
            (self.value, self.value_at) = (None, self.text.len());
        }
        if self.value.replace(value) != Some(value) {
            self.text.truncate(self.value_at);
            push_value(&mut self.text, value);
        }
        &self.text
    }
}

/// For bindings: a page that can be measured, and then written where it is to stay.
#[doc(hidden)]
#[derive(Debug)]
pub struct Page {
    /// Each with its labels as text.
    breakers: Vec<(String, Snapshot)>,
    /// For each family its header, and all its lines unless they are breakers'.
    families: Vec<String>,
}

impl Page {
    pub fn of(mut scrape: Scrape) -> Self {
        let families = FAMILIES.iter().map(|family| Self::start_of(family, &scrape)).collect();
        let mut text = String::new();
        for (label, breaker) in &mut scrape.breakers {
            text.clear();
            push_labels(&mut text, FAMILIES[0].labels, &breaker_labels(label, breaker));
            *label = text.clone();
        }
        Self { breakers: scrape.breakers, families }
    }

    fn start_of(family: &Family, scrape: &Scrape) -> String {
        let Family { name, help, .. } = family;
        let kind = if family.kind == Kind::Counter { "counter" } else { "gauge" };
        let mut text = format!("# HELP {name} {help}\n# TYPE {name} {kind}\n");
        if !matches!(family.reader, Reader::Breaker(_)) {
            scrape.samples(family, |values, value| {
                text.extend([name, "{"]);
                push_labels(&mut text, family.labels, values);
                push_value(&mut text, value);
            });
        }
        text
    }

    /// Gives the text piece by piece, the same each time.
    fn pieces(&self, mut put: impl FnMut(&str)) {
        for (family, start) in FAMILIES.iter().zip(&self.families) {
            put(start);
            let Reader::Breaker(read) = family.reader else { continue };
            let (name, mut ends) = (format!("{}{{", family.name), Vec::new());
            for (labels, breaker) in &self.breakers {
                let mut line = 0;
                read(breaker, &mut |own_labels, value| {
                    if line == ends.len() {
                        ends.push(LineEnd::default());
                    }
                    put(&name);
                    put(labels);
                    put(ends[line].of(family, own_labels, value));
                    line += 1;
                });
            }
        }
    }

    pub fn is_ascii(&self) -> bool {
        let labels = self.breakers.iter().map(|(labels, _)| labels);
        labels.chain(&self.families).all(|text| text.is_ascii())
    }

    /// In bytes.
    pub fn length(&self) -> usize {
        let mut length = 0;
        self.pieces(|piece| length += piece.len());
        length
    }

    /// Fills `room`, which has the page's [`length`](Self::length).
    pub fn write_to(&self, mut room: &mut [MaybeUninit<u8>]) {
        prepare_to_fill(room);
        self.pieces(|piece| {
            let part = room.split_off_mut(..piece.len()).expect("a page keeps its length");
            part.write_copy_of_slice(piece.as_bytes());
        });
    }

    pub fn into_string(self) -> String {
        // C adds a terminator.
        let mut room = Vec::with_capacity(self.length() + 1);
        prepare_to_fill(room.spare_capacity_mut());
        let mut text = String::from_utf8(room).unwrap_or_default();
        self.pieces(|piece| text += piece);
        text
    }
}
