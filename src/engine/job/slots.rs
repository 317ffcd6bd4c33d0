//! The slots of all workers, which the jobs of a run share.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use tokio::sync::Notify;

use crate::engine::backend::Worker;
use crate::model::error::{Error, Result};

/// A worker is excluded once this many tasks have failed on it and succeeded elsewhere, as in Hadoop.
pub const MAX_WORKER_FAILURES: u32 = 3;

/// Allocates slots to attempts. A worker is identified by its index.
pub struct SlotPool {
    workers: Vec<Arc<dyn Worker>>,
    /// The worker index of each slot.
    slot_workers: Vec<usize>,
    /// A stack of free slot indexes.
    free_slots: RefCell<Vec<usize>>,
    slot_released: Notify,
    /// The failure count of each worker, by worker index.
    failure_counts: Vec<Cell<u32>>,
}

/// An acquired slot, which is released on drop.
pub struct SlotLease<'a> {
    pool: &'a SlotPool,
    pub slot_index: usize,
}

impl SlotPool {
    pub fn new(workers: Vec<Arc<dyn Worker>>) -> Self {
        // Interleave the workers' slots, so that even a small job is distributed across all workers.
        let mut slot_workers = Vec::new();
        for round in 0..workers.iter().map(|worker| worker.slot_count()).max().unwrap_or(0) {
            slot_workers.extend((0..workers.len()).filter(|&index| round < workers[index].slot_count()));
        }
        Self {
            free_slots: RefCell::new((0..slot_workers.len()).rev().collect()),
            slot_workers,
            slot_released: Notify::new(),
            failure_counts: vec![Cell::new(0); workers.len()],
            workers,
        }
    }

    pub fn slot_count(&self) -> usize {
        self.slot_workers.len()
    }

    pub fn workers(&self) -> &[Arc<dyn Worker>] {
        &self.workers
    }

    /// Records that a task failed on a worker and succeeded on another. Returns whether that excludes the worker.
    pub fn record_worker_failure(&self, worker_index: usize) -> bool {
        self.failure_counts[worker_index].update(|count| count + 1);
        self.failure_counts[worker_index].get() == MAX_WORKER_FAILURES
    }

    /// Waits for a slot on a worker that is neither excluded nor in `avoided_workers`, falling back to such a worker if
    /// no other worker remains. Fails if every worker is lost.
    pub async fn acquire_slot(&self, avoided_workers: Vec<usize>) -> Result<SlotLease<'_>> {
        let compute_penalty = |index: usize| {
            let is_excluded = self.failure_counts[index].get() >= MAX_WORKER_FAILURES;
            self.workers[index].terminal_error().is_none().then(|| (is_excluded, avoided_workers.contains(&index)))
        };
        loop {
            let Some(min_penalty) = (0..self.workers.len()).filter_map(compute_penalty).min() else {
                return Err(match self.workers[0].terminal_error() {
                    Some(Error::NodeLost(cause)) => Error::Fatal(format!("no worker node is available: {cause}")),
                    error => error.cloned().unwrap_or(Error::Cancelled),
                });
            };
            let is_best = |slot: &usize| compute_penalty(self.slot_workers[*slot]) == Some(min_penalty);
            let position = self.free_slots.borrow().iter().rposition(is_best);
            if let Some(position) = position {
                return Ok(SlotLease { pool: self, slot_index: self.free_slots.borrow_mut().remove(position) });
            }
            self.slot_released.notified().await;
        }
    }
}

impl SlotLease<'_> {
    pub fn worker_index(&self) -> usize {
        self.pool.slot_workers[self.slot_index]
    }

    pub fn worker(&self) -> &Arc<dyn Worker> {
        &self.pool.workers[self.worker_index()]
    }
}

impl Drop for SlotLease<'_> {
    fn drop(&mut self) {
        self.pool.free_slots.borrow_mut().push(self.slot_index);
        self.pool.slot_released.notify_waiters();
    }
}
