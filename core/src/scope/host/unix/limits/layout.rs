//! The bytes of a limits file, and their mapping.
//!
//! The file is named, created and deleted as a circuit file is. Any other version is
//! refused. If the first 2,048 bytes are zero, the next process to join fills them in. From there
//! on, numbers are in the machine's byte order and change atomically. Gates are numbered request,
//! pending, connection, pool: 0 to 3 for the default priority, and 4 to 7 for high.
//!
//! | offset | bytes | field |
//! |---|---|---|
//! | 0 | 8 | `TRIPSLOT` |
//! | 8, 12 | 4, 4 | format version (1) and length of the name, little-endian |
//! | 16 | | the name, in UTF-8 |
//! | 2,048 | 8 × 128 | the gates. Bits 0-30: slots in use; 31: somebody may be waiting; 32-51: retries; 52-63: a signature |
//! | 3,072 | 8 each | the rows ever used, the time of the last audit, and the last turn drawn |
//! | 4,096 | 1,024 × 8 | each row's owner: 0, or the offset of a byte that its process keeps locked with `fcntl`. Bit 63: not wiped yet |
//! | 12,288 | 2,048 each | the rows. A new owner writes zeroes over its row, which may lengthen the file |
//!
//! | offset in a row | bytes | field |
//! |---|---|---|
//! | 0, 4 | 4, 4 | process id; a counter that others raise to wake it (a futex on Linux) |
//! | 8 | 8 | when it last announced its waiting callers |
//! | 16 | 4 × 24 | for each even gate: the turn of its first waiting caller or 0, how many wait, and its ceiling |
//! | 112 | 4 × 4 | for each even gate: its ceiling, for operators |
//! | 128 | 30 × 8 × 8 | lanes: for each thread and gate, what it took less what it gave back. The last is for all further threads |
//!
//! A process that joins, or is refused 20 ms or more after the last **audit**, runs one. It zeroes
//! each owner whose byte is not locked. Then it signs each gate with its row's number plus one,
//! adds up the lanes of the owned rows, and lowers the gate to that sum if its signature still
//! stands. After a reboot no byte is locked, so every slot comes back.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};

use super::super::key::Key;
use crate::scope::host::HostErrorKind;
use crate::storage::host_gate::{HostGate, Lane};
use crate::vocabulary::{MAX_NAME_BYTES, Priority, Resource};

const MAGIC: &[u8; 8] = b"TRIPSLOT";
const VERSION: u32 = 1;
const NAME_AT: usize = 16;
const LABEL_BYTES: usize = 2048;

pub(super) const ROWS: usize = 1024;
pub(super) const GATES: usize = 8;
/// The last is for all threads that have none of their own.
pub(super) const LANES: usize = 30;

/// In an owner: the row's lanes may still be those of the owner before.
pub(super) const WIPING: u64 = 1 << 63;

/// The gate that counts `resource`. Those at which callers wait are the even ones.
#[inline(always)]
pub(super) fn gate_of(priority: Priority, resource: Resource) -> usize {
    let within = match resource {
        Resource::Pending => 1,
        Resource::Connection => 2,
        Resource::ConnectionPool => 3,
        _ => 0,
    };
    priority as usize * 4 + within
}

/// Each has cache lines of its own on any processor.
#[repr(C, align(128))]
pub(super) struct Apart<T>(pub T);

#[repr(C)]
pub(super) struct Head {
    pub gates: [Apart<HostGate>; GATES],
    /// One more than the highest row that was ever taken.
    pub rows_used: AtomicU64,
    pub audited_at: AtomicU64,
    /// The turns that waiting callers have drawn.
    pub turns: AtomicU64,
    unused: [AtomicU64; 125],
    /// For each row, zero or the byte that its process keeps locked.
    pub owners: [AtomicU64; ROWS],
}

/// What a process waits for at one gate.
#[repr(C)]
pub(super) struct Want {
    /// The turn of its first in line; zero if it has none.
    pub turn: AtomicU64,
    pub callers: AtomicU64,
    pub ceiling: AtomicU64,
}

#[repr(C)]
pub(super) struct Row {
    pub pid: AtomicU32,
    /// Raised to wake its process.
    pub bell: AtomicU32,
    /// When its process last said what it waits for.
    pub heard_at: AtomicU64,
    pub wants: [Want; GATES / 2],
    /// The ceiling on requests and on connections of each priority, for operators.
    pub ceilings: [AtomicU32; GATES / 2],
    pub lanes: [[Lane; GATES]; LANES],
}

const ROWS_AT: usize = LABEL_BYTES + size_of::<Head>();
const _: () =
    assert!(ROWS_AT == 12_288 && size_of::<Row>() == 2048 && offset_of!(Row, lanes) == 128);
const _: () = assert!(NAME_AT + MAX_NAME_BYTES <= LABEL_BYTES);

impl Row {
    pub fn holds(&self, gate: usize) -> u64 {
        Lane::sum(self.lanes.iter().map(|lanes| &lanes[gate]))
    }
}

/// A new file, which has no row yet.
pub(super) fn encode(name: &str) -> Vec<u8> {
    let fields: [&[u8]; 4] =
        [MAGIC, &VERSION.to_le_bytes(), &(name.len() as u32).to_le_bytes(), name.as_bytes()];
    let mut bytes = fields.concat();
    bytes.resize(ROWS_AT, 0);
    bytes
}

/// The name in the file of the limits `key`. `None` if a power failure has left it blank.
pub(super) fn read_name(file: &File, key: Key) -> Result<Option<String>, HostErrorKind> {
    let (metadata, mut label) = (file.metadata()?, [0; LABEL_BYTES]);
    if !metadata.is_file() {
        return Err(HostErrorKind::Foreign);
    }
    file.read_at(&mut label, 0)?;
    let number = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| label[at + byte]));
    let is_blank = label == [0; LABEL_BYTES];
    if !is_blank && !label.starts_with(MAGIC) {
        return Err(HostErrorKind::Foreign);
    }
    if !is_blank && number(8) != VERSION {
        return Err(HostErrorKind::Version(number(8)));
    }
    if metadata.len() < ROWS_AT as u64 {
        return Err(HostErrorKind::Damaged("too short"));
    }
    let name = label[NAME_AT..].get(..number(12) as usize).and_then(|it| str::from_utf8(it).ok());
    match name.filter(|name| Key::of(name) == key) {
        None if !is_blank => Err(HostErrorKind::Damaged("it holds another name")),
        name => Ok(name.filter(|_| !is_blank).map(str::to_owned)),
    }
}

pub(super) fn write_name(file: &File, name: &str) -> io::Result<()> {
    file.write_all_at(&encode(name)[..LABEL_BYTES], 0)
}

/// Also lengthens the file. A write reports a full file system, where the mapping would crash.
pub(super) fn wipe_row(file: &File, row: usize) -> io::Result<()> {
    file.write_all_at(&[0; size_of::<Row>()], (ROWS_AT + row * size_of::<Row>()) as u64)
}

/// A checked file, mapped with room for all the rows that it may grow.
pub(super) struct Mapped(MmapRaw);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(ROWS_AT + ROWS * size_of::<Row>()).map_raw(file).map(Self)
    }

    #[inline(always)]
    pub fn head(&self) -> &Head {
        // SAFETY: the mapping starts on a page, covers the head and lives as long as `self`. The
        // head is all atomics, any bits are valid, and tripword never shortens the file.
        unsafe { &*self.0.as_ptr().add(LABEL_BYTES).cast() }
    }

    /// Only a row that has been wiped since the boot is sure to be in the file.
    #[inline(always)]
    pub fn row(&self, row: usize) -> &Row {
        // SAFETY: as for the head; the remainder keeps it inside the mapping.
        unsafe { &*self.0.as_ptr().add(ROWS_AT).cast::<Row>().add(row % ROWS) }
    }

    /// The rows that are in use, each with its owner.
    pub fn owned(&self) -> impl Iterator<Item = (usize, u64)> {
        let head = self.head();
        let used = head.owners.iter().take(head.rows_used.load(Ordering::Acquire) as usize);
        // Acquire: the row was wiped before its owner said so.
        used.map(|owner| owner.load(Ordering::Acquire)).enumerate().filter(|(_, owner)| *owner != 0)
    }

    /// The rows that count.
    pub fn rows(&self) -> impl Iterator<Item = (usize, &Row)> {
        self.owned().filter(|(_, owner)| owner & WIPING == 0).map(|(row, _)| (row, self.row(row)))
    }
}
