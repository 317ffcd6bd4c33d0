//! Digests of values and files, with which a checkpoint detects changes.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use walkdir::WalkDir;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

/// A 128-bit XXH3 hash. It is not cryptographic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Digest(u128);

impl Digest {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(xxh3_128(bytes))
    }

    /// Hashes the JSON form of `value`, which includes its field and variant names.
    pub fn from_value(value: &impl Serialize) -> Self {
        Self::from_bytes(&serde_json::to_vec(value).expect("the value must be serialisable as JSON"))
    }

    pub fn from_reader(source: impl Read) -> io::Result<Self> {
        let mut hasher = Xxh3::new();
        io::copy(&mut BufReader::with_capacity(128 << 10, source), &mut hasher)?;
        Ok(Self(hasher.digest128()))
    }

    /// Hashes the relative paths and the contents of the file or directory tree at `root`, following symlinks.
    pub fn from_tree(root: &Path) -> io::Result<Self> {
        let mut digest = Self::default();
        for entry in WalkDir::new(root).follow_links(true) {
            let entry = entry?;
            let relative_path = entry.path().strip_prefix(root).unwrap_or(root);
            let contents =
                if entry.file_type().is_file() { Some(Self::from_reader(File::open(entry.path())?)?) } else { None };
            digest.add_unordered(Self::from_value(&(relative_path.as_os_str(), contents)));
        }
        Ok(digest)
    }

    /// Hashes the size, mtime and ctime of a file that is too large to read speculatively.
    /// A program can restore the mtime after a modification, but not the ctime.
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self::from_value(&(
            metadata.len(),
            metadata.mtime(),
            metadata.mtime_nsec(),
            metadata.ctime(),
            metadata.ctime_nsec(),
        ))
    }

    /// Adds `element` to the digest of an unordered collection. The operation is commutative.
    pub fn add_unordered(&mut self, element: Self) {
        self.0 = self.0.wrapping_add(element.0);
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}
