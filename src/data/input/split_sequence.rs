//! Computes the split boundaries of one input on demand.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};

use bstr::BString;

use super::split::{FileSplit, InputPosition, Split, SplitSource};
use super::split_planner::{FilePlan, MIB, MIN_SPLIT_SIZE, SplitPlanner, SplitPolicy, is_last_block};
use super::spool::{BlockSize, Spooler, take_records};
use crate::data::format::{HeaderMode, InputRecordReader, open_records, read_declared_header};
use crate::data::records::{Framing, LineEndings, RecordReader};
use crate::data::storage::{InputFile, open_input_range};
use crate::model::error::{IoContext, Result};

/// The size of the first spooled splits: small, so that no slot waits. Later splits grow to limit the mapper count.
const FIRST_SPOOLED_SIZE: u64 = 2 * MIB;
const SPOOLED_GROWTH_FACTOR: u64 = 6;
/// The maximum number of bytes of a pipe that are retained for a rerun as a single split.
const MAX_RETAINED_SIZE: u64 = 1024 * MIB;

/// The splits of one input, in order.
pub struct SplitSequence<'a> {
    planner: &'a SplitPlanner,
    pub input: InputFile,
    plan: FilePlan,
    boundaries: BoundarySource,
    /// The header that `--header repeat` prepends to each split.
    pub declared_header: Option<BString>,
    /// Whether the first record may be an undeclared header.
    may_have_header: bool,
    /// Like `may_have_header`, but excludes the weaker heuristic of column names above numeric columns.
    pub looks_like_table: bool,
    /// Splits whose boundaries are known, and that have not been taken.
    queue: VecDeque<FileSplit>,
    /// The splits that were taken from a pipe. `None` if any of them was not retained.
    retained_splits: Option<Vec<FileSplit>>,
}

enum BoundarySource {
    Ranges(RangeCursor),
    Spooled { spooler: Spooler, split_size: u64 },
}

/// The current position in a file whose splits are byte ranges.
struct RangeCursor {
    framing: Framing,
    start: u64,
    /// The nominal start offset of the next split under Hadoop's rule, before alignment to a record boundary.
    block_start: u64,
    /// The size of the declared header. The first split always includes the header and at least one record.
    header_size: u64,
}

impl<'a> SplitSequence<'a> {
    pub fn open(planner: &'a SplitPlanner, input: &InputFile, plan: FilePlan) -> Result<Self> {
        let options = planner.get_read_options(input);
        let mut decoded = open_records(input, options)?;
        planner.check_header(input, &decoded, planner.policy != SplitPolicy::Never)?;
        let header = read_declared_header(&mut decoded.records, options)?;
        let is_header_unknown = options.header == HeaderMode::Unknown;
        let may_have_header = is_header_unknown && decoded.may_have_header;
        let looks_like_table = is_header_unknown && decoded.looks_like_table;
        let boundaries = if plan.spooled_split_count.is_none() && decoded.is_seekable {
            let framing = decoded.records.framing().clone();
            let stored_header = read_declared_header(&mut open_stored_records(planner, input, &framing, 0)?, options)?;
            let header_size = stored_header.map_or(0, |header| header.len() as u64);
            BoundarySource::Ranges(RangeCursor { framing, start: 0, block_start: 0, header_size })
        } else {
            let header = header.as_deref().map_or(&[][..], Vec::as_slice);
            let start = InputPosition {
                offset: header.len() as u64,
                line_count: Framing::Lines.count_records(header),
                stored_offset: 0,
            };
            let spooler = Spooler::new(decoded, start, planner.temp_directory.clone());
            BoundarySource::Spooled { spooler, split_size: FIRST_SPOOLED_SIZE.min(plan.split_size) }
        };
        Ok(Self {
            planner,
            input: input.clone(),
            plan,
            boundaries,
            declared_header: header.filter(|_| options.header == HeaderMode::Repeat),
            may_have_header,
            looks_like_table,
            queue: VecDeque::new(),
            retained_splits: input.size.is_none().then(Vec::new),
        })
    }

    /// Returns whether the end of the last split is known.
    fn is_finished(&self) -> bool {
        match &self.boundaries {
            BoundarySource::Ranges(cursor) if matches!(self.planner.policy, SplitPolicy::Blocks { .. }) => {
                Some(cursor.block_start) >= self.input.size
            }
            BoundarySource::Ranges(cursor) => Some(cursor.start) >= self.input.size,
            BoundarySource::Spooled { spooler, .. } => spooler.is_finished,
        }
    }

    /// Returns whether a split can be taken without reading more input. If `needs_next`, the following split must also
    /// be available without reading.
    pub fn has_ready_split(&self, needs_next: bool) -> bool {
        self.queue.len() > usize::from(needs_next && !self.is_finished())
    }

    /// Returns whether every split has been taken.
    pub fn is_exhausted(&self) -> bool {
        self.queue.is_empty() && self.is_finished()
    }

    /// Returns the split at `index` in the queue, and reads input until that split's end is known.
    pub fn peek_split(&mut self, index: usize) -> Result<Option<FileSplit>> {
        while self.queue.len() <= index && !self.is_finished() {
            self.find_next_boundaries()?;
        }
        Ok(self.queue.get(index).cloned())
    }

    pub fn take_split(&mut self) -> Result<Option<FileSplit>> {
        let Some(file_split) = self.peek_split(0)? else { return Ok(None) };
        self.queue.pop_front();
        // Retaining a fully spooled pipe uses no additional disk space.
        if !self.planner.needs_validation(&self.input)
            || (file_split.start_offset() > MAX_RETAINED_SIZE && !self.is_finished())
        {
            self.retained_splits = None;
        }
        if let Some(retained_splits) = &mut self.retained_splits {
            retained_splits.push(file_split.clone());
        }
        Ok(Some(file_split))
    }

    /// Returns the whole input as one split, or `None` if it is a pipe whose start has not been retained.
    pub fn create_unsplit(&mut self) -> Result<Option<Split>> {
        if self.input.size.is_some() {
            return Ok(Some(FileSplit::from_whole_file(&self.input).into()));
        }
        let Some(mut file_splits) = self.retained_splits.clone() else { return Ok(None) };
        file_splits.extend(self.list_remaining_parts()?);
        Ok(Some(Split { file_splits, is_combined: false }))
    }

    /// Returns the input after `taken`, the most recently taken split, as further input for the same mapper.
    pub fn create_remainder(&mut self, taken: &FileSplit) -> Result<Split> {
        let source = match (&taken.source, self.input.size) {
            (SplitSource::Range { range, framing }, Some(size)) => {
                SplitSource::Range { range: range.end..size, framing: framing.clone() }
            }
            (SplitSource::Spooled(spooled), Some(_)) => SplitSource::Tail(spooled.positions.end),
            _ => {
                let mut file_splits = self.list_remaining_parts()?;
                file_splits[0].header = None;
                return Ok(Split { file_splits, is_combined: false });
            }
        };
        Ok(FileSplit::new(&self.input, source, None).into())
    }

    /// Returns the file splits of a pipe that have not been taken.
    fn list_remaining_parts(&mut self) -> Result<Vec<FileSplit>> {
        while self.planner.needs_rereadable_splits && !self.is_finished() {
            self.find_next_boundaries()?;
        }
        let mut file_splits = Vec::from(self.queue.clone());
        if let BoundarySource::Spooled { spooler, .. } = &self.boundaries
            && !spooler.is_finished
        {
            file_splits.push(self.create_split(spooler.create_stream()));
        }
        Ok(file_splits)
    }

    fn create_split(&self, source: SplitSource) -> FileSplit {
        let mut file_split = FileSplit::new(&self.input, source, self.declared_header.clone());
        file_split.may_have_header = self.may_have_header && file_split.start_offset() == 0;
        file_split
    }

    /// Adds at least one split to the queue.
    fn find_next_boundaries(&mut self) -> Result<()> {
        let sources = match &mut self.boundaries {
            BoundarySource::Ranges(cursor) => {
                vec![cursor.find_next_range(self.planner, &self.input, self.plan.split_size)?]
            }
            BoundarySource::Spooled { spooler, split_size } => {
                let limit_bytes = |byte_count| BlockSize { byte_count, ..BlockSize::UNLIMITED };
                let split_count = self.plan.spooled_split_count.unwrap_or(1);
                let (block_size, block_count) = match self.planner.policy {
                    SplitPolicy::Auto => {
                        (limit_bytes(MIN_SPLIT_SIZE), *split_size * split_count as u64 / MIN_SPLIT_SIZE)
                    }
                    SplitPolicy::Bytes(_) | SplitPolicy::Blocks { .. } => (limit_bytes(self.plan.split_size), 1),
                    SplitPolicy::Records(record_count) => (BlockSize { record_count, ..BlockSize::UNLIMITED }, 1),
                    SplitPolicy::Never => (BlockSize::UNLIMITED, 1),
                };
                *split_size = (*split_size * SPOOLED_GROWTH_FACTOR).min(self.plan.split_size);
                let ranges =
                    spooler.spool_blocks(block_size, block_count, split_count, self.planner.min_splittable_size)?;
                ranges.into_iter().map(SplitSource::Spooled).collect()
            }
        };
        for source in sources {
            self.queue.push_back(self.create_split(source));
        }
        Ok(())
    }
}

impl RangeCursor {
    fn find_next_range(&mut self, planner: &SplitPlanner, input: &InputFile, split_size: u64) -> Result<SplitSource> {
        let size = input.size.unwrap_or(0);
        let is_last = is_last_block(size - self.block_start.min(size), split_size);
        self.block_start = if is_last { size } else { self.block_start + split_size };
        // A Hadoop split ends at a multiple of `split_size`, and includes the line that starts at that offset even if
        // the next split is then empty.
        let last_offset = match planner.policy {
            SplitPolicy::Blocks { .. } => self.block_start,
            _ => self.start.saturating_add(split_size - 1),
        };
        let last_offset = last_offset.max(self.header_size);
        let end = match self.framing {
            _ if last_offset >= size - 1 => size,
            _ if last_offset < self.start => self.start,
            Framing::Csv(_) => self.scan_to_record_end(planner, input, last_offset)?,
            _ => {
                let mut reader = BufReader::new(open_input_range(input, last_offset..size)?.bytes);
                last_offset + reader.skip_until(b'\n').with_path_context("read", &input.path)? as u64
            }
        };
        Ok(SplitSource::Range { range: std::mem::replace(&mut self.start, end)..end, framing: self.framing.clone() })
    }

    /// Returns the end offset of the record that contains `last_offset`. The scan is sequential, because CSV quoting
    /// depends on all preceding bytes.
    fn scan_to_record_end(&self, planner: &SplitPlanner, input: &InputFile, last_offset: u64) -> Result<u64> {
        let mut end = self.start.max(self.header_size);
        let mut records = open_stored_records(planner, input, &self.framing, end)?;
        let mut remaining = BlockSize { byte_count: last_offset + 1 - end, ..BlockSize::UNLIMITED };
        while remaining.byte_count > 0
            && let Some(batch) =
                records.next_records_until(|framing, batch| take_records(framing, batch, &mut remaining))?
        {
            end += batch.len() as u64;
        }
        Ok(end)
    }
}

/// Opens a file at the record boundary `offset`, without changing any byte.
fn open_stored_records(
    planner: &SplitPlanner,
    input: &InputFile,
    framing: &Framing,
    offset: u64,
) -> Result<InputRecordReader> {
    let source = open_input_range(input, offset..input.size.unwrap_or(0))?.bytes;
    Ok(RecordReader::new(
        source,
        input.name.clone(),
        framing.clone(),
        LineEndings::Raw,
        planner.get_read_options(input).limits,
    ))
}
