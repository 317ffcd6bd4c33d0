//! Handles a mapper failure in a task's last attempt, by skipping the bad records or by reporting the first one.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::context::AttemptContext;
use super::diagnose::{self, RecordLocator, ReplayWindow};
use super::feed::append_map_input;
use super::stream_config::MapInputEncoder;
use crate::data::format::{HeaderMode, ReadOptions};
use crate::data::input::{FileSplit, Split};
use crate::data::records::Framing;
use crate::engine::diagnosis::{self, BisectionResult, Bisector, ReplayInput, ReplayInputWriter};
use crate::model::error::{Error, Result};
use crate::model::event::{BadRecord, Event};
use crate::model::failure::CommandFailure;
use crate::model::id::Role;
use crate::process::{CommandRunner, Program};

/// The records of a split that `--skip-bad-records` omits.
#[derive(Default)]
pub struct SkippedRecords {
    /// The records' indexes in the split, which start at 0 after any header.
    pub indexes: BTreeSet<u64>,
    /// The records' locations and contents, in index order.
    pub bad_records: Vec<BadRecord>,
}

impl SkippedRecords {
    fn insert(&mut self, index: u64, record: BadRecord) {
        let preceding_count = self.indexes.range(..index).count();
        self.indexes.insert(index);
        self.bad_records.insert(preceding_count, record);
    }

    fn contains_first_record(&self) -> bool {
        self.indexes.contains(&0)
    }
}

/// Returns `Ok` if records were added to `skipped`, in which case the caller should rerun the mapper.
/// `performed_effect` is a side effect of the failed run.
pub fn handle_mapper_failure(
    attempt: &AttemptContext,
    split: &Split,
    failure: Box<CommandFailure>,
    performed_effect: Option<String>,
    skipped: &mut SkippedRecords,
) -> Result<()> {
    let mapper = attempt.settings.get_source(split).mapper.as_ref().expect("only a mapper command can fail");
    if attempt.settings.max_bad_records > 0 && diagnose::is_crash(&failure) {
        let result = match performed_effect.or_else(|| attempt.check_reruns().err()) {
            Some(reason) => Err(Error::SideEffect(reason)),
            None => skip_bad_records(attempt, mapper, split, failure.clone(), skipped),
        };
        let Err(Error::SideEffect(reason)) = result else { return result };
        attempt.monitor.emit_event(Event::Warning(format!(
            "--skip-bad-records cannot run the mapper again, because it {reason}; pass --assume-hermetic \
             if running it repeatedly is safe"
        )));
    }
    Err(diagnose::diagnose_failure(attempt, mapper, failure, |window| {
        capture_split(attempt, split, window, !skipped.contains_first_record())
    }))
}

/// Adds the bad records of `split` to `skipped` in one pass, in which each rerun starts after the previous bad record.
fn skip_bad_records(
    attempt: &AttemptContext,
    mapper: &Program,
    split: &Split,
    mut failure: Box<CommandFailure>,
    skipped: &mut SkippedRecords,
) -> Result<()> {
    attempt.monitor.emit_event(Event::Rerunning { attempt: failure.attempt, role: Role::Mapper, is_skipping: true });
    let (mut input, locator) =
        capture_split(attempt, split, &ReplayWindow::UNBOUNDED, !skipped.contains_first_record())?;
    // A first record that is replayed as a probable header has a record index, but is not a unit.
    let first_unit_record_index = u64::from(locator.has_inferred_header);
    input.excluded_units = skipped.indexes.iter().map(|index| index - first_unit_record_index).collect();
    let environment = diagnose::build_rerun_environment(attempt);
    let trace = attempt.settings.trace_policy.create_sandbox();
    let runner = CommandRunner {
        environment: &environment,
        trace: &trace,
        is_rerun: true,
        ..attempt.create_runner(Role::Mapper, mapper)
    };
    let mut bisector = Bisector::new(runner, input);
    let max_bad_records = attempt.settings.max_bad_records;

    let mut first_unit = 0;
    loop {
        let units = diagnose::find_consumed_units(&bisector.input, first_unit, failure.consumed_bytes)?;
        let result = bisector.find_cause(&failure, units.clone(), true)?;
        if let Some(reason) = bisector.unsafe_reason.take() {
            return Err(Error::SideEffect(reason));
        }
        let bad_record = match result {
            BisectionResult::BadUnit(unit, _) => {
                let location = locator.format_location(&bisector.input, unit..unit + 1)?;
                let record = bisector.input.read_unit(unit, u64::MAX)?.into();
                Some((unit + first_unit_record_index, BadRecord { location, record }))
            }
            BisectionResult::Header if locator.has_inferred_header => {
                let location = locator.format_header_location();
                Some((0, BadRecord { location, record: bisector.input.header.clone().into() }))
            }
            // The rerun may have failed only because it omits the records before `first_unit`, so defer to a full run.
            _ if first_unit > 0 => return Ok(()),
            _ => None,
        };
        let is_within_limit =
            bad_record.is_some() && attempt.context.bad_record_count.fetch_add(1, Relaxed) < max_bad_records;
        match bad_record {
            Some((index, record)) if is_within_limit => skipped.insert(index, record),
            _ => {
                attempt.monitor.emit_event(Event::FatalFailure(failure.clone()));
                if let Some((_, BadRecord { location, .. })) = bad_record {
                    attempt.monitor.emit_event(Event::Warning(format!(
                        "bad record at {location} exceeds --skip-bad-records={max_bad_records}"
                    )));
                }
                diagnose::set_diagnosis(attempt, mapper, &mut failure, &bisector, result, units, &locator)?;
                return Err(Error::Command(failure));
            }
        }

        let BisectionResult::BadUnit(unit, _) = result else { return Ok(()) };
        bisector.input.excluded_units.insert(unit);
        first_unit = unit + 1;
        match bisector.rerun_command(first_unit..bisector.input.unit_count)? {
            Some(next_failure) if diagnose::is_crash(&next_failure) => failure = next_failure,
            _ => return Ok(()),
        }
    }
}

/// Rereads `split` and stores the records in `window`. Each record is a unit, whose label is the index of its first
/// line within its file split. If `may_infer_header`, a probable header record is replayed as the header.
fn capture_split<'a>(
    attempt: &'a AttemptContext,
    split: &'a Split,
    window: &ReplayWindow,
    may_infer_header: bool,
) -> Result<(ReplayInput<'a>, LineLocator<'a>)> {
    let read_options = &attempt.settings.get_source(split).read_options;
    let encoding = attempt.settings.streams.before_map.as_ref();
    let mut writer = ReplayInputWriter::new(&attempt.context.temp_directory, 0, window.byte_range.start)?;
    let mut locator = LineLocator {
        read_options,
        file_splits: Vec::new(),
        has_inferred_header: false,
        is_encoded: encoding.is_some(),
    };
    let mut header = Vec::new();
    let mut buffer = Vec::new();
    for file_split in &split.file_splits {
        let mut reader = file_split.open(read_options)?;
        let mut encoder = encoding.map(|encoding| MapInputEncoder::new(encoding, file_split));
        let framing = reader.records.framing().clone();
        let mut line_index = reader.header_line_count;
        if locator.file_splits.is_empty() {
            locator.has_inferred_header = may_infer_header
                && !split.is_combined
                && read_options.header == HeaderMode::Unknown
                && reader.may_have_header;
            header = reader.header.take().map(Vec::from).unwrap_or_default();
            if locator.has_inferred_header
                && let Some(record) = reader.records.next_record()?
            {
                locator.has_inferred_header = append_map_input(encoder.as_mut(), record, &framing, &mut header)?;
                line_index += count_record_lines(&framing, record);
            }
        }
        locator.file_splits.push((writer.unit_count(), file_split));
        while writer.offset() < window.byte_range.end
            && let Some(batch) = reader.records.next_batch()?
        {
            window.check_cancelled(attempt)?;
            if encoder.is_none() && writer.would_discard(batch.len()) {
                writer.append_bytes(batch)?;
                line_index += Framing::Lines.count_records(batch);
                continue;
            }
            for record in framing.split_records(batch) {
                buffer.clear();
                if append_map_input(encoder.as_mut(), record, &framing, &mut buffer)? {
                    writer.begin_unit(line_index)?;
                    writer.append_bytes(&buffer)?;
                }
                line_index += count_record_lines(&framing, record);
            }
        }
    }
    let mut input = writer.finish()?;
    input.header = header;
    Ok((input, locator))
}

fn count_record_lines(framing: &Framing, record: &[u8]) -> u64 {
    match framing {
        Framing::Lines | Framing::UniversalLines => 1,
        _ => bytecount::count(record, b'\n') as u64,
    }
}

/// Describes units by their file names and line numbers.
struct LineLocator<'a> {
    read_options: &'a ReadOptions,
    /// Each file split, preceded by the index of its first unit.
    file_splits: Vec<(u64, &'a FileSplit)>,
    /// Whether the first record is replayed as a header although the job does not declare one.
    has_inferred_header: bool,
    /// Whether the mapper reads encoded records instead of the file's lines.
    is_encoded: bool,
}

impl LineLocator<'_> {
    /// Returns the file split that contains `unit`, and the 1-based number of the unit's first line in the file.
    fn locate_unit(&self, input: &ReplayInput, unit: u64) -> Result<(&FileSplit, u64)> {
        let index = self.file_splits.partition_point(|&(first_unit, _)| first_unit <= unit) - 1;
        let (_, file_split) = self.file_splits[index];
        Ok((file_split, file_split.count_preceding_lines(self.read_options)? + input.read_label(unit)? + 1))
    }
}

impl RecordLocator for LineLocator<'_> {
    fn format_location(&self, input: &ReplayInput, units: Range<u64>) -> Result<String> {
        let (first_split, first_line) = self.locate_unit(input, units.start)?;
        let (last_split, last_line) = self.locate_unit(input, units.end - 1)?;
        let start = format!("{}:{first_line}", first_split.input.name);
        Ok(if !std::ptr::eq(first_split, last_split) {
            format!("{start} to {}:{last_line}", last_split.input.name)
        } else if first_line != last_line {
            format!("{start}-{last_line}")
        } else {
            start
        })
    }

    fn format_header_location(&self) -> String {
        let (_, file_split) = self.file_splits[0];
        format!("{}:1", file_split.input.name)
    }

    fn format_pipeline(&self, input: &ReplayInput, units: Range<u64>, command: &str) -> Option<String> {
        // The pipeline can reproduce only consecutive, unmodified lines of one file.
        if self.file_splits.len() != 1 || self.is_encoded || !input.excluded_units.is_empty() {
            return None;
        }
        let last_unit = units.end.checked_sub(1)?;
        let (file_split, first_line) = self.locate_unit(input, units.start).ok()?;
        let (_, last_unit_line) = self.locate_unit(input, last_unit).ok()?;
        let last_line = last_unit_line + Framing::Lines.count_records(&input.read_unit(last_unit, u64::MAX).ok()?) - 1;
        diagnosis::format_sed_command(
            &file_split.input,
            self.read_options,
            Framing::Lines.count_records(&input.header),
            first_line..=last_line,
            command,
        )
    }
}
