//! Partitioning. Every partition is a range of the shuffle's byte order. With hash partitioning, a record
//! starts with its partition index; with total order, the partition boundaries are sampled keys.

use bstr::{BString, ByteSlice};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::config::{KeyConfig, PartitionHash};
use crate::data::fields::Separator;
use crate::data::pair::Datum;

/// The number of partitions, and whether records are assigned to them by key range or by hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partitioning {
    pub partition_count: usize,
    pub total_order: bool,
}

/// The half-open range of records `start..end`. It has no upper bound if `end` is `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRange {
    pub start: BString,
    pub end: Option<BString>,
}

impl KeyRange {
    #[inline]
    pub fn ends_before(&self, record: &[u8]) -> bool {
        self.end.as_ref().is_some_and(|end| record >= end.as_slice())
    }

    pub fn contains(&self, record: &[u8]) -> bool {
        record >= self.start.as_slice() && !self.ends_before(record)
    }

    /// Returns the ranges before, between and after `boundaries`, which must be ascending.
    pub fn from_boundaries(boundaries: Vec<BString>) -> impl Iterator<Item = Self> {
        let mut next_start = BString::default();
        boundaries.into_iter().map(Some).chain([None]).map(move |end| {
            let start = std::mem::replace(&mut next_start, end.clone().unwrap_or_default());
            Self { start, end }
        })
    }
}

impl Partitioning {
    pub const SINGLE: Self = Self { partition_count: 1, total_order: false };

    pub fn is_hashed(self) -> bool {
        self.partition_count > 1 && !self.total_order
    }

    /// Appends the partition index of `line` if the partitioning is hashed. `assigned_partition`, the
    /// output of a partitioner command, overrides the hash.
    #[inline]
    pub fn append_partition_prefix(
        self,
        key_config: &KeyConfig,
        line: &[u8],
        assigned_partition: Option<usize>,
        out: &mut Vec<u8>,
    ) {
        if self.is_hashed() {
            let partition = match assigned_partition {
                Some(partition) => partition as u32,
                None => key_config.compute_partition(line, self.partition_count as u32),
            };
            self.append_partition_index(partition, out);
        }
    }

    /// Returns the start of every hash partition except the first.
    pub fn get_hash_boundaries(self) -> Vec<BString> {
        let encode_boundary = |partition| {
            let mut bytes = BString::default();
            self.append_partition_index(partition, &mut bytes);
            bytes
        };
        (1..self.partition_count as u32).map(encode_boundary).collect()
    }

    /// Appends `partition` in big-endian order, in the fewest bytes that can hold every partition index.
    #[inline]
    fn append_partition_index(self, partition: u32, out: &mut Vec<u8>) {
        let unused_bytes = (self.partition_count as u32 - 1).leading_zeros() / 8;
        out.extend(partition.to_be_bytes().into_iter().skip(unused_bytes as usize));
    }
}

impl KeyConfig {
    #[inline]
    fn compute_partition(&self, line: &[u8], partition_count: u32) -> u32 {
        let hash_slices = |text: &[u8], separator: &Separator| {
            self.partition_by.iter().fold(0, |hash, spec| compute_java_hash(hash, spec.extract_slice(text, separator)))
        };
        let key = self.extract_key_datum(line);
        let hash = match (self.hash, &self.hadoop_key_separator, key) {
            (PartitionHash::Md5, ..) => {
                return (u128::from_be_bytes(Md5::digest(key.bytes()).into()) % u128::from(partition_count)) as u32;
            }
            (PartitionHash::JavaString, ..) => key
                .to_text()
                .to_str_lossy()
                .encode_utf16()
                .fold(0_i32, |hash, code_unit| hash.wrapping_mul(31).wrapping_add(code_unit.into())),
            (_, _, Datum::Offset(offset)) if self.partition_by.is_empty() => u64::from_be_bytes(*offset) as i32,
            _ if self.partition_by.is_empty() => compute_java_hash(1, key.bytes()),
            (_, Some(separator), _) => hash_slices(key.to_text().to_str_lossy().as_bytes(), separator),
            (_, None, _) => hash_slices(line, &self.separator),
        };
        (hash & i32::MAX) as u32 % partition_count
    }
}

#[inline]
fn compute_java_hash(seed: i32, bytes: &[u8]) -> i32 {
    bytes.iter().fold(seed, |hash, &byte| hash.wrapping_mul(31).wrapping_add(i32::from(byte as i8)))
}
