//! The interface of an input format.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bstr::BString;

use super::options::ReadOptions;
use crate::data::records::RecordReader;
use crate::data::storage::InputFile;
use crate::model::error::Result;

/// Decodes an input into records for a mapper.
pub trait InputFormat: Sync {
    /// Returns the value of `--format` that selects this format.
    fn name(&self) -> &'static str;

    /// Returns the file extensions that select this format if `--format` is not set.
    fn extensions(&self) -> &'static [&'static str];

    /// Opens `input` at its first record.
    fn open(&self, input: &InputFile, options: &ReadOptions) -> Result<DecodedInput>;
}

/// A record reader over any source of bytes.
pub type InputRecordReader = RecordReader<Box<dyn Read + Send>>;

/// An input that is open at its first record.
pub struct DecodedInput {
    pub records: InputRecordReader,
    /// Whether record boundaries can be found in the stored file, so that a split can be a byte range of it.
    pub is_seekable: bool,
    /// Whether the file's extension or first rows indicate that the first record may be a header.
    pub may_have_header: bool,
    /// Like `may_have_header`, but excludes the weaker heuristic of column names above numeric columns.
    pub looks_like_table: bool,
    /// Whether the first line is blank, a title, a comment or `sep=`, and so is probably not the header.
    pub has_preamble: bool,
    /// Counts the bytes read from storage, before decompression.
    pub stored_bytes_read: ByteCounter,
}

/// Reads the header that `options` declare, if any. `records` must be at the start of an input.
pub fn read_declared_header(records: &mut InputRecordReader, options: &ReadOptions) -> Result<Option<BString>> {
    match options.header_line_count {
        _ if !options.header.is_declared_header() => Ok(None),
        Some(line_count) => Ok(Some(records.read_leading_lines(line_count)?.into())),
        None => Ok(records.next_record()?.map(BString::from)),
    }
}

/// A shared count of the bytes that pass through a reader.
#[derive(Clone, Default)]
pub struct ByteCounter(Arc<AtomicU64>);

impl ByteCounter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Returns a reader that adds the bytes read from `source` to this counter.
    pub fn wrap_reader(&self, source: Box<dyn Read + Send>) -> Box<dyn Read + Send> {
        Box::new(CountingReader { source, counter: self.clone() })
    }
}

struct CountingReader {
    source: Box<dyn Read + Send>,
    counter: ByteCounter,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.counter.0.fetch_add(length as u64, Relaxed);
        Ok(length)
    }
}
