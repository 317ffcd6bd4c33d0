//! Splits input that can only be read sequentially, such as a pipe or a compressed file, by decoding it into
//! temporary files ahead of the mappers. The boundaries depend only on the bytes, never on timing.

use std::io::Write;
use std::sync::{Arc, Mutex};

use super::split::{InputPosition, SplitSource, SpooledRange};
use super::streaming::{SharedReader, StreamingInput};
use crate::data::format::{ByteCounter, DecodedInput};
use crate::data::records::Framing;
use crate::model::error::{IoContext, Result};
use crate::util::sys::temp_directory::{TempDirectory, create_private_file};

/// The size limits of a block of records. A block ends with the record that reaches either limit.
#[derive(Debug, Clone, Copy)]
pub struct BlockSize {
    pub byte_count: u64,
    pub record_count: u64,
}

impl BlockSize {
    pub const UNLIMITED: Self = Self { byte_count: u64::MAX, record_count: u64::MAX };
}

/// Copies the records of one input to temporary files.
pub struct Spooler {
    reader: SharedReader,
    framing: Framing,
    stored_bytes_read: ByteCounter,
    temp_directory: Arc<TempDirectory>,
    /// The position of the next record.
    pub position: InputPosition,
    pub is_finished: bool,
}

impl Spooler {
    pub fn new(input: DecodedInput, position: InputPosition, temp_directory: Arc<TempDirectory>) -> Self {
        Self {
            framing: input.records.framing().clone(),
            reader: Arc::new(Mutex::new(Some(input.records))),
            stored_bytes_read: input.stored_bytes_read,
            temp_directory,
            position,
            is_finished: false,
        }
    }

    /// Writes up to `block_count` blocks to one file, and returns the records as up to `range_count` ranges of similar
    /// size. There is only one range if the input ends before `min_splittable_size`.
    pub fn spool_blocks(
        &mut self,
        block_size: BlockSize,
        block_count: u64,
        range_count: usize,
        min_splittable_size: u64,
    ) -> Result<Vec<SpooledRange>> {
        let mut reader = self.reader.lock().unwrap();
        let records = reader.as_mut().expect("an input is not spooled after it has been streamed");
        let path = self.temp_directory.allocate_file("input");
        let mut file = create_private_file(&path).with_temp_path_context("create", &path)?;
        let start = self.position;
        let mut boundaries = vec![start];
        while !self.is_finished && boundaries.len() as u64 <= block_count {
            let mut remaining = block_size;
            while remaining.byte_count > 0
                && remaining.record_count > 0
                && let Some(batch) =
                    records.next_records_until(|framing, batch| take_records(framing, batch, &mut remaining))?
            {
                file.write_all(batch).with_temp_path_context("write", &path)?;
                self.position.offset += batch.len() as u64;
                self.position.line_count += Framing::Lines.count_records(batch);
            }
            boundaries.push(self.position);
            self.is_finished = records.is_finished()?;
        }

        // The decoder reads ahead, so the stored bytes are divided equally between the blocks.
        self.position.stored_offset = self.stored_bytes_read.get();
        let block_count = boundaries.len() - 1;
        for (index, boundary) in boundaries.iter_mut().enumerate() {
            boundary.stored_offset +=
                (self.position.stored_offset - start.stored_offset) * index as u64 / block_count as u64;
        }
        let is_small = self.is_finished && self.position.offset < min_splittable_size;
        let range_count = if is_small { 1 } else { range_count.clamp(1, block_count) };
        let get_boundary = |index: usize| boundaries[block_count * index / range_count];
        let path = Arc::new(path);
        let create_range = |index| SpooledRange {
            path: path.to_path_buf(),
            file_offset: get_boundary(index).offset - start.offset,
            framing: self.framing.clone(),
            positions: get_boundary(index)..get_boundary(index + 1),
            _file_guard: Some(path.clone()),
        };
        Ok((0..range_count).map(create_range).collect())
    }

    /// Returns a stream of the records that have not been spooled. Opening the stream ends spooling.
    pub fn create_stream(&self) -> SplitSource {
        let stream = StreamingInput {
            reader: self.reader.clone(),
            framing: self.framing.clone(),
            stored_bytes_read: self.stored_bytes_read.clone(),
            copy_path: self.temp_directory.allocate_file("input"),
        };
        SplitSource::Streaming(Arc::new(stream), self.position)
    }
}

/// Returns the length of the prefix of `batch` that belongs to the current block, and subtracts it from `remaining`.
pub(super) fn take_records(framing: &Framing, batch: &[u8], remaining: &mut BlockSize) -> usize {
    if remaining.record_count == u64::MAX && batch.len() as u64 <= remaining.byte_count {
        remaining.byte_count -= batch.len() as u64;
        return batch.len();
    }
    if remaining.record_count == u64::MAX && *framing == Framing::Lines {
        let last_offset = std::mem::take(&mut remaining.byte_count) as usize - 1;
        return framing.find_first_record_end(&batch[last_offset..]).map_or(batch.len(), |length| last_offset + length);
    }
    let mut length = 0;
    for record in framing.split_records(batch) {
        length += record.len();
        remaining.byte_count = remaining.byte_count.saturating_sub(record.len() as u64);
        remaining.record_count -= 1;
        if remaining.byte_count == 0 || remaining.record_count == 0 {
            break;
        }
    }
    length
}
