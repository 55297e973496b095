//! What the files of circuits and limits are called.

use sha2::{Digest, Sha256};

/// Stands for a name on disk, where users' text could be a path, too long, or folded by case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key(pub u128);

impl Key {
    pub fn of(name: &str) -> Self {
        let digest = Sha256::digest(name);
        Self(u128::from_be_bytes(std::array::from_fn(|at| digest[at])))
    }

    pub fn encode_all(keys: &[Self]) -> Vec<u8> {
        keys.iter().flat_map(|key| key.0.to_be_bytes()).collect()
    }

    pub fn decode_all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        bytes.as_chunks().0.iter().map(|key| Self(u128::from_be_bytes(*key)))
    }
}

/// A circuit and limits may have one key. Whoever holds it keeps the files of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FileId {
    Circuit(Key),
    Limits(Key),
}

impl FileId {
    pub fn key(self) -> Key {
        let (Self::Circuit(key) | Self::Limits(key)) = self;
        key
    }

    pub fn name(self) -> String {
        match self {
            Self::Circuit(Key(key)) => format!("{key:032x}.circuit"),
            Self::Limits(Key(key)) => format!("{key:032x}.limits"),
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        let key = Key(u128::from_str_radix(name.split_once('.')?.0, 16).ok()?);
        [Self::Circuit(key), Self::Limits(key)].into_iter().find(|file| file.name() == name)
    }
}
