//! Reads complete records in large batches, and normalizes their line endings.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::framing::Framing;
use crate::model::error::{Error, Result};

/// The line endings that are normalized to LF. Every variant except `Raw` also adds a missing final newline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum LineEndings {
    /// The bytes are not modified.
    Raw,
    /// CRLF only.
    CrLf,
    /// CRLF and a lone CR.
    Any,
}

/// The size limits of a [`RecordReader`], in bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct ReadLimits {
    /// The buffer size, unless a single record is larger. It is reduced for a job with many slots.
    pub io_size: usize,
    /// The value of `--max-record`.
    pub max_record_size: usize,
}

impl ReadLimits {
    pub fn new(max_record_size: usize) -> Self {
        Self { io_size: 256 << 10, max_record_size }
    }
}

/// A buffered reader that returns only complete records.
pub struct RecordReader<R> {
    source: R,
    /// The name of `source` in error messages: a file, or a task's output.
    name: String,
    framing: Framing,
    line_endings: LineEndings,
    limits: ReadLimits,
    /// `buffer[start..records_end]` holds complete records, and `buffer[records_end..data_end]` an incomplete one.
    buffer: Vec<u8>,
    start: usize,
    records_end: usize,
    data_end: usize,
    /// The target size of `buffer`. It starts small, and grows to `io_size` only if reads fill the buffer.
    target_buffer_size: usize,
    /// Whether the last byte of the previous read was a CR.
    ends_with_cr: bool,
    is_eof: bool,
    /// The total size of the records returned so far.
    returned_bytes: u64,
    /// Whether normalization has found a CR, and so may have modified the data.
    has_seen_cr: bool,
    /// The number of further records to read from `source` before reporting the end of input.
    pub remaining_records: Option<u64>,
}

impl<R: Read> RecordReader<R> {
    pub fn new(source: R, name: String, framing: Framing, line_endings: LineEndings, limits: ReadLimits) -> Self {
        Self {
            source,
            name,
            framing,
            line_endings,
            limits,
            buffer: Vec::new(),
            start: 0,
            records_end: 0,
            data_end: 0,
            target_buffer_size: limits.io_size.min(16 << 10),
            ends_with_cr: false,
            is_eof: false,
            returned_bytes: 0,
            has_seen_cr: false,
            remaining_records: None,
        }
    }

    pub fn framing(&self) -> &Framing {
        &self.framing
    }

    /// Returns the next records, or `None` at the end of input. The batch is empty if the source would block.
    pub fn next_batch(&mut self) -> Result<Option<&[u8]>> {
        self.next_records_until(|_, batch| batch.len())
    }

    pub fn next_record(&mut self) -> Result<Option<&[u8]>> {
        self.next_records_until(|framing, batch| framing.find_first_record_end(batch).unwrap_or(batch.len()))
    }

    /// Reads up to `count` lines, ignoring the framing and `remaining_records`. This must be the first read.
    pub fn read_leading_lines(&mut self, count: u64) -> Result<Vec<u8>> {
        let line_framing =
            if self.framing == Framing::UniversalLines { Framing::UniversalLines } else { Framing::Lines };
        let framing = std::mem::replace(&mut self.framing, line_framing);
        let remaining_records = self.remaining_records.take();
        let mut lines = Vec::new();
        for _ in 0..count {
            let Some(line) = self.next_record()? else { break };
            lines.extend_from_slice(line);
        }
        self.framing = framing;
        self.remaining_records = remaining_records;
        if !self.is_eof {
            self.records_end = self.start + self.framing.find_last_record_end(&self.buffer[self.start..self.data_end]);
        }
        self.apply_record_limit();
        Ok(lines)
    }

    /// Discards records until `returned_bytes` reaches `size`, which must be a record boundary.
    pub fn skip_to_offset(&mut self, size: u64) -> Result<()> {
        while let remaining @ 1.. = size.saturating_sub(self.returned_bytes)
            && self.next_records_until(|_, batch| batch.len().min(remaining as usize))?.is_some()
        {}
        Ok(())
    }

    /// Returns a prefix of the next batch. `find_end` returns the prefix's length, which must be a record boundary.
    pub fn next_records_until(&mut self, find_end: impl FnOnce(&Framing, &[u8]) -> usize) -> Result<Option<&[u8]>> {
        if self.is_finished()? {
            return Ok(None);
        }
        let start = self.start;
        let length = find_end(&self.framing, &self.buffer[start..self.records_end]);
        self.start += length;
        self.returned_bytes += length as u64;
        Ok(Some(&self.buffer[start..self.start]))
    }

    /// Returns the offset of the next batch in the source, from which `bytes_read` bytes have been read.
    /// Returns `None` if the buffered bytes may differ from those of the source.
    pub fn source_offset(&self, bytes_read: u64) -> Option<u64> {
        let buffered_bytes = (self.data_end - self.start) as u64;
        let is_unmodified = self.returned_bytes + buffered_bytes == bytes_read && !self.is_eof && !self.has_seen_cr;
        is_unmodified.then_some(self.returned_bytes)
    }

    /// Returns whether every record has been returned. Reads from the source if no record is buffered.
    pub fn is_finished(&mut self) -> Result<bool> {
        if self.start == self.records_end && !self.is_eof {
            self.refill_buffer()?;
        }
        Ok(self.start == self.records_end && self.is_eof)
    }

    /// Reads until the buffer holds a complete record, the source ends or the source would block.
    fn refill_buffer(&mut self) -> Result<()> {
        self.buffer.copy_within(self.records_end..self.data_end, 0);
        self.data_end -= self.records_end;
        self.start = 0;
        self.records_end = 0;
        if self.buffer.len() > self.limits.io_size && self.data_end < self.limits.io_size {
            self.buffer.truncate(self.limits.io_size);
            self.buffer.shrink_to_fit();
        }
        let mut searched_length = 0;
        while self.records_end == 0 && !self.is_eof {
            self.grow_buffer()?;
            match self.source.read(&mut self.buffer[self.data_end..]) {
                Ok(0) => self.is_eof = true,
                Ok(length) => self.normalize_new_bytes(length),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(Error::from_io(format_args!("read {}", self.name), error)),
            }
            if self.is_eof {
                self.terminate_last_record();
                self.records_end = self.data_end;
            } else if self.data_end > self.limits.max_record_size
                || self.data_end < self.limits.io_size
                || self.data_end > searched_length + searched_length / 4
            {
                // The last condition keeps the total search time linear in the size of a very large record.
                self.records_end = self.framing.find_last_record_end(&self.buffer[..self.data_end]);
                searched_length = self.data_end;
            }
            self.check_record_size()?;
        }
        self.apply_record_limit();
        Ok(())
    }

    /// Drops the buffered records that exceed `remaining_records`, and decrements it by the number retained.
    fn apply_record_limit(&mut self) {
        let Some(remaining_records) = &mut self.remaining_records else { return };
        let max_count = usize::try_from(*remaining_records).unwrap_or(usize::MAX);
        let mut end = self.start;
        for record in self.framing.split_records(&self.buffer[self.start..self.records_end]).take(max_count) {
            end += record.len();
            *remaining_records -= 1;
        }
        self.records_end = end;
        self.is_eof |= *remaining_records == 0;
    }

    /// Grows the buffer if it is full or below its target size. Each step adds at most `io_size` bytes, so that
    /// unused pages are not touched.
    fn grow_buffer(&mut self) -> Result<()> {
        let io_size = self.limits.io_size;
        if self.target_buffer_size > self.buffer.len() || self.data_end == self.buffer.len() {
            let new_size = if self.buffer.len() < io_size {
                (4 * self.buffer.len()).max(self.target_buffer_size).min(io_size)
            } else {
                self.data_end + io_size
            };
            if new_size > self.buffer.capacity() {
                let additional = new_size - self.buffer.len() + self.buffer.len() / 8;
                self.buffer.try_reserve_exact(additional).map_err(|_| Error::OutOfMemory(new_size as u64))?;
            }
            self.buffer.resize(new_size, 0);
        }
        Ok(())
    }

    /// Normalizes in place the line endings of the `length` bytes just read at `data_end`, and advances `data_end`.
    fn normalize_new_bytes(&mut self, length: usize) {
        let mut read_offset = self.data_end;
        let read_end = self.data_end + length;
        if read_end > self.target_buffer_size / 2 {
            self.target_buffer_size = (4 * self.target_buffer_size).min(self.limits.io_size);
        }
        let follows_cr = self.ends_with_cr;
        self.ends_with_cr = self.buffer[read_end - 1] == b'\r';
        if self.line_endings == LineEndings::Raw {
            self.data_end = read_end;
            return;
        }
        // A CRLF spans two reads.
        if follows_cr && self.buffer[read_offset] == b'\n' {
            if self.line_endings == LineEndings::Any {
                // The CR has already become an LF, so this LF is skipped.
                read_offset += 1;
            } else {
                // The CR was kept as data, so this LF overwrites it.
                self.data_end = self.data_end.saturating_sub(1);
            }
        }
        loop {
            let cr_offset = memchr::memchr(b'\r', &self.buffer[read_offset..read_end])
                .map_or(read_end, |offset| read_offset + offset);
            if read_offset != self.data_end {
                self.buffer.copy_within(read_offset..cr_offset, self.data_end);
            }
            self.data_end += cr_offset - read_offset;
            if cr_offset == read_end {
                return;
            }
            read_offset = cr_offset + 1;
            self.has_seen_cr = true;
            if read_offset == read_end || self.buffer[read_offset] != b'\n' {
                self.buffer[self.data_end] = if self.line_endings == LineEndings::Any { b'\n' } else { b'\r' };
                self.data_end += 1;
            }
        }
    }

    /// Adds a missing final newline, unless the line endings are `Raw`.
    fn terminate_last_record(&mut self) {
        let data = &self.buffer[..self.data_end];
        if self.line_endings != LineEndings::Raw
            && !data.ends_with(b"\n")
            && self.framing.find_last_record_end(data) < data.len()
        {
            // The read that reported the end of input had at least one free byte in the buffer.
            self.buffer[self.data_end] = b'\n';
            self.data_end += 1;
        }
    }

    fn check_record_size(&self) -> Result<()> {
        let max_size = self.limits.max_record_size;
        // The line ending, or the CR of an incomplete CRLF, does not count towards the size.
        let is_too_long = |record: &[u8]| {
            record.len() > max_size
                && record.strip_suffix(b"\n").or(record.strip_suffix(b"\r")).unwrap_or(record).len() > max_size
        };
        if self.data_end <= max_size || !self.framing.split_records(&self.buffer[..self.data_end]).any(is_too_long) {
            return Ok(());
        }
        let hint = match self.framing {
            Framing::Pairs(_) => "Check that the data is in the job's binary format.",
            Framing::Lines | Framing::UniversalLines => "Check that the data is text with line endings.",
            Framing::Csv(_) => "Check for an unclosed quote.",
            Framing::Delimited(_) => "Check the record delimiter.",
            Framing::Prefixed(_) => "Check --record-prefix.",
            Framing::LineGroups(_) => "Check --lines-per-record.",
        };
        Err(Error::Fatal(format!(
            "{} has a record longer than {}, the limit of --max-record\n\
             {hint} If the record is valid, raise --max-record.",
            self.name,
            indicatif::BinaryBytes(max_size as u64)
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A source that returns at most `read_size` bytes per read.
    struct ShortReadSource<'a> {
        bytes: &'a [u8],
        read_size: usize,
    }

    impl Read for ShortReadSource<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let length = self.read_size.min(buffer.len());
            self.bytes.read(&mut buffer[..length])
        }
    }

    fn read_records(text: &str, read_size: usize, line_endings: LineEndings, max_record_size: usize) -> Result<String> {
        let source = ShortReadSource { bytes: text.as_bytes(), read_size };
        let limits = ReadLimits { io_size: 8, max_record_size };
        let mut reader = RecordReader::new(source, String::new(), Framing::Lines, line_endings, limits);
        let mut records = Vec::new();
        while let Some(batch) = reader.next_batch()? {
            records.extend(batch);
        }
        Ok(String::from_utf8(records).unwrap())
    }

    fn add_final_newline(text: String) -> String {
        if text.is_empty() || text.ends_with('\n') { text } else { text + "\n" }
    }

    #[test]
    fn normalization_is_independent_of_read_size() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String =
                (0..random.usize(..40)).map(|_| random.choice(['a', 'a', 'a', '\r', '\n']).unwrap()).collect();
            let read_size = random.usize(1..10);
            for (line_endings, expected) in [
                (LineEndings::Raw, text.clone()),
                (LineEndings::CrLf, add_final_newline(text.replace("\r\n", "\n"))),
                (LineEndings::Any, add_final_newline(text.replace("\r\n", "\n").replace('\r', "\n"))),
            ] {
                assert_eq!(read_records(&text, read_size, line_endings, 99).unwrap(), expected);
            }
        }
    }

    #[test]
    fn accepts_max_record_size_and_rejects_one_more_byte() {
        for read_size in 1..10 {
            for max_size in [3, 20] {
                let record = "x".repeat(max_size);
                let read_text = |text: String| read_records(&text, read_size, LineEndings::CrLf, max_size);
                assert!(read_text(format!("a\n{record}\r\n{record}")).is_ok());
                assert!(read_text(format!("a\n{record}x\nb\n")).is_err());
            }
        }
    }
}
