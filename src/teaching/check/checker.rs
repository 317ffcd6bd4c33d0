//! The state that all rules share, and the functions that compare results and report counterexamples.

use std::time::Instant;

use bstr::BString;

use super::compare::{are_results_equal, diff_results};
use super::rule_result::RuleResult;
use super::sample::{InputRecord, SampleSplit};
use super::simulator::{ClusterSimulator, RecordList};
use crate::model::error::{Error, Result};
use crate::teaching::escape::escape_record;

/// The context in which the rules are checked on one input sample.
pub struct RuleChecker<'a> {
    pub simulator: ClusterSimulator<'a>,
    /// The value of `--seed`.
    pub seed: u64,
    pub shrink_deadline: Instant,
}

impl RuleChecker<'_> {
    /// Returns the entire sample, as one split per file.
    pub fn create_file_splits(&self) -> Vec<SampleSplit> {
        let sample = self.simulator.sample;
        sample.split_by_file(&sample.records)
    }

    /// Adds a section to `result` for each of `splits`, with the location and text of its records.
    pub fn add_input_sections(&self, result: &mut RuleResult, splits: &[SampleSplit]) {
        let format_record = |record: &InputRecord| {
            let file = &self.simulator.sample.files[record.file_index];
            let text = escape_record(file.framing.strip_terminator(&record.bytes));
            format!("{}:{}  {text}", file.input.name, record.line_number)
        };
        for (task_index, split) in splits.iter().enumerate() {
            let title = if splits.len() == 1 { "input".to_owned() } else { format!("input of map task {task_index}") };
            result.add_section(title, split.iter().map(format_record));
        }
    }

    /// Adds a section to `result` that lists `records`, which are in the job's shuffle record format.
    pub fn add_record_section(&self, result: &mut RuleResult, title: impl Into<String>, records: &[BString]) {
        let key_config = self.simulator.key_config();
        result.add_section(title, records.iter().map(|record| escape_record(&key_config.format_record(record))));
    }
}

/// Returns true if `baseline` succeeded, and `varied` either failed or has different records.
pub fn differs_from_baseline(baseline: &Result<RecordList>, varied: &Result<RecordList>) -> bool {
    match (baseline, varied) {
        (Ok(baseline), Ok(varied)) => !are_results_equal(baseline, varied),
        (Ok(_), Err(_)) => true,
        (Err(_), _) => false,
    }
}

/// Returns the message of `error` and, for a failed command, the last line of its stderr.
pub fn format_error_lines(error: &Error) -> Vec<String> {
    let mut lines = vec![error.to_string()];
    if let Error::Command(failure) = error
        && let Some(last_line) = failure.stderr_tail.last()
    {
        lines.push(last_line.clone());
    }
    lines
}

/// Adds a section to `result` for each of `outputs`. If both runs succeeded, only the lines that differ are listed.
pub fn add_output_sections(result: &mut RuleResult, titles: [&str; 2], outputs: [Result<RecordList>; 2]) {
    let outputs = match outputs {
        [Ok(baseline), Ok(varied)] => diff_results(&baseline, &varied).map(Ok),
        outputs => outputs,
    };
    for (title, output) in titles.into_iter().zip(outputs) {
        match output {
            Ok(lines) => result.add_section(title, lines.iter().map(|line| escape_record(line))),
            Err(error) => result.add_section(title, format_error_lines(&error)),
        }
    }
}
