//! Reads the records of a split.

use std::fs::File;
use std::io::{Cursor, Read};
use std::ops::Range;
use std::sync::Arc;

use bstr::BString;

use super::split::{FileSplit, SplitSource};
use crate::data::format::{
    ByteCounter, HeaderMode, InputRecordReader, ReadOptions, decode_text, open_records, read_declared_header,
};
use crate::data::records::{Framing, LineEndings, RecordBatch, RecordReader};
use crate::data::storage::{open_file_range, open_input, open_input_range};
use crate::model::error::{IoContext, Result};
use crate::util::digest::Digest;

/// An open [`FileSplit`].
pub struct FileSplitReader {
    /// The records after any declared header.
    pub records: InputRecordReader,
    /// The header to write to the mapper before `records`.
    pub header: Option<BString>,
    /// The number of the split's own lines that were read as its header.
    pub header_line_count: u64,
    pub may_have_header: bool,
    byte_counter: ByteCounter,
    /// The number of bytes in `byte_counter` that belong to earlier splits.
    skipped_size: u64,
    /// The stored size and the decoded size, if `byte_counter` counts decoded bytes.
    size_ratio: Option<(u64, u64)>,
    /// The file from which unmodified records can be spliced, and the split's offset in it.
    file_location: Option<(Arc<File>, u64)>,
}

impl FileSplit {
    pub fn open(&self, options: &ReadOptions) -> Result<FileSplitReader> {
        let byte_counter = ByteCounter::default();
        let create_reader = |source, framing: &Framing, line_endings| {
            let records =
                RecordReader::new(source, self.input.name.clone(), framing.clone(), line_endings, options.limits);
            FileSplitReader::new(records, byte_counter.clone(), self.may_have_header)
        };
        let mut reader = match &self.source {
            SplitSource::Whole => {
                let decoded = open_records(&self.input, options)?;
                FileSplitReader::new(decoded.records, decoded.stored_bytes_read, decoded.may_have_header)
            }
            SplitSource::Tail(start) => {
                let mut decoded = open_records(&self.input, options)?;
                read_declared_header(&mut decoded.records, options)?;
                decoded.records.skip_to_offset(start.offset)?;
                FileSplitReader {
                    skipped_size: start.stored_offset,
                    ..FileSplitReader::new(decoded.records, decoded.stored_bytes_read, false)
                }
            }
            SplitSource::Range { range, framing } => {
                let opened = open_input_range(&self.input, range.clone())?;
                let mut source = byte_counter.wrap_reader(opened.bytes);
                if range.start == 0 {
                    source =
                        decode_text(source, &self.input.name, options).with_path_context("read", &self.input.path)?.0;
                }
                let file_location = opened.local_file.map(|file| (file, range.start));
                FileSplitReader { file_location, ..create_reader(source, framing, options.line_endings) }
            }
            SplitSource::Spooled(spooled) => {
                let opened = open_file_range(&spooled.path, spooled.get_file_range())?;
                let Range { start, end } = spooled.positions;
                FileSplitReader {
                    size_ratio: Some((end.stored_offset - start.stored_offset, end.offset - start.offset)),
                    file_location: opened.local_file.map(|file| (file, spooled.file_offset)),
                    ..create_reader(byte_counter.wrap_reader(opened.bytes), &spooled.framing, LineEndings::Raw)
                }
            }
            SplitSource::Memory { bytes, framing, .. } => {
                create_reader(Box::new(Cursor::new(bytes.clone())), framing, LineEndings::Raw)
            }
            SplitSource::Streaming(stream, start) => FileSplitReader {
                byte_counter: stream.stored_bytes_read.clone(),
                skipped_size: start.stored_offset,
                ..create_reader(stream.open()?, &stream.framing, LineEndings::Raw)
            },
        };
        reader.header = self.header.clone();
        let is_input_start =
            matches!(self.source, SplitSource::Whole | SplitSource::Range { range: Range { start: 0, .. }, .. });
        if is_input_start && let Some(header) = read_declared_header(&mut reader.records, options)? {
            reader.header_line_count = Framing::Lines.count_records(&header);
            reader.header = (options.header == HeaderMode::Repeat).then_some(header);
        }
        Ok(reader)
    }

    /// Returns the digest of the split's current bytes, or of the whole file for [`SplitSource::Tail`].
    pub fn compute_content_digest(&self) -> Result<Digest> {
        let bytes: Box<dyn Read + Send> = match &self.source {
            SplitSource::Range { range, .. } => open_input_range(&self.input, range.clone())?.bytes,
            SplitSource::Spooled(spooled) => open_file_range(&spooled.path, spooled.get_file_range())?.bytes,
            SplitSource::Whole | SplitSource::Tail(_) => open_input(&self.input)?,
            SplitSource::Memory { bytes, .. } => return Ok(Digest::from_bytes(bytes)),
            SplitSource::Streaming(..) => unreachable!("a job with a checkpoint spools its pipes"),
        };
        Digest::from_reader(bytes).with_path_context("read", &self.input.path)
    }

    /// Returns the number of input lines before the split. For a byte range this reads all preceding lines, so use it
    /// only for messages.
    pub fn count_preceding_lines(&self, options: &ReadOptions) -> Result<u64> {
        let end = match &self.source {
            SplitSource::Whole => return Ok(0),
            SplitSource::Tail(start) | SplitSource::Memory { start, .. } | SplitSource::Streaming(_, start) => {
                return Ok(start.line_count);
            }
            SplitSource::Spooled(spooled) => return Ok(spooled.positions.start.line_count),
            SplitSource::Range { range, .. } => range.start,
        };
        if let Some(&line_count) = self.preceding_line_count.get() {
            return Ok(line_count);
        }
        let source = open_input_range(&self.input, 0..end)?.bytes;
        let mut reader =
            RecordReader::new(source, self.input.name.clone(), Framing::Lines, LineEndings::Raw, options.limits);
        let mut line_count = 0;
        while let Some(batch) = reader.next_batch()? {
            line_count += Framing::Lines.count_records(batch);
        }
        Ok(*self.preceding_line_count.get_or_init(|| line_count))
    }
}

impl FileSplitReader {
    fn new(records: InputRecordReader, byte_counter: ByteCounter, may_have_header: bool) -> Self {
        Self {
            records,
            header: None,
            header_line_count: 0,
            may_have_header,
            byte_counter,
            skipped_size: 0,
            size_ratio: None,
            file_location: None,
        }
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch<'_>>> {
        // `is_finished` fills the buffer, so that the source offset refers to the next batch.
        self.records.is_finished()?;
        let location = self.file_location.as_ref().zip(self.records.source_offset(self.byte_counter.get()));
        let file_location = location.map(|((file, start), offset)| (&**file, start + offset));
        Ok(self.records.next_batch()?.map(|bytes| RecordBatch { bytes, file_location }))
    }

    /// The number of stored bytes that have been read.
    pub fn bytes_read(&self) -> u64 {
        let byte_count = self.byte_counter.get().saturating_sub(self.skipped_size);
        match self.size_ratio {
            Some((stored_size, 0)) => stored_size,
            Some((stored_size, decoded_size)) => {
                (u128::from(byte_count) * u128::from(stored_size) / u128::from(decoded_size)) as u64
            }
            None => byte_count,
        }
    }
}
