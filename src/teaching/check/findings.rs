//! Classifies each rule violation, and describes it and its fix.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};

use super::rule_result::RuleResult;
use super::sample::InputRecord;
use super::simulator::RecordList;
use crate::data::key::{KeyConfig, ShuffleRecordFormat};
use crate::engine::task::TaskSettings;
use crate::model::error::Result;

/// Reducers for which a whole line is the intended key.
const WHOLE_LINE_REDUCERS: &[&str] = &["uniq", "sort", "wc", "cat", "head", "tail"];
const LAST_KEY_FIX: &str = "after the loop over the input, print the result for the last key";

/// The separator that a mapper prints between key and value instead of a tab.
#[derive(Clone, Copy)]
pub enum WrongSeparator {
    MistypedTab,
    Tuple,
    SpaceOrComma,
}

impl WrongSeparator {
    fn matches_record(self, record: &BString) -> bool {
        match self {
            Self::MistypedTab => record.contains_str("\\t") || record.contains_str("/t"),
            Self::Tuple => record.starts_with(b"('") && record.ends_with(b")") && record.contains_str(", "),
            Self::SpaceOrComma => {
                let ends_with_number = matches!(split_words(record)[..], [_, .., last] if parse_number(last).is_some());
                (record.len() > 2 && ends_with_number) || record.ends_with(b" 1")
            }
        }
    }

    fn description(self) -> &'static str {
        match self {
            Self::MistypedTab => "a mistyped \\t",
            Self::Tuple => "a tuple",
            Self::SpaceOrComma => "a space or comma",
        }
    }
}

fn split_words(line: &[u8]) -> Vec<&[u8]> {
    line.split(|byte| b" ,:;\t".contains(byte)).filter(|word| !word.is_empty()).collect()
}

fn parse_number(text: &[u8]) -> Option<f64> {
    text.to_str().ok()?.trim().parse().ok()
}

/// Returns the separator that `map_output` uses if it appears to have keys and values but contains no tab.
pub fn detect_wrong_separator(
    map_output: &[BString],
    input: &[InputRecord],
    settings: &TaskSettings,
) -> Option<WrongSeparator> {
    let key_config = &settings.keys;
    let reducer_program = settings.reducer.as_ref()?.text.split_whitespace().next()?;
    let input_lines: HashSet<_> = input.iter().map(|record| record.bytes.trim_ascii_end()).collect();
    let has_one_field = |record: &BString| key_config.separator.count_fields(record, 2) == 1;
    if map_output.is_empty()
        || matches!(key_config.record_format, ShuffleRecordFormat::Binary(_))
        || key_config.key_field_count == KeyConfig::WHOLE_LINE
        || WHOLE_LINE_REDUCERS.contains(&reducer_program)
        || !map_output.iter().all(has_one_field)
        || map_output.iter().all(|record| input_lines.contains(record.trim_ascii_end()))
    {
        return None;
    }
    [WrongSeparator::MistypedTab, WrongSeparator::Tuple, WrongSeparator::SpaceOrComma]
        .into_iter()
        .find(|separator| map_output.iter().all(|record| separator.matches_record(record)))
}

/// Returns true if `map_output` and `job_output` each have several lines, and all lines start with the same word.
pub fn have_same_first_word(map_output: &[BString], job_output: &[BString]) -> bool {
    find_common_first_word(map_output).is_some_and(|word| find_common_first_word(job_output) == Some(word))
}

/// Returns the word with which all `lines` start, if there are at least two lines and each has at least two words.
fn find_common_first_word(lines: &[BString]) -> Option<&[u8]> {
    let [first_line, _, ..] = lines else { return None };
    let common_word = *split_words(first_line).first()?;
    let starts_with_word = |line: &BString| matches!(split_words(line)[..], [word, _, ..] if word == common_word);
    lines.iter().all(starts_with_word).then_some(common_word)
}

pub fn describe_wrong_separator(separator: WrongSeparator) -> RuleResult {
    let message = format!(
        "the mapper prints {} instead of a tab, so each entire line is used as the key",
        separator.description()
    );
    RuleResult::failed("keys", message).with_fix(
        "put a tab between key and value, as in Python's print(f\"{key}\\t{value}\") or awk's print key \"\\t\" value",
    )
}

pub fn describe_nondeterminism(role_name: &str) -> RuleResult {
    RuleResult::failed("repeatable", format!("the {role_name} is nondeterministic: its output differs between runs"))
        .with_fix(
            "do not use random numbers, the clock or the process ID, and sort a set before printing it; \
         a cluster may run any task twice",
        )
}

pub fn describe_missing_last_key() -> RuleResult {
    RuleResult::failed("last-key", "the reducer never prints its last key").with_fix(LAST_KEY_FIX)
}

pub fn describe_split_dependence() -> RuleResult {
    RuleResult::failed("splits", "the mapper's output depends on the split boundaries").with_fix(
        "process each record independently: do not keep state such as line numbers or earlier lines, and \
         compute totals in the reducer. \
         For a header use --header skip or repeat; for whole files, --no-split",
    )
}

pub fn describe_value_order_dependence(key_config: &KeyConfig) -> RuleResult {
    let last_key_field = key_config.key_field_count.min(99);
    let value_field = last_key_field + 1;
    let options = if key_config.hadoop_key_separator.is_some() {
        format!(
            "-D stream.num.map.output.key.fields={value_field} \
             -D mapreduce.partition.keypartitioner.options=-k1,{last_key_field} \
             -partitioner org.apache.hadoop.mapred.lib.KeyFieldBasedPartitioner"
        )
    } else if key_config.sort_by.is_empty() {
        format!("--sort-by '-k1,{last_key_field} -k{value_field}'")
    } else {
        format!("-k{value_field} at the end of --sort-by")
    };
    let message =
        "portability error: the reducer depends on the order of values, which mrstream sorts but Hadoop does not";
    RuleResult::failed("value-order", message)
        .with_fix(format!("specify the value order with {options}, or sort the values in the reducer"))
}

pub fn describe_reducer_count_dependence(reducer_count: usize) -> RuleResult {
    let message = format!("the reducer depends on records of other keys, but the job has {reducer_count} reducers");
    RuleResult::failed("reducers", message).with_fix(
        "use one reducer, add a second job that merges the parts, \
         or partition by the fields that the reducer groups by",
    )
}

fn create_combiner_failure(cause: &str, fix: impl Into<String>) -> RuleResult {
    RuleResult::failed("combiner", format!("the combiner is incorrect: {cause}")).with_fix(fix)
}

pub fn describe_combiner_format_change() -> RuleResult {
    create_combiner_failure(
        "it changes the value format",
        "make the mapper and the combiner print the same format, because the reducer may read the output of either",
    )
}

/// The input and output of one run of the combiner.
struct CombinerRun<'a> {
    input: &'a [BString],
    output: &'a [BString],
}

impl CombinerRun<'_> {
    /// Returns true if `get_property` returns a value for some output record that it returns for no input record.
    fn has_new_property<T: PartialEq>(&self, get_property: impl Fn(&BString) -> T) -> bool {
        let input_properties: Vec<_> = self.input.iter().map(&get_property).collect();
        self.output.iter().any(|record| !input_properties.contains(&get_property(record)))
    }

    /// Returns true if the output is one record whose value is the mean of the input's values.
    fn is_mean(&self, key_config: &KeyConfig) -> bool {
        let [output_record] = self.output else { return false };
        let input_sum: Option<f64> = self.input.iter().map(|record| parse_first_value(key_config, record)).sum();
        let (Some(input_sum), Some(output_value)) = (input_sum, parse_first_value(key_config, output_record)) else {
            return false;
        };
        let mean = input_sum / self.input.len() as f64;
        (mean - output_value).abs() <= 1e-4 * mean.abs()
    }
}

/// Parses the first word after the key of `record` as a number.
fn parse_first_value(key_config: &KeyConfig, record: &BString) -> Option<f64> {
    let key_word_count = split_words(&key_config.extract_key_datum(record).to_text()).len();
    parse_number(split_words(&key_config.format_record(record)).get(key_word_count)?)
}

/// Determines why the combiner changes the job's result. `combiner_outputs` holds its output for each of
/// `map_outputs`, and `job_fails` is whether a command fails when the job uses the combiner.
pub fn diagnose_combiner(
    key_config: &KeyConfig,
    map_outputs: &[RecordList],
    combiner_outputs: &[Result<RecordList>],
    job_fails: bool,
) -> RuleResult {
    let mut runs = Vec::new();
    for (input, output) in map_outputs.iter().zip(combiner_outputs) {
        let Ok(output) = output else {
            return create_combiner_failure("it fails on map output", "make it accept the mapper's output format");
        };
        runs.push(CombinerRun { input, output });
    }
    if runs.iter().any(|run| run.has_new_property(|record| key_config.extract_key(record).to_vec())) {
        return create_combiner_failure(
            "it changes keys",
            "print each key unchanged; transform keys only in the mapper or reducer",
        );
    }
    if !job_fails
        && runs.iter().any(|run| run.output.is_empty())
        && runs.iter().all(|run| run.output.len() < run.input.len())
    {
        return create_combiner_failure("it drops keys", format!("filter only in the reducer and, {LAST_KEY_FIX}"));
    }
    let get_value_format = |record: &BString| {
        let field_count = key_config.format_record(record).split_str("\t").count();
        let is_numeric = parse_first_value(key_config, record).is_some();
        (field_count, is_numeric)
    };
    if job_fails || runs.iter().any(|run| run.has_new_property(get_value_format)) {
        return describe_combiner_format_change();
    }
    let fix = if runs.iter().any(|run| run.input.len() > 1) && runs.iter().all(|run| run.is_mean(key_config)) {
        "a mean of means is not the mean; carry (sum, count) instead, and divide in the reducer"
    } else {
        "use only associative and commutative operations, such as sum, min and max; combine counts by summing them"
    };
    create_combiner_failure("it is not distributive, so the result depends on the number of combiner passes", fix)
}
