//! Divides the records of a buffer into key ranges, each small enough to sort within the CPU cache.
//!
//! Splitters are whole sampled records, so records with a hot key or a long common prefix are divided like
//! any others. Duplicates of a splitter are only counted, so they cannot enlarge a range either.

use std::cmp::Ordering;

use super::buffer::{RecordPointer, ShuffleBuffer};
use super::record::{count_common_prefix, encode_key_prefix};
use super::sort::{SortEntry, sort_entries};

const SAMPLES_PER_RANGE: usize = 24;
/// Filling more ranges than this at once would thrash the cache.
const MAX_RANGE_COUNT: usize = 8192;

/// Returns distinct splitters in ascending order. Range `i` lies between splitters `i - 1` and `i`.
pub fn choose_splitters(buffer: &ShuffleBuffer) -> Vec<RecordPointer> {
    let get_bytes = |pointer: RecordPointer| buffer.get(pointer).bytes;
    let create_entry =
        |&pointer: &RecordPointer| SortEntry { key_prefix: encode_key_prefix(get_bytes(pointer)), pointer };
    let mut samples: Vec<_> = buffer.samples().iter().map(create_entry).collect();
    sort_entries(&mut samples, 0, buffer);
    let step = SAMPLES_PER_RANGE.max(samples.len() / MAX_RANGE_COUNT);
    let mut splitters: Vec<_> = samples.iter().skip(step).step_by(step).map(|entry| entry.pointer).collect();
    splitters.dedup_by_key(|pointer| get_bytes(*pointer));
    splitters
}

/// Returns the number of leading bytes that all records in range `range_index` are known to share.
pub fn compute_range_depth(buffer: &ShuffleBuffer, splitters: &[RecordPointer], range_index: usize) -> usize {
    match (range_index.checked_sub(1), splitters.get(range_index)) {
        (Some(lower_index), Some(&upper)) => {
            count_common_prefix(buffer.get(splitters[lower_index]).bytes, buffer.get(upper).bytes)
        }
        _ => 0,
    }
}

/// Finds the range of a record by binary search over the splitters.
pub struct RangeClassifier<'a> {
    splitters: Vec<&'a [u8]>,
    /// The bytes that all splitters start with.
    common_prefix: &'a [u8],
    /// For each splitter, the key prefix of its bytes after `common_prefix`.
    key_prefixes: Vec<u64>,
    /// For each splitter, the index of the first splitter with a greater key prefix.
    tie_ends: Vec<usize>,
}

impl<'a> RangeClassifier<'a> {
    pub fn new(splitters: Vec<&'a [u8]>) -> Self {
        let common_prefix = match splitters[..] {
            [first, .., last] => &first[..count_common_prefix(first, last)],
            _ => &[],
        };
        let key_prefixes: Vec<_> =
            splitters.iter().map(|splitter| encode_key_prefix(&splitter[common_prefix.len()..])).collect();
        let tie_ends =
            key_prefixes.iter().map(|prefix| key_prefixes.partition_point(|other| other <= prefix)).collect();
        Self { splitters, common_prefix, key_prefixes, tie_ends }
    }

    pub fn range_count(&self) -> usize {
        self.splitters.len() + 1
    }

    /// Returns `Ok` with the index of the splitter that equals `record`, or else `Err` with the index of its range.
    #[inline(always)]
    pub fn search_splitters(&self, record: &[u8]) -> Result<usize, usize> {
        let depth = self.common_prefix.len();
        if depth > 0 {
            match record[..depth.min(record.len())].cmp(self.common_prefix) {
                Ordering::Less => return Err(0),
                Ordering::Greater => return Err(self.splitters.len()),
                Ordering::Equal => {}
            }
        }
        let key_prefix = encode_key_prefix(&record[depth..]);
        let tie_start = self.key_prefixes.partition_point(|&splitter| splitter < key_prefix);
        if self.key_prefixes.get(tie_start) != Some(&key_prefix) {
            return Err(tie_start);
        }
        let tied_splitters = &self.splitters[tie_start..self.tie_ends[tie_start]];
        tied_splitters
            .binary_search_by(|splitter| splitter[depth..].cmp(&record[depth..]))
            .map(|index| tie_start + index)
            .map_err(|index| tie_start + index)
    }
}
