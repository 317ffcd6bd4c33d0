//! Builds the environment of child processes. Each Hadoop variable is set under its current and its deprecated name.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::spec::{TaskInput, TaskSpec};
use crate::model::id::{JobId, Phase};
use crate::process::Environment;

/// A variable's current and deprecated names.
type VariableNames = [&'static str; 2];

const JOB_ID: VariableNames = ["mapreduce_job_id", "mapred_job_id"];
const INPUT_FILE: VariableNames = ["mapreduce_map_input_file", "map_input_file"];
const INPUT_START: VariableNames = ["mapreduce_map_input_start", "map_input_start"];
const INPUT_LENGTH: VariableNames = ["mapreduce_map_input_length", "map_input_length"];

const TASK_ID: VariableNames = ["mapreduce_task_id", "mapred_tip_id"];
const ATTEMPT_ID: VariableNames = ["mapreduce_task_attempt_id", "mapred_task_id"];
const TASK_INDEX: VariableNames = ["mapreduce_task_partition", "mapred_task_partition"];
const MAP_COUNT: VariableNames = ["mapreduce_job_maps", "mapred_map_tasks"];
/// The variables whose values change when other inputs are added or removed. The last entry is the map task count.
pub const POSITION_VARIABLES: [VariableNames; 4] = [TASK_ID, ATTEMPT_ID, TASK_INDEX, MAP_COUNT];

fn set_variable(environment: &mut Environment, names: VariableNames, value: impl AsRef<OsStr>) {
    for name in names {
        environment.set(name, value.as_ref());
    }
}

fn format_file_uri(path: &Path) -> OsString {
    let mut uri = OsString::from("file:");
    uri.push(std::path::absolute(path).as_deref().unwrap_or(path));
    uri
}

/// Returns the environment entry that identifies the processes of a job.
pub fn format_job_marker(job_id: JobId) -> String {
    format!("{}={job_id}", JOB_ID[0])
}

/// Returns the variables that are the same for all attempts of a job.
pub fn build_job_variables(
    job_id: JobId,
    reducer_count: usize,
    output_directory: Option<&Path>,
    has_idle_timeout: bool,
) -> Environment {
    let mut environment = Environment::default();
    // A fixed seed gives Python's sets and Perl's hashes the same iteration order in every task.
    for name in ["PYTHONHASHSEED", "PERL_HASH_SEED"] {
        if std::env::var_os(name).is_none() {
            environment.set(name, "0");
        }
    }
    // Unbuffered output costs one system call per record, but under a timeout it is what shows that a script is active.
    if !has_idle_timeout {
        environment.remove("PYTHONUNBUFFERED");
    }
    // A job that another job's task starts must not inherit that task's input variables.
    for name in [INPUT_FILE, INPUT_START, INPUT_LENGTH].as_flattened() {
        environment.remove(name);
    }
    set_variable(&mut environment, JOB_ID, job_id.to_string());
    set_variable(&mut environment, ["mapreduce_job_reduces", "mapred_reduce_tasks"], reducer_count.to_string());
    if let Some(directory) = output_directory {
        set_variable(
            &mut environment,
            ["mapreduce_output_fileoutputformat_outputdir", "mapred_output_dir"],
            format_file_uri(directory),
        );
    }
    environment
}

/// Returns the job variables, overridden by the attempt variables and then by the `--env` variables.
pub fn build_attempt_variables(spec: &TaskSpec) -> Environment {
    let job_id = spec.settings.job_id;
    let task = spec.attempt.task;
    let mut environment = spec.settings.job_variables.clone();
    let mut set_value = |names, value: OsString| set_variable(&mut environment, names, value);
    set_value(MAP_COUNT, spec.map_count.to_string().into());
    set_value(TASK_ID, job_id.format_task_name(task).into());
    set_value(ATTEMPT_ID, job_id.format_attempt_name(spec.attempt).into());
    set_value(TASK_INDEX, task.index.to_string().into());
    set_value(["mapreduce_task_ismap", "mapred_task_is_map"], (task.phase == Phase::Map).to_string().into());
    if let Some(directory) = &spec.side_directory {
        set_value(["mapreduce_task_output_dir", "mapred_work_output_dir"], format_file_uri(directory.as_ref()));
    }
    if let TaskInput::Map(split) = &spec.input
        && !split.is_combined
    {
        let file_split = &split.file_splits[0];
        let byte_range = split.get_partial_range().unwrap_or(0..file_split.input.size.unwrap_or(0));
        set_value(
            INPUT_FILE,
            if file_split.input.is_stdin() { "-".into() } else { format_file_uri(&file_split.input.path) },
        );
        set_value(INPUT_START, byte_range.start.to_string().into());
        set_value(INPUT_LENGTH, (byte_range.end - byte_range.start).to_string().into());
    }
    environment.extend(&spec.settings.user_variables);
    environment
}
