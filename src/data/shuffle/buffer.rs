//! Stores unsorted records in large chunks of memory, and samples them for splitter selection.

use memmap2::MmapMut;

use super::record::{self, MAX_HEADER_SIZE, ShuffleRecord};
use crate::model::error::Result;
use crate::util::sys::memory::{self, prefetch_offset};

/// The memory that sorting needs per record. It counts towards the limit as soon as the record is stored.
pub const SORT_BYTES_PER_RECORD: usize = 18;
/// The mean number of bytes between samples.
const SAMPLE_STRIDE: usize = 32 << 10;
/// Added to a record's length for sampling, because accessing a record costs at least one cache line.
const RECORD_SAMPLING_WEIGHT: usize = 64;

/// The address of a record in a [`ShuffleBuffer`].
#[derive(Debug, Clone, Copy)]
pub struct RecordPointer {
    pub chunk_index: u32,
    pub offset: u32,
}

/// One allocation that holds consecutive encoded records.
pub struct Chunk {
    memory: MmapMut,
    used_size: usize,
    pub record_count: usize,
}

impl Chunk {
    pub fn data(&self) -> &[u8] {
        &self.memory[..self.used_size]
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.used_size]
    }
}

/// An append-only buffer of unsorted records.
pub struct ShuffleBuffer {
    chunks: Vec<Chunk>,
    samples: Vec<RecordPointer>,
    record_count: usize,
    capacity: usize,
    bytes_until_sample: usize,
    /// Varies the stride, so that periodic input cannot skew the sample.
    jitter: fastrand::Rng,
}

impl Default for ShuffleBuffer {
    fn default() -> Self {
        Self {
            chunks: Vec::new(),
            samples: Vec::new(),
            record_count: 0,
            capacity: 0,
            bytes_until_sample: SAMPLE_STRIDE,
            jitter: fastrand::Rng::with_seed(1),
        }
    }
}

impl ShuffleBuffer {
    pub fn record_count(&self) -> usize {
        self.record_count
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Returns the number of bytes that the buffer uses while it is being sorted.
    pub fn memory_usage(&self) -> usize {
        self.capacity + self.capacity / 64 + self.record_count * SORT_BYTES_PER_RECORD
    }

    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    pub fn chunks_mut(&mut self) -> &mut [Chunk] {
        &mut self.chunks
    }

    pub fn samples(&self) -> &[RecordPointer] {
        &self.samples
    }

    /// Copies each record in `pointers` whose encoded size is at most `max_size`, and redirects its pointer
    /// to the copy. The copies form an extra last chunk, which is not part of the buffer's data.
    pub fn copy_to_extra_chunk(&mut self, pointers: &mut [RecordPointer], max_size: usize) -> Result<()> {
        let chunk_index = self.chunks.len() as u32;
        let mut copies = Vec::new();
        for pointer in pointers {
            let data = &self.chunks[pointer.chunk_index as usize].data()[pointer.offset as usize..];
            let (_, size) = ShuffleRecord::decode(data);
            if size <= max_size {
                *pointer = RecordPointer { chunk_index, offset: copies.len() as u32 };
                copies.extend_from_slice(&data[..size]);
            }
        }
        if !copies.is_empty() {
            let mut memory = memory::allocate_pages(copies.len())?;
            memory.copy_from_slice(&copies);
            self.chunks.push(Chunk { memory, used_size: copies.len(), record_count: 0 });
        }
        Ok(())
    }

    /// Returns the free space that a chunk needs to accept a record of `length` bytes.
    pub fn compute_required_capacity(length: usize) -> usize {
        MAX_HEADER_SIZE + length
    }

    #[inline(always)]
    pub fn has_capacity_for(&self, length: usize) -> bool {
        // Offsets have 32 bits. Only a chunk that was allocated for one oversized record can exceed that range.
        self.chunks.last().is_some_and(|chunk| {
            chunk.used_size + Self::compute_required_capacity(length) <= chunk.memory.len()
                && chunk.used_size <= u32::MAX as usize
        })
    }

    pub fn add_chunk(&mut self, memory: MmapMut) {
        self.capacity += memory.len();
        self.chunks.push(Chunk { memory, used_size: 0, record_count: 0 });
    }

    /// Appends a record. [`has_capacity_for`](Self::has_capacity_for) must be true for `prefix.len() + line.len()`.
    #[inline(always)]
    pub fn push(&mut self, prefix: &[u8], line: &[u8], count: u64) {
        let chunk_index = self.chunks.len() - 1;
        let length = prefix.len() + line.len();
        let chunk = &mut self.chunks[chunk_index];
        let pointer = RecordPointer { chunk_index: chunk_index as u32, offset: chunk.used_size as u32 };
        let free_space = &mut chunk.memory[chunk.used_size..];
        let header_size = record::write_header(length, prefix.len(), count, free_space);
        let (prefix_space, line_space) = free_space[header_size..header_size + length].split_at_mut(prefix.len());
        if !prefix.is_empty() {
            prefix_space.copy_from_slice(prefix);
        }
        line_space.copy_from_slice(line);
        chunk.used_size += header_size + length;
        chunk.record_count += 1;
        self.record_count += 1;

        self.bytes_until_sample = match self.bytes_until_sample.checked_sub(length + RECORD_SAMPLING_WEIGHT) {
            Some(remaining) => remaining,
            None => {
                self.samples.push(pointer);
                self.jitter.usize(..2 * SAMPLE_STRIDE)
            }
        };
    }

    #[inline(always)]
    pub fn get(&self, pointer: RecordPointer) -> ShuffleRecord<'_> {
        ShuffleRecord::decode(&self.chunks[pointer.chunk_index as usize].memory[pointer.offset as usize..]).0
    }

    /// Returns the number of bytes to [`prefetch`](Self::prefetch) per record: the mean record size, capped.
    pub fn prefetch_size(&self) -> usize {
        (self.capacity / self.record_count.max(1)).min(256)
    }

    /// Starts loading the cache lines that hold the first `size` bytes of the record at `pointer`.
    #[inline(always)]
    pub fn prefetch(&self, pointer: RecordPointer, size: usize) {
        let memory = &self.chunks[pointer.chunk_index as usize].memory;
        let offset = pointer.offset as usize;
        for distance in (0..size).step_by(64) {
            prefetch_offset(memory, offset + distance);
        }
        prefetch_offset(memory, offset + size);
    }

    /// Moves the chunks and samples of `other` into this buffer.
    pub fn append(&mut self, mut other: Self) {
        let base_index = self.chunks.len() as u32;
        let rebase_pointer =
            |pointer: &RecordPointer| RecordPointer { chunk_index: base_index + pointer.chunk_index, ..*pointer };
        self.samples.extend(other.samples.iter().map(rebase_pointer));
        self.chunks.append(&mut other.chunks);
        self.record_count += other.record_count;
        self.capacity += other.capacity;
    }

    pub fn into_allocations(self) -> impl Iterator<Item = MmapMut> {
        self.chunks.into_iter().map(|chunk| chunk.memory)
    }
}
