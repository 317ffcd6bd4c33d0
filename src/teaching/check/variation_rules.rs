//! The rules that each vary one choice that a cluster makes, and compare the result with the baseline: `splits`,
//! `value-order`, `combiner` and `reducers`.

use std::time::Instant;

use fastrand::Rng;

use super::checker::{RuleChecker, add_output_sections, differs_from_baseline};
use super::findings::{self, WrongSeparator};
use super::rule_result::RuleResult;
use super::sample::SampleSplit;
use super::shrink::shrink_counterexample;
use super::simulator::{ClusterSimulator, CombinerMode, RecordList, ShufflePlan, ValueOrder};
use crate::model::error::Result;

/// The approximate number of single-record splits. It is small because process start-up dominates the duration of a
/// check.
const SINGLE_RECORD_SPLIT_COUNT: usize = 12;

/// Map output for which `plan` and the baseline plan produce different results.
struct Counterexample {
    /// The input that produced `map_outputs`. Empty if `map_outputs` are simulated spills.
    splits: Vec<SampleSplit>,
    map_outputs: Vec<RecordList>,
    plan: ShufflePlan,
}

impl Counterexample {
    /// Returns the job's output under the baseline plan and under `self.plan`.
    fn compute_outputs(&self, simulator: &ClusterSimulator) -> [Result<RecordList>; 2] {
        [ShufflePlan::BASELINE, self.plan].map(|plan| simulator.reduce_map_outputs(&self.map_outputs, plan))
    }
}

/// Returns split layouts for the sample, smallest first: its first records in one split each, the same records in
/// uneven splits, and all records in about four splits.
fn generate_split_layouts(checker: &RuleChecker) -> Vec<Vec<SampleSplit>> {
    let sample = checker.simulator.sample;
    let mut rng = Rng::with_seed(checker.seed);
    let first_records = sample.get_first_records(SINGLE_RECORD_SPLIT_COUNT);
    let record_count = sample.records.len().max(1);
    vec![
        sample.split_records(&first_records, || true),
        sample.split_records(&first_records, || rng.u8(..3) == 0),
        sample.split_records(&sample.records, || rng.usize(..record_count) < 3),
    ]
}

fn plan_changes_result(simulator: &ClusterSimulator, map_outputs: &[RecordList], plan: ShufflePlan) -> bool {
    let baseline = simulator.reduce_map_outputs(map_outputs, ShufflePlan::BASELINE);
    differs_from_baseline(&baseline, &simulator.reduce_map_outputs(map_outputs, plan))
}

/// Finds the first of `cases` whose plan changes the result. Shrinks its input, and then its map output, until
/// `shrink_deadline`.
fn find_counterexample(
    simulator: &ClusterSimulator,
    cases: impl IntoIterator<Item = (Vec<SampleSplit>, ShufflePlan)>,
    shrink_deadline: Instant,
) -> Result<Option<Counterexample>> {
    for (splits, plan) in cases {
        let changes_result = |map_outputs: &[RecordList]| plan_changes_result(simulator, map_outputs, plan);
        let is_failing_input = |splits: &[SampleSplit]| {
            simulator.run_mappers(splits).is_ok_and(|map_outputs| changes_result(&map_outputs))
        };
        if is_failing_input(&splits) {
            let splits = shrink_counterexample(splits, shrink_deadline, is_failing_input);
            let map_outputs = shrink_counterexample(simulator.run_mappers(&splits)?, shrink_deadline, changes_result);
            return Ok(Some(Counterexample { splits, map_outputs, plan }));
        }
    }
    Ok(None)
}

/// Checks that the result does not depend on the split boundaries.
pub fn check_splits(checker: &RuleChecker) -> Result<RuleResult> {
    let simulator = &checker.simulator;
    let compute_outputs = |splits: &[SampleSplit]| {
        let file_splits = simulator.sample.split_by_file(&splits.concat());
        [simulator.run_job(&file_splits, ShufflePlan::BASELINE), simulator.run_job(splits, ShufflePlan::BASELINE)]
    };
    let changes_result = |splits: &[SampleSplit]| {
        let [baseline, varied] = compute_outputs(splits);
        differs_from_baseline(&baseline, &varied)
    };
    let Some(splits) = generate_split_layouts(checker).into_iter().find(|splits| changes_result(splits)) else {
        return Ok(RuleResult::passed("splits", "the result does not depend on the split boundaries"));
    };
    let splits = shrink_counterexample(splits, checker.shrink_deadline, changes_result);
    let mut result = findings::describe_split_dependence();
    checker.add_input_sections(&mut result, &splits);
    let titles = ["result with one map task", "result with these map tasks"];
    add_output_sections(&mut result, titles, compute_outputs(&splits));
    Ok(result)
}

/// Checks that the result does not depend on the order of records that are equal in the job's sort order.
pub fn check_value_order(checker: &RuleChecker) -> Result<RuleResult> {
    let simulator = &checker.simulator;
    let value_orders = [
        ValueOrder::Reversed,
        ValueOrder::Shuffled { seed: checker.seed },
        ValueOrder::Shuffled { seed: !checker.seed },
    ];
    let cases = value_orders
        .map(|value_order| (checker.create_file_splits(), ShufflePlan { value_order, ..ShufflePlan::BASELINE }));
    let Some(counterexample) = find_counterexample(simulator, cases, checker.shrink_deadline)? else {
        return Ok(RuleResult::passed("value-order", "the reducer does not depend on unspecified value order"));
    };
    let mut result = findings::describe_value_order_dependence(simulator.key_config());
    checker.add_input_sections(&mut result, &counterexample.splits);
    let reducer_input = simulator.run_shuffle(&counterexample.map_outputs, counterexample.plan)?.concat();
    checker.add_record_section(&mut result, "possible reducer input", &reducer_input);
    let titles = ["result with sorted values", "result with this value order"];
    add_output_sections(&mut result, titles, counterexample.compute_outputs(simulator));
    Ok(result)
}

/// Checks that the result does not depend on how often, or on which records, the combiner runs.
pub fn check_combiner(checker: &RuleChecker) -> Result<RuleResult> {
    let simulator = &checker.simulator;
    let Some(counterexample) = find_combiner_counterexample(checker)? else {
        return Ok(RuleResult::passed("combiner", "the result is the same with zero, one or two combiner passes"));
    };
    let Counterexample { splits, map_outputs, plan } = &counterexample;
    let combiner_outputs: Vec<_> = map_outputs.iter().map(|records| simulator.run_combiner(records.clone())).collect();
    let job_fails = simulator.reduce_map_outputs(map_outputs, *plan).is_err();
    let mut result = findings::diagnose_combiner(simulator.key_config(), map_outputs, &combiner_outputs, job_fails);
    checker.add_input_sections(&mut result, splits);
    for (task_index, (map_output, combiner_output)) in map_outputs.iter().zip(&combiner_outputs).enumerate() {
        checker.add_record_section(&mut result, format!("map output {task_index}"), map_output);
        if let Ok(combiner_output) = combiner_output
            && combiner_output != map_output
            && plan.combiner_mode.applies_to_task(task_index)
        {
            checker.add_record_section(&mut result, "combiner output", combiner_output);
        }
    }
    let varied_title = match plan.combiner_mode {
        CombinerMode::Twice => "result with the combiner run twice",
        _ => "result with the combiner",
    };
    let titles = ["result without the combiner", varied_title];
    add_output_sections(&mut result, titles, counterexample.compute_outputs(simulator));
    Ok(result)
}

fn find_combiner_counterexample(checker: &RuleChecker) -> Result<Option<Counterexample>> {
    let mut layouts = generate_split_layouts(checker);
    layouts.push(checker.create_file_splits());
    for combiner_mode in [CombinerMode::EachTask, CombinerMode::Twice, CombinerMode::FirstTask] {
        let cases = layouts.iter().map(|splits| (splits.clone(), ShufflePlan::from_combiner_mode(combiner_mode)));
        if let Some(counterexample) = find_counterexample(&checker.simulator, cases, checker.shrink_deadline)? {
            return Ok(Some(counterexample));
        }
    }
    find_spill_counterexample(checker)
}

/// Divides the map output randomly into two spills, because the combiner runs on each spill even if the input is
/// never split.
fn find_spill_counterexample(checker: &RuleChecker) -> Result<Option<Counterexample>> {
    const TRIAL_COUNT: usize = 2;

    let simulator = &checker.simulator;
    let mut rng = Rng::with_seed(checker.seed);
    let plan = ShufflePlan::from_combiner_mode(CombinerMode::EachTask);
    let changes_result = |spills: &[RecordList]| plan_changes_result(simulator, spills, plan);
    let records = simulator.run_mappers(&checker.create_file_splits())?.concat();
    for _ in 0..TRIAL_COUNT {
        let (first_spill, second_spill) = records.iter().cloned().partition(|_| rng.u8(..3) == 0);
        let spills = vec![first_spill, second_spill];
        if changes_result(&spills) {
            let map_outputs = shrink_counterexample(spills, checker.shrink_deadline, changes_result);
            return Ok(Some(Counterexample { splits: Vec::new(), map_outputs, plan }));
        }
    }
    Ok(None)
}

/// Checks that the result does not depend on the number of reducers.
pub fn check_reducers(checker: &RuleChecker) -> Result<RuleResult> {
    let simulator = &checker.simulator;
    let configured_count = simulator.settings().partitioning.partition_count;
    let file_splits = checker.create_file_splits();
    let cases = [2, 5, configured_count.clamp(2, 16)]
        .map(|reducer_count| (file_splits.clone(), ShufflePlan { reducer_count, ..ShufflePlan::BASELINE }));
    let map_output = simulator.run_mappers(&file_splits)?.concat();
    let has_values = map_output.iter().any(|record| simulator.key_config().extract_key(record).len() < record.len());
    // A note does not print its counterexample, so shrinking is skipped if the result cannot be a failure.
    let can_fail = configured_count > 1 || !has_values;
    let shrink_deadline = if can_fail { checker.shrink_deadline } else { Instant::now() };
    let Some(counterexample) = find_counterexample(simulator, cases, shrink_deadline)? else {
        return Ok(RuleResult::passed(
            "reducers",
            "the result is the same with one reducer and with multiple reducers",
        ));
    };

    let Counterexample { splits, map_outputs, plan } = &counterexample;
    let has_wrong_separator = !has_values && {
        let job_output = simulator.reduce_map_outputs(map_outputs, *plan).unwrap_or_default();
        findings::have_same_first_word(&map_outputs.concat(), &job_output)
    };
    let mut result = if has_wrong_separator {
        findings::describe_wrong_separator(WrongSeparator::SpaceOrComma)
    } else if configured_count == 1 {
        let message =
            "the job requires a single reducer and is configured with one; multiple reducers would change the result";
        return Ok(RuleResult::note("reducers", message));
    } else {
        findings::describe_reducer_count_dependence(configured_count)
    };
    checker.add_input_sections(&mut result, splits);
    for (task_index, records) in simulator.run_shuffle(map_outputs, *plan)?.iter().enumerate() {
        checker.add_record_section(&mut result, format!("input of reducer {task_index}"), records);
    }
    let titles = ["result with one reducer", "result with multiple reducers"];
    add_output_sections(&mut result, titles, counterexample.compute_outputs(simulator));
    Ok(result)
}
