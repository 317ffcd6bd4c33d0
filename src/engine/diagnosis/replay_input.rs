//! Stores a failed command's input in temporary files as indexed units, any range of which can be replayed.
//! A unit is one record for a mapper, and all the records of one key for a combiner or reducer.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::model::error::{IoContext, Result};
use crate::util::sys::temp_directory::TempDirectory;

/// The size of an index entry, which holds a unit's offset in the data file and its label as little-endian `u64`s.
const INDEX_ENTRY_SIZE: u64 = 16;
const REPLAY_BUFFER_SIZE: u64 = 64 << 10;

/// Builds a [`ReplayInput`] from consecutive bytes of a command's input.
pub struct ReplayInputWriter<'a> {
    data_file: BufWriter<File>,
    index_file: BufWriter<File>,
    directory: &'a Path,
    /// Units that start before this input offset are discarded.
    min_offset: u64,
    /// The input offset of the first stored byte.
    start_offset: Option<u64>,
    /// The input offset of the next byte.
    offset: u64,
    unit_count: u64,
}

impl<'a> ReplayInputWriter<'a> {
    /// `offset` is the input offset of the first byte that will be appended. Units that start before `min_offset`
    /// are discarded.
    pub fn new(temp_directory: &'a TempDirectory, offset: u64, min_offset: u64) -> Result<Self> {
        let directory = temp_directory.path();
        let create_file =
            || tempfile::tempfile_in(directory).map(BufWriter::new).with_temp_path_context("write in", directory);
        Ok(Self {
            data_file: create_file()?,
            index_file: create_file()?,
            directory,
            min_offset,
            start_offset: None,
            offset,
            unit_count: 0,
        })
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn unit_count(&self) -> u64 {
        self.unit_count
    }

    /// Returns whether all of the next `length` bytes would be discarded.
    pub fn would_discard(&self, length: usize) -> bool {
        self.start_offset.is_none() && self.offset + (length as u64) < self.min_offset
    }

    /// Starts a unit at the current offset. `label` is any value that the caller needs later, such as a line number.
    pub fn begin_unit(&mut self, label: u64) -> Result<()> {
        if self.offset < self.min_offset {
            return Ok(());
        }
        let data_offset = self.offset - *self.start_offset.get_or_insert(self.offset);
        self.unit_count += 1;
        self.index_file
            .write_all([data_offset, label].map(u64::to_le_bytes).as_flattened())
            .with_temp_path_context("write in", self.directory)
    }

    pub fn append_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.offset += bytes.len() as u64;
        if self.start_offset.is_none() {
            return Ok(());
        }
        self.data_file.write_all(bytes).with_temp_path_context("write in", self.directory)
    }

    pub fn finish(mut self) -> Result<ReplayInput<'a>> {
        let unit_count = self.unit_count;
        let directory = self.directory;
        // A sentinel entry holds the end offset of the last unit.
        self.min_offset = 0;
        self.begin_unit(0)?;
        let flush_file = |file: BufWriter<File>| {
            file.into_inner().map_err(|error| error.into_error()).with_temp_path_context("write in", directory)
        };
        Ok(ReplayInput {
            data_file: flush_file(self.data_file)?,
            index_file: flush_file(self.index_file)?,
            directory,
            unit_count,
            start_offset: self.start_offset.unwrap_or(0),
            header: Vec::new(),
            excluded_units: BTreeSet::new(),
        })
    }
}

/// The stored part of a command's input, with random access to its units.
pub struct ReplayInput<'a> {
    data_file: File,
    index_file: File,
    directory: &'a Path,
    pub unit_count: u64,
    /// The input offset of the first unit.
    pub start_offset: u64,
    /// The bytes that precede the units in every replay.
    pub header: Vec<u8>,
    /// The units that every replay omits.
    pub excluded_units: BTreeSet<u64>,
}

impl ReplayInput<'_> {
    fn read_index_entry(&self, unit: u64) -> Result<[u64; 2]> {
        let mut entry = [[0; 8]; 2];
        self.index_file
            .read_exact_at(entry.as_flattened_mut(), unit * INDEX_ENTRY_SIZE)
            .with_path_context("read in", self.directory)?;
        Ok(entry.map(u64::from_le_bytes))
    }

    /// Returns the offset of `unit` relative to the first unit. For `unit_count`, it is the end of the last unit.
    pub fn read_offset(&self, unit: u64) -> Result<u64> {
        let [offset, _] = self.read_index_entry(unit)?;
        Ok(offset)
    }

    pub fn read_label(&self, unit: u64) -> Result<u64> {
        let [_, label] = self.read_index_entry(unit)?;
        Ok(label)
    }

    /// Returns the number of units that start before `offset`, which is relative to the first unit.
    pub fn count_units_before(&self, offset: u64) -> Result<u64> {
        let mut low = 0;
        let mut high = self.unit_count;
        while low < high {
            let middle = low.midpoint(high);
            if self.read_offset(middle)? < offset {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// Returns at most the first `max_length` bytes of `unit`.
    pub fn read_unit(&self, unit: u64, max_length: u64) -> Result<Vec<u8>> {
        let start = self.read_offset(unit)?;
        let end = self.read_offset(unit + 1)?;
        let mut bytes = vec![0; max_length.min(end - start) as usize];
        self.data_file.read_exact_at(&mut bytes, start).with_path_context("read in", self.directory)?;
        Ok(bytes)
    }

    /// Calls `write` with the header and then with the bytes of `units`, except for the excluded units.
    pub fn replay_units(&self, units: Range<u64>, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        write(&self.header)?;
        let mut buffer = vec![0; REPLAY_BUFFER_SIZE as usize];
        let mut start_unit = units.start;
        for end_unit in self.excluded_units.range(units.clone()).copied().chain([units.end]) {
            let mut offset = self.read_offset(start_unit)?;
            let end_offset = self.read_offset(end_unit)?;
            while offset < end_offset {
                let chunk = &mut buffer[..(end_offset - offset).min(REPLAY_BUFFER_SIZE) as usize];
                self.data_file.read_exact_at(chunk, offset).with_path_context("read in", self.directory)?;
                write(chunk)?;
                offset += chunk.len() as u64;
            }
            start_unit = end_unit + 1;
        }
        Ok(())
    }
}
