//! Stores the bytes of a run in a series of segment files, so that merged segments can be deleted early.
//! Punching holes in one file would also free the space, but many kernels then write the pages back first.
//!
//! A segment is opened for each read, so the file descriptor limit does not restrict the fan-in of a merge.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::error::{IoContext, Result};
use crate::util::sys::temp_directory::create_private_file;

const SEGMENT_SIZE: u64 = 4 << 20;

/// A byte sequence that is stored in one or more segment files.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SegmentedFile {
    /// The path of the first segment. The other segments append their index to it.
    #[serde(with = "crate::util::serde_path")]
    pub path: PathBuf,
    length: u64,
    /// If true, there is only one segment, and the shuffle never deletes it.
    is_persistent: bool,
}

impl SegmentedFile {
    fn segment_size(&self) -> u64 {
        if self.is_persistent { u64::MAX } else { SEGMENT_SIZE }
    }

    fn segment_path(&self, segment_index: u64) -> PathBuf {
        let mut path = self.path.clone().into_os_string();
        if segment_index > 0 {
            path.push(format!(".{segment_index}"));
        }
        path.into()
    }

    pub fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        let segment_size = self.segment_size();
        while !buffer.is_empty() {
            let segment_offset = offset % segment_size;
            let (head, rest) = buffer.split_at_mut(buffer.len().min((segment_size - segment_offset) as usize));
            File::open(self.segment_path(offset / segment_size))?.read_exact_at(head, segment_offset)?;
            offset += head.len() as u64;
            buffer = rest;
        }
        Ok(())
    }

    /// Deletes the segments that end within `byte_range`, unless the file is persistent.
    pub fn delete_segments(&self, byte_range: Range<u64>) {
        if self.is_persistent {
            return;
        }
        let segment_count = self.length.div_ceil(SEGMENT_SIZE);
        for segment_index in byte_range.start / SEGMENT_SIZE..(byte_range.end / SEGMENT_SIZE).min(segment_count) {
            let _ = fs::remove_file(self.segment_path(segment_index));
        }
    }

    /// Adds the path to an error in `result`. For a temporary file, the message also names `--tmp-dir`.
    fn add_error_context<T>(&self, verb: &str, result: io::Result<T>) -> Result<T> {
        if self.is_persistent {
            result.with_path_context(verb, &self.path)
        } else {
            result.with_temp_path_context(verb, &self.path)
        }
    }
}

/// Appends to a [`SegmentedFile`], and creates each segment when it is first written.
pub struct SegmentWriter {
    pub file: SegmentedFile,
    current_segment: Option<File>,
}

impl SegmentWriter {
    pub fn new(path: PathBuf, is_persistent: bool) -> Self {
        Self { file: SegmentedFile { path, length: 0, is_persistent }, current_segment: None }
    }

    pub fn write_all(&mut self, mut bytes: &[u8]) -> Result<()> {
        let segment_size = self.file.segment_size();
        while !bytes.is_empty() {
            let segment_offset = self.file.length % segment_size;
            let segment = match &mut self.current_segment {
                Some(segment) if segment_offset > 0 => segment,
                current_segment => {
                    let path = self.file.segment_path(self.file.length / segment_size);
                    current_segment.insert(self.file.add_error_context("create", create_private_file(&path))?)
                }
            };
            let (head, rest) = bytes.split_at(bytes.len().min((segment_size - segment_offset) as usize));
            self.file.add_error_context("write", segment.write_all(head))?;
            self.file.length += head.len() as u64;
            bytes = rest;
        }
        Ok(())
    }
}
