//! Decides which of a job's inputs are split and at what size, and which are combined into one split.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::split::{FileSplit, Split};
use crate::data::format::{DecodedInput, HeaderMode, ReadOptions, open_records, read_declared_header};
use crate::data::storage::InputFile;
use crate::model::error::{Result, bail_usage};
use crate::util::sys::temp_directory::TempDirectory;

pub(super) const MIB: u64 = 1 << 20;
/// Smaller files are split only if an option requests splitting.
pub const MIN_SPLITTABLE_SIZE: u64 = MIB;
pub(super) const MIN_SPLIT_SIZE: u64 = MIB / 4;
const HDFS_BLOCK_SIZE: u64 = 128 * MIB;
const ASSUMED_COMPRESSION_RATIO: u64 = 4;
/// The maximum size of the temporary files that hold one split for each slot.
const MAX_SPOOLED_SIZE: u64 = 1024 * MIB;
/// A file is not split automatically if `--limit` is less than this record count.
const MIN_SPLITTABLE_RECORDS: u64 = 100_000;

/// How the size of splits is chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SplitPolicy {
    Auto,
    Bytes(u64),
    Records(u64),
    /// Hadoop's rule: the split size is the total size / `map_count`, at most one HDFS block and at least `min_size`.
    Blocks {
        map_count: u64,
        min_size: u64,
    },
    Never,
}

/// The job parameters that determine the splits.
pub struct SplitPlanner {
    pub inputs: Arc<[InputFile]>,
    /// The read options, indexed by input source.
    pub read_options: Vec<ReadOptions>,
    /// Whether the mapper may depend on earlier records, determined without running it. Indexed by input source.
    pub may_have_state: Vec<bool>,
    pub policy: SplitPolicy,
    /// The value of `--force-split`.
    pub skips_validation: bool,
    /// The minimum size of a file that [`SplitPolicy::Auto`] splits.
    pub min_splittable_size: u64,
    pub max_split_size: u64,
    pub combines_files: bool,
    pub slot_count: usize,
    /// Whether task output is stored. If so, splitting limits the cost of a failed task even if no slot is idle.
    pub stores_task_output: bool,
    /// Whether a split may have to be read again in full, or by another process.
    pub needs_rereadable_splits: bool,
    pub temp_directory: Arc<TempDirectory>,
}

/// The split plan for one input, or for several combined inputs.
#[derive(Debug, Clone)]
pub enum InputPlan {
    Single(Split),
    Divided(InputFile, FilePlan),
}

/// The parameters that, together with an input's bytes, determine its split boundaries.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct FilePlan {
    /// The size of a byte range, or the maximum size of a spooled split.
    pub split_size: u64,
    /// The number of splits that are spooled at once. `None` if the splits are byte ranges.
    pub spooled_split_count: Option<usize>,
}

impl InputPlan {
    /// Returns the split count, or `None` if it is unknown until the input has been read.
    pub fn count_splits(&self) -> Option<usize> {
        match self {
            Self::Single(_) => Some(1),
            Self::Divided(_, FilePlan { spooled_split_count: Some(_), .. }) => None,
            Self::Divided(input, plan) => {
                let size = input.size?;
                Some(
                    (size / plan.split_size) as usize
                        + usize::from(!is_last_block(size % plan.split_size + plan.split_size, plan.split_size)),
                )
            }
        }
    }
}

/// Hadoop allows a file's last split to exceed `split_size` by 10%.
pub(super) fn is_last_block(remaining_size: u64, split_size: u64) -> bool {
    remaining_size as f64 / split_size as f64 <= 1.1
}

fn estimate_decoded_size(input: &InputFile) -> u64 {
    input.size.unwrap_or(0) * if input.codec().is_some() { ASSUMED_COMPRESSION_RATIO } else { 1 }
}

/// The sizes that are derived from all of a job's inputs.
#[derive(Clone, Copy)]
struct JobSizes {
    /// The estimated number of decoded input bytes per slot.
    slot_share: u64,
    split_size: u64,
    /// Whether unsplit files would leave slots idle.
    is_unbalanced: bool,
}

/// Small files that will be combined into one split.
#[derive(Default)]
struct CombinedSplitBuilder {
    file_splits: Vec<FileSplit>,
    size: u64,
    header: Option<BString>,
}

impl CombinedSplitBuilder {
    fn close(&mut self, plans: &mut Vec<InputPlan>) {
        let file_splits = std::mem::take(self).file_splits;
        if !file_splits.is_empty() {
            plans.push(InputPlan::Single(Split { file_splits, is_combined: true }));
        }
    }
}

impl SplitPlanner {
    pub fn get_read_options(&self, input: &InputFile) -> &ReadOptions {
        &self.read_options[input.source_index]
    }

    /// Returns whether `input` may be split only after its mapper has passed validation.
    pub fn needs_validation(&self, input: &InputFile) -> bool {
        self.policy == SplitPolicy::Auto && !self.skips_validation && self.may_have_state[input.source_index]
    }

    /// Returns a plan for each input or group of combined inputs, in order.
    pub fn plan_inputs(&self) -> Result<Vec<InputPlan>> {
        let sizes = self.compute_sizes();
        let mut plans = Vec::new();
        let mut builder = CombinedSplitBuilder::default();
        for input in self.inputs.iter() {
            if self.combines_files && input.size.is_some() && estimate_decoded_size(input) <= sizes.split_size {
                self.add_to_combined_split(input, sizes.split_size, &mut builder, &mut plans)?;
                continue;
            }
            builder.close(&mut plans);
            plans.push(match self.plan_file(input, sizes)? {
                Some(plan) => InputPlan::Divided(input.clone(), plan),
                None => InputPlan::Single(FileSplit::from_whole_file(input).into()),
            });
        }
        builder.close(&mut plans);
        Ok(plans)
    }

    fn compute_sizes(&self) -> JobSizes {
        let slot_share = self.inputs.iter().map(estimate_decoded_size).sum::<u64>().div_ceil(self.slot_count as u64);
        // No slot is idle if the splits have equal sizes and their count is a multiple of `slot_count`. Multiple files
        // may differ in size, so they need smaller splits.
        let splits_per_slot = slot_share.div_ceil(self.max_split_size).max(if self.inputs.len() > 1 { 2 } else { 1 });
        let split_size = match self.policy {
            SplitPolicy::Bytes(size) => size,
            SplitPolicy::Blocks { map_count, min_size } => {
                let stored_size: u64 = self.inputs.iter().filter_map(|input| input.size).sum();
                (stored_size / map_count).clamp(1, HDFS_BLOCK_SIZE).max(min_size)
            }
            _ => slot_share.div_ceil(splits_per_slot).max(MIN_SPLIT_SIZE),
        };
        JobSizes { slot_share, split_size, is_unbalanced: self.is_unbalanced() }
    }

    /// Returns whether one task for each input would leave slots idle for a significant part of the map phase.
    pub fn is_unbalanced(&self) -> bool {
        let mut slot_loads = BinaryHeap::from(vec![Reverse(0); self.slot_count]);
        for input in self.inputs.iter() {
            if input.size.is_none() {
                return self.slot_count > 1;
            }
            slot_loads.peek_mut().expect("the slot count is at least 1").0 += estimate_decoded_size(input);
        }
        let loads = || slot_loads.iter().map(|load| load.0);
        loads().max().unwrap_or(0) as f64 > 1.15 * loads().sum::<u64>() as f64 / self.slot_count as f64
    }

    /// Returns `None` if `input` is a file that is not split.
    fn plan_file(&self, input: &InputFile, sizes: JobSizes) -> Result<Option<FilePlan>> {
        let options = self.get_read_options(input);
        let plan_spooling = |split_count: usize| FilePlan {
            split_size: match self.policy {
                SplitPolicy::Auto => {
                    self.max_split_size.min(MAX_SPOOLED_SIZE / self.slot_count as u64).max(MIN_SPLIT_SIZE)
                }
                _ => sizes.split_size,
            },
            spooled_split_count: Some(split_count),
        };
        let Some(size) = input.size else { return Ok(Some(plan_spooling(self.slot_count))) };

        // Spooling copies the input, so it is used only if a slot would otherwise be idle.
        let decoded_size = estimate_decoded_size(input);
        let is_worth_spooling = self.slot_count > 1
            && decoded_size > sizes.slot_share * 3 / 2
            && decoded_size >= self.min_splittable_size / 4;
        let is_worth_validating = sizes.is_unbalanced || (self.stores_task_output && size > self.max_split_size);
        let is_split = match self.policy {
            SplitPolicy::Never => false,
            SplitPolicy::Auto if options.record_limit.is_some_and(|limit| limit < MIN_SPLITTABLE_RECORDS) => false,
            SplitPolicy::Auto if self.needs_validation(input) && !is_worth_validating => false,
            SplitPolicy::Auto if input.codec().is_some() => is_worth_spooling,
            SplitPolicy::Auto => size >= self.min_splittable_size && size > sizes.split_size,
            SplitPolicy::Blocks { .. } => input.codec().is_none() && !is_last_block(size, sizes.split_size),
            SplitPolicy::Bytes(_) | SplitPolicy::Records(_) => true,
        };
        if !is_split {
            if options.header == HeaderMode::Skip {
                self.check_header(input, &open_records(input, options)?, false)?;
            }
            return Ok(None);
        }
        let decoded = open_records(input, options)?;
        self.check_header(input, &decoded, true)?;
        Ok(match self.policy {
            SplitPolicy::Auto if decoded.is_seekable => {
                Some(FilePlan { split_size: size.div_ceil(size.div_ceil(sizes.split_size)), spooled_split_count: None })
            }
            SplitPolicy::Auto => {
                let split_count = decoded_size.div_ceil(sizes.slot_share.max(1)) as usize;
                is_worth_spooling.then(|| plan_spooling(split_count.min(self.slot_count)))
            }
            SplitPolicy::Bytes(_) | SplitPolicy::Blocks { .. } if decoded.is_seekable => {
                Some(FilePlan { split_size: sizes.split_size, spooled_split_count: None })
            }
            _ => Some(plan_spooling(1)),
        })
    }

    /// Fails if header handling could drop data rows. `is_regrouped` is true if `input` is split or combined.
    pub(super) fn check_header(&self, input: &InputFile, decoded: &DecodedInput, is_regrouped: bool) -> Result<()> {
        let options = self.get_read_options(input);
        let forcing_option = match self.policy {
            _ if !is_regrouped => None,
            SplitPolicy::Bytes(_) => Some("--split-size"),
            SplitPolicy::Records(_) => Some("--lines-per-task"),
            _ if self.combines_files => Some("--pack-files"),
            _ if self.skips_validation && self.may_have_state[input.source_index] => Some("--force-split"),
            _ => None,
        };
        let is_unvalidated = forcing_option.is_some() || (is_regrouped && self.policy != SplitPolicy::Auto);
        if decoded.has_preamble
            && options.header_line_count.is_none()
            && (options.header == HeaderMode::Skip || is_unvalidated)
        {
            bail_usage!(
                "the first line of {} is blank, a title, a comment or sep=, so it is probably not the header\n\
                 Pass --header-lines N, where N counts the header and the lines above it.",
                input.name
            );
        }
        // No validation will detect a header if `skips_validation`, so the weaker heuristic also applies.
        let may_have_header = if self.skips_validation { decoded.may_have_header } else { decoded.looks_like_table };
        match forcing_option {
            Some(option) if options.header == HeaderMode::Unknown && may_have_header => {
                Self::refuse_header(input, option)
            }
            _ => Ok(()),
        }
    }

    /// Returns the usage error for an `input` that may have a header and that `option` would split or combine.
    pub fn refuse_header(input: &InputFile, option: &str) -> Result<()> {
        bail_usage!(
            "{} may start with a header, and under {option} a mapper that expects one would drop or misread rows\n\
             Specify how to handle the first line: --header repeat passes it to every mapper, --header skip drops it, \
             and --header none treats it as data.",
            input.name
        )
    }

    fn add_to_combined_split(
        &self,
        input: &InputFile,
        max_size: u64,
        builder: &mut CombinedSplitBuilder,
        plans: &mut Vec<InputPlan>,
    ) -> Result<()> {
        let options = self.get_read_options(input);
        let mut header = None;
        if options.header != HeaderMode::Absent {
            let mut decoded = open_records(input, options)?;
            self.check_header(input, &decoded, true)?;
            header =
                read_declared_header(&mut decoded.records, options)?.filter(|_| options.header == HeaderMode::Repeat);
        }
        // A split has one header, so only files with equal headers can be combined.
        let has_other_source =
            builder.file_splits.first().is_some_and(|first| first.input.source_index != input.source_index);
        if builder.size + estimate_decoded_size(input) > max_size || has_other_source || header != builder.header {
            builder.close(plans);
        }
        builder.file_splits.push(FileSplit::from_whole_file(input));
        builder.size += estimate_decoded_size(input);
        builder.header = header;
        Ok(())
    }
}
