//! Finds the fields of a line. Field numbers start at 1. A missing field is empty and located at the end of the line.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::util::byte_search::find_byte;

/// The non-empty byte string between two fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Separator(BString);

impl Separator {
    /// Panics if `bytes` is empty.
    pub fn new(bytes: BString) -> Self {
        assert!(!bytes.is_empty());
        Self(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline(always)]
    pub fn matches(&self, other: &[u8]) -> bool {
        // The common one-byte case avoids a call to memcmp.
        if let ([left], [right]) = (&self.0[..], other) { left == right } else { self.0 == other }
    }

    /// Returns the offset of the first separator in `bytes`.
    #[inline(always)]
    fn find_offset(&self, bytes: &[u8]) -> Option<usize> {
        match self.0[..] {
            [byte] => find_byte(byte, bytes),
            _ => bytes.find(&self.0),
        }
    }

    /// Returns the number of fields in `line`, or `max_count` if there are more.
    pub fn count_fields(&self, line: &[u8], max_count: usize) -> usize {
        let find_next_start = |&start: &usize| Some(start + self.find_offset(&line[start..])? + self.0.len());
        std::iter::successors(Some(0), find_next_start).take(max_count).count()
    }

    /// Returns the start offset of a field, or `None` if `line` has fewer than `field_number` fields.
    #[inline(always)]
    pub fn find_field_start(&self, line: &[u8], field_number: usize) -> Option<usize> {
        let mut offset = 0;
        for _ in 1..field_number {
            offset += self.find_offset(&line[offset..])? + self.0.len();
        }
        Some(offset)
    }

    /// Returns the end offset of a field, or `line.len()` if `line` has fewer than `field_number` fields.
    #[inline(always)]
    pub fn find_field_end(&self, line: &[u8], field_number: usize) -> usize {
        let Some(start) = self.find_field_start(line, field_number) else { return line.len() };
        self.find_offset(&line[start..]).map_or(line.len(), |length| start + length)
    }
}
