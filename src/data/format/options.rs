//! The options that control how an input is read.

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::data::records::{Framing, LineEndings, ReadLimits};

const DEFAULT_MAX_RECORD_SIZE: usize = 256 << 20;

/// The options for decoding an input into records. The defaults are those of the native command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReadOptions {
    /// The name of an input format. If `None`, the format is detected from the file's extension or first rows.
    pub format: Option<String>,
    /// The record boundary of the `lines` format.
    pub record_boundary: RecordBoundary,
    pub bom_policy: BomPolicy,
    /// With `CrLf`, a file that has no LF in its first bytes is read with `Any` instead.
    pub line_endings: LineEndings,
    /// The encoding of input without a byte-order mark. `None` disables transcoding.
    pub encoding: Option<&'static encoding_rs::Encoding>,
    pub header: HeaderMode,
    /// The length of a declared header in lines. `None` means one record.
    pub header_line_count: Option<u64>,
    pub limits: ReadLimits,
    /// The number of records to read from each input, not counting a declared header.
    pub record_limit: Option<u64>,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            format: None,
            record_boundary: RecordBoundary::Newline,
            bom_policy: BomPolicy::Decode,
            line_endings: LineEndings::CrLf,
            encoding: None,
            header: HeaderMode::Unknown,
            header_line_count: None,
            limits: ReadLimits::new(DEFAULT_MAX_RECORD_SIZE),
            record_limit: None,
        }
    }
}

impl ReadOptions {
    /// Returns the options for reading a job's output: lines of any length, without a header.
    pub fn for_job_output() -> Self {
        let mut options = Self { header: HeaderMode::Absent, limits: ReadLimits::new(usize::MAX), ..Self::default() };
        options.set_record_boundary(RecordBoundary::Newline);
        options
    }

    /// Selects the `lines` format, with records that end at `boundary`.
    pub fn set_record_boundary(&mut self, boundary: RecordBoundary) {
        self.format = Some("lines".to_owned());
        self.record_boundary = boundary;
    }
}

/// Where a record of the `lines` format ends.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordBoundary {
    Newline,
    /// After LF, CRLF or CR. Line endings are kept, so that records' offsets can be counted.
    UniversalNewline,
    Delimiter(BString),
    /// Before each line that starts with this byte string.
    Prefix(BString),
    /// After this many lines.
    LineCount(u32),
}

impl RecordBoundary {
    pub fn to_framing(&self) -> Framing {
        match self {
            Self::Newline => Framing::Lines,
            Self::UniversalNewline => Framing::UniversalLines,
            Self::Delimiter(delimiter) => Framing::Delimited(delimiter.clone()),
            Self::Prefix(prefix) => Framing::Prefixed(prefix.clone()),
            Self::LineCount(count) => Framing::LineGroups(*count),
        }
    }
}

/// The handling of a byte-order mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BomPolicy {
    Keep,
    /// Remove a UTF-8 byte-order mark, and treat any other byte-order mark as data.
    StripUtf8,
    /// Remove the byte-order mark, and transcode UTF-16 to UTF-8.
    Decode,
}

/// The user's declaration of whether the first record of each input is a header.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeaderMode {
    /// The user did not declare whether there is a header.
    Unknown,
    /// The first record is data.
    Absent,
    /// The first record is a header, and is not passed to any mapper.
    Skip,
    /// The first record is a header, and is prepended to every split of its input.
    Repeat,
}

impl HeaderMode {
    pub fn is_declared_header(self) -> bool {
        matches!(self, Self::Skip | Self::Repeat)
    }
}
