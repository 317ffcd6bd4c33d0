//! `--expect`: compares a job's entire result with an expected result, regardless of how either is partitioned.

use std::collections::BTreeMap;
use std::path::Path;

use bstr::{BString, ByteSlice};

use super::compare::diff_results;
use super::rule_result::RuleResult;
use crate::data::records::LineEndings;
use crate::engine::spec::JobSpec;
use crate::model::error::Result;
use crate::teaching::escape::escape_record;
use crate::teaching::job_output::visit_output_lines;
use crate::util::text;

const RULE_NAME: &str = "expected-result";

/// The printable lines of one key that occur in only one of the two results.
#[derive(Default)]
struct KeyMismatch {
    expected: Vec<String>,
    actual: Vec<String>,
}

/// Compares the output that the job has written to `spec.output.path` with the file or directory `expected_path`.
pub fn compare_with_expected(spec: &JobSpec, expected_path: &Path) -> Result<RuleResult> {
    let expected_lines = read_lines(expected_path, spec)?;
    let actual_lines = read_lines(spec.output.path.as_deref().unwrap_or(expected_path), spec)?;
    let [only_expected, only_actual] = diff_results(&expected_lines, &actual_lines);
    let mut mismatches = BTreeMap::<&[u8], KeyMismatch>::new();
    for line in &only_expected {
        mismatches.entry(get_first_field(line)).or_default().expected.push(escape_record(line));
    }
    for line in &only_actual {
        mismatches.entry(get_first_field(line)).or_default().actual.push(escape_record(line));
    }
    let path_text = text::format_path(expected_path);
    if mismatches.is_empty() {
        return Ok(RuleResult::passed(RULE_NAME, format!("the result matches {path_text}")));
    }

    let mut missing = Vec::new();
    let mut extra = Vec::new();
    let mut differing = Vec::new();
    for KeyMismatch { expected, actual } in mismatches.into_values() {
        if actual.is_empty() {
            missing.push(expected.join("  "));
        } else if expected.is_empty() {
            extra.push(actual.join("  "));
        } else {
            differing.push(format!("expected {}  but got {}", expected.join("  "), actual.join("  ")));
        }
    }
    let message = format!(
        "keys differ from {path_text}: {} missing, {} extra, {} differing",
        missing.len(),
        extra.len(),
        differing.len()
    );
    let mut result = RuleResult::failed(RULE_NAME, message);
    for (title, lines) in [("missing", missing), ("extra", extra), ("differing", differing)] {
        if !lines.is_empty() {
            result.add_section(title, lines);
        }
    }
    Ok(result)
}

fn read_lines(path: &Path, spec: &JobSpec) -> Result<Vec<BString>> {
    let mut lines = Vec::new();
    visit_output_lines(path, spec, LineEndings::CrLf, |_, line| lines.push(line.into()))?;
    Ok(lines)
}

fn get_first_field(line: &[u8]) -> &[u8] {
    line.split_once_str("\t").map_or(line, |(field, _)| field)
}
