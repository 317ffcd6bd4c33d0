//! The JSON Lines protocol over srun: requests on the worker's stdin, and messages on its stdout. Each line is a pair
//! of a request ID and a value.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::engine::task::{TaskOutputDirectory, TaskSpec};
use crate::model::error::Result;
use crate::model::event::Event;
use crate::util::digest::Digest;
use crate::util::sys::fs::is_executable;
use crate::util::sys::process::get_executable_path;
use crate::util::text;

/// The hidden subcommand that runs a worker.
pub const WORKER_SUBCOMMAND: &str = "__worker";
/// The request ID of [`WorkerMessage::Ready`], which is not a response to any request.
pub const READY_ID: u64 = 0;
/// Files larger than this number of bytes are compared by size only.
const MAX_COMPARED_SIZE: u64 = 16 << 20;

/// A line from the driver to a worker.
#[derive(Serialize, Deserialize)]
pub enum WorkerRequest {
    /// Enter `current_directory`, check `files`, and create a temporary directory. Precedes each job's tasks.
    Prepare {
        current_directory: OsString,
        files: Vec<ExpectedFile>,
        temp_directory: Option<OsString>,
    },
    Run(Box<AttemptAssignment>),
    /// Cancel the `Run` request with the same id.
    Cancel,
}

/// An attempt to run on a node.
#[derive(Serialize, Deserialize)]
pub struct AttemptAssignment {
    pub spec: TaskSpec,
    pub output_directory: TaskOutputDirectory,
    /// The manifest's path on the shared file system, unique to this attempt.
    #[serde(with = "crate::util::serde_path")]
    pub manifest_path: PathBuf,
    pub slot_count: usize,
    /// The memory budget of all the node's slots, if the user set one.
    pub memory: Option<u64>,
}

/// A line from a worker to the driver.
#[derive(Serialize, Deserialize)]
pub enum WorkerMessage {
    /// The worker's first message. `build` identifies its binary, which must match the driver's binary.
    Ready {
        cpu_count: usize,
        memory: u64,
        build: String,
    },
    Event(Event),
    /// The number of bytes that the attempt has read. Sent twice a second per request, so it is also a heartbeat.
    Progress(u64),
    Finished(Result<()>),
}

pub fn encode_line(id: u64, value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(&(id, value)).expect("requests and messages are serializable as JSON");
    line.push(b'\n');
    line
}

/// A file that must be the same on every node as on the driver's machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct ExpectedFile {
    /// The file's description for error messages, such as "the input data.txt".
    pub description: String,
    #[serde(with = "crate::util::serde_path")]
    path: PathBuf,
    /// The minimum size in bytes. The size is not exact because an input such as a log may grow.
    min_size: u64,
    content_digest: Option<Digest>,
}

fn compute_content_digest(path: &Path) -> Option<Digest> {
    File::open(path).and_then(Digest::from_reader).ok()
}

impl ExpectedFile {
    /// Returns `None` if `path` does not exist.
    pub fn from_size(role: &str, path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        // A node may have its own build of an interpreter.
        let min_size = if metadata.is_file() && !is_executable(path) { metadata.len() } else { 0 };
        let description = format!("{role} {}", text::format_path(path));
        Some(Self { description, path: path.to_owned(), min_size, content_digest: None })
    }

    /// Identifies a script or side file by its contents, because a stale node-local copy would give a wrong result.
    pub fn from_contents(role: &str, path: &Path) -> Option<Self> {
        let mut file = Self::from_size(role, path)?;
        if path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_COMPARED_SIZE) {
            file.content_digest = compute_content_digest(path);
        }
        Some(file)
    }

    /// Describes how the local file differs from the expected file, as the predicate of a sentence about the node.
    pub fn describe_mismatch(&self) -> Option<String> {
        let Ok(metadata) = self.path.metadata() else { return Some(format!("cannot access {}", self.description)) };
        let has_other_contents =
            self.content_digest.is_some() && self.content_digest != compute_content_digest(&self.path);
        (metadata.len() < self.min_size || has_other_contents)
            .then(|| format!("has a different copy of {}", self.description))
    }
}

/// Identifies this binary by its version and size.
pub fn describe_build() -> String {
    let size = get_executable_path().and_then(std::fs::metadata).map_or(0, |metadata| metadata.len());
    format!("{} of {size} bytes", env!("CARGO_PKG_VERSION"))
}
