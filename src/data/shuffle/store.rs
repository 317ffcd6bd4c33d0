//! Stores a job's map output, in memory while it fits and in runs otherwise, and serves each reducer
//! its partition.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};

use serde::{Deserialize, Serialize};

use super::budget::MemoryBudget;
use super::buffer::ShuffleBuffer;
use super::collector::{MapOutputCollector, OutputGroup, SlotMemory, SpillOwner, SpillSink};
use super::merge::{is_range_empty, merge_runs};
use super::merge_planner::plan_merge_pass;
use super::partition_sampler::{PartitionSampler, PartitionSamples};
use super::record::ShuffleRecord;
use super::run::{Run, RunLayout, RunWriter};
use super::run_reclaimer::RunReclaimer;
use super::sorted_buffer::SortedBuffer;
use crate::data::key::{KeyConfig, KeyRange, Partitioning};
use crate::model::counters::{self, Counters};
use crate::model::error::{Error, IoContext, Result};
use crate::util::checked_json;
use crate::util::parallel::map_parallel;
use crate::util::sys::fs::retry_while_not_found;
use crate::util::sys::temp_directory::TempDirectory;

/// The location of the sorted map output.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum MapOutputLocation {
    /// In the store of the process that ran the map tasks.
    Memory,
    Runs(Arc<[Run]>),
    /// A file that lists persistent runs, which may be too many to send to each reducer or to merge at once.
    RunList(#[serde(with = "crate::util::serde_path")] PathBuf),
}

/// The result of the map phase, from which reduce tasks are created.
pub struct ShuffleResult {
    pub location: MapOutputLocation,
    pub partitions: Vec<KeyRange>,
    /// The total size of the map output records.
    pub byte_count: u64,
    pub counters: Counters,
}

/// The output of one map task, stored as a persistent run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MapStatus {
    /// `None` if the task wrote no records.
    run: Option<Run>,
    byte_count: u64,
    samples: Option<PartitionSamples>,
}

/// The committed map output of one [`OutputGroup`], apart from the records in the slots' buffers.
#[derive(Default)]
struct CommittedOutput {
    spilled_runs: Vec<Run>,
    /// The persistent runs from [`ShuffleStore::import_map_output`].
    imported_runs: Vec<Run>,
    /// The total size of the group's records, including those in buffers.
    byte_count: u64,
}

/// The committed map output of a job. Concurrent tasks share one store.
pub struct ShuffleStore {
    key_config: KeyConfig,
    partitioning: Partitioning,
    budget: MemoryBudget,
    temp_directory: Arc<TempDirectory>,
    sampler: Option<PartitionSampler>,
    /// The memory of the slots in which no map attempt is running.
    idle_slots: Mutex<Vec<SlotMemory>>,
    committed: Mutex<BTreeMap<OutputGroup, CommittedOutput>>,
    discarded_groups: Mutex<Vec<OutputGroup>>,
    /// All map output after the map phase, if there are no runs.
    in_memory_output: RwLock<Option<SortedBuffer>>,
}

impl ShuffleStore {
    /// If `has_combiner` is true, total-order partition boundaries are sampled from the keys only.
    pub fn new(
        key_config: KeyConfig,
        partitioning: Partitioning,
        has_combiner: bool,
        budget: MemoryBudget,
        temp_directory: Arc<TempDirectory>,
    ) -> Self {
        let sampler = (partitioning.total_order && partitioning.partition_count > 1)
            .then(|| PartitionSampler::new(partitioning.partition_count, has_combiner));
        Self {
            key_config,
            partitioning,
            budget,
            temp_directory,
            sampler,
            idle_slots: Mutex::default(),
            committed: Mutex::default(),
            discarded_groups: Mutex::default(),
            in_memory_output: RwLock::default(),
        }
    }

    /// Opens the output of a map attempt. Its records become part of the store when it is committed.
    pub fn open_map_output(&self, memory_limit: usize, group: OutputGroup) -> MapOutputWriter<'_> {
        let helper_count = self.budget.count_helper_threads(self.budget.concurrent_maps);
        let sink = RunSpillSink { store: self, uncommitted_runs: Vec::new() };
        let mut collector = MapOutputCollector::new(&self.key_config, memory_limit, helper_count, sink);
        let mut idle_slots = self.idle_slots.lock().unwrap();
        idle_slots.sort_by_key(|slot| std::cmp::Reverse(slot.committed_memory_usage()));
        collector.buffer.slot = idle_slots.pop().unwrap_or_default();
        collector.buffer.partitioning = self.partitioning;
        collector.buffer.sampler = self.sampler.as_ref();
        MapOutputWriter { collector, group, byte_count: 0 }
    }

    /// Excludes all output of the tasks in `group` from the map output, including output that is committed later.
    pub fn discard_group(&self, group: usize) {
        self.discarded_groups.lock().unwrap().push(Some(group));
    }

    fn update_committed(&self, group: OutputGroup, update: impl FnOnce(&mut CommittedOutput)) {
        update(self.committed.lock().unwrap().entry(group).or_default());
    }

    /// Removes the committed output of all groups, and returns the output of the groups that were not discarded.
    fn take_committed_output(&self) -> CommittedOutput {
        let mut total = CommittedOutput::default();
        for (group, output) in std::mem::take(&mut *self.committed.lock().unwrap()) {
            if self.discarded_groups.lock().unwrap().contains(&group) {
                output.spilled_runs.into_iter().for_each(Run::delete_files);
                continue;
            }
            total.spilled_runs.extend(output.spilled_runs);
            total.imported_runs.extend(output.imported_runs);
            total.byte_count += output.byte_count;
        }
        total
    }

    /// Writes all committed records to one persistent run at `path`.
    pub fn write_persistent_run(&self, path: PathBuf, counters: &mut Counters) -> Result<MapStatus> {
        let mut writer = RunWriter::new(path, self.create_run_layout(true));
        let output = self.take_committed_output();
        let byte_count = output.byte_count;
        let location = self.prepare_map_output(output, counters)?;
        let mut reclaimer = RunReclaimer::default();
        self.scan_partition(&location, &KeyRange::default(), Some(&mut reclaimer), |record| writer.push(record))?;
        self.release_map_output(&location);
        let run = writer.finish()?;
        Ok(MapStatus {
            run: (run.record_count > 0).then_some(run),
            byte_count,
            samples: self.sampler.as_ref().map(PartitionSampler::take_samples),
        })
    }

    /// Adds the output of a map task. `path` is the current path of its run, which may have been moved.
    pub fn import_map_output(&self, status: MapStatus, path: PathBuf, group: OutputGroup) {
        self.update_committed(group, |output| {
            if let Some(mut run) = status.run {
                run.file.path = path;
                output.imported_runs.push(run);
            }
            output.byte_count += status.byte_count;
        });
        if let (Some(sampler), Some(samples)) = (&self.sampler, status.samples) {
            sampler.merge_samples(samples);
        }
    }

    /// If `location` is a run list, merges the partition `key_range` of some of its runs into temporary
    /// runs, until all runs can be merged at once. Returns any other `location` unchanged.
    pub fn fetch_partition(
        &self,
        location: &MapOutputLocation,
        key_range: &KeyRange,
        counters: &mut Counters,
    ) -> Result<MapOutputLocation> {
        let MapOutputLocation::RunList(path) = location else { return Ok(location.clone()) };
        let runs = self.run_merge_passes(read_run_list(path)?, key_range, counters)?;
        Ok(MapOutputLocation::Runs(runs.into()))
    }

    /// Prepares all map output for [`scan_partition`](Self::scan_partition).
    fn prepare_map_output(&self, output: CommittedOutput, counters: &mut Counters) -> Result<MapOutputLocation> {
        let CommittedOutput { spilled_runs: mut runs, imported_runs, .. } = output;
        if imported_runs.is_empty() && runs.is_empty() {
            let mut all_records = ShuffleBuffer::default();
            for buffer in self.take_committed_buffers() {
                all_records.append(buffer);
            }
            *self.in_memory_output.write().unwrap() = Some(SortedBuffer::new(all_records, self.budget.slot_count)?);
            return Ok(MapOutputLocation::Memory);
        }
        // The remaining buffers are spilled too, because the merges need their memory.
        let spill_buffer = |buffer| self.write_temp_run(&SortedBuffer::new(buffer, 1)?);
        for result in map_parallel(self.take_committed_buffers(), self.budget.slot_count, spill_buffer) {
            runs.push(result?);
        }
        counters.add(counters::SPILLS, runs.len() as u64);
        counters.add(counters::SPILLED_RECORDS, runs.iter().map(|run| run.record_count).sum());
        runs.extend(imported_runs);
        let runs = self.run_merge_passes(runs, &KeyRange::default(), counters)?;
        Ok(MapOutputLocation::Runs(runs.into()))
    }

    /// Ends the map phase. If `has_remote_reducers` is true, the location is a list of the imported runs.
    pub fn finish_map_phase(&self, has_remote_reducers: bool) -> Result<ShuffleResult> {
        let mut counters = Counters::default();
        let output = self.take_committed_output();
        let byte_count = output.byte_count;
        let location = if has_remote_reducers {
            let path = self.temp_directory.allocate_path("runs");
            checked_json::write_file(&path, &output.imported_runs).with_path_context("write", &path)?;
            MapOutputLocation::RunList(path)
        } else {
            self.prepare_map_output(output, &mut counters)?
        };
        let boundaries = match &self.sampler {
            Some(sampler) => sampler.compute_boundaries(),
            None => self.partitioning.get_hash_boundaries(),
        };
        Ok(ShuffleResult {
            location,
            partitions: KeyRange::from_boundaries(boundaries).collect(),
            byte_count,
            counters,
        })
    }

    /// Visits the records of the partition `key_range` in order. A `reclaimer` deletes the runs as they are
    /// read, so only the last reader of a job's only partition may pass one.
    pub fn scan_partition(
        &self,
        location: &MapOutputLocation,
        key_range: &KeyRange,
        reclaimer: Option<&mut RunReclaimer>,
        visit: impl FnMut(ShuffleRecord) -> Result<()>,
    ) -> Result<()> {
        let helper_count = self.budget.count_helper_threads(self.count_concurrent_reducers());
        match (location, &*self.in_memory_output.read().unwrap()) {
            (MapOutputLocation::Runs(runs), _) => merge_runs(runs, key_range, helper_count, reclaimer, visit),
            (MapOutputLocation::RunList(path), _) => merge_runs(&read_run_list(path)?, key_range, 0, None, visit),
            (MapOutputLocation::Memory, Some(sorted)) => sorted.scan_range(key_range, helper_count, visit),
            (MapOutputLocation::Memory, None) => Err(create_remote_memory_error()),
        }
    }

    pub fn is_partition_empty(&self, location: &MapOutputLocation, key_range: &KeyRange) -> Result<bool> {
        if let Some(sorted) = &*self.in_memory_output.read().unwrap() {
            return Ok(sorted.is_range_empty(key_range));
        }
        match location {
            MapOutputLocation::Runs(runs) => is_range_empty(runs, key_range),
            MapOutputLocation::RunList(path) => is_range_empty(&read_run_list(path)?, key_range),
            MapOutputLocation::Memory => Err(create_remote_memory_error()),
        }
    }

    /// Frees the map output in parallel, because releasing gigabytes of pages on one thread is slow.
    pub fn release_map_output(&self, location: &MapOutputLocation) {
        if let MapOutputLocation::Runs(runs) = location {
            map_parallel(runs.to_vec(), self.budget.slot_count, Run::delete_files);
        } else if let Some(sorted) = self.in_memory_output.write().unwrap().take() {
            let chunks: Vec<_> = sorted.into_buffer().into_allocations().collect();
            let thread_count = self.budget.slot_count.min(chunks.len() / 16);
            map_parallel(chunks, thread_count, drop);
        }
    }

    fn count_concurrent_reducers(&self) -> usize {
        self.partitioning.partition_count.min(self.budget.slot_count)
    }

    fn take_committed_buffers(&self) -> Vec<ShuffleBuffer> {
        let slots = std::mem::take(&mut *self.idle_slots.lock().unwrap());
        let discarded_groups = self.discarded_groups.lock().unwrap();
        let mut buffers = Vec::new();
        for slot in slots {
            let mut slot_records = ShuffleBuffer::default();
            for (_, buffer) in slot.committed.into_iter().filter(|(group, _)| !discarded_groups.contains(group)) {
                slot_records.append(buffer);
            }
            if slot_records.record_count() > 0 {
                buffers.push(slot_records);
            }
        }
        buffers
    }

    /// Merges `runs` until each reducer can read all remaining runs within its share of the memory.
    fn run_merge_passes(&self, mut runs: Vec<Run>, key_range: &KeyRange, counters: &mut Counters) -> Result<Vec<Run>> {
        let reducer_memory = self.budget.compute_share(self.count_concurrent_reducers());
        let merge_memory = self.budget.compute_share(self.budget.slot_count);
        loop {
            counters.add(counters::MERGE_PASSES, 1);
            let groups = plan_merge_pass(&mut runs, reducer_memory, merge_memory);
            if groups.is_empty() {
                return Ok(runs);
            }
            let merge_group = |group: Vec<Run>| {
                let mut writer = self.create_temp_run_writer();
                merge_runs(&group, key_range, 0, Some(&mut RunReclaimer::default()), |record| writer.push(record))?;
                for run in group {
                    run.delete_files();
                }
                writer.finish()
            };
            for result in map_parallel(groups, self.budget.slot_count, merge_group) {
                let merged_run = result?;
                counters.add(counters::SPILLED_RECORDS, merged_run.record_count);
                if merged_run.record_count > 0 {
                    runs.push(merged_run);
                }
            }
        }
    }

    fn create_run_layout(&self, is_persistent: bool) -> RunLayout {
        let partition_count = self.partitioning.partition_count;
        RunLayout {
            block_size: self.budget.compute_block_size(partition_count),
            io_size: self.budget.io_size(),
            is_indexed: partition_count > 1,
            is_persistent,
        }
    }

    fn create_temp_run_writer(&self) -> RunWriter {
        RunWriter::new(self.temp_directory.allocate_path("spill"), self.create_run_layout(false))
    }

    fn write_temp_run(&self, sorted: &SortedBuffer) -> Result<Run> {
        let mut writer = self.create_temp_run_writer();
        let helper_count = self.budget.count_helper_threads(self.budget.concurrent_maps);
        sorted.scan_range(&KeyRange::default(), helper_count, |record| writer.push(record))?;
        writer.finish()
    }
}

fn read_run_list(path: &Path) -> Result<Vec<Run>> {
    retry_while_not_found(|| checked_json::read_file(path)).with_path_context("read", path)
}

fn create_remote_memory_error() -> Error {
    Error::Fatal("the map output is in another process's memory".to_owned())
}

/// Writes the spills of one map attempt to temporary runs.
struct RunSpillSink<'a> {
    store: &'a ShuffleStore,
    /// The runs that hold the attempt's records.
    uncommitted_runs: Vec<Run>,
}

impl SpillSink for RunSpillSink<'_> {
    fn write_spill(&mut self, sorted: &SortedBuffer, owner: SpillOwner) -> Result<()> {
        let run = self.store.write_temp_run(sorted)?;
        match owner {
            SpillOwner::CurrentAttempt => self.uncommitted_runs.push(run),
            SpillOwner::Committed(group) => self.store.update_committed(group, |output| output.spilled_runs.push(run)),
        }
        Ok(())
    }
}

/// Writes the output of one map attempt to a [`ShuffleStore`]. Dropping it without a
/// [`commit`](Self::commit) discards the attempt's records.
pub struct MapOutputWriter<'a> {
    collector: MapOutputCollector<'a, RunSpillSink<'a>>,
    group: OutputGroup,
    byte_count: u64,
}

impl MapOutputWriter<'_> {
    pub fn add_lines(&mut self, lines: &[u8]) -> Result<()> {
        self.byte_count += lines.len() as u64;
        self.collector.add_lines(lines)
    }

    pub fn add_to_partition(&mut self, partition: usize, record: &[u8]) -> Result<()> {
        self.byte_count += record.len() as u64;
        self.collector.add_to_partition(partition, record)
    }

    pub fn commit(mut self) -> Result<()> {
        self.collector.commit(self.group)?;
        let sink = &mut self.collector.buffer.sink;
        sink.store.update_committed(self.group, |output| {
            output.spilled_runs.append(&mut sink.uncommitted_runs);
            output.byte_count += self.byte_count;
        });
        Ok(())
    }
}

impl Drop for MapOutputWriter<'_> {
    fn drop(&mut self) {
        let buffer = &mut self.collector.buffer;
        for run in buffer.sink.uncommitted_runs.drain(..) {
            run.delete_files();
        }
        buffer.sink.store.idle_slots.lock().unwrap().push(std::mem::take(&mut buffer.slot));
    }
}
