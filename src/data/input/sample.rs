//! Reads the first and last records of a split, on which a mapper is validated.

use std::collections::VecDeque;
use std::io::Read;

use bstr::BString;

use super::split::{FileSplit, InputPosition, Split, SplitSource};
use crate::data::format::ReadOptions;
use crate::data::records::Framing;
use crate::data::storage::{open_file_range, open_input_range};
use crate::model::error::{IoContext, Result};
use crate::model::split_validation::WindowSize;

/// The initial size of the block that is searched for a record boundary at the end of a split.
const MIN_TAIL_BLOCK_SIZE: u64 = 16 << 10;
/// The maximum size of the leading comments that the first window is extended to include.
const MAX_COMMENT_SIZE: usize = 4 << 20;

/// The first and last windows of one split, which do not overlap.
#[derive(Clone)]
pub struct SplitSample {
    /// The sampled split. Its `header` is passed to the mapper.
    pub file_split: FileSplit,
    pub head: Vec<BString>,
    /// The number of records at the start of `head` that begin with `#` or `@`, as in VCF, SAM and W3C logs.
    pub comment_count: usize,
    tail: VecDeque<BString>,
    tail_offset: u64,
    framing: Framing,
}

impl SplitSample {
    /// `file_split` must be a byte range or spooled.
    pub fn read(file_split: &FileSplit, options: &ReadOptions, size: WindowSize) -> Result<Self> {
        let range = file_split.decoded_range().expect("a sampled split has a range");
        let mut reader = file_split.open(options)?;
        let mut sample = Self {
            file_split: file_split.clone(),
            head: Vec::new(),
            comment_count: 0,
            tail: VecDeque::new(),
            tail_offset: range.start,
            framing: reader.records.framing().clone(),
        };
        sample.file_split.header = reader.header.take();
        let mut comment_size = 0;
        let mut window_size = 0;
        while sample.head.len() - sample.comment_count < size.record_count
            && (window_size < size.byte_count || (range.start == 0 && sample.head.len() < sample.comment_count + 3))
            && let Some(record) = reader.records.next_record()?
        {
            if range.start == 0
                && window_size == 0
                && comment_size < MAX_COMMENT_SIZE
                && matches!(record, [b'#' | b'@', ..])
            {
                sample.comment_count += 1;
                comment_size += record.len();
            } else {
                window_size += record.len();
            }
            sample.tail_offset += record.len() as u64;
            sample.head.push(record.into());
        }

        let average_size = window_size / (sample.head.len() - sample.comment_count).max(1);
        let mut block_size =
            MIN_TAIL_BLOCK_SIZE.max((2 * average_size * size.record_count).min(2 * size.byte_count) as u64);
        // If the block would cover half of the remaining range, `reader` continues from the first window instead.
        while 2 * block_size < range.end.saturating_sub(sample.tail_offset) {
            if let Some(suffix) = find_suffix(file_split, &sample.framing, block_size)? {
                sample.tail_offset = suffix.start_offset();
                reader = suffix.open(options)?;
                break;
            }
            block_size *= 4;
        }
        let mut tail_size = 0;
        while let Some(record) = reader.records.next_record()? {
            tail_size += record.len();
            sample.tail.push_back(record.into());
            while sample.tail.len() > size.record_count || (tail_size > size.byte_count && sample.tail.len() > 1) {
                tail_size -= sample.drop_tail_record();
            }
        }
        // A prime record count prevents a mapper that depends on `NR % 4` from passing validation by chance.
        while sample.tail.len() > 1 && !is_prime(sample.count_records()) {
            sample.drop_tail_record();
        }
        Ok(sample)
    }

    /// Removes the first record of the last window, and returns its size.
    fn drop_tail_record(&mut self) -> usize {
        let size = self.tail.pop_front().map_or(0, |record| record.len());
        self.tail_offset += size as u64;
        size
    }

    pub fn count_records(&self) -> usize {
        self.head.len() + self.tail.len()
    }

    /// Returns a sample of only the first `record_count` records.
    pub fn create_prefix(&self, record_count: usize) -> Self {
        Self { head: self.head[..record_count].to_vec(), tail: VecDeque::new(), ..self.clone() }
    }

    /// Returns a sample of only the last window.
    pub fn into_suffix(self) -> Self {
        Self { head: Vec::new(), ..self }
    }

    /// Returns the windows as a mapper's input.
    pub fn to_split(&self) -> Split {
        let create_window = |bytes: Vec<u8>, offset, header| {
            let start = InputPosition { offset, ..InputPosition::default() };
            let source = SplitSource::Memory { bytes: bytes.into(), framing: self.framing.clone(), start };
            FileSplit::new(&self.file_split.input, source, header)
        };
        let head =
            create_window(bstr::concat(&self.head), self.file_split.start_offset(), self.file_split.header.clone());
        let tail = create_window(bstr::concat(&self.tail), self.tail_offset, None);
        Split { file_splits: vec![head, tail], is_combined: false }
    }
}

fn is_prime(number: usize) -> bool {
    (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

/// Returns the records that start in the last `block_size` bytes of `file_split`, if there are any.
fn find_suffix(file_split: &FileSplit, framing: &Framing, block_size: u64) -> Result<Option<FileSplit>> {
    let mut source = file_split.source.clone();
    let mut opened = match &source {
        SplitSource::Range { range, .. } => open_input_range(&file_split.input, range.end - block_size..range.end)?,
        SplitSource::Spooled(spooled) => {
            let end = spooled.get_file_range().end;
            open_file_range(&spooled.path, end - block_size..end)?
        }
        _ => return Ok(None),
    };
    let mut block = Vec::new();
    opened.bytes.read_to_end(&mut block).with_path_context("read", &file_split.input.path)?;
    let Some(start) = framing.find_record_start(&block) else { return Ok(None) };
    let suffix_size = block_size - start as u64;
    match &mut source {
        SplitSource::Range { range, .. } => range.start = range.end - suffix_size,
        SplitSource::Spooled(spooled) => {
            spooled.file_offset = spooled.get_file_range().end - suffix_size;
            spooled.positions.start.offset = spooled.positions.end.offset - suffix_size;
        }
        _ => {}
    }
    Ok(Some(FileSplit::new(&file_split.input, source, None)))
}
