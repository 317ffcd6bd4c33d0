//! The result of validating that a mapper gives the same result on an input's splits as on the whole input.

use bstr::BString;
use serde::{Deserialize, Serialize};

/// The validation result of an input's first task. It contains input data, so the history never records it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum ValidationResult {
    Accepted {
        /// The undeclared header that each later mapper needs.
        header: Option<BString>,
        method: CheckMethod,
        /// The mapper's output for the sample of the second split, if it is small. That split's task need not repeat the run.
        second_output: Option<BString>,
    },
    /// Splitting is refused. The reason is a verb phrase about the mapper, or `None` if the mapper exited first.
    Refused(Option<String>),
}

/// The parameters with which the tasks of a split input check their mappers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CheckMethod {
    pub window_size: WindowSize,
    /// Whether the mapper aggregates in memory, so that only the sums by key are compared.
    pub compares_sums: bool,
}

/// The size limits of the window that is sampled at each end of a split. A window has at least one record.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct WindowSize {
    pub record_count: usize,
    pub byte_count: usize,
}

/// The record of whether an input was split, for reports.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SplitDecision {
    pub input: String,
    #[serde(rename = "split")]
    pub is_split: bool,
    /// The number of header lines that are prepended to each split.
    #[serde(rename = "header_lines")]
    pub header_line_count: u64,
    /// The reason that the input was not split, as a clause.
    pub reason: Option<String>,
}

impl SplitDecision {
    pub fn describe(&self) -> String {
        match (&self.reason, self.header_line_count) {
            (Some(reason), _) => format!("{} is not split, because {reason}", self.input),
            (None, 0) => format!("{} is split", self.input),
            (None, 1) => format!("{} is split, and each mapper receives its first line", self.input),
            (None, count) => format!("{} is split, and each mapper receives its first {count} lines", self.input),
        }
    }
}
