//! Divides `--memory` between tasks, and derives buffer sizes and thread counts.

use serde::{Deserialize, Serialize};

/// The memory limit of the shuffle in one process, and the number of tasks that share it.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct MemoryBudget {
    /// The limit in bytes for records and merge buffers. It excludes I/O buffers, which total less than 16 MiB.
    pub memory: usize,
    /// The maximum number of concurrent tasks.
    pub slot_count: usize,
    /// The number of map tasks that will run concurrently.
    pub concurrent_maps: usize,
}

impl MemoryBudget {
    /// Returns a quarter of `available_memory`, because child processes, the page cache and other users of
    /// the machine also need memory.
    pub fn compute_default_memory(available_memory: u64) -> u64 {
        available_memory / 4
    }

    /// Returns the memory limit of each of `task_count` concurrent tasks. The lower bound prevents very small
    /// spills when there are many slots.
    pub fn compute_share(self, task_count: usize) -> usize {
        (self.memory / task_count.max(1)).max(self.memory.clamp(4 << 10, 64 << 10))
    }

    pub fn map_share(self) -> usize {
        self.compute_share(self.concurrent_maps)
    }

    /// Returns the number of additional sort or merge threads for each of `task_count` concurrent tasks.
    /// They use the cores that those tasks leave idle.
    pub fn count_helper_threads(self, task_count: usize) -> usize {
        (self.slot_count / task_count.max(1)).saturating_sub(1).min(8)
    }

    /// Returns the size of one read or write. A task has up to six such buffers.
    pub fn io_size(self) -> usize {
        ((16 << 20) / (6 * self.slot_count)).clamp(16 << 10, 256 << 10)
    }

    /// Returns the buffer size for a task that distributes its output across many files. Like the I/O
    /// buffers, it is not counted in `memory`.
    pub fn output_share(self) -> usize {
        (12 << 20) / self.slot_count
    }

    /// Returns the block size of a run. A block is the minimum that a reducer can read, so the size
    /// decreases as `partition_count` increases.
    pub fn compute_block_size(self, partition_count: usize) -> usize {
        let share = self.map_share();
        (share / 128).min((share / partition_count).max(4 << 10)).clamp(1 << 10, 128 << 10)
    }
}
