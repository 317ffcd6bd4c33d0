//! Identifiers of jobs, tasks and attempts, and their format in Hadoop's environment variables.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// The identifier of a job, unique on its host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobId {
    /// The start time, in milliseconds since the Unix epoch.
    started_ms: u64,
    pid: u32,
    /// Distinguishes the jobs of one process, such as the steps of a pipeline.
    number: u32,
}

impl JobId {
    pub fn generate() -> Self {
        static NEXT_JOB_NUMBER: AtomicU32 = AtomicU32::new(1);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self {
            started_ms: now.as_millis() as u64,
            pid: std::process::id(),
            number: NEXT_JOB_NUMBER.fetch_add(1, Ordering::Relaxed),
        }
    }

    fn format_hadoop_id(self) -> String {
        format!("{}{:07}_{:04}", self.started_ms, self.pid, self.number)
    }

    pub fn format_task_name(self, task: TaskId) -> String {
        format!("task_{}_{}", self.format_hadoop_id(), task.format_hadoop_id())
    }

    pub fn format_attempt_name(self, attempt: AttemptId) -> String {
        format!("attempt_{}_{}_{}", self.format_hadoop_id(), attempt.task.format_hadoop_id(), attempt.number)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "job_{}", self.format_hadoop_id())
    }
}

/// A phase of a job, in execution order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Map,
    Shuffle,
    Reduce,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Map => "map",
            Self::Shuffle => "shuffle",
            Self::Reduce => "reduce",
        })
    }
}

/// The role of a user's command.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Mapper,
    Partitioner,
    Combiner,
    Reducer,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Mapper => "mapper",
            Self::Partitioner => "partitioner",
            Self::Combiner => "combiner",
            Self::Reducer => "reducer",
        })
    }
}

/// The identifier of a task within its job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    pub phase: Phase,
    pub index: usize,
}

impl TaskId {
    fn format_hadoop_id(self) -> String {
        format!("{}_{:06}", if self.phase == Phase::Map { 'm' } else { 'r' }, self.index)
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}", self.phase, self.index)
    }
}

/// The identifier of one execution of a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    pub task: TaskId,
    /// Starts at 0, as in Hadoop. `Display` numbers attempts from 1.
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.number {
            0 => write!(f, "{}", self.task),
            number => write!(f, "{}, attempt {}", self.task, number + 1),
        }
    }
}
