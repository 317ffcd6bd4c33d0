//! The write end of a child's stdin, which a dedicated thread uses.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use os_pipe::PipeWriter;

use crate::data::records::RecordBatch;
use crate::model::error::{Error, Result};
use crate::util::sys::pipe::{self, AdaptivePollInterval, PipeCondition};

/// The maximum time that the stdin thread or the supervisor waits on a pipe before it checks its flags again.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The state that the stdin thread shares with the supervisor.
#[derive(Default)]
pub struct StdinState {
    pub written_bytes: AtomicU64,
    /// Set when the stdin thread has stopped writing, with or without an error.
    pub is_finished: AtomicBool,
    /// Set when the stdin thread has failed to produce the input.
    pub has_failed: AtomicBool,
    /// Set when the supervisor reaps the child. EPIPE is not sufficient, since an orphan process may hold the pipe.
    pub is_cancelled: AtomicBool,
}

/// Writes to a child's non-blocking stdin pipe, and waits while the pipe is full.
pub struct StdinWriter<'a> {
    pipe: PipeWriter,
    poll_interval: AdaptivePollInterval,
    state: &'a StdinState,
}

impl<'a> StdinWriter<'a> {
    pub(super) fn new(pipe: PipeWriter, pipe_size: usize, state: &'a StdinState) -> io::Result<Self> {
        Ok(Self { poll_interval: pipe::configure_pipe(&pipe, pipe_size)?, pipe, state })
    }

    /// Writes all of `bytes`. Fails with [`Error::StdinClosed`] once the child has ended, even if `bytes` is empty.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all_with(bytes, |mut pipe, remaining| pipe.write(remaining))
    }

    /// Writes `batch`, and splices it from its file if possible.
    pub fn write_batch(&mut self, batch: RecordBatch) -> Result<()> {
        let RecordBatch { bytes, file_location } = batch;
        let Some((file, offset)) = file_location else { return self.write(bytes) };
        self.write_all_with(bytes, |pipe, remaining| {
            pipe::write_from_file(pipe, remaining, file, offset + (bytes.len() - remaining.len()) as u64)
        })
    }

    /// Returns whether the child has read everything that was written.
    pub fn is_drained(&self) -> bool {
        pipe::count_unread_bytes(&self.pipe) == 0
    }

    /// Calls `write_prefix`, which returns the number of bytes that it wrote, until all of `bytes` is written.
    fn write_all_with(
        &mut self,
        mut bytes: &[u8],
        write_prefix: impl Fn(&PipeWriter, &[u8]) -> io::Result<usize>,
    ) -> Result<()> {
        loop {
            if self.state.is_cancelled.load(Relaxed) {
                return Err(Error::StdinClosed);
            }
            match write_prefix(&self.pipe, bytes) {
                Ok(length) => {
                    self.state.written_bytes.fetch_add(length as u64, Relaxed);
                    bytes = &bytes[length..];
                }
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted => {}
                    io::ErrorKind::BrokenPipe => return Err(Error::StdinClosed),
                    _ => return Err(Error::from_io("write to the command", error)),
                },
            }
            if bytes.is_empty() {
                return Ok(());
            }
            self.wait_for_capacity();
        }
    }

    fn wait_for_capacity(&mut self) {
        let initial_unread_bytes = pipe::count_unread_bytes(&self.pipe);
        pipe::wait_for_pipes([Some((self.pipe.as_fd(), PipeCondition::Closed))], self.poll_interval.interval());
        let consumed_bytes = initial_unread_bytes.saturating_sub(pipe::count_unread_bytes(&self.pipe));
        self.poll_interval.record_transfer(consumed_bytes);
        if consumed_bytes == 0 {
            pipe::wait_for_pipes([Some((self.pipe.as_fd(), PipeCondition::Writable))], POLL_INTERVAL);
        }
    }
}
