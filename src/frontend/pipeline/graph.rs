//! A pipeline's steps and loops, and the dependencies between them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use super::origin::Origin;
use super::repeat::Repeat;
use super::step::Step;
use crate::engine::spec::JobSpec;
use crate::frontend::native::RunArgs;

/// A parsed pipeline file. It has at least one step, and a step is identified by its index in the file.
pub struct Pipeline {
    /// The file's directory, against which the steps' relative input paths are resolved.
    pub(super) directory: PathBuf,
    pub options: RunArgs,
    pub(super) steps: Vec<Step>,
    pub(super) repeats: Vec<Repeat>,
}

impl Pipeline {
    /// Returns each step's name and spec, in file order.
    pub fn iter_specs(&self) -> impl Iterator<Item = (&str, &JobSpec)> {
        self.steps.iter().map(|step| (step.name.as_str(), &step.spec))
    }

    pub(super) fn last_step_index(&self) -> usize {
        self.steps.len() - 1
    }

    /// Returns the loop that contains the step, if any.
    pub(super) fn find_repeat(&self, step_index: usize) -> Option<&Repeat> {
        self.repeats.iter().find(|repeat| repeat.steps.contains(&step_index))
    }

    /// Returns the steps that are scheduled together with the step: its whole loop, or else the step alone.
    pub(super) fn get_scheduling_unit(&self, step_index: usize) -> Range<usize> {
        self.find_repeat(step_index).map_or(step_index..step_index + 1, |repeat| repeat.steps.clone())
    }

    /// Returns the indices of the steps whose output `steps` read, including the `start` of their loop.
    fn iter_dependencies(&self, steps: Range<usize>) -> impl Iterator<Item = usize> {
        let start = self.find_repeat(steps.start).and_then(|repeat| repeat.start.as_ref());
        let origins = self.steps[steps].iter().flat_map(Step::iter_origins).chain(start);
        origins.filter_map(|origin| if let Origin::Step(index) = origin { Some(*index) } else { None })
    }

    /// Returns true if the step at `consumer_index` reads the output of the step at `producer_index`.
    pub(super) fn reads_output(&self, consumer_index: usize, producer_index: usize) -> bool {
        self.iter_dependencies(consumer_index..consumer_index + 1).any(|index| index == producer_index)
    }

    /// Returns, for each step, the indices of all steps that must finish before it starts.
    pub(super) fn compute_predecessors(&self) -> Vec<BTreeSet<usize>> {
        let mut predecessors: Vec<BTreeSet<usize>> = Vec::new();
        for step_index in 0..self.steps.len() {
            // A loop waits for the dependencies of all its steps, and a loop's consumer waits for the whole loop.
            let unit = self.get_scheduling_unit(step_index);
            let external_dependencies = self
                .iter_dependencies(unit.clone())
                .filter(|index| !unit.contains(index))
                .flat_map(|index| self.get_scheduling_unit(index));
            let internal_dependencies =
                self.iter_dependencies(step_index..step_index + 1).filter(|index| unit.contains(index));
            let mut transitive_dependencies = BTreeSet::new();
            for dependency in external_dependencies.chain(internal_dependencies) {
                transitive_dependencies.insert(dependency);
                transitive_dependencies.extend(&predecessors[dependency]);
            }
            predecessors.push(transitive_dependencies);
        }
        predecessors
    }

    /// Returns the last step if it can write to stdout while it runs: it has no output path, is not in a loop, and
    /// starts after all other steps have finished.
    pub(super) fn find_streaming_step(&self) -> Option<&Step> {
        let last_index = self.last_step_index();
        let step = &self.steps[last_index];
        let runs_alone =
            self.find_repeat(last_index).is_none() && self.compute_predecessors()[last_index].len() == last_index;
        (runs_alone && step.spec.output.path.is_none()).then_some(step)
    }

    /// Returns true if the step's output is a result of the pipeline: the step is the last or has an output path.
    pub(super) fn is_result_step(&self, step_index: usize) -> bool {
        step_index == self.last_step_index() || self.steps[step_index].spec.output.path.is_some()
    }
}
