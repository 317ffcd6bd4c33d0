//! The settings that define a job's keys, and key extraction.

use std::borrow::Cow;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::spec::KeySpec;
use crate::data::fields::Separator;
use crate::data::pair::{BinaryFormat, Datum, RecordDecoder};
use crate::data::records::Framing;

/// Defines the key of a record, the sort order and the partition function.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KeyConfig {
    pub separator: Separator,
    /// The number of leading fields in the key. A line with no further fields is entirely key.
    pub key_field_count: usize,
    /// If empty, records are sorted by key, then by value.
    pub sort_by: Vec<KeySpec>,
    /// If empty, records are partitioned by key.
    pub partition_by: Vec<KeySpec>,
    /// If set, `sort_by` and `partition_by` have Hadoop's semantics: they apply to the key only, split at
    /// this separator; a missing slice sorts before an empty one; and a number has no plus sign, blanks or exponent.
    pub hadoop_key_separator: Option<Separator>,
    pub hash: PartitionHash,
    pub record_format: ShuffleRecordFormat,
}

/// The hash function that assigns records to partitions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionHash {
    /// Hadoop's `HashPartitioner`, or its `KeyFieldBasedPartitioner` if `partition_by` is not empty.
    Java,
    /// Java's `String.hashCode` of the key, which `KeyFieldBasedPartitioner` uses when it has no key specs.
    JavaString,
    Md5,
}

/// The format in which the shuffle stores a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ShuffleRecordFormat {
    Line,
    /// A line that includes its newline. Records are sorted by the whole line, and the newline is part of
    /// the key if the line has no value.
    LineWithNewline,
    Binary(BinaryFormat),
}

impl Default for KeyConfig {
    fn default() -> Self {
        Self {
            separator: Separator::new(BString::from("\t")),
            key_field_count: 1,
            sort_by: Vec::new(),
            partition_by: Vec::new(),
            hadoop_key_separator: None,
            hash: PartitionHash::Java,
            record_format: ShuffleRecordFormat::Line,
        }
    }
}

impl KeyConfig {
    /// The `key_field_count` that makes the whole line the key, with no value.
    pub const WHOLE_LINE: usize = u32::MAX as usize;

    #[inline(always)]
    pub fn extract_key<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        self.extract_key_datum(line).bytes()
    }

    #[inline(always)]
    pub fn extract_key_datum<'a>(&self, line: &'a [u8]) -> Datum<'a> {
        match self.record_format {
            ShuffleRecordFormat::Binary(binary) => binary.extract_key(line),
            _ => Datum::Text(&line[..self.separator.find_field_end(line, self.key_field_count)]),
        }
    }

    pub fn framing(&self) -> Framing {
        if let ShuffleRecordFormat::Binary(binary) = self.record_format {
            Framing::Pairs(binary)
        } else {
            Framing::Lines
        }
    }

    /// Returns a stored `record` as human-readable text. A binary pair becomes `key<TAB>value`.
    pub fn format_record<'a>(&self, record: &'a [u8]) -> Cow<'a, [u8]> {
        let ShuffleRecordFormat::Binary(binary) = self.record_format else { return record.into() };
        let Ok(pair) = binary.decode(record) else { return record.into() };
        [&*pair.key.to_text(), b"\t", &pair.value.to_text()].concat().into()
    }

    /// Returns the decoder that splits a stored record into its key and value.
    pub fn record_decoder(&self) -> RecordDecoder {
        match self.record_format {
            ShuffleRecordFormat::Binary(binary) => RecordDecoder::Binary(binary),
            _ if self.key_field_count == Self::WHOLE_LINE => RecordDecoder::Key,
            _ => RecordDecoder::Fields { separator: self.separator.clone(), key_field_count: self.key_field_count },
        }
    }
}
