//! The state of a pipeline during and after its run: output directories, step outputs and inspected steps.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::graph::Pipeline;
use super::step_output::{StepOutput, digest_lines};
use crate::data::output::OutputDirectory;
use crate::engine::checkpoint::CheckpointDirectory;
use crate::engine::spec::JobSpec;
use crate::model::error::Result;
use crate::process::watchdog::Watchdog;
use crate::util::digest::Digest;
use crate::util::sys::temp_directory::TempDirectory;

/// A step with the spec that it ran with in its first round.
pub struct InspectedStep {
    pub name: String,
    pub spec: JobSpec,
    /// Keeps the step's inputs and output on disk until the runner is dropped.
    pub(super) _step_outputs: Vec<Arc<StepOutput>>,
}

/// Receives a step's name, and may modify its spec before its first round.
type InspectionHook<'a> = &'a dyn Fn(&str, &mut JobSpec);

/// Runs a pipeline, and owns its temporary files until it is dropped.
pub struct PipelineRunner<'a> {
    pub pipeline: &'a Pipeline,
    /// The result of `Pipeline::compute_predecessors`.
    pub(super) predecessors: Vec<BTreeSet<usize>>,
    /// The directories to commit, by step index, for the steps that have an output path.
    pub(super) output_directories: BTreeMap<usize, Arc<OutputDirectory>>,
    pub(super) checkpoint_directory: Option<Arc<CheckpointDirectory>>,
    /// The most recent output of each step, by step index.
    pub(super) step_outputs: RefCell<BTreeMap<usize, Arc<StepOutput>>>,
    pub(super) next_job_id: Cell<usize>,
    /// The checkpoint names of the jobs that have started.
    pub(super) checkpoint_job_names: RefCell<HashSet<String>>,
    pub(super) inspection_hook: Option<InspectionHook<'a>>,
    pub(super) inspected_steps: RefCell<Vec<InspectedStep>>,
    pub(super) temp_directory: Arc<TempDirectory>,
    _watchdog: Option<Watchdog>,
}

impl<'a> PipelineRunner<'a> {
    /// With an `inspection_hook`, the run is an inspection for `trace` or `check`: it writes no output and uses no
    /// checkpoint.
    pub fn new(pipeline: &'a Pipeline, inspection_hook: Option<InspectionHook<'a>>) -> Result<Self> {
        let temp_parent = pipeline.options.prepare_driver_temp_directory()?;
        let temp_directory = Arc::new(TempDirectory::create_in_or_default(temp_parent.as_deref())?);
        let mut checkpoint_directory = None;
        let mut output_directories = BTreeMap::new();
        if inspection_hook.is_none() {
            if let Some(path) = &pipeline.options.checkpoint {
                checkpoint_directory = Some(Arc::new(CheckpointDirectory::open(path)?));
            }
            for (index, step) in pipeline.steps.iter().enumerate() {
                if let Some(path) = &step.spec.output.path {
                    let directory = OutputDirectory::create(path, &step.spec.output, Arc::default())?;
                    output_directories.insert(index, Arc::new(directory));
                }
            }
        }
        let staging_paths = output_directories.values().map(|directory| directory.staging_directory.path());
        let cleanup_paths: Vec<_> = staging_paths.chain([temp_directory.path()]).collect();
        let watchdog = Watchdog::start(None, &cleanup_paths).ok();
        Ok(Self {
            pipeline,
            predecessors: pipeline.compute_predecessors(),
            output_directories,
            checkpoint_directory,
            step_outputs: RefCell::default(),
            next_job_id: Cell::new(0),
            checkpoint_job_names: RefCell::default(),
            inspection_hook,
            inspected_steps: RefCell::default(),
            temp_directory,
            _watchdog: watchdog,
        })
    }

    pub(super) fn is_inspection(&self) -> bool {
        self.inspection_hook.is_some()
    }

    /// Returns the name and spec of the step that writes directly to stdout, if any.
    pub fn find_streaming_step(&self) -> Option<(&str, &JobSpec)> {
        if self.is_inspection() {
            return None;
        }
        self.pipeline.find_streaming_step().map(|step| (step.name.as_str(), &step.spec))
    }

    /// Calls `visit` for each step that ran in an inspection, in file order.
    pub fn visit_inspected_steps(&self, mut visit: impl FnMut(&InspectedStep) -> Result<()>) -> Result<()> {
        let inspected_steps = self.inspected_steps.borrow();
        for step in &self.pipeline.steps {
            if let Some(inspected_step) = inspected_steps.iter().find(|inspected| inspected.name == step.name) {
                visit(inspected_step)?;
            }
        }
        Ok(())
    }

    /// Returns a digest of all results of an inspection. Returns `None` if a result is missing because the run failed,
    /// or if the output of `intermediate_step_name` is itself a result.
    pub fn digest_results(&self, intermediate_step_name: &str) -> Result<Option<Digest>> {
        let step_outputs = self.step_outputs.borrow();
        let mut result_paths = Vec::new();
        for index in (0..self.pipeline.steps.len()).filter(|&index| self.pipeline.is_result_step(index)) {
            match step_outputs.get(&index) {
                Some(output) if output.step_name != intermediate_step_name => result_paths.push(output.path()),
                _ => return Ok(None),
            }
        }
        let digests = result_paths.iter().map(|path| digest_lines(path)).collect::<Result<Vec<_>>>()?;
        Ok(Some(Digest::from_value(&digests)))
    }

    /// Returns the path of the last step's output after an inspection.
    pub fn get_result_path(&self) -> Option<PathBuf> {
        self.step_outputs.borrow().get(&self.pipeline.last_step_index()).map(|output| output.path())
    }
}

impl Drop for PipelineRunner<'_> {
    /// Removes the temporary directories explicitly, because a blocked thread may still hold references to them.
    fn drop(&mut self) {
        for directory in self.output_directories.values() {
            directory.staging_directory.remove();
        }
        self.temp_directory.remove();
    }
}
