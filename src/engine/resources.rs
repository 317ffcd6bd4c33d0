//! Derives a job's slot count and shuffle memory budget from the host's resources.

use crate::data::shuffle::MemoryBudget;
use crate::util::sys::limits;

/// The file descriptors reserved for the driver, the split planner and inherited files.
const BASE_DESCRIPTORS: u64 = 32;
/// A command uses four pipe descriptors, and three more while it is being spawned.
const DESCRIPTORS_PER_COMMAND: u64 = 7;
/// A task uses one descriptor each for its input, its output or spill file, and the replay input of a failure.
const DESCRIPTORS_PER_TASK: u64 = 3;

/// The number of tasks that run concurrently.
pub struct SlotCount {
    pub requested: usize,
    /// `requested`, reduced if necessary to satisfy the open file limit.
    pub allowed: usize,
}

/// `max_slots` defaults to the number of cores. Each slot runs up to `command_count` commands concurrently.
pub fn choose_slot_count(max_slots: Option<usize>, command_count: usize) -> SlotCount {
    let requested = max_slots.unwrap_or_else(limits::get_core_count);
    let descriptors_per_slot = DESCRIPTORS_PER_TASK + DESCRIPTORS_PER_COMMAND * command_count as u64;
    let descriptor_limit = limits::raise_descriptor_limit(BASE_DESCRIPTORS + descriptors_per_slot * requested as u64);
    let max_allowed = descriptor_limit.saturating_sub(BASE_DESCRIPTORS) / descriptors_per_slot;
    SlotCount { requested, allowed: requested.min(max_allowed as usize).max(1) }
}

/// Returns the shuffle memory budget in bytes: `requested`, or a fraction of the host's memory.
pub fn choose_memory_budget(requested: Option<u64>) -> usize {
    let size = requested.unwrap_or_else(|| MemoryBudget::compute_default_memory(limits::get_memory_limit()));
    usize::try_from(size).unwrap_or(usize::MAX).min(usize::MAX / 4)
}
