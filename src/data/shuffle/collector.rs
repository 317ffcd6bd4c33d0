//! Collects a task's output records, and enforces a memory limit by spilling sorted buffers.

use std::collections::BTreeMap;

use memmap2::MmapMut;

use super::buffer::{SORT_BYTES_PER_RECORD, ShuffleBuffer};
use super::duplicate_counter::DuplicateCounter;
use super::partition_sampler::PartitionSampler;
use super::record::ShuffleRecord;
use super::sorted_buffer::SortedBuffer;
use crate::data::key::{self, KeyConfig, Partitioning, ShuffleRecordFormat};
use crate::data::records::Framing;
use crate::model::error::Result;
use crate::util::sys::memory::{self, HUGE_PAGE_SIZE};

/// The destination of full buffers: a run file or the combiner.
pub trait SpillSink {
    fn write_spill(&mut self, sorted: &SortedBuffer, owner: SpillOwner) -> Result<()>;
}

/// Identifies map tasks whose committed output may be discarded together. `None` for other tasks.
pub type OutputGroup = Option<usize>;

/// The owner of the records in a spill.
#[derive(Debug, Clone, Copy)]
pub enum SpillOwner {
    CurrentAttempt,
    /// Earlier tasks, whose output must be retained even if the current attempt fails.
    Committed(OutputGroup),
}

/// The memory that consecutive map attempts in one slot share.
#[derive(Default)]
pub(super) struct SlotMemory {
    /// The output of committed attempts.
    pub committed: BTreeMap<OutputGroup, ShuffleBuffer>,
    /// Chunks for reuse, whose pages are already resident.
    free_chunks: Vec<MmapMut>,
}

impl SlotMemory {
    pub fn committed_memory_usage(&self) -> usize {
        self.committed.values().map(ShuffleBuffer::memory_usage).sum()
    }
}

/// Counts duplicate lines, buffers the records, and spills them to `S` at the memory limit.
pub struct MapOutputCollector<'a, S> {
    duplicate_counter: DuplicateCounter,
    pub(super) buffer: SpillableBuffer<'a, S>,
}

/// Prefixes records with their partition index and normalized key, and stores them within `memory_limit`.
pub(super) struct SpillableBuffer<'a, S> {
    key_config: &'a KeyConfig,
    pub partitioning: Partitioning,
    pub sampler: Option<&'a PartitionSampler>,
    pub slot: SlotMemory,
    pub sink: S,
    /// The output of the current attempt.
    uncommitted: ShuffleBuffer,
    /// A reused buffer for the partition index and normalized key of one record.
    prefix: Vec<u8>,
    /// The partition of the next record, if a partitioner command assigns it.
    assigned_partition: Option<usize>,
    /// False while every normalized key is known to be empty.
    needs_normalized_key: bool,
    memory_limit: usize,
    /// The part of `memory_limit` that is reserved for the duplicate counter.
    reserved_memory: usize,
    helper_count: usize,
    /// Memory usage is checked again when `uncommitted` holds this many records.
    next_check_record_count: usize,
}

impl<'a, S: SpillSink> MapOutputCollector<'a, S> {
    /// `helper_count` is the number of additional threads that may prepare a spill.
    pub fn new(key_config: &'a KeyConfig, memory_limit: usize, helper_count: usize, sink: S) -> Self {
        let duplicate_counter = DuplicateCounter::new((memory_limit / 6).min(64 << 20));
        let buffer = SpillableBuffer {
            key_config,
            partitioning: Partitioning::SINGLE,
            sampler: None,
            slot: SlotMemory::default(),
            sink,
            uncommitted: ShuffleBuffer::default(),
            prefix: Vec::new(),
            assigned_partition: None,
            needs_normalized_key: !key_config.is_line_order(),
            memory_limit,
            reserved_memory: 0,
            helper_count,
            next_check_record_count: 0,
        };
        Self { duplicate_counter, buffer }
    }

    /// Adds `lines`, which must be complete records in the job's [`ShuffleRecordFormat`].
    pub fn add_lines(&mut self, lines: &[u8]) -> Result<()> {
        let Self { duplicate_counter, buffer } = self;
        buffer.needs_normalized_key = buffer.needs_normalized_key || key::has_low_bytes(lines);
        buffer.set_reserved_memory(duplicate_counter.required_memory())?;
        match buffer.key_config.record_format {
            ShuffleRecordFormat::Binary(binary) => {
                for pair in Framing::Pairs(binary).split_records(lines) {
                    buffer.push(pair, 1)?;
                }
                Ok(())
            }
            format => duplicate_counter.add_lines(
                lines,
                format == ShuffleRecordFormat::LineWithNewline,
                #[inline(always)]
                |line, count| buffer.push(line, count),
            ),
        }
    }

    pub(super) fn add_to_partition(&mut self, partition: usize, record: &[u8]) -> Result<()> {
        self.buffer.assigned_partition = Some(partition);
        self.buffer.push(record, 1)
    }

    /// Spills all remaining records, and returns the sink.
    pub fn drain(mut self) -> Result<S> {
        self.flush_duplicate_counter()?;
        if self.buffer.uncommitted.record_count() > 0 {
            self.buffer.spill_records(SpillOwner::CurrentAttempt)?;
        }
        Ok(self.buffer.sink)
    }

    /// Adds all remaining records to the slot's committed records.
    pub(super) fn commit(&mut self, group: OutputGroup) -> Result<()> {
        self.flush_duplicate_counter()?;
        let mut committed = self.buffer.slot.committed.remove(&group).unwrap_or_default();
        let result = self.buffer.move_records_to(&mut committed);
        self.buffer.slot.committed.insert(group, committed);
        result
    }

    fn flush_duplicate_counter(&mut self) -> Result<()> {
        self.duplicate_counter.drain(|line, count| self.buffer.push(line, count))
    }
}

impl<S: SpillSink> SpillableBuffer<'_, S> {
    #[inline(always)]
    fn push(&mut self, line: &[u8], count: u64) -> Result<()> {
        self.prefix.clear();
        if self.partitioning.is_hashed() {
            self.partitioning.append_partition_prefix(self.key_config, line, self.assigned_partition, &mut self.prefix);
        }
        if self.needs_normalized_key {
            self.key_config.append_normalized_key(line, &mut self.prefix);
        }
        if let Some(sampler) = self.sampler {
            sampler.sample_line(self.key_config, line, count);
        }
        let length = self.prefix.len() + line.len();
        if !self.uncommitted.has_capacity_for(length) || self.uncommitted.record_count() >= self.next_check_record_count
        {
            self.ensure_capacity(Some(length))?;
        }
        self.uncommitted.push(&self.prefix, line, count);
        Ok(())
    }

    fn move_records_to(&mut self, committed: &mut ShuffleBuffer) -> Result<()> {
        let records = std::mem::take(&mut self.uncommitted);
        let used_size: usize = records.chunks().iter().map(|chunk| chunk.data().len()).sum();
        if records.capacity() > self.full_chunk_size() || used_size > records.capacity() / 4 * 3 {
            committed.append(records);
            return Ok(());
        }
        // The records are copied, because otherwise every small task would retain a nearly empty chunk.
        for record in records.chunks().iter().flat_map(|chunk| ShuffleRecord::decode_all(chunk.data())) {
            if !committed.has_capacity_for(record.bytes.len()) {
                let size = self.choose_chunk_size(committed, record.bytes.len());
                let chunk = self.acquire_chunk(size)?;
                committed.add_chunk(chunk);
            }
            committed.push(&record.bytes[..record.line_offset], record.line(), record.count);
        }
        Ok(())
    }

    fn set_reserved_memory(&mut self, size: usize) -> Result<()> {
        let has_grown = size > self.reserved_memory;
        self.reserved_memory = size;
        if has_grown { self.ensure_capacity(None) } else { Ok(()) }
    }

    /// Spills until usage is within `memory_limit`, then allocates space for a record of `record_length`
    /// bytes, if given. If both buffers are empty, the record is accepted even if it exceeds the limit.
    #[cold]
    fn ensure_capacity(&mut self, record_length: Option<usize>) -> Result<()> {
        let records_per_check = (self.memory_limit / 16 / SORT_BYTES_PER_RECORD).min(4096);
        loop {
            let new_chunk_size = record_length
                .filter(|&length| !self.uncommitted.has_capacity_for(length))
                .map(|length| self.choose_chunk_size(&self.uncommitted, length));
            let uncommitted_usage = self.uncommitted.memory_usage();
            let committed_usage = self.slot.committed_memory_usage();
            let buffer_usage = uncommitted_usage + committed_usage;
            let required_memory = buffer_usage
                + self.reserved_memory
                + new_chunk_size.unwrap_or(0)
                + records_per_check * SORT_BYTES_PER_RECORD;
            if required_memory > self.memory_limit && buffer_usage > 0 {
                let largest = self.slot.committed.iter().max_by_key(|(_, buffer)| buffer.memory_usage());
                let largest = largest.filter(|(_, buffer)| buffer.memory_usage() > uncommitted_usage);
                self.spill_records(
                    largest.map_or(SpillOwner::CurrentAttempt, |(&group, _)| SpillOwner::Committed(group)),
                )?;
                continue;
            }
            if let Some(size) = new_chunk_size {
                let chunk = self.acquire_chunk(size)?;
                self.uncommitted.add_chunk(chunk);
            }
            self.slot.free_chunks.truncate(self.memory_limit.saturating_sub(required_memory) / self.full_chunk_size());
            self.next_check_record_count = self.uncommitted.record_count() + records_per_check;
            return Ok(());
        }
    }

    fn spill_records(&mut self, owner: SpillOwner) -> Result<()> {
        let records = match owner {
            SpillOwner::CurrentAttempt => std::mem::take(&mut self.uncommitted),
            SpillOwner::Committed(group) => self.slot.committed.remove(&group).unwrap_or_default(),
        };
        let sorted = SortedBuffer::new(records, self.helper_count + 1)?;
        self.sink.write_spill(&sorted, owner)?;
        let full_size = self.full_chunk_size();
        self.slot.free_chunks.extend(sorted.into_buffer().into_allocations().filter(|chunk| chunk.len() == full_size));
        Ok(())
    }

    fn full_chunk_size(&self) -> usize {
        1 << (self.memory_limit / 16).clamp(512, HUGE_PAGE_SIZE).ilog2()
    }

    /// Returns the size of the next chunk of `buffer`, which must hold a record of `record_length` bytes.
    fn choose_chunk_size(&self, buffer: &ShuffleBuffer, record_length: usize) -> usize {
        let full_size = self.full_chunk_size();
        // The first chunks are small, because zeroing a full-size chunk takes longer than a small task runs.
        let is_small_buffer = self.slot.free_chunks.is_empty() && buffer.capacity() < full_size / 4;
        let size = if is_small_buffer { (full_size / 8).max(512) } else { full_size };
        // A large record gets a dedicated chunk, because it would leave much of a shared chunk unused.
        let required_capacity = ShuffleBuffer::compute_required_capacity(record_length);
        if required_capacity > size / 4 { required_capacity } else { size }
    }

    /// Reuses a free chunk of `size` bytes, or allocates one.
    fn acquire_chunk(&mut self, size: usize) -> Result<MmapMut> {
        match self.slot.free_chunks.pop_if(|chunk| chunk.len() == size) {
            Some(chunk) => Ok(chunk),
            None => Ok(memory::allocate_pages(size)?),
        }
    }
}
