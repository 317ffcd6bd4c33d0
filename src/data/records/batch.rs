//! The unit in which records are passed to a command.

use std::fs::File;

/// A slice of complete records.
#[derive(Clone, Copy)]
pub struct RecordBatch<'a> {
    pub bytes: &'a [u8],
    /// A file and the offset at which it contains exactly `bytes`, so that they can be spliced to a pipe.
    pub file_location: Option<(&'a File, u64)>,
}

impl<'a> From<&'a [u8]> for RecordBatch<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { bytes, file_location: None }
    }
}
