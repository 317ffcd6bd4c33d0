//! Samples map output to compute the partition boundaries of `--total-order`.
//!
//! The sample consists of the distinct lines with the lowest hashes. That set does not depend on the order
//! in which lines arrive, so the partitions are the same for any splits, memory limit or slot count.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::data::key::{KeyConfig, PartitionBoundary};

/// Longer boundaries are truncated. A truncated boundary is coarser, but still divides no key.
const MAX_BOUNDARY_LENGTH: usize = 1024;

/// One distinct line of the sample.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct BoundarySample {
    /// The boundary before the line.
    boundary: PartitionBoundary,
    /// The number of occurrences of the line.
    count: u64,
}

/// A bottom-k sample of map output, shared by concurrent map tasks.
pub struct PartitionSampler {
    partition_count: usize,
    /// If true, only keys are hashed, because the values that a combiner writes depend on the splits.
    keys_only: bool,
    samples_by_hash: Mutex<BTreeMap<u64, BoundarySample>>,
    /// A line with a greater hash is not sampled.
    max_hash: AtomicU64,
    /// Bit n is set if a line had n fields, counting at most one more than the key and group span.
    field_count_mask: AtomicU64,
}

/// The serialisable state of one task's [`PartitionSampler`], to be merged into the job's sampler.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartitionSamples {
    samples_by_hash: Vec<(u64, BoundarySample)>,
    max_hash: u64,
    field_count_mask: u64,
}

impl PartitionSampler {
    pub fn new(partition_count: usize, keys_only: bool) -> Self {
        Self {
            partition_count,
            keys_only,
            samples_by_hash: Mutex::default(),
            max_hash: AtomicU64::new(u64::MAX),
            field_count_mask: AtomicU64::new(0),
        }
    }

    /// Adds `count` occurrences of `line` to the sample if its hash is at most `max_hash`.
    #[inline]
    pub fn sample_line(&self, key_config: &KeyConfig, line: &[u8], count: u64) {
        let field_count_bit = 1 << key_config.separator.count_fields(line, key_config.count_group_fields() + 1).min(63);
        if self.field_count_mask.load(Relaxed) & field_count_bit == 0 {
            self.field_count_mask.fetch_or(field_count_bit, Relaxed);
        }
        let hash = xxhash_rust::xxh3::xxh3_64(if self.keys_only { key_config.extract_key(line) } else { line });
        if hash <= self.max_hash.load(Relaxed) {
            self.insert_sample(hash, count, || {
                let boundary = key_config.compute_partition_boundary(line);
                // Copying, unlike `truncate`, frees the allocation of a long boundary.
                let bytes = boundary.bytes[..boundary.bytes.len().min(MAX_BOUNDARY_LENGTH)].to_vec();
                PartitionBoundary { bytes, ..boundary }
            });
        }
    }

    pub fn take_samples(&self) -> PartitionSamples {
        let samples_by_hash = std::mem::take(&mut *self.samples_by_hash.lock().unwrap()).into_iter().collect();
        PartitionSamples {
            samples_by_hash,
            max_hash: self.max_hash.load(Relaxed),
            field_count_mask: self.field_count_mask.load(Relaxed),
        }
    }

    pub fn merge_samples(&self, samples: PartitionSamples) {
        self.max_hash.fetch_min(samples.max_hash, Relaxed);
        self.field_count_mask.fetch_or(samples.field_count_mask, Relaxed);
        for (hash, sample) in samples.samples_by_hash {
            if hash <= self.max_hash.load(Relaxed) {
                self.insert_sample(hash, sample.count, || sample.boundary);
            }
        }
    }

    fn insert_sample(&self, hash: u64, count: u64, compute_boundary: impl FnOnce() -> PartitionBoundary) {
        let mut samples = self.samples_by_hash.lock().unwrap();
        let sample = samples.entry(hash).or_insert_with(|| BoundarySample { boundary: compute_boundary(), count: 0 });
        sample.count += count;
        if samples.len() > (self.partition_count * 64).clamp(4096, 16_384)
            && let Some((evicted_hash, _)) = samples.pop_last()
        {
            self.max_hash.fetch_min(evicted_hash - 1, Relaxed);
        }
    }

    /// Returns the start of every partition except the first, and clears the sample.
    pub fn compute_boundaries(&self) -> Vec<BString> {
        // Counts are used as weights only if no line was evicted. Otherwise a frequent line that was
        // sampled by chance would dominate the others.
        let is_exhaustive = self.max_hash.load(Relaxed) == u64::MAX && !self.keys_only;
        let has_mixed_field_counts = self.field_count_mask.load(Relaxed).count_ones() > 1;
        let samples = std::mem::take(&mut *self.samples_by_hash.lock().unwrap());
        let mut weights = BTreeMap::<BString, u64>::new();
        for BoundarySample { mut boundary, count } in samples.into_values() {
            if has_mixed_field_counts {
                boundary.bytes.truncate(boundary.safe_length);
            }
            *weights.entry(boundary.bytes.into()).or_default() += if is_exhaustive { count } else { 1 };
        }

        let mut remaining_weight: u64 = weights.values().sum();
        let mut partition_weight = 0;
        let mut boundaries = Vec::new();
        for (boundary, weight) in weights {
            // The target weight is recomputed for each partition, so that a hot key does not leave later partitions
            // empty.
            let remaining_partitions = (self.partition_count - boundaries.len()) as u64;
            if remaining_partitions > 1
                && partition_weight > 0
                && (2 * partition_weight + weight) * remaining_partitions > 2 * remaining_weight
            {
                boundaries.push(boundary);
                remaining_weight -= partition_weight;
                partition_weight = 0;
            }
            partition_weight += weight;
        }
        // If there are too few distinct keys, the first partitions are empty.
        let mut padded_boundaries = vec![BString::default(); self.partition_count - 1 - boundaries.len()];
        padded_boundaries.append(&mut boundaries);
        padded_boundaries
    }
}
