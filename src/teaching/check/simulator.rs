//! Simulates a cluster: runs the job's real commands on sampled records, which a [`ShufflePlan`] groups and orders.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use bstr::BString;

use super::sample::{InputRecord, InputSample, SampleSplit};
use crate::data::input::{FileSplit, InputPosition, Split, SplitSource};
use crate::data::key::{KeyConfig, Partitioning};
use crate::engine::task::{InMemoryTaskRunner, TaskSettings};
use crate::model::error::Result;
use crate::model::id::Role;
use crate::util::parallel::map_parallel;

/// The input or output records of a command, without their terminators.
pub type RecordList = Vec<BString>;

/// How the map output is combined, ordered and partitioned.
#[derive(Debug, Clone, Copy)]
pub struct ShufflePlan {
    pub combiner_mode: CombinerMode,
    pub value_order: ValueOrder,
    pub reducer_count: usize,
}

impl ShufflePlan {
    /// The reference plan, against which the results of other plans are compared.
    pub const BASELINE: Self =
        Self { combiner_mode: CombinerMode::Never, value_order: ValueOrder::Sorted, reducer_count: 1 };

    pub fn from_combiner_mode(combiner_mode: CombinerMode) -> Self {
        Self { combiner_mode, ..Self::BASELINE }
    }
}

/// The map outputs on which the combiner runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CombinerMode {
    Never,
    EachTask,
    FirstTask,
    /// The combiner runs on each task's output, and then on the concatenation of the combined outputs.
    Twice,
}

impl CombinerMode {
    pub fn applies_to_task(self, task_index: usize) -> bool {
        match self {
            Self::Never => false,
            Self::FirstTask => task_index == 0,
            Self::EachTask | Self::Twice => true,
        }
    }
}

/// The order of the records that are equal in the job's sort order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueOrder {
    Sorted,
    Reversed,
    Shuffled { seed: u64 },
}

/// Caches a command's output by its input, because shrinking repeats many runs.
struct CommandOutputCache<K>(Mutex<HashMap<K, Result<RecordList>>>);

impl<K: Hash + Eq> CommandOutputCache<K> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// The lock is not held during `run_command`, so that tasks run in parallel.
    fn get_or_run(&self, key: K, run_command: impl FnOnce(&K) -> Result<RecordList>) -> Result<RecordList> {
        if let Some(output) = self.0.lock().unwrap().get(&key) {
            return output.clone();
        }
        let output = run_command(&key);
        self.0.lock().unwrap().insert(key, output.clone());
        output
    }
}

/// Runs a job's tasks in memory on the records of an [`InputSample`].
pub struct ClusterSimulator<'a> {
    task_runner: InMemoryTaskRunner<'a>,
    pub sample: &'a InputSample,
    pub is_map_only: bool,
    mapper_cache: CommandOutputCache<SampleSplit>,
    combiner_cache: CommandOutputCache<RecordList>,
    /// The key is the task index and the task's input.
    reducer_cache: CommandOutputCache<(usize, RecordList)>,
}

impl<'a> ClusterSimulator<'a> {
    pub fn new(task_runner: InMemoryTaskRunner<'a>, sample: &'a InputSample, is_map_only: bool) -> Self {
        Self {
            task_runner,
            sample,
            is_map_only,
            mapper_cache: CommandOutputCache::new(),
            combiner_cache: CommandOutputCache::new(),
            reducer_cache: CommandOutputCache::new(),
        }
    }

    /// Returns a simulator with empty caches whose commands have `PYTHONHASHSEED` set to `hash_seed`. That changes the
    /// iteration order of Python's sets, which varies from run to run on Hadoop.
    pub fn with_hash_seed(&self, hash_seed: u32) -> Self {
        let mut settings = self.settings().clone();
        settings.job_variables.set("PYTHONHASHSEED", hash_seed.to_string());
        let task_runner = InMemoryTaskRunner { settings: Arc::new(settings), ..self.task_runner.clone() };
        Self::new(task_runner, self.sample, self.is_map_only)
    }

    pub fn settings(&self) -> &TaskSettings {
        &self.task_runner.settings
    }

    pub fn key_config(&self) -> &KeyConfig {
        &self.settings().keys
    }

    /// Calls `run_task` in parallel with the index and value of each of `inputs`, and returns the outputs in order.
    fn run_tasks<T: Send>(
        &self,
        inputs: Vec<T>,
        run_task: impl Fn(usize, T) -> Result<RecordList> + Sync,
    ) -> Result<Vec<RecordList>> {
        let indexed_inputs = inputs.into_iter().enumerate().collect();
        let slot_count = self.settings().budget.slot_count;
        map_parallel(indexed_inputs, slot_count, |(task_index, input)| run_task(task_index, input))
            .into_iter()
            .collect()
    }

    /// Returns the map output of each of `splits`.
    pub fn run_mappers(&self, splits: &[SampleSplit]) -> Result<Vec<RecordList>> {
        self.run_tasks(splits.to_vec(), |task_index, split| {
            self.mapper_cache.get_or_run(split, |records| self.run_mapper(task_index, records))
        })
    }

    fn run_mapper(&self, task_index: usize, records: &[InputRecord]) -> Result<RecordList> {
        let first_record = &records[0];
        let file = &self.sample.files[first_record.file_index];
        let (repeated_header, inline_header) =
            if file.is_splittable { (file.header.clone(), None) } else { (None, file.header.as_ref()) };
        let bytes = bstr::concat(inline_header.into_iter().chain(records.iter().map(|record| &record.bytes)));
        let start =
            InputPosition { offset: first_record.offset, line_count: first_record.line_number - 1, stored_offset: 0 };
        let source = SplitSource::Memory { bytes: bytes.into(), framing: file.framing.clone(), start };
        let split = Split::from(FileSplit::new(&file.input, source, repeated_header));
        self.task_runner.run_mapper(task_index, &split, self.is_map_only)
    }

    /// Returns the normalized key and the key of `record`. A cluster may deliver records for which both are equal in
    /// any order.
    fn compute_sort_key(&self, record: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let key_config = self.key_config();
        let mut normalized_key = Vec::new();
        if !key_config.sort_by.is_empty() {
            key_config.append_normalized_key(record, &mut normalized_key);
        }
        (normalized_key, key_config.extract_key(record).to_vec())
    }

    fn sort_records(&self, mut records: RecordList, value_order: ValueOrder) -> RecordList {
        records.sort();
        match value_order {
            ValueOrder::Sorted => {}
            ValueOrder::Reversed => records.reverse(),
            ValueOrder::Shuffled { seed } => fastrand::Rng::with_seed(seed).shuffle(&mut records),
        }
        // This sort is stable, so records with equal sort keys stay in `value_order`.
        records.sort_by_cached_key(|record| self.compute_sort_key(record));
        records
    }

    pub fn run_combiner(&self, records: RecordList) -> Result<RecordList> {
        if records.is_empty() {
            return Ok(records);
        }
        let records = self.sort_records(records, ValueOrder::Sorted);
        self.combiner_cache.get_or_run(records, |records| self.task_runner.run_on_records(Role::Combiner, 0, records))
    }

    fn run_reducer(&self, task_index: usize, records: RecordList) -> Result<RecordList> {
        self.reducer_cache.get_or_run((task_index, records), |(_, records)| {
            self.task_runner.run_on_records(Role::Reducer, task_index, records)
        })
    }

    /// Combines, sorts and partitions `map_outputs`. Returns the non-empty partitions.
    pub fn run_shuffle(&self, map_outputs: &[RecordList], plan: ShufflePlan) -> Result<Vec<RecordList>> {
        let combined_outputs = self.run_tasks(map_outputs.to_vec(), |task_index, records| {
            if plan.combiner_mode.applies_to_task(task_index) { self.run_combiner(records) } else { Ok(records) }
        })?;
        let mut records = combined_outputs.concat();
        if plan.combiner_mode == CombinerMode::Twice {
            records = self.run_combiner(records)?;
        }
        let mut partitions = BTreeMap::<Vec<u8>, RecordList>::new();
        for record in self.sort_records(records, plan.value_order) {
            partitions.entry(self.encode_partition_index(&record, plan.reducer_count)).or_default().push(record);
        }
        Ok(partitions.into_values().collect())
    }

    /// Returns bytes that identify the partition of `record`.
    fn encode_partition_index(&self, record: &BString, partition_count: usize) -> Vec<u8> {
        if self.settings().partitioning.total_order {
            let hash = crc32fast::hash(&self.key_config().compute_partition_boundary(record).bytes);
            return (hash as usize % partition_count).to_be_bytes().to_vec();
        }
        let mut prefix = Vec::new();
        let partitioning = Partitioning { partition_count, total_order: false };
        partitioning.append_partition_prefix(self.key_config(), record, None, &mut prefix);
        prefix
    }

    /// Runs the shuffle and reduce phases on `map_outputs`, and returns the job's output.
    pub fn reduce_map_outputs(&self, map_outputs: &[RecordList], plan: ShufflePlan) -> Result<RecordList> {
        if self.is_map_only {
            return Ok(map_outputs.concat());
        }
        let partitions = self.run_shuffle(map_outputs, plan)?;
        Ok(self.run_tasks(partitions, |task_index, records| self.run_reducer(task_index, records))?.concat())
    }

    pub fn run_job(&self, splits: &[SampleSplit], plan: ShufflePlan) -> Result<RecordList> {
        self.reduce_map_outputs(&self.run_mappers(splits)?, plan)
    }
}
