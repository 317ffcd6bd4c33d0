//! The rules that a job must satisfy even with one map task per file and one reducer: `keys`, `runs`, `repeatable` and
//! `last-key`.

use bstr::BString;

use super::checker::{RuleChecker, add_output_sections, differs_from_baseline, format_error_lines};
use super::findings;
use super::rule_result::RuleResult;
use super::sample::SampleSplit;
use super::shrink::shrink_counterexample;
use super::simulator::{ClusterSimulator, CombinerMode, RecordList, ShufflePlan};
use crate::model::error::{Error, Result};
use crate::teaching::escape::escape_record;

/// Checks that the map output separates keys from values as the job's options specify.
pub fn check_keys(checker: &RuleChecker) -> Result<RuleResult> {
    let simulator = &checker.simulator;
    // `check_runs` reports a mapper that fails.
    let map_output = simulator.run_mappers(&checker.create_file_splits()).unwrap_or_default().concat();
    if let Some(separator) =
        findings::detect_wrong_separator(&map_output, &simulator.sample.records, simulator.settings())
    {
        let mut result = findings::describe_wrong_separator(separator);
        checker.add_record_section(&mut result, "map output", &map_output[..1]);
        return Ok(result);
    }
    let key_config = simulator.key_config();
    if let Some(warning) = key_config.get_grouping_warning() {
        return Ok(RuleResult::note("keys", warning));
    }
    let key_only_records: RecordList =
        map_output.iter().filter(|record| key_config.extract_key(record).len() == record.len()).cloned().collect();
    if (1..=map_output.len() / 2).contains(&key_only_records.len()) {
        let message =
            "some map output has a key but no value; a newline within a value starts a new record, so escape it";
        let mut result = RuleResult::note("keys", message);
        checker.add_record_section(&mut result, "such as", &key_only_records[..1]);
        return Ok(result);
    }
    Ok(RuleResult::passed("keys", "the map output has well-formed keys"))
}

/// Checks that the job succeeds without its combiner.
pub fn check_runs(checker: &RuleChecker) -> Result<RuleResult> {
    let simulator = &checker.simulator;
    let file_splits = checker.create_file_splits();
    let error = match simulator.run_job(&file_splits, ShufflePlan::BASELINE) {
        Ok(_) if simulator.run_mappers(&file_splits)?.iter().all(Vec::is_empty) => {
            return Ok(RuleResult::note("runs", "there is no map output, so the rules cannot be checked"));
        }
        Ok(_) => return Ok(RuleResult::passed("runs", "the job succeeds")),
        Err(error @ Error::Command(_)) => error,
        Err(error) => return Err(error),
    };
    let requires_combiner = simulator.settings().combiner.is_some()
        && simulator.run_job(&file_splits, ShufflePlan::from_combiner_mode(CombinerMode::EachTask)).is_ok();
    if simulator.sample.is_partial && !requires_combiner && simulator.run_mappers(&file_splits).is_ok() {
        let message = format!(
            "{error} on the sample, possibly because it requires records that were not sampled; check a smaller input"
        );
        return Ok(RuleResult::note("runs", message));
    }

    let (mut result, error_title) = if requires_combiner {
        (findings::describe_combiner_format_change(), "result if the combiner does not run")
    } else {
        (RuleResult::failed("runs", error.to_string()), "result")
    };
    let error_lines = format_error_lines(&error);
    let splits = shrink_counterexample(file_splits, checker.shrink_deadline, |splits| {
        simulator.run_job(splits, ShufflePlan::BASELINE).is_err_and(|error| format_error_lines(&error) == error_lines)
    });
    checker.add_input_sections(&mut result, &splits);
    result.add_section(error_title, error_lines);
    Ok(result)
}

/// Two runs on the same input whose outputs differ.
struct Nondeterminism {
    /// The first command whose output differs.
    role_name: &'static str,
    outputs: [Result<RecordList>; 2],
}

/// Checks that further runs, with other Python hash seeds, produce the same result.
pub fn check_repeatable(checker: &RuleChecker) -> Result<RuleResult> {
    let simulator = &checker.simulator;
    let file_splits = checker.create_file_splits();
    for hash_seed in 1..=2 {
        let Some(mut nondeterminism) = detect_nondeterminism(simulator, &file_splits, hash_seed) else { continue };
        // The latest differing outputs are saved, because another run might match the first by chance.
        let splits = shrink_counterexample(file_splits, checker.shrink_deadline, |splits| {
            let Some(latest) = detect_nondeterminism(simulator, splits, hash_seed) else { return false };
            nondeterminism = latest;
            true
        });
        let mut result = findings::describe_nondeterminism(nondeterminism.role_name);
        checker.add_input_sections(&mut result, &splits);
        add_output_sections(
            &mut result,
            ["result of the first run", "result of the second run"],
            nondeterminism.outputs,
        );
        return Ok(result);
    }
    Ok(RuleResult::passed("repeatable", "a second run produces the same result"))
}

/// Compares the output of `simulator` for `splits` with that of an uncached run under `hash_seed`.
fn detect_nondeterminism(
    simulator: &ClusterSimulator,
    splits: &[SampleSplit],
    hash_seed: u32,
) -> Option<Nondeterminism> {
    let has_combiner = simulator.settings().combiner.is_some();
    let plan = ShufflePlan::from_combiner_mode(if has_combiner { CombinerMode::EachTask } else { CombinerMode::Never });
    let second_simulator = simulator.with_hash_seed(hash_seed);
    let simulators = [simulator, &second_simulator];
    let outputs = simulators.map(|simulator| simulator.run_job(splits, plan));
    if !differs_from_baseline(&outputs[0], &outputs[1]) {
        return None;
    }

    let map_outputs = simulators.map(|simulator| simulator.run_mappers(splits));
    // Both shuffles read the first run's map output, so only the combiner can make them differ.
    let partitions = simulators.map(|simulator| simulator.run_shuffle(&map_outputs[0].clone()?, plan));
    let differ_between_runs = |runs: [Result<Vec<RecordList>>; 2]| {
        let [first, second] = runs.map(|run| run.map(|task_records| task_records.concat()));
        differs_from_baseline(&first, &second)
    };
    let role_name = if differ_between_runs(map_outputs) {
        "mapper"
    } else if differ_between_runs(partitions) {
        "combiner"
    } else {
        "reducer"
    };
    Some(Nondeterminism { role_name, outputs })
}

/// Detects a reducer that prints a key's result only when the next key starts, and therefore omits its last key.
pub fn check_last_key(checker: &RuleChecker) -> Result<RuleResult> {
    let simulator = &checker.simulator;
    let key_config = simulator.key_config();
    let map_outputs = simulator.run_mappers(&checker.create_file_splits())?;
    let records = simulator.run_shuffle(&map_outputs, ShufflePlan::BASELINE)?.concat();
    let mut key_groups = records.chunk_by(|left, right| key_config.extract_key(left) == key_config.extract_key(right));
    let reduce_records = |records: &[BString]| simulator.reduce_map_outputs(&[records.to_vec()], ShufflePlan::BASELINE);
    let has_no_output = |records: &[BString]| reduce_records(records).is_ok_and(|output| output.is_empty());

    if let Some(first_group) = key_groups.next()
        && let Some(second_group) = key_groups.next()
        && has_no_output(first_group)
    {
        let first_key = key_config.extract_key_datum(&first_group[0]).to_text();
        let two_key_output = reduce_records(&[first_group, second_group].concat());
        if has_no_output(second_group)
            && let Ok([line]) = two_key_output.as_deref()
            && line.starts_with(&first_key)
        {
            let mut result = findings::describe_missing_last_key();
            checker.add_record_section(&mut result, "no output for the last key", first_group);
            result.add_section("output if another key follows", [escape_record(line)]);
            return Ok(result);
        }
    }
    Ok(RuleResult::passed("last-key", "the reducer prints the result for its last key"))
}
