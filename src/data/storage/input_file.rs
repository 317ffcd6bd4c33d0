//! The description of one input, recorded when the job starts.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::data::codec::Codec;
use crate::util::text;

/// A file, pipe or device that a job reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InputFile {
    /// The path, either absolute or relative to the driver's current directory. `-` means stdin.
    #[serde(with = "crate::util::serde_path")]
    pub path: PathBuf,
    /// The printable name for messages.
    pub name: String,
    /// `None` for an input that can be read only once: stdin, a pipe or a device.
    pub size: Option<u64>,
    /// The index of the job's input source that lists this file. The index selects the read options and the mapper.
    pub source_index: usize,
    /// Whether `path` differs from run to run, so that only `name` identifies the input.
    pub is_temporary: bool,
    /// The device and inode numbers, which are valid only on this machine.
    #[serde(skip)]
    pub file_id: Option<(u64, u64)>,
    /// The modification time, in seconds and nanoseconds.
    pub(super) modified: (i64, i64),
}

impl InputFile {
    /// Describes the local file at `path`. Its name is relative to `base`.
    pub(super) fn from_metadata(base: &Path, path: PathBuf, metadata: &Metadata) -> Self {
        let is_stdin = path == Path::new("-");
        Self {
            name: if is_stdin {
                "stdin".to_owned()
            } else {
                text::format_path(path.strip_prefix(base).unwrap_or(&path))
            },
            path,
            size: (metadata.is_file() && !is_stdin).then_some(metadata.len()),
            source_index: 0,
            is_temporary: false,
            file_id: Some((metadata.dev(), metadata.ino())),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }

    pub fn is_stdin(&self) -> bool {
        self.path == Path::new("-")
    }

    /// Returns true if `metadata` matches `file_id`, or if `file_id` is unavailable on this machine.
    pub fn is_same_file(&self, metadata: &Metadata) -> bool {
        self.file_id.is_none_or(|file_id| file_id == (metadata.dev(), metadata.ino()))
    }

    pub fn codec(&self) -> Option<Codec> {
        Codec::from_path(&self.path)
    }

    /// Returns whether the file name ends in `extension`, ignoring case and any compression suffix.
    pub fn has_extension(&self, extension: &str) -> bool {
        let name = if self.codec().is_some() { self.path.file_stem().map(Path::new) } else { Some(&*self.path) };
        name.and_then(Path::extension).is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
    }
}
