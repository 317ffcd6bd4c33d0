//! The error type of every layer above `util`. Callers match on the variant, never on the message.
//!
//! The job history stores errors, so the serialised names of existing variants must not change.

use std::fmt::Display;
use std::io;
use std::path::Path;

use indicatif::BinaryBytes;
use serde::{Deserialize, Serialize};

use super::failure::CommandFailure;
use crate::util::parallel::ThreadError;
use crate::util::sys::memory::AllocationError;
use crate::util::sys::temp_directory::TempDirectoryError;
use crate::util::text;

/// A result whose error defaults to [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The reason that an operation, an attempt or a job stopped.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The arguments are invalid or contradict each other.
    #[error("{0}")]
    Usage(String),
    /// An input does not exist, or the output already exists. Hadoop has a separate exit status for this usage error.
    #[error("{0}")]
    #[serde(rename = "Location")]
    InvalidPath(String),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: String },
    /// The bytes of the input `name` are not valid in its format.
    #[error("cannot {action} {name}: {cause}")]
    CorruptInput { action: String, name: String, cause: String },
    /// The input `name` was modified after the job was planned.
    #[error("the input {name} {change} while the job was running")]
    InputChanged { name: String, change: String },
    /// An allocation of this many bytes failed.
    #[error("out of memory: cannot allocate {}; lower --memory, --jobs or --max-record", BinaryBytes(*.0))]
    OutOfMemory(u64),
    /// A thread of mrstream panicked.
    #[error("internal error: a thread panicked; please report the panic message above")]
    Panic,
    /// Any other error that is not retryable.
    #[error("{0}")]
    #[serde(rename = "Fault")]
    Fatal(String),
    /// The node that ran the attempt is no longer usable.
    #[error("{0}")]
    NodeLost(String),
    /// A mapper, partitioner, combiner or reducer failed.
    #[error("{0}")]
    #[serde(rename = "Script")]
    Command(Box<CommandFailure>),
    /// A traced command was killed before a side effect. The string is a verb phrase, such as "writes out.txt".
    #[error("the command {0}")]
    SideEffect(String),
    /// A check found that the output for a split input may differ from the unsplit output. The string describes how.
    #[error("{0}")]
    SplitCheckFailed(String),
    /// The driver cancelled the attempt, or the deadline of a rerun passed.
    #[error("cancelled")]
    Cancelled,
    /// A command closed its stdin. Its exit status determines whether it failed.
    #[error("the command stopped reading its input")]
    #[serde(rename = "ChildClosed")]
    StdinClosed,
    /// The reader of mrstream's stdout closed it, as `head` does.
    #[error("stdout was closed")]
    StdoutClosed,
}

/// The scheduler's handling of a task whose attempt failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RetryPolicy {
    /// Fail the job.
    Never,
    /// Retry, up to the task's maximum number of attempts.
    Counted,
    /// Retry without counting the attempt, because the task did not cause the failure.
    Uncounted,
}

impl Error {
    /// Returns the [`Error`] that `cause` wraps, if any, and otherwise an [`Error::Io`].
    pub fn from_io(action: impl Display, cause: impl Into<io::Error>) -> Self {
        match cause.into().downcast::<Self>() {
            Ok(wrapped) => wrapped,
            Err(cause) => Self::Io { action: action.to_string(), cause: text::describe_io_error(&cause) },
        }
    }

    pub fn retry_policy(&self) -> RetryPolicy {
        match self {
            Self::Command(_) => RetryPolicy::Counted,
            Self::NodeLost(_) => RetryPolicy::Uncounted,
            _ => RetryPolicy::Never,
        }
    }

    /// Returns whether the data or the machine caused the error, as opposed to the arguments or a command.
    pub fn is_fatal(&self) -> bool {
        matches!(
            self,
            Self::Io { .. }
                | Self::CorruptInput { .. }
                | Self::InputChanged { .. }
                | Self::OutOfMemory(_)
                | Self::Panic
                | Self::Fatal(_)
        )
    }

    /// Returns whether the arguments caused the error.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Usage(_) | Self::InvalidPath(_))
    }

    /// Reclassifies a fatal or usage error as [`Error::InvalidPath`], with the same message.
    pub fn into_invalid_path(self) -> Self {
        if self.is_fatal() || self.is_usage() { Self::InvalidPath(self.to_string()) } else { self }
    }

    /// Reclassifies a fatal error as [`Error::Usage`], with the same message.
    pub fn into_usage(self) -> Self {
        if self.is_fatal() { Self::Usage(self.to_string()) } else { self }
    }
}

impl From<AllocationError> for Error {
    fn from(error: AllocationError) -> Self {
        Self::OutOfMemory(error.size as u64)
    }
}

impl From<ThreadError> for Error {
    fn from(error: ThreadError) -> Self {
        match error {
            ThreadError::Spawn(cause) => Self::from_io("start a thread", cause),
            ThreadError::Panic => Self::Panic,
        }
    }
}

impl From<TempDirectoryError> for Error {
    fn from(TempDirectoryError { parent, cause }: TempDirectoryError) -> Self {
        let is_disk_full = matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let error = Self::Io {
            action: format!("store temporary files in {}", text::format_path(&parent)),
            cause: format!("{}\nChoose another directory with --tmp-dir.", text::describe_io_error(&cause)),
        };
        if is_disk_full { error } else { error.into_usage() }
    }
}

/// Converts an I/O error into an [`Error::Io`] that reads "cannot `verb` `path`: cause".
pub trait IoContext<T> {
    fn with_path_context(self, verb: &str, path: &Path) -> Result<T>;

    /// Like `with_path_context`, but the message also names `--tmp-dir`, which moves `path` to another disk.
    fn with_temp_path_context(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn with_path_context(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::from_io(format_args!("{verb} {}", text::format_path(path)), cause))
    }

    fn with_temp_path_context(self, verb: &str, path: &Path) -> Result<T> {
        let mut result = self.with_path_context(verb, path);
        if let Err(Error::Io { cause, .. }) = &mut result {
            cause.push_str("\nThis is temporary data; choose a disk with enough free space with --tmp-dir.");
        }
        result
    }
}

/// Returns early with an [`Error::Usage`].
macro_rules! bail_usage {
    ($($message:tt)*) => {
        return Err($crate::model::error::Error::Usage(format!($($message)*)))
    };
}
pub(crate) use bail_usage;
