//! Summaries of a mapper's output, by which runs are compared in constant memory.

use bstr::ByteSlice;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::data::key::KeyConfig;
use crate::model::counters::Counters;

/// The number of bytes that are retained at each end of an output.
const EDGE_SIZE: usize = 128 << 10;
const KEY_FILTER_BITS: usize = 1 << 20;
/// The base of the polynomial hash of a sequence of records. It is odd, so that no power of it is zero.
const HASH_BASE: u128 = 0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645;

/// A digest of an output, from which the digest of a concatenation can be computed.
#[derive(Debug, Clone, Copy)]
pub struct OutputDigest {
    /// A polynomial hash of the records in order.
    records: u128,
    /// [`HASH_BASE`] to the power of the number of records.
    shift: u128,
    /// The sum of each key's hash times its value. `None` if a value is not an integer, because floating-point addition
    /// is not associative.
    sums: Option<u128>,
    /// The sum of each user counter's name hash times its amount.
    counters: u128,
}

impl Default for OutputDigest {
    fn default() -> Self {
        Self { records: 0, shift: 1, sums: Some(0), counters: 0 }
    }
}

impl OutputDigest {
    pub fn add_records(&mut self, key_config: &KeyConfig, batch: &[u8]) {
        for record in key_config.framing().split_records(batch) {
            let line = record.strip_suffix(b"\n").unwrap_or(record);
            let key = key_config.extract_key(line);
            let value = line
                .get(key.len() + key_config.separator.bytes().len()..)
                .and_then(|value| value.trim_ascii().to_str().ok());
            let sums = value
                .and_then(|value| value.parse::<i64>().ok())
                .map(|value| xxh3_128(key).wrapping_mul(value as u128));
            *self = self.concat(Self { records: xxh3_128(record), shift: HASH_BASE, sums, counters: 0 });
        }
    }

    pub fn add_counters(&mut self, counters: &Counters) {
        for (group, name, amount) in counters.iter_user_counters() {
            let hash = xxh3_128(format!("{group},{name}").as_bytes());
            self.counters = self.counters.wrapping_add(hash.wrapping_mul(amount as u128));
        }
    }

    /// Returns the digest of this output followed by `next`.
    pub fn concat(self, next: Self) -> Self {
        Self {
            records: self.records.wrapping_mul(next.shift).wrapping_add(next.records),
            shift: self.shift.wrapping_mul(next.shift),
            sums: self.sums.zip(next.sums).map(|(first, second)| first.wrapping_add(second)),
            counters: self.counters.wrapping_add(next.counters),
        }
    }

    /// Returns whether `counters` are equal, and also `sums` if `compares_sums` is true, or `records` otherwise.
    pub fn matches(self, other: Self, compares_sums: bool) -> bool {
        let is_output_equal =
            if compares_sums { self.sums.is_some() && self.sums == other.sums } else { self.records == other.records };
        is_output_equal && self.counters == other.counters
    }
}

/// The first and last bytes of an output, and optionally a filter of its keys.
#[derive(Default)]
pub struct OutputEdges {
    head: Vec<u8>,
    /// At least the last [`EDGE_SIZE`] bytes.
    tail: Vec<u8>,
    pub size: usize,
    /// A bit set indexed by key hash. Empty until a key is added.
    key_filter: Vec<u64>,
}

impl OutputEdges {
    pub fn add_bytes(&mut self, bytes: &[u8]) {
        self.size += bytes.len();
        self.head.extend_from_slice(&bytes[..bytes.len().min(EDGE_SIZE - self.head.len())]);
        if bytes.len() >= EDGE_SIZE {
            self.tail.clear();
        } else if self.tail.len() > 4 * EDGE_SIZE {
            self.tail.drain(..self.tail.len() - EDGE_SIZE);
        }
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(EDGE_SIZE)..]);
    }

    pub fn add_keys(&mut self, key_config: &KeyConfig, lines: &[u8]) {
        self.key_filter.resize(KEY_FILTER_BITS / 64, 0);
        for line in lines.lines() {
            let bit = xxh3_64(key_config.extract_key(line)) as usize % KEY_FILTER_BITS;
            self.key_filter[bit / 64] |= 1 << (bit % 64);
        }
    }

    /// Returns whether `sample` consists of a prefix and a suffix of this output, comparing only the retained bytes.
    pub fn has_edges_of(&self, sample: &Self) -> bool {
        let prefix_size = self.head.iter().zip(&sample.head).take_while(|(real, expected)| real == expected).count();
        let suffix_size = self
            .tail
            .iter()
            .rev()
            .zip(sample.tail.iter().rev())
            .take_while(|(real, expected)| real == expected)
            .count();
        prefix_size + suffix_size >= sample.size.min(EDGE_SIZE) && self.size >= sample.size
    }

    /// Returns whether this output ends with all of `sample`, or if `is_last_line_only`, with its last line.
    pub fn ends_with(&self, sample: &Self, is_last_line_only: bool) -> bool {
        let suffix = &sample.tail[sample.tail.len().saturating_sub(EDGE_SIZE)..];
        let last_line = suffix.lines_with_terminator().next_back().unwrap_or_default();
        self.tail.ends_with(if is_last_line_only { last_line } else { suffix })
    }

    /// Returns whether the first and last lines are equal, in which case the edges cannot show where output is missing.
    pub fn is_uniform(&self) -> bool {
        self.head.lines().next() == self.tail.lines().next_back()
    }

    /// Returns the whole output, if it is no longer than one edge.
    pub fn get_all_bytes(&self) -> Option<&[u8]> {
        (self.head.len() == self.size).then_some(&self.head)
    }

    pub fn has_keys_of(&self, sample: &Self) -> bool {
        let get_word = |index: usize| self.key_filter.get(index).copied().unwrap_or(0);
        sample.key_filter.iter().enumerate().all(|(index, bits)| bits & !get_word(index) == 0)
    }
}
