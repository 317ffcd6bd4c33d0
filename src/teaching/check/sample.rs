//! Samples the input records for a check, and divides them into splits.

use bstr::BString;
use fastrand::Rng;

use crate::data::format::HeaderMode;
use crate::data::input::{FileSplit, SplitPlanner, SplitPolicy};
use crate::data::records::Framing;
use crate::data::storage::InputFile;
use crate::model::error::Result;

const MAX_FILES: usize = 8;
const MAX_RECORDS: usize = 100_000;
/// The size of the subsample that a check uses unless the job fails on it.
const MAX_SUBSAMPLE_RECORDS: usize = 2000;
const MAX_BYTES_READ_PER_FILE: u64 = 32 << 20;

/// An input file from which records were sampled.
#[derive(Clone)]
pub struct SampledFile {
    pub input: InputFile,
    pub framing: Framing,
    /// The record that each of the file's mappers reads first: a repeated header, or the probable header of a file
    /// that is not splittable.
    pub header: Option<BString>,
    pub is_splittable: bool,
}

/// A sampled record and its location.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct InputRecord {
    /// An index into [`InputSample::files`].
    pub file_index: usize,
    /// The 1-based number of the record's first line.
    pub line_number: u64,
    pub offset: u64,
    /// The record's bytes, including the terminator.
    pub bytes: BString,
}

/// The input of one map task: at least one record, all from the same file.
pub type SampleSplit = Vec<InputRecord>;

/// A random sample of a job's input.
pub struct InputSample {
    pub files: Vec<SampledFile>,
    /// The sampled records, sorted by file index and line number.
    pub records: Vec<InputRecord>,
    /// Whether the input has records that the sample lacks.
    pub is_partial: bool,
}

impl InputSample {
    /// Samples up to [`MAX_RECORDS`] records from up to [`MAX_FILES`] of the inputs of `planner`.
    pub fn from_inputs(planner: &SplitPlanner, rng: &mut Rng) -> Result<Self> {
        let mut input_indices = rng.choose_multiple(0..planner.inputs.len(), MAX_FILES);
        input_indices.sort_unstable();
        let is_partial = input_indices.len() < planner.inputs.len();
        let mut sample = Self { files: Vec::new(), records: Vec::new(), is_partial };
        for &input_index in &input_indices {
            sample.add_file(planner, &planner.inputs[input_index], MAX_RECORDS / input_indices.len(), rng)?;
        }
        Ok(sample)
    }

    /// Adds up to `capacity` records of `input`, selected by reservoir sampling.
    fn add_file(&mut self, planner: &SplitPlanner, input: &InputFile, capacity: usize, rng: &mut Rng) -> Result<()> {
        let read_options = planner.get_read_options(input);
        let mut reader = FileSplit::from_whole_file(input).open(read_options)?;
        let mut header = reader.header.take();
        let mut line_count = reader.header_line_count;
        let is_splitting_forced = matches!(
            planner.policy,
            SplitPolicy::Blocks { map_count: 2.., .. } | SplitPolicy::Bytes(_) | SplitPolicy::Records(_)
        );
        let is_splitting_disabled =
            matches!(planner.policy, SplitPolicy::Never | SplitPolicy::Blocks { map_count: 1, .. });
        let has_probable_header =
            read_options.header == HeaderMode::Unknown && reader.may_have_header && !is_splitting_forced;
        if has_probable_header {
            header = reader.records.next_record()?.map(BString::from);
            line_count = 1;
        }

        let file_index = self.files.len();
        let mut reservoir = Vec::new();
        let mut record_count = 0;
        let mut offset = 0;
        while offset < MAX_BYTES_READ_PER_FILE
            && let Some(bytes) = reader.records.next_record()?
        {
            let create_record = || InputRecord { file_index, line_number: line_count + 1, offset, bytes: bytes.into() };
            if record_count < capacity {
                reservoir.push(create_record());
            } else if let Some(replaced_record) = reservoir.get_mut(rng.usize(..=record_count)) {
                *replaced_record = create_record();
            }
            record_count += 1;
            offset += bytes.len() as u64;
            line_count += Framing::Lines.count_records(bytes);
        }
        reservoir.sort_by_key(|record| record.line_number);

        self.is_partial |= record_count > capacity || offset >= MAX_BYTES_READ_PER_FILE;
        self.records.append(&mut reservoir);
        self.files.push(SampledFile {
            input: input.clone(),
            framing: reader.records.framing().clone(),
            header,
            is_splittable: !has_probable_header && !is_splitting_disabled,
        });
        Ok(())
    }

    /// Returns a sample of up to [`MAX_SUBSAMPLE_RECORDS`] records that includes the first record of each file.
    pub fn create_subsample(&self, rng: &mut Rng) -> Self {
        let mut records = Vec::new();
        for file_records in self.split_by_file(&self.records) {
            let mut indices = rng.choose_multiple(1..file_records.len(), MAX_SUBSAMPLE_RECORDS / self.files.len() - 1);
            indices.push(0);
            indices.sort_unstable();
            records.extend(indices.into_iter().map(|index| file_records[index].clone()));
        }
        Self { files: self.files.clone(), is_partial: self.is_partial || records.len() < self.records.len(), records }
    }

    /// Returns about `total_count` records, taken evenly from the start of each file.
    pub fn get_first_records(&self, total_count: usize) -> Vec<InputRecord> {
        self.split_by_file(&self.records)
            .into_iter()
            .flat_map(|file_records| file_records.into_iter().take(total_count.div_ceil(self.files.len())))
            .collect()
    }

    /// Divides `records` into one split per file.
    pub fn split_by_file(&self, records: &[InputRecord]) -> Vec<SampleSplit> {
        self.split_records(records, || false)
    }

    /// Divides `records` between files, and between two records of a splittable file when `is_boundary` returns true.
    pub fn split_records(&self, records: &[InputRecord], mut is_boundary: impl FnMut() -> bool) -> Vec<SampleSplit> {
        records
            .chunk_by(|left, right| {
                left.file_index == right.file_index && !(self.files[left.file_index].is_splittable && is_boundary())
            })
            .map(<[InputRecord]>::to_vec)
            .collect()
    }
}
