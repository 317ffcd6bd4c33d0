//! Selects and checks the rules that a job must satisfy to be correct on a cluster.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::checker::RuleChecker;
use super::rule_result::{RuleResult, RuleStatus};
use super::sample::InputSample;
use super::simulator::{ClusterSimulator, ShufflePlan};
use super::{basic_rules, variation_rules};
use crate::data::key::ShuffleRecordFormat;
use crate::engine::backend::{Backend, LocalBackend};
use crate::engine::job::PreparedJob;
use crate::engine::resources::choose_slot_count;
use crate::engine::spec::JobSpec;
use crate::engine::task::InMemoryTaskRunner;
use crate::model::error::Result;
use crate::util::text;

/// The timeout for shrinking counterexamples, measured from the start of the check.
const SHRINK_TIMEOUT: Duration = Duration::from_secs(8);

type RuleFn = fn(&RuleChecker) -> Result<RuleResult>;

/// Checks the rules in order on a sample of the job's input, which `seed` selects. Stops at the first failure, because
/// its cause would make the later rules fail too.
pub fn check_rules(spec: &JobSpec, seed: u64) -> Result<Vec<RuleResult>> {
    let shrink_deadline = Instant::now() + SHRINK_TIMEOUT;
    let slot_count = choose_slot_count(spec.resources.max_slots, 1).allowed;
    let job = PreparedJob::new(spec, slot_count, LocalBackend.capabilities())?;
    let results = check_prepared_job(spec, &job, seed, shrink_deadline);
    job.clean_up();
    results
}

fn check_prepared_job(
    spec: &JobSpec,
    job: &PreparedJob,
    seed: u64,
    shrink_deadline: Instant,
) -> Result<Vec<RuleResult>> {
    let sample = InputSample::from_inputs(&job.planner, &mut Rng::with_seed(seed))?;
    let subsample = sample.create_subsample(&mut Rng::with_seed(seed));
    let side_directory = spec.output.has_side_files.then(|| job.context.temp_directory.path().into());
    let task_runner = InMemoryTaskRunner { settings: job.settings.clone(), context: &job.context, side_directory };
    let create_checker = |sample| RuleChecker {
        simulator: ClusterSimulator::new(task_runner.clone(), sample, spec.is_map_only()),
        seed,
        shrink_deadline,
    };
    let checker = create_checker(&subsample);
    if checker.simulator.run_job(&checker.create_file_splits(), ShufflePlan::BASELINE).is_ok() {
        check_applicable_rules(&checker)
    } else {
        // A join may require a matching row for every row, and the subsample may lack it.
        check_applicable_rules(&create_checker(&sample))
    }
}

fn check_applicable_rules(checker: &RuleChecker) -> Result<Vec<RuleResult>> {
    let sample = checker.simulator.sample;
    let mut results = Vec::new();
    if sample.is_partial {
        let record_count = text::format_count(sample.records.len() as u64, "record");
        results.push(RuleResult::note("input", format!("checking a sample of {record_count}")));
    }
    for check_rule in select_rules(&checker.simulator) {
        let result = check_rule(checker)?;
        // A note from `runs` means that there is no job output for the later rules to compare.
        let is_final =
            result.status == RuleStatus::Failed || (result.rule == "runs" && result.status == RuleStatus::Note);
        results.push(result);
        if is_final {
            break;
        }
    }
    Ok(results)
}

/// Returns the rules that apply to the job, in the order in which they are checked.
fn select_rules(simulator: &ClusterSimulator) -> Vec<RuleFn> {
    let settings = simulator.settings();
    let has_shuffle = !simulator.is_map_only && settings.reducer.is_some();
    let has_mapper = settings.sources.iter().any(|source| source.mapper.is_some());
    let has_combiner = settings.combiner.is_some() || settings.streams.builtin_combiner.is_some();
    let has_splittable_file = simulator.sample.files.iter().any(|file| file.is_splittable);
    // madoop guarantees sorted lines, and runs the job's own partitioner.
    let has_sorted_values = settings.keys.record_format == ShuffleRecordFormat::LineWithNewline;
    let has_custom_partitioner = settings.partitioner.is_some();
    let rules: [(bool, RuleFn); _] = [
        (has_shuffle, basic_rules::check_keys),
        (true, basic_rules::check_runs),
        (true, basic_rules::check_repeatable),
        (has_shuffle, basic_rules::check_last_key),
        (has_mapper && has_splittable_file, variation_rules::check_splits),
        (has_shuffle && !has_sorted_values, variation_rules::check_value_order),
        (has_combiner, variation_rules::check_combiner),
        (has_shuffle && !has_custom_partitioner, variation_rules::check_reducers),
    ];
    rules.into_iter().filter_map(|(is_applicable, rule)| is_applicable.then_some(rule)).collect()
}
