//! The few words that say what kind of failure opened a circuit.

use std::ffi::{CStr, CString};
use std::fmt;
use std::hash::BuildHasher;
use std::num::NonZeroU16;

use once_cell::race::OnceBox;

const MAX_BYTES: usize = 80;

/// Each text is kept once and for good, so that a rejection carries its label as a small number.
static TEXTS: [OnceBox<CString>; 1 << Label::BITS] = [const { OnceBox::new() }; _];

/// A kind of failure, such as `HTTP 503`, `timeout` or an error's type. It is never an error's
/// message, which may hold secrets.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Label(NonZeroU16);

impl Label {
    pub(crate) const BITS: u32 = 12;

    /// The label for the first 80 bytes of `text`, with control characters replaced. `None` for an
    /// empty text, and for a new one once the process has some thousands. Lock-free.
    pub fn new(text: &str) -> Option<Self> {
        let text = text[..text.floor_char_boundary(MAX_BYTES)].replace(char::is_control, "?");
        let text = CString::new(text).ok().filter(|text| !text.is_empty())?;
        let first = foldhash::fast::FixedState::default().hash_one(&text) as u16;
        (0..64).filter_map(|step| Self::from_bits(first.wrapping_add(step).into())).find(|label| {
            *TEXTS[usize::from(label.0.get())].get_or_init(|| Box::new(text.clone())) == text
        })
    }

    /// The text.
    pub fn as_str(self) -> &'static str {
        self.as_c_str().to_str().unwrap_or_default()
    }

    /// The text, for C.
    pub fn as_c_str(self) -> &'static CStr {
        TEXTS[usize::from(self.0.get())].get().map_or(c"", |text| text)
    }

    #[inline]
    pub(crate) fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU16::new(bits as u16 % (1 << Self::BITS)).map(Self)
    }

    #[inline]
    pub(crate) fn to_bits(label: Option<Self>) -> u64 {
        label.map_or(0, |label| label.0.get().into())
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
