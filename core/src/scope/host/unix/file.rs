//! A circuit's file: checking it, and mapping its word.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::time::SystemTime;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::OFlags;

use super::boot::{Boot, UNKNOWN, carried_over};
use super::directory::Directory;
use super::format::{self, MAX_LENGTH, NAME_AT, STAMP_AT, WORD_AT};
use super::key::{FileId, Key};
use super::tallies::Id;
use crate::rules::machine::Circuit;
use crate::scope::host::{HostError, HostErrorKind};
use crate::storage::word::Word;

/// An open file, at least as long as the header.
pub(super) struct CircuitFile {
    file: File,
    bytes: Vec<u8>,
    /// `None` if the power failed before the contents reached the disk. Creation does not wait
    /// for that, since it would put a disk flush on the path of a call.
    name: Option<String>,
    boot: Boot,
    metadata: Metadata,
    pub modified: SystemTime,
}

impl CircuitFile {
    /// Opens it for reading, if it is there.
    pub fn inspect(store: &Directory, key: Key, boot: Boot) -> Result<Option<Self>, HostError> {
        let blank = |bytes: &[u8]| {
            (NAME_AT..=MAX_LENGTH).contains(&bytes.len()) && bytes.starts_with(&[0; NAME_AT])
        };
        Self::open(store, key, OFlags::RDONLY, boot, blank)
    }

    /// Maps it for use, if it is there. The caller has a hold on it.
    pub fn join(
        store: &Directory,
        name: &str,
        boot: Boot,
    ) -> Result<Option<(SharedWord, Id)>, HostError> {
        let (key, whole) = (Key::of(name), format::encode(name, boot));
        // Another process may be filling in the same blank file, or may have died at it.
        let blank = |bytes: &[u8]| format::is_part_of(bytes, &whole);
        let Some(opened) = Self::open(store, key, OFlags::RDWR, boot, blank)? else {
            return Ok(None);
        };
        let id = opened.id(key);
        let shared = opened
            .share(&whole)
            .map_err(|error| store.error(&FileId::Circuit(key).name(), error))?;
        Ok(Some((shared, id)))
    }

    fn open(
        store: &Directory,
        key: Key,
        access: OFlags,
        boot: Boot,
        blank: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Self>, HostError> {
        let check = |file: File| -> Result<Self, HostErrorKind> {
            let metadata = file.metadata()?;
            if !metadata.is_file() {
                return Err(HostErrorKind::Foreign);
            }
            let mut bytes = Vec::with_capacity(MAX_LENGTH + 1);
            (&file).take(MAX_LENGTH as u64 + 1).read_to_end(&mut bytes)?;
            let modified = metadata.modified()?;
            let name = match format::parse(&bytes, key) {
                Ok(name) => Some(name.to_owned()),
                Err(_) if metadata.created().unwrap_or(modified) < boot.at && blank(&bytes) => None,
                Err(fault) => return Err(fault),
            };
            Ok(Self { file, bytes, name, boot, metadata, modified })
        };
        let file_name = FileId::Circuit(key).name();
        let checked = store.file(&file_name, access)?.map(check).transpose();
        checked.map_err(|fault| store.error(&file_name, fault))
    }

    fn share(self, whole: &[u8]) -> io::Result<SharedWord> {
        if self.name.is_none() {
            self.file.write_all_at(&whole[NAME_AT..], NAME_AT as u64)?;
            self.file.write_all_at(&whole[..STAMP_AT], 0)?;
        }
        let shared = SharedWord::new(MmapOptions::new().len(NAME_AT).map_raw(&self.file)?);
        // The word is read first. If the stamp is old after that, nobody had used the word since
        // the boot, and the exchange fails if somebody has by then, however long we are stopped.
        let seen = Word::load(shared.word());
        if !self.is_of_this_boot(field::<STAMP_AT>(&shared.map).load(Ordering::Acquire)) {
            let next = Word::pack(carried_over(seen.unpack()));
            let _ =
                shared.word().compare_exchange(seen.0, next.0, Ordering::AcqRel, Ordering::Acquire);
            // Release: whoever sees the new stamp sees a word without an old deadline.
            field::<STAMP_AT>(&shared.map).store(self.boot.stamp, Ordering::Release);
            // Changes no byte, but dates the file, which a write to the mapping may not do.
            self.file.write_all_at(&whole[..STAMP_AT], 0)?;
        }
        Ok(shared)
    }

    /// The circuit as it is now, even while others change it.
    pub fn load(&self) -> io::Result<Circuit> {
        let view = SharedWord::new(MmapOptions::new().len(NAME_AT).map_raw_read_only(&self.file)?);
        // Only relaxed loads are allowed on read-only memory. The fence pairs with `share`.
        let stamp = field::<STAMP_AT>(&view.map).load(Ordering::Relaxed);
        fence(Ordering::Acquire);
        Ok(self.meaning(stamp, view.word().load(Ordering::Relaxed)))
    }

    /// The circuit as it was read on opening: cheaper, and exact if nobody holds it.
    pub fn at_rest(&self) -> Circuit {
        let number = |at| u64::from_ne_bytes(std::array::from_fn(|byte| self.bytes[at + byte]));
        self.meaning(number(STAMP_AT), number(WORD_AT))
    }

    fn meaning(&self, stamp: u64, word: u64) -> Circuit {
        let circuit = Word(word).unpack();
        if self.is_of_this_boot(stamp) { circuit } else { carried_over(circuit) }
    }

    /// The file's date decides only where the stamps cannot, since the wall clock can be set.
    fn is_of_this_boot(&self, stamp: u64) -> bool {
        if stamp != UNKNOWN && self.boot.stamp != UNKNOWN {
            return stamp == self.boot.stamp;
        }
        self.file.metadata().and_then(|file| file.modified()).is_ok_and(|at| at >= self.boot.at)
    }

    /// What stands for it among the tallies.
    pub fn id(&self, key: Key) -> Id {
        Id::of(FileId::Circuit(key), &self.metadata)
    }

    pub fn into_name(self) -> Option<String> {
        self.name
    }
}

/// The mapped header of a checked file.
#[derive(Debug)]
pub(super) struct SharedWord {
    /// Into `map`. Kept so that a call finds the word with one load and no branch.
    word: NonNull<AtomicU64>,
    map: MmapRaw,
}

// SAFETY: `word` points at an atomic inside `map`, which any thread may own.
unsafe impl Send for SharedWord {}
// SAFETY: the same, and `map` may be shared too.
unsafe impl Sync for SharedWord {}

impl SharedWord {
    fn new(map: MmapRaw) -> Self {
        Self { word: field::<WORD_AT>(&map).into(), map }
    }

    #[inline(always)]
    pub fn word(&self) -> &AtomicU64 {
        // SAFETY: it was a valid reference into the mapping, which stays put as long as `self`.
        unsafe { self.word.as_ref() }
    }

    pub fn flush(&self) -> io::Result<()> {
        self.map.flush()
    }
}

fn field<const OFFSET: usize>(map: &MmapRaw) -> &AtomicU64 {
    const { assert!(OFFSET.is_multiple_of(8) && OFFSET + 8 <= NAME_AT) };
    assert!(map.len() >= NAME_AT);
    // SAFETY: the mapping starts on a page, is long enough and lives as long as `map`, so the
    // field is aligned and valid. Every process writes it only atomically, any bits are a valid
    // value, and tripword never shortens a circuit file. `AtomicU64::from_ptr` would also need
    // the memory to be writable, and `load` maps it read-only.
    unsafe { &*map.as_ptr().add(OFFSET).cast::<AtomicU64>() }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_file_left_blank_by_a_power_failure_is_filled_in() {
        let directory = tempfile::tempdir().unwrap();
        let store = Directory::open(directory.path()).unwrap();
        let (key, boot) = (Key::of("supplier"), Boot::current().unwrap());
        let next_boot = Boot { stamp: 7, at: SystemTime::now() + Duration::from_secs(60) };
        let path = directory.path().join(FileId::Circuit(key).name());
        let whole = format::encode("supplier", next_boot);
        let blank = vec![0; whole.len()];
        let half_filled = [&blank[..NAME_AT], b"supplier"].concat();

        for bytes in [blank, half_filled] {
            std::fs::write(&path, bytes).unwrap();
            assert!(CircuitFile::join(&store, "supplier", boot).is_err(), "made since the boot");
            let unlisted = CircuitFile::inspect(&store, key, next_boot).unwrap().unwrap();
            assert_eq!(unlisted.into_name(), None);
            CircuitFile::join(&store, "supplier", next_boot).unwrap().unwrap();
            assert_eq!(std::fs::read(&path).unwrap(), whole);
        }

        std::fs::write(&path, vec![b'x'; whole.len()]).unwrap();
        assert!(CircuitFile::join(&store, "supplier", next_boot).is_err());
    }
}
