//! Writes and reads runs: sorted records on disk, in checksummed blocks.
//!
//! ```text
//! block:  payload length (u64), CRC-32 of the payload seeded by the block's offset (u32), payload
//! index:  for each block, its offset (u64) and the key prefix of its first record (u64)
//! ```
//!
//! Integers are little-endian. The index follows the last block, and is written only if the job has several
//! partitions. In a temporary run, a payload is a sequence of records. In a persistent run, it is the size of
//! the records (u64) followed by the records in LZ4's block format, or 0 followed by the uncompressed records.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::record::{self, MAX_HEADER_SIZE, RecordExtent, ShuffleRecord, encode_key_prefix};
use super::segments::{SegmentWriter, SegmentedFile};
use crate::data::key::KeyRange;
use crate::model::error::{Error, IoContext, Result};
use crate::util::sys::memory::prefetch_offset;
use crate::util::text;

const BLOCK_HEADER_SIZE: usize = 12;
const INDEX_ENTRY_SIZE: u64 = 16;
/// The maximum number of index entries in one read.
const MAX_INDEX_WINDOW: u64 = 1024;
/// After an incompressible block, compression is next attempted this many blocks later.
const COMPRESSION_RETRY_INTERVAL: u8 = 16;

/// The file and metadata of a complete run.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Run {
    pub file: SegmentedFile,
    /// The total size of the blocks, which is also the offset of the index.
    pub data_size: u64,
    pub index_entry_count: u64,
    /// The maximum uncompressed size of the records of one block.
    pub max_block_size: usize,
    pub record_count: u64,
    pub is_compressed: bool,
}

/// The settings of a [`RunWriter`].
#[derive(Debug, Clone, Copy)]
pub struct RunLayout {
    pub block_size: usize,
    pub io_size: usize,
    pub is_indexed: bool,
    /// If true, the run is one compressed file, for a checkpoint or a shared file system.
    pub is_persistent: bool,
}

fn compute_checksum(block_offset: u64, payload_parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(block_offset as u32);
    for part in payload_parts {
        hasher.update(part);
    }
    hasher.finalize()
}

/// Writes records, which must be pushed in sorted order, to a new run.
pub struct RunWriter {
    run: Run,
    output: SegmentWriter,
    layout: RunLayout,
    /// Closed blocks that are not yet written, followed by the open block at `block_start..block_end`.
    buffer: Vec<u8>,
    block_start: usize,
    block_end: usize,
    index: Vec<u8>,
    blocks_until_compression: u8,
}

impl RunWriter {
    pub fn new(path: PathBuf, layout: RunLayout) -> Self {
        let buffer = vec![0; layout.io_size.max(layout.block_size) + 2 * (BLOCK_HEADER_SIZE + MAX_HEADER_SIZE)];
        Self {
            run: Run { is_compressed: layout.is_persistent, ..Run::default() },
            output: SegmentWriter::new(path, layout.is_persistent),
            layout,
            buffer,
            block_start: 0,
            block_end: BLOCK_HEADER_SIZE,
            index: Vec::new(),
            blocks_until_compression: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, record: ShuffleRecord) -> Result<()> {
        let length = record.bytes.len();
        if self.block_end - self.block_start + length > self.layout.block_size {
            self.close_block(&[])?;
        }
        self.run.record_count += record.count;
        self.block_end +=
            record::write_header(length, record.line_offset, record.count, &mut self.buffer[self.block_end..]);
        if BLOCK_HEADER_SIZE + length > self.layout.block_size {
            self.add_index_entry(record.bytes);
            return self.close_block(record.bytes);
        }
        self.buffer[self.block_end..][..length].copy_from_slice(record.bytes);
        self.block_end += length;
        Ok(())
    }

    fn add_index_entry(&mut self, first_record: &[u8]) {
        if self.layout.is_indexed {
            self.index.extend(self.run.data_size.to_le_bytes());
            self.index.extend(encode_key_prefix(first_record).to_le_bytes());
            self.run.index_entry_count += 1;
        }
    }

    /// Closes the open block and opens the next. `oversized_record` is empty, or holds the bytes of a record
    /// that is too large for `buffer` and whose header ends the open block.
    fn close_block(&mut self, oversized_record: &[u8]) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let (header, payload) = buffer[self.block_start..self.block_end].split_at_mut(BLOCK_HEADER_SIZE);
        let length = payload.len() + oversized_record.len();
        if length > 0 {
            if oversized_record.is_empty() {
                self.add_index_entry(ShuffleRecord::decode(payload).0.bytes);
            }
            self.run.max_block_size = self.run.max_block_size.max(length);
            if self.run.is_compressed {
                let records =
                    if oversized_record.is_empty() { &*payload } else { &[payload, oversized_record].concat() };
                self.write_compressed_block(records)?;
            } else {
                header.copy_from_slice(&self.allocate_block(&[payload, oversized_record]));
                self.block_start = self.block_end;
            }
        }
        // Only uncompressed blocks accumulate in `buffer`.
        let is_full = self.block_start + self.layout.block_size + BLOCK_HEADER_SIZE + MAX_HEADER_SIZE > buffer.len();
        if !self.run.is_compressed && (is_full || !oversized_record.is_empty()) {
            self.output.write_all(&buffer[..self.block_start])?;
            self.output.write_all(oversized_record)?;
            self.block_start = 0;
        }
        self.block_end = self.block_start + BLOCK_HEADER_SIZE;
        self.buffer = buffer;
        Ok(())
    }

    fn write_compressed_block(&mut self, records: &[u8]) -> Result<()> {
        let compressed = self.try_compress_records(records);
        let (size, body) = match &compressed {
            Some(compressed) => (records.len() as u64, compressed.as_slice()),
            None => (0, records),
        };
        let header = self.allocate_block(&[&size.to_le_bytes(), body]);
        self.output.write_all(&[&header[..], &size.to_le_bytes(), body].concat())
    }

    /// Returns `None` if compression saves less than an eighth of `records`, or did so for a recent block.
    fn try_compress_records(&mut self, records: &[u8]) -> Option<Vec<u8>> {
        self.blocks_until_compression = self.blocks_until_compression.saturating_sub(1);
        if self.blocks_until_compression > 0 {
            return None;
        }
        let compressed = lz4_flex::block::compress(records);
        if compressed.len() > records.len() / 8 * 7 {
            self.blocks_until_compression = COMPRESSION_RETRY_INTERVAL;
            return None;
        }
        Some(compressed)
    }

    /// Adds the size of a block with `payload_parts` to `run.data_size`, and returns the block's header.
    fn allocate_block(&mut self, payload_parts: &[&[u8]]) -> [u8; BLOCK_HEADER_SIZE] {
        let length: u64 = payload_parts.iter().map(|part| part.len() as u64).sum();
        let mut header = [0; BLOCK_HEADER_SIZE];
        header[..8].copy_from_slice(&length.to_le_bytes());
        header[8..].copy_from_slice(&compute_checksum(self.run.data_size, payload_parts).to_le_bytes());
        self.run.data_size += BLOCK_HEADER_SIZE as u64 + length;
        header
    }

    pub fn finish(mut self) -> Result<Run> {
        self.close_block(&[])?;
        self.output.write_all(&self.buffer[..self.block_start])?;
        self.output.write_all(&self.index)?;
        Ok(Run { file: self.output.file, ..self.run })
    }
}

impl Run {
    /// Returns the number of bytes that a [`RunCursor`] on this run uses.
    pub fn cursor_memory(&self) -> usize {
        self.max_block_size + size_of::<RunCursor>()
    }

    /// Deletes the files of the run, unless it is persistent.
    pub fn delete_files(self) {
        self.file.delete_segments(0..u64::MAX);
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(self.create_corruption_error()),
            result => result.with_path_context("read the spill file", &self.file.path),
        }
    }

    fn create_corruption_error(&self) -> Error {
        Error::Fatal(format!(
            "the spill file {} is corrupt: its checksum does not match\nCheck that disk, or choose \
             another with --tmp-dir.",
            text::format_path(&self.file.path)
        ))
    }
}

/// Reads the records of a run that lie within a key range.
pub struct RunCursor<'a> {
    run: &'a Run,
    key_range: &'a KeyRange,
    /// The payload of the current block, followed by the header of the next block, if any.
    buffer: Vec<u8>,
    payload_size: usize,
    /// The offset of the current block in the run.
    pub block_offset: u64,
    next_block_offset: u64,
    /// The current record, in `buffer`.
    current: RecordExtent,
}

impl<'a> RunCursor<'a> {
    /// Returns a cursor on the first record in `key_range`, or `None` if there is none. `start_offset`, the
    /// offset of a block that is not after that record, replaces the index search.
    pub fn open(run: &'a Run, key_range: &'a KeyRange, start_offset: Option<u64>) -> Result<Option<Self>> {
        if start_offset == Some(run.data_size) {
            return Ok(None);
        }
        let mut cursor = Self {
            run,
            key_range,
            buffer: Vec::with_capacity(run.max_block_size + BLOCK_HEADER_SIZE),
            payload_size: 0,
            block_offset: 0,
            next_block_offset: 0,
            current: RecordExtent::default(),
        };
        let offset = match start_offset {
            Some(offset) => offset,
            None => cursor.find_start_block()?,
        };
        cursor.load_block(offset)?;
        // The index has no checksum. A corrupt index can lose records only by selecting a block after the range's
        // start.
        if start_offset.is_none() && offset > 0 && cursor.decode_first_record() >= key_range.start.as_slice() {
            return Err(run.create_corruption_error());
        }
        while cursor.advance()? {
            if cursor.record().bytes >= key_range.start.as_slice() {
                return Ok(Some(cursor));
            }
        }
        Ok(None)
    }

    /// Returns the offset of the last block that starts before `key_range`, or 0, by binary search of the index.
    fn find_start_block(&mut self) -> Result<u64> {
        let start_key = self.key_range.start.as_slice();
        let start_prefix = encode_key_prefix(start_key);
        let mut start_offset = 0;
        let mut low = 1;
        let mut high = if start_key.is_empty() { 0 } else { self.run.index_entry_count };
        // On a shared file system each read is a round trip, so one read serves the last steps of the search.
        let mut window = 0..0;
        let mut entries = Vec::new();
        while low < high {
            let middle = low.midpoint(high);
            if !window.contains(&middle) {
                window = if high - low <= MAX_INDEX_WINDOW { low..high } else { middle..middle + 1 };
                entries.resize((window.end - window.start) as usize, [[0; 8]; 2]);
                let window_offset = self.run.data_size + window.start * INDEX_ENTRY_SIZE;
                self.run.read_exact_at(entries.as_flattened_mut().as_flattened_mut(), window_offset)?;
            }
            let [offset, first_prefix] = entries[(middle - window.start) as usize].map(u64::from_le_bytes);
            let starts_before_range = if first_prefix == start_prefix {
                self.load_block(offset)?;
                self.decode_first_record() < start_key
            } else {
                first_prefix < start_prefix
            };
            if starts_before_range {
                start_offset = offset;
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(start_offset)
    }

    /// Returns the bytes of the first record of the current block.
    fn decode_first_record(&self) -> &[u8] {
        ShuffleRecord::decode(&self.buffer).0.bytes
    }

    fn load_block(&mut self, offset: u64) -> Result<()> {
        let mut header = [0; BLOCK_HEADER_SIZE];
        self.run.read_exact_at(&mut header, offset)?;
        self.load_payload(offset, header)
    }

    /// Reads, verifies and decompresses the block at `offset`, whose `header` has already been read.
    fn load_payload(&mut self, offset: u64, header: [u8; BLOCK_HEADER_SIZE]) -> Result<()> {
        let [length @ .., _, _, _, _] = header;
        let [_, _, _, _, _, _, _, _, expected_checksum @ ..] = header;
        let length = u64::from_le_bytes(length);
        let max_length = 8 + lz4_flex::block::get_maximum_output_size(self.run.max_block_size);
        if !(1..=max_length as u64).contains(&length) {
            return Err(self.run.create_corruption_error());
        }
        self.payload_size = length as usize;
        self.block_offset = offset;
        self.next_block_offset = offset + BLOCK_HEADER_SIZE as u64 + length;
        let next_header_size = if self.next_block_offset < self.run.data_size { BLOCK_HEADER_SIZE } else { 0 };
        self.buffer.resize(self.payload_size + next_header_size, 0);
        self.run.read_exact_at(&mut self.buffer, offset + BLOCK_HEADER_SIZE as u64)?;
        self.current.byte_range = 0..0;
        let actual_checksum = compute_checksum(offset, &[&self.buffer[..self.payload_size]]);
        if actual_checksum != u32::from_le_bytes(expected_checksum) {
            return Err(self.run.create_corruption_error());
        }
        if self.run.is_compressed && self.decompress_payload().is_none() {
            return Err(self.run.create_corruption_error());
        }
        Ok(())
    }

    /// Replaces the payload in `buffer` with its records. Returns `None` if the payload is malformed.
    fn decompress_payload(&mut self) -> Option<()> {
        let (size, compressed) = self.buffer[..self.payload_size].split_first_chunk()?;
        let size = u64::from_le_bytes(*size) as usize;
        if size > self.run.max_block_size {
            return None;
        }
        if size == 0 {
            self.buffer.drain(..8);
            self.payload_size -= 8;
            return Some(());
        }
        let mut records = Vec::with_capacity(size + BLOCK_HEADER_SIZE);
        records.resize(size, 0);
        lz4_flex::block::decompress_into(compressed, &mut records).ok()?;
        records.extend(&self.buffer[self.payload_size..]);
        self.buffer = records;
        self.payload_size = size;
        Some(())
    }

    /// Moves to the next record. Returns false at the end of the run or of `key_range`.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        if self.current.byte_range.end == self.payload_size {
            let Some(&header) = self.buffer[self.payload_size..].first_chunk() else { return Ok(false) };
            self.load_payload(self.next_block_offset, header)?;
        }
        let offset = self.current.byte_range.end;
        let (record, size) = ShuffleRecord::decode(&self.buffer[offset..]);
        prefetch_offset(&self.buffer, offset + size + 128);
        prefetch_offset(&self.buffer, offset + size + 192);
        self.current = RecordExtent::new(record, offset + size);
        Ok(!self.key_range.ends_before(record.bytes))
    }

    #[inline(always)]
    pub fn record(&self) -> ShuffleRecord<'_> {
        self.current.get_record(&self.buffer)
    }
}
