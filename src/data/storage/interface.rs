//! The interface of a storage system.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::input_file::InputFile;
use crate::model::error::Result;

/// The handling of a subdirectory of an input directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SubdirectoryPolicy {
    Read,
    Skip,
    /// Fail with a message that names `option`, which selects [`Read`](Self::Read).
    Reject {
        option: &'static str,
    },
}

/// An open byte range of an input.
pub struct InputReader {
    pub bytes: Box<dyn Read + Send>,
    /// The local file that contains the range, if any. Its pages can be spliced to a pipe without a copy.
    pub local_file: Option<Arc<File>>,
}

/// Lists inputs and reads their raw bytes. `data::format` handles decompression and record framing.
pub trait Storage: Sync {
    /// Returns whether this storage system handles `path`.
    fn accepts_path(&self, path: &Path) -> bool;

    /// Returns the inputs that match `argument`, a file, directory or glob relative to `base`, sorted by name.
    fn list_inputs(&self, base: &Path, argument: &Path, subdirectories: SubdirectoryPolicy) -> Result<Vec<InputFile>>;

    /// Opens `input` for reading up to `input.size`, its size at listing time.
    fn open(&self, input: &InputFile) -> Result<Box<dyn Read + Send>>;

    /// Opens `range` of `input`, which must have a size. Reading fails if the input ends before `range.end`.
    fn open_range(&self, input: &InputFile, range: Range<u64>) -> Result<InputReader>;

    /// Fails if `input` may have been modified since it was listed.
    fn check_unchanged(&self, input: &InputFile) -> Result<()>;
}
