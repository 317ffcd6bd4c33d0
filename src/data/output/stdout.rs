//! Writes parts to stdout in index order. The current part is streamed directly, and later parts are buffered in memory
//! or in temporary files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::io::Errno;
use tempfile::TempPath;
use xxhash_rust::xxh3::Xxh3;

use crate::model::error::{Error, IoContext, Result};
use crate::util::sys::pipe::{self, PipeCondition};
use crate::util::sys::temp_directory::{TempDirectory, create_private_file};

/// The maximum number of bytes that one part buffers in memory.
const PART_MEMORY_LIMIT: usize = 32 << 10;
/// If finished parts buffer more than this many bytes in memory, further parts are spilled to files when they finish.
const TOTAL_MEMORY_LIMIT: usize = 2 << 20;

/// Serializes the parts of concurrent attempts to stdout.
pub struct OrderedStdout {
    temp_directory: Arc<TempDirectory>,
    /// The index of the first part that is not completely written. It changes only while `pending` is locked.
    current_index: AtomicUsize,
    /// Locked during each write to stdout, so that a slow reader applies backpressure to the tasks.
    pending: Mutex<PendingParts>,
}

/// Finished parts that wait for a part with a lower index.
#[derive(Default)]
struct PendingParts {
    parts: BTreeMap<usize, PartBuffer>,
    /// The total length of the `bytes` of `parts`.
    memory_usage: usize,
    /// The first indexes of the ranges of parts that may be replaced.
    replaceable_starts: BTreeSet<usize>,
    /// The bytes written since the latest index in `replaceable_starts` became the current part.
    written: Option<WrittenBytes>,
    /// The bytes that replaced parts already wrote. The current part must reproduce them before it writes to stdout.
    replayed: Option<WrittenBytes>,
}

/// The length and hash of consecutive bytes on stdout.
#[derive(Default)]
struct WrittenBytes {
    length: u64,
    hasher: Box<Xxh3>,
}

impl PendingParts {
    fn write_bytes(&mut self, mut bytes: &[u8]) -> Result<()> {
        let Some(written) = &mut self.written else { return write_stdout(bytes) };
        if let Some(replayed) = &self.replayed {
            let repeated =
                bytes.split_off(..bytes.len().min((replayed.length - written.length) as usize)).unwrap_or_default();
            written.add_bytes(repeated);
            if written.length < replayed.length {
                return Ok(());
            }
            if written.hasher.digest() != replayed.hasher.digest() {
                return Err(create_replay_error());
            }
            self.replayed = None;
        }
        written.add_bytes(bytes);
        write_stdout(bytes)
    }

    fn write_buffer(&mut self, buffer: PartBuffer) -> Result<()> {
        if let Some(path) = &buffer.file {
            read_chunks(File::open(path).with_path_context("read", path)?, path, |bytes| self.write_bytes(bytes))?;
        }
        self.write_bytes(&buffer.bytes)
    }
}

impl WrittenBytes {
    fn add_bytes(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.hasher.update(bytes);
    }
}

fn create_replay_error() -> Error {
    Error::Fatal(
        "the output already written was computed from a split input, and differs from the \
        unsplit result\nRun the job again with --no-split."
            .to_owned(),
    )
}

/// Buffered output of one part: the contents of `file`, followed by `bytes`.
#[derive(Default)]
struct PartBuffer {
    file: Option<TempPath>,
    bytes: Vec<u8>,
}

impl OrderedStdout {
    pub fn new(temp_directory: Arc<TempDirectory>) -> Self {
        Self { temp_directory, current_index: AtomicUsize::new(0), pending: Mutex::default() }
    }

    /// `is_streaming` must be false for an attempt that another attempt may replace.
    pub fn open_part(&self, index: usize, is_streaming: bool) -> StdoutPart<'_> {
        StdoutPart { stdout: self, index, is_streaming, buffer: PartBuffer::default(), spill_file: None }
    }

    /// Allows a later [`replace_parts`](Self::replace_parts) that starts at `index`. Part `index` must not be open yet.
    pub fn mark_replaceable(&self, index: usize) {
        let mut pending = self.pending.lock().unwrap();
        pending.replaceable_starts.insert(index);
        if self.current_index.load(Ordering::Acquire) == index {
            pending.written = Some(WrittenBytes::default());
        }
    }

    /// Discards the parts in `indexes`, so that a new part at the first index can replace them. No part in `indexes`
    /// may be open, and at least one must be unfinished. The new part must start with the bytes that the discarded
    /// parts wrote to stdout; those bytes are not written again.
    pub fn replace_parts(&self, indexes: RangeInclusive<usize>) {
        let mut pending = self.pending.lock().unwrap();
        for index in indexes.clone() {
            if let Some(buffer) = pending.parts.insert(index, PartBuffer::default()) {
                pending.memory_usage -= buffer.bytes.len();
            }
        }
        pending.parts.remove(indexes.start());
        if self.current_index.load(Ordering::Acquire) >= *indexes.start() {
            self.current_index.store(*indexes.start(), Ordering::Release);
            pending.replayed = pending.written.replace(WrittenBytes::default());
        }
    }

    /// Writes `file`, which holds a complete part, as part `index`. `path` is used in error messages.
    pub fn copy_part(&self, index: usize, file: File, path: &Path) -> Result<()> {
        let mut part = self.open_part(index, true);
        read_chunks(file, path, |bytes| part.write(bytes))?;
        part.finish()
    }
}

/// The writer of one part of an [`OrderedStdout`].
pub struct StdoutPart<'a> {
    stdout: &'a OrderedStdout,
    index: usize,
    is_streaming: bool,
    buffer: PartBuffer,
    /// The open handle of `buffer.file`.
    spill_file: Option<File>,
}

impl StdoutPart<'_> {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.is_streaming && self.stdout.current_index.load(Ordering::Acquire) == self.index {
            let mut pending = self.stdout.pending.lock().unwrap();
            self.spill_file = None;
            pending.write_buffer(std::mem::take(&mut self.buffer))?;
            return pending.write_bytes(bytes);
        }
        if self.buffer.bytes.len() + bytes.len() > PART_MEMORY_LIMIT {
            return self.spill_to_file(bytes);
        }
        self.buffer.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Moves `buffer.bytes` to the end of `buffer.file`, and then appends `extra_bytes`.
    fn spill_to_file(&mut self, extra_bytes: &[u8]) -> Result<()> {
        let path = &*self.buffer.file.get_or_insert_with(|| self.stdout.temp_directory.allocate_file("part"));
        let file = match &mut self.spill_file {
            Some(file) => file,
            None => self.spill_file.insert(create_private_file(path).with_temp_path_context("create", path)?),
        };
        file.write_all(&std::mem::take(&mut self.buffer.bytes)).with_temp_path_context("write", path)?;
        file.write_all(extra_bytes).with_temp_path_context("write", path)
    }

    /// Marks the part as complete, and writes every finished part that no unfinished part precedes.
    pub fn finish(mut self) -> Result<()> {
        let mut pending = self.stdout.pending.lock().unwrap();
        if pending.memory_usage > TOTAL_MEMORY_LIMIT && !self.buffer.bytes.is_empty() {
            self.spill_to_file(&[])?;
        }
        pending.memory_usage += self.buffer.bytes.len();
        pending.parts.insert(self.index, self.buffer);
        while let Some(buffer) = pending.parts.remove(&self.stdout.current_index.load(Ordering::Acquire)) {
            pending.memory_usage -= buffer.bytes.len();
            pending.write_buffer(buffer)?;
            if pending.replayed.is_some() {
                return Err(create_replay_error());
            }
            let next_index = self.stdout.current_index.fetch_add(1, Ordering::Release) + 1;
            if pending.replaceable_starts.contains(&next_index) {
                pending.written = Some(WrittenBytes::default());
            }
        }
        Ok(())
    }
}

fn read_chunks(mut file: File, path: &Path, mut consume_chunk: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut buffer = vec![0; 256 << 10];
    while let length @ 1.. = file.read(&mut buffer).with_path_context("read", path)? {
        consume_chunk(&buffer[..length])?;
    }
    Ok(())
}

/// Writes `bytes` directly to the file descriptor, which bypasses std's line buffering.
fn write_stdout(mut bytes: &[u8]) -> Result<()> {
    let stdout = io::stdout();
    while !bytes.is_empty() {
        match rustix::io::write(&stdout, bytes) {
            Ok(length) => bytes = &bytes[length..],
            Err(Errno::PIPE) => return Err(Error::StdoutClosed),
            // The inherited stdout may be a non-blocking pipe.
            Err(Errno::AGAIN | Errno::INTR) => {
                pipe::wait_for_pipes([Some((stdout.as_fd(), PipeCondition::Writable))], Duration::from_secs(1))
            }
            Err(error) => return Err(Error::from_io("write to stdout", error)),
        }
    }
    Ok(())
}
