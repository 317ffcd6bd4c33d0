//! Formats the plan that `--dry-run` prints for a job.

use indicatif::BinaryBytes;

use super::prepare::PreparedJob;
use crate::engine::backend::Backend;
use crate::engine::resources::choose_slot_count;
use crate::engine::spec::JobSpec;
use crate::model::error::Result;
use crate::util::text::{format_count, format_path};

/// Fails with any error that the job would report before its first task.
pub fn describe_plan(spec: &JobSpec, backend: &dyn Backend) -> Result<String> {
    let slot_count = choose_slot_count(spec.resources.max_slots, spec.count_concurrent_commands()).allowed;
    let job = PreparedJob::new(spec, slot_count, backend.capabilities())?;
    job.clean_up();
    let inputs = &job.planner.inputs;
    let mut input_summary = format_count(inputs.len() as u64, "input");
    if let Some(size) = inputs.iter().map(|input| input.size).sum::<Option<u64>>() {
        input_summary += &format!(", {}", BinaryBytes(size));
    }
    let mut plan = String::new();
    let mut add_row = |name: &str, value: &str| plan += &format!("{name:12}{value}\n");
    add_row("reads", &input_summary);
    for (role, command) in spec.describe_commands() {
        add_row(&role.to_string(), &command);
    }
    let maps = format_count(job.planned_map_count as u64, "map task");
    add_row("tasks", &format!("{maps} or more, and {}", format_count(job.reducer_count as u64, "reduce task")));
    add_row("writes", &spec.output.path.as_deref().map_or("stdout".to_owned(), format_path));
    Ok(plan + &backend.describe_plan()?)
}
