//! Reads a buffer in sorted order. Each key range is sorted just before it is read, so a reducer starts
//! immediately and sorting runs on the cores that the reducer leaves idle.

use std::sync::mpsc::sync_channel;

use super::buffer::{RecordPointer, ShuffleBuffer};
use super::range_index::{RangeIndex, build_range_indexes};
use super::record::ShuffleRecord;
use super::sort::{SortEntry, sort_entries};
use super::splitters::{choose_splitters, compute_range_depth};
use crate::data::key::KeyRange;
use crate::model::error::Result;

/// The number of records between the visited record and the prefetched record.
const PREFETCH_DISTANCE: usize = 48;

/// A buffer whose records are indexed by key range, and sorted lazily by each scan.
pub struct SortedBuffer {
    buffer: ShuffleBuffer,
    splitters: Vec<RecordPointer>,
    indexes: Vec<RangeIndex>,
}

impl SortedBuffer {
    pub(super) fn new(mut buffer: ShuffleBuffer, max_thread_count: usize) -> Result<Self> {
        let mut splitters = choose_splitters(&buffer);
        let indexes = build_range_indexes(&mut buffer, &mut splitters, max_thread_count)?;
        Ok(Self { buffer, splitters, indexes })
    }

    pub(super) fn into_buffer(self) -> ShuffleBuffer {
        self.buffer
    }

    /// Returns the indices of the first and the last range that overlap `key_range`.
    fn find_overlapping_ranges(&self, key_range: &KeyRange) -> (usize, usize) {
        let get_bytes = |pointer: &RecordPointer| self.buffer.get(*pointer).bytes;
        let first = self.splitters.partition_point(|splitter| get_bytes(splitter) < key_range.start.as_slice());
        let last = self.splitters.partition_point(|splitter| !key_range.ends_before(get_bytes(splitter)));
        (first, last.max(first))
    }

    pub fn is_range_empty(&self, key_range: &KeyRange) -> bool {
        let (first, last) = self.find_overlapping_ranges(key_range);
        first == last && self.collect_entries(first, Some(key_range)).is_empty()
    }

    /// Visits the records in `key_range` in order, while at most `max_helper_count` threads sort the next ranges.
    pub fn scan_range(
        &self,
        key_range: &KeyRange,
        max_helper_count: usize,
        mut visit: impl FnMut(ShuffleRecord) -> Result<()>,
    ) -> Result<()> {
        let (first, last) = self.find_overlapping_ranges(key_range);
        let sort_range = |range_index: usize| {
            // Only the first and the last range can contain records outside `key_range`.
            let filter = (range_index == first || range_index == last).then_some(key_range);
            self.collect_sorted_entries(range_index, filter)
        };
        let mut visit_range = |range_index: usize, entries: Vec<SortEntry>| -> Result<()> {
            self.visit_entries(&entries, &mut visit)?;
            if range_index < last {
                let count = self.indexes.iter().map(|index| index.splitter_counts[range_index]).sum();
                visit(ShuffleRecord { count, ..self.buffer.get(self.splitters[range_index]) })?;
            }
            Ok(())
        };

        let helper_count = max_helper_count.min(last - first);
        if helper_count == 0 {
            for range_index in first..=last {
                visit_range(range_index, sort_range(range_index))?;
            }
            return Ok(());
        }
        std::thread::scope(|scope| {
            let spawn_helper = |helper_index: usize| {
                let (sender, receiver) = sync_channel(2);
                scope.spawn(move || {
                    for range_index in (first + helper_index..=last).step_by(helper_count) {
                        if sender.send(sort_range(range_index)).is_err() {
                            break;
                        }
                    }
                });
                receiver
            };
            let receivers: Vec<_> = (0..helper_count).map(spawn_helper).collect();
            for (range_index, receiver) in (first..=last).zip(receivers.iter().cycle()) {
                let entries = receiver.recv().expect("a helper thread sends every range that is assigned to it");
                visit_range(range_index, entries)?;
            }
            Ok(())
        })
    }

    /// Returns the unsorted entries of range `range_index`, without the records outside `filter`.
    fn collect_entries(&self, range_index: usize, filter: Option<&KeyRange>) -> Vec<SortEntry> {
        let depth = compute_range_depth(&self.buffer, &self.splitters, range_index);
        let mut entries = Vec::new();
        for index in &self.indexes {
            index.append_entries(&self.buffer, range_index, depth, &mut entries);
        }
        if let Some(key_range) = filter {
            entries.retain(|entry| key_range.contains(self.buffer.get(entry.pointer).bytes));
        }
        entries
    }

    fn collect_sorted_entries(&self, range_index: usize, filter: Option<&KeyRange>) -> Vec<SortEntry> {
        let mut entries = self.collect_entries(range_index, filter);
        sort_entries(&mut entries, compute_range_depth(&self.buffer, &self.splitters, range_index), &self.buffer);
        entries
    }

    fn visit_entries(&self, entries: &[SortEntry], visit: &mut impl FnMut(ShuffleRecord) -> Result<()>) -> Result<()> {
        let prefetch_size = self.buffer.prefetch_size();
        for entry in entries.iter().take(PREFETCH_DISTANCE) {
            self.buffer.prefetch(entry.pointer, prefetch_size);
        }
        for (index, entry) in entries.iter().enumerate() {
            if let Some(upcoming) = entries.get(index + PREFETCH_DISTANCE) {
                self.buffer.prefetch(upcoming.pointer, prefetch_size);
            }
            visit(self.buffer.get(entry.pointer))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::sys::memory::allocate_pages;

    #[test]
    fn sorts_mixed_record_sizes_duplicates_and_presorted_input() {
        let mut random = fastrand::Rng::with_seed(1);
        for case in 0..12 {
            let key_count = [5, 1 << 30][case % 2];
            let large_records_per_thousand = [0, 20, 500][case % 3];
            let line_count = if large_records_per_thousand > 20 { 8000 } else { 60_000 };
            let generate_line = |_| {
                let padding = if random.u32(..1000) < large_records_per_thousand { 2000 } else { random.usize(..3) };
                format!("{}{}", random.u32(..key_count), "x".repeat(padding)).into_bytes()
            };
            let mut lines: Vec<_> = (0..line_count).map(generate_line).collect();
            if case >= 6 {
                lines[2000..].sort();
            }
            let mut buffer = ShuffleBuffer::default();
            for line in &lines {
                if !buffer.has_capacity_for(line.len()) {
                    buffer.add_chunk(allocate_pages(64 << 10).unwrap());
                }
                buffer.push(b"", line, 1);
            }
            let sorted = SortedBuffer::new(buffer, 3).unwrap();
            assert!(sorted.splitters.len() > 1);
            let mut actual = Vec::new();
            for key_range in KeyRange::from_boundaries(vec!["2".into(), "31".into()]) {
                let collect_record = |record: ShuffleRecord| {
                    actual.extend((0..record.count).map(|_| record.bytes.to_vec()));
                    Ok(())
                };
                sorted.scan_range(&key_range, case % 4, collect_record).unwrap();
            }
            lines.sort();
            assert!(actual == lines, "case {case}");
        }
    }
}
