//! A split: the input of one mapper process. A split is a serialisable value, so another process can read it.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use bstr::BString;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

use super::streaming::StreamingInput;
use crate::data::records::Framing;
use crate::data::storage::InputFile;
use crate::util::text::format_count;

/// The input of one map task.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Split {
    /// Separate files if `is_combined`, and otherwise consecutive ranges of one input.
    pub file_splits: Vec<FileSplit>,
    /// Whether the split combines small files, in which case the mapper's input-file variables are not set.
    pub is_combined: bool,
}

/// Consecutive complete records of one input.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileSplit {
    pub input: InputFile,
    pub source: SplitSource,
    /// The header to prepend to the records, unless `source` starts with that header.
    pub header: Option<BString>,
    /// Whether the first record may be an undeclared header. For [`SplitSource::Whole`], this is detected on opening.
    pub may_have_header: bool,
    /// Caches [`count_preceding_lines`](Self::count_preceding_lines).
    #[serde(skip)]
    pub(super) preceding_line_count: OnceLock<u64>,
}

/// Where the records of a [`FileSplit`] are stored.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum SplitSource {
    Whole,
    /// A byte range of an uncompressed file.
    Range {
        range: Range<u64>,
        framing: Framing,
    },
    Spooled(SpooledRange),
    /// The records from this position to the end of a file that must be decoded from its start.
    Tail(InputPosition),
    /// A small number of decoded records in memory.
    Memory {
        bytes: BString,
        framing: Framing,
        start: InputPosition,
    },
    /// The records from this position to the end of a pipe, which only the driver can read.
    #[serde(skip)]
    Streaming(Arc<StreamingInput>, InputPosition),
}

/// A record boundary in an input.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct InputPosition {
    /// The number of decoded bytes before this position.
    pub offset: u64,
    /// The number of lines before this position.
    pub line_count: u64,
    /// The approximate number of stored bytes before this position.
    pub stored_offset: u64,
}

/// Records from a sequential-only input that were decoded into a temporary file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SpooledRange {
    #[serde(with = "crate::util::serde_path")]
    pub path: PathBuf,
    /// The offset of the first record in the temporary file.
    pub file_offset: u64,
    pub framing: Framing,
    pub positions: Range<InputPosition>,
    /// Deletes the temporary file when its last range is dropped.
    #[serde(skip)]
    pub(super) _file_guard: Option<Arc<TempPath>>,
}

impl SpooledRange {
    /// Returns the byte range of the records in the temporary file.
    pub(super) fn get_file_range(&self) -> Range<u64> {
        self.file_offset..self.file_offset + self.positions.end.offset - self.positions.start.offset
    }
}

impl From<FileSplit> for Split {
    fn from(file_split: FileSplit) -> Self {
        Self { file_splits: vec![file_split], is_combined: false }
    }
}

impl Split {
    /// Returns the split's byte range in the decoded input, if the split is a single range of one input.
    pub fn get_partial_range(&self) -> Option<Range<u64>> {
        match &self.file_splits[..] {
            [file_split] => file_split.decoded_range(),
            _ => None,
        }
    }

    pub fn describe(&self) -> String {
        let name = &self.file_splits[0].input.name;
        match (self.get_partial_range(), self.file_splits.len() as u64 - 1) {
            (Some(range), _) => format!("{name}, bytes {}-{}", range.start, range.end),
            (None, other_count @ 1..) if self.is_combined => {
                format!("{name} and {}", format_count(other_count, "more file"))
            }
            _ => name.clone(),
        }
    }
}

impl FileSplit {
    pub fn new(input: &InputFile, source: SplitSource, header: Option<BString>) -> Self {
        Self { input: input.clone(), source, header, may_have_header: false, preceding_line_count: OnceLock::new() }
    }

    pub fn from_whole_file(input: &InputFile) -> Self {
        Self::new(input, SplitSource::Whole, None)
    }

    /// Returns the byte range in the decoded input, or `None` if the split extends to an unknown end offset.
    pub fn decoded_range(&self) -> Option<Range<u64>> {
        match &self.source {
            SplitSource::Range { range, .. } => Some(range.clone()),
            SplitSource::Spooled(SpooledRange { positions, .. }) => Some(positions.start.offset..positions.end.offset),
            SplitSource::Memory { bytes, start, .. } => Some(start.offset..start.offset + bytes.len() as u64),
            SplitSource::Whole | SplitSource::Tail(_) | SplitSource::Streaming(..) => None,
        }
    }

    /// Returns the offset of the first record in the decoded input.
    pub fn start_offset(&self) -> u64 {
        match &self.source {
            SplitSource::Tail(start) | SplitSource::Streaming(_, start) => start.offset,
            _ => self.decoded_range().map_or(0, |range| range.start),
        }
    }
}
