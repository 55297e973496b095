//! The bytes of a circuit file.
//!
//! | offset | bytes | field |
//! |---|---|---|
//! | 0 | 8 | `TRIPWORD` |
//! | 8 | 4 | format version, little-endian: 1 |
//! | 12 | 4 | length of the name, little-endian: at most 1,024 |
//! | 16 | 8 | boot stamp, in the machine's byte order |
//! | 24 | 8 | the word (see `storage::word`), in the machine's byte order |
//! | 32 | | the name, in UTF-8, to the end of the file |
//!
//! Any other version is refused. Only the stamp and the word change, by atomic operations on a
//! shared mapping.
//!
//! A file is written as a draft and hard-linked to its name, so nobody sees it half made and one
//! creator wins. Creation does not wait for the disk: a file of the right length that is all zeroes
//! and older than this boot is filled in by the next process to join.
//!
//! The word's times are milliseconds of `CLOCK_MONOTONIC`, modulo 2^36. One that is more than 25
//! hours ahead has passed.

use super::boot::Boot;
use super::key::Key;
use crate::scope::host::HostErrorKind;
use crate::vocabulary::MAX_NAME_BYTES;

const MAGIC: &[u8; 8] = b"TRIPWORD";
const VERSION: u32 = 1;

const VERSION_AT: usize = 8;
const NAME_LENGTH_AT: usize = 12;
/// From here to the name, bytes change, and only through atomics.
pub(super) const STAMP_AT: usize = 16;
pub(super) const WORD_AT: usize = 24;
pub(super) const NAME_AT: usize = 32;
pub(super) const MAX_LENGTH: usize = NAME_AT + MAX_NAME_BYTES;

/// The file of a new circuit.
pub(super) fn encode(name: &str, boot: Boot) -> Vec<u8> {
    let fields: [&[u8]; 6] = [
        MAGIC,
        &VERSION.to_le_bytes(),
        &(name.len() as u32).to_le_bytes(),
        &boot.stamp.to_ne_bytes(),
        &0u64.to_ne_bytes(),
        name.as_bytes(),
    ];
    fields.concat()
}

/// The name in `bytes`, if they are a whole file of the circuit `key`.
pub(super) fn parse(bytes: &[u8], key: Key) -> Result<&str, HostErrorKind> {
    const SHORT: HostErrorKind = HostErrorKind::Damaged("too short");
    let number = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    if bytes.is_empty() {
        return Err(HostErrorKind::Empty);
    }
    if !bytes.starts_with(MAGIC) {
        return Err(if MAGIC.starts_with(bytes) { SHORT } else { HostErrorKind::Foreign });
    }
    match number(VERSION_AT).ok_or(SHORT)? {
        VERSION => {}
        other => return Err(HostErrorKind::Version(other)),
    }
    let length = number(NAME_LENGTH_AT).ok_or(SHORT)? as usize;
    let name = bytes.get(NAME_AT..).filter(|name| name.len() >= length).ok_or(SHORT)?;
    if name.len() > length {
        return Err(HostErrorKind::Damaged("too long"));
    }
    let name = str::from_utf8(name).ok().filter(|name| Key::of(name) == key);
    name.ok_or(HostErrorKind::Damaged("it holds another name"))
}

/// Whether `bytes` are `whole` but for parts that are still zero.
pub(super) fn is_part_of(bytes: &[u8], whole: &[u8]) -> bool {
    let fits = |at| (STAMP_AT..NAME_AT).contains(&at) || [0, whole[at]].contains(&bytes[at]);
    bytes.len() == whole.len() && (0..whole.len()).all(fits)
}
