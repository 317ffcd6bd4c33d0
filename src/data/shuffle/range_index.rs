//! Indexes the records of a buffer by key range. Small records are first reordered within their chunk, so
//! that reading a range scans a few long spans instead of incurring a cache miss and a page walk per record.

use super::buffer::{Chunk, RecordPointer, SORT_BYTES_PER_RECORD, ShuffleBuffer};
use super::record::{ShuffleRecord, encode_key_prefix};
use super::sort::SortEntry;
use super::splitters::RangeClassifier;
use crate::model::error::Result;
use crate::util::parallel::map_parallel;
use crate::util::sys::memory;

/// Indexing saturates the memory bandwidth with fewer threads than this.
const MAX_THREAD_COUNT: usize = 16;
/// A chunk with a greater mean record size is not reordered, because moving its records costs more than it saves.
const MAX_REORDERED_RECORD_SIZE: usize = 256;
/// A splitter up to this size is copied to a separate chunk. A larger one pins its chunk, which prevents reordering.
const MAX_COPIED_SPLITTER_SIZE: usize = 1024;
/// The range index of a record that equals a splitter, and is therefore only counted.
const NO_RANGE: u16 = u16::MAX;

/// Contiguous records of one range.
#[derive(Clone, Copy)]
struct RecordSpan {
    start: RecordPointer,
    /// The offset of the span's last record in the chunk.
    last_offset: u32,
}

/// The spans of each range in a subset of the chunks. Each thread builds one index.
pub struct RangeIndex {
    spans_by_range: Vec<Vec<RecordSpan>>,
    /// The number of occurrences of each splitter.
    pub splitter_counts: Vec<u64>,
}

enum ChunkAccess<'a> {
    /// The chunk contains a splitter, so its records must not move.
    Pinned(&'a Chunk),
    Movable(&'a mut Chunk),
}

fn has_small_records(chunk: &Chunk) -> bool {
    chunk.data().len() <= chunk.record_count * MAX_REORDERED_RECORD_SIZE
}

/// Indexes `buffer` on at most `max_thread_count` threads. Updates `splitters` to point to records that
/// reordering does not move.
pub fn build_range_indexes(
    buffer: &mut ShuffleBuffer,
    splitters: &mut [RecordPointer],
    max_thread_count: usize,
) -> Result<Vec<RangeIndex>> {
    let data_chunk_count = buffer.chunks().len();
    // Each thread needs buffers for one chunk, which must fit in the memory that is reserved for sorting.
    let reorderable_chunks = buffer.chunks().iter().filter(|chunk| has_small_records(chunk));
    let memory_per_thread = reorderable_chunks.map(CountingSortBuffers::compute_size).max().unwrap_or(0).max(1);
    let threads_within_memory = buffer.record_count() * SORT_BYTES_PER_RECORD / memory_per_thread;
    let thread_count =
        max_thread_count.min(MAX_THREAD_COUNT).min(1 + splitters.len() / 4).min(threads_within_memory).max(1);

    buffer.copy_to_extra_chunk(splitters, MAX_COPIED_SPLITTER_SIZE)?;
    let mut is_pinned = vec![false; buffer.chunks().len()];
    for splitter in splitters.iter() {
        is_pinned[splitter.chunk_index as usize] = true;
    }
    let mut chunks: Vec<_> = buffer
        .chunks_mut()
        .iter_mut()
        .zip(is_pinned)
        .map(|(chunk, is_pinned)| if is_pinned { ChunkAccess::Pinned(chunk) } else { ChunkAccess::Movable(chunk) })
        .enumerate()
        .collect();
    let get_bytes = |splitter: &RecordPointer| match chunks[splitter.chunk_index as usize].1 {
        ChunkAccess::Pinned(chunk) => ShuffleRecord::decode(&chunk.data()[splitter.offset as usize..]).0.bytes,
        ChunkAccess::Movable(_) => unreachable!("a splitter's chunk is pinned"),
    };
    let classifier = RangeClassifier::new(splitters.iter().map(get_bytes).collect());
    let chunk_groups = chunks[..data_chunk_count].chunks_mut(data_chunk_count.div_ceil(thread_count).max(1)).collect();
    Ok(map_parallel(chunk_groups, thread_count, |group| RangeIndex::from_chunks(group, &classifier)))
}

impl RangeIndex {
    fn from_chunks(chunks: &mut [(usize, ChunkAccess)], classifier: &RangeClassifier) -> Self {
        let range_count = classifier.range_count();
        let mut index =
            Self { spans_by_range: vec![Vec::new(); range_count], splitter_counts: vec![0; range_count - 1] };
        let mut buffers = CountingSortBuffers::default();
        for (chunk_index, access) in chunks {
            let chunk_index = *chunk_index as u32;
            match access {
                ChunkAccess::Movable(chunk) if range_count > 1 && has_small_records(chunk) => {
                    index.reorder_and_index_chunk(chunk_index, chunk, classifier, &mut buffers)
                }
                ChunkAccess::Movable(chunk) => index.index_chunk(chunk_index, chunk.data(), classifier),
                ChunkAccess::Pinned(chunk) => index.index_chunk(chunk_index, chunk.data(), classifier),
            }
        }
        index
    }

    /// Calls `visit(offset, encoded size, range index)` for each record in `data`. A record that equals a
    /// splitter is added to `splitter_counts`, and has the range index `NO_RANGE`.
    #[inline(always)]
    fn classify_records(
        splitter_counts: &mut [u64],
        data: &[u8],
        classifier: &RangeClassifier,
        mut visit: impl FnMut(usize, usize, u16),
    ) {
        let mut offset = 0;
        while offset < data.len() {
            let (record, size) = ShuffleRecord::decode(&data[offset..]);
            let range_index = match classifier.search_splitters(record.bytes) {
                Ok(splitter_index) => {
                    splitter_counts[splitter_index] += record.count;
                    NO_RANGE
                }
                Err(range_index) => range_index as u16,
            };
            visit(offset, size, range_index);
            offset += size;
        }
    }

    /// Adds the spans of a chunk without moving its records.
    fn index_chunk(&mut self, chunk_index: u32, data: &[u8], classifier: &RangeClassifier) {
        let mut previous_range_index = NO_RANGE;
        Self::classify_records(&mut self.splitter_counts, data, classifier, |offset, _, range_index| {
            let offset = offset as u32;
            if let Some(spans) = self.spans_by_range.get_mut(usize::from(range_index)) {
                if range_index != previous_range_index {
                    spans.push(RecordSpan { start: RecordPointer { chunk_index, offset }, last_offset: offset });
                } else if let Some(span) = spans.last_mut() {
                    span.last_offset = offset;
                }
            }
            previous_range_index = range_index;
        });
    }

    /// Reorders the records of `chunk` by range with a stable counting sort, and adds one span per non-empty range.
    fn reorder_and_index_chunk(
        &mut self,
        chunk_index: u32,
        chunk: &mut Chunk,
        classifier: &RangeClassifier,
        buffers: &mut CountingSortBuffers,
    ) {
        let record_count = chunk.record_count;
        let data = chunk.data_mut();
        let CountingSortBuffers { original_data, records, buckets } = buffers;
        original_data.clear();
        original_data.reserve_exact(data.len());
        original_data.extend_from_slice(data);
        records.clear();
        records.reserve_exact(record_count);
        buckets.clear();
        buckets.resize(self.spans_by_range.len(), RangeBucket::default());
        Self::classify_records(&mut self.splitter_counts, original_data, classifier, |_, size, range_index| {
            records.push(ClassifiedRecord { range_index, size: size as u32 });
            if let Some(bucket) = buckets.get_mut(usize::from(range_index)) {
                bucket.last_offset = bucket.next_offset;
                bucket.next_offset += size as u32;
            }
        });

        let mut offset = 0;
        for (bucket, spans) in buckets.iter_mut().zip(&mut self.spans_by_range) {
            let bucket_size = bucket.next_offset;
            if bucket_size > 0 {
                let start = RecordPointer { chunk_index, offset };
                spans.push(RecordSpan { start, last_offset: offset + bucket.last_offset });
                bucket.next_offset = offset;
                offset += bucket_size;
            }
        }
        if records.is_sorted_by_key(|record| record.range_index) {
            return;
        }

        let mut source_offset = 0;
        for &ClassifiedRecord { range_index, size } in &*records {
            if let Some(bucket) = buckets.get_mut(usize::from(range_index)) {
                data[bucket.next_offset as usize..][..size as usize]
                    .copy_from_slice(&original_data[source_offset..][..size as usize]);
                bucket.next_offset += size;
            }
            source_offset += size as usize;
        }
    }

    /// Appends an entry, with the key prefix at `depth`, for each record in range `range_index`. The entries
    /// are in insertion order, so that sorted input is cheap to sort.
    pub fn append_entries(&self, buffer: &ShuffleBuffer, range_index: usize, depth: usize, out: &mut Vec<SortEntry>) {
        let spans = &self.spans_by_range[range_index];
        for (span_index, &RecordSpan { start, last_offset }) in spans.iter().enumerate() {
            if let Some(upcoming) = spans.get(span_index + 2) {
                buffer
                    .prefetch(upcoming.start, ((upcoming.last_offset - upcoming.start.offset) as usize + 64).min(1024));
            }
            let data = &buffer.chunks()[start.chunk_index as usize].data()[start.offset as usize..];
            let mut offset = 0;
            while offset <= (last_offset - start.offset) as usize {
                memory::prefetch_offset(data, offset + 1024);
                memory::prefetch_offset(data, offset + 1088);
                let (record, size) = ShuffleRecord::decode(&data[offset..]);
                let pointer = RecordPointer { offset: start.offset + offset as u32, ..start };
                out.push(SortEntry { key_prefix: encode_key_prefix(&record.bytes[depth..]), pointer });
                offset += size;
            }
        }
    }
}

/// The range and encoded size of one record.
#[derive(Clone, Copy)]
struct ClassifiedRecord {
    range_index: u16,
    size: u32,
}

/// The state of one range in the counting sort of a chunk.
#[derive(Clone, Copy, Default)]
struct RangeBucket {
    /// The offset for the range's next record: relative to the bucket while counting, and to the chunk while moving.
    next_offset: u32,
    /// The offset of the range's last record, relative to the bucket.
    last_offset: u32,
}

/// The buffers that one thread reuses for the counting sort of each chunk.
#[derive(Default)]
struct CountingSortBuffers {
    original_data: Vec<u8>,
    records: Vec<ClassifiedRecord>,
    buckets: Vec<RangeBucket>,
}

impl CountingSortBuffers {
    /// Returns the number of bytes that reordering `chunk` needs.
    fn compute_size(chunk: &Chunk) -> usize {
        chunk.data().len() + chunk.record_count * size_of::<ClassifiedRecord>()
    }
}
