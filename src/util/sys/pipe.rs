//! Pipes to child processes: their capacity, and polling that avoids a wake-up for every few kilobytes.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use os_pipe::{PipeReader, PipeWriter};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::platform;

const DEFAULT_PIPE_SIZE: u64 = 64 << 10;
const MAX_PIPE_SIZE: u64 = 1 << 20;

pub fn create_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    platform::with_spawn_lock(os_pipe::pipe)
}

/// Returns the capacity for each of `pipe_count` pipes. All of a user's pipes may share one quota, so these pipes
/// use at most a quarter of it, unless that is less than the default capacity.
pub fn choose_pipe_size(pipe_count: usize) -> usize {
    let quota = platform::get_pipe_quota().unwrap_or(u64::MAX);
    1 << (quota / 4 / pipe_count as u64).clamp(DEFAULT_PIPE_SIZE, MAX_PIPE_SIZE).ilog2()
}

/// Makes this process's end of a pipe non-blocking, and tries to set its capacity to `requested_size`.
pub fn configure_pipe(pipe: impl AsFd, requested_size: usize) -> io::Result<AdaptivePollInterval> {
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(AdaptivePollInterval {
        capacity: platform::resize_pipe(pipe.as_fd(), requested_size),
        interval: AdaptivePollInterval::MIN_INTERVAL * 4,
    })
}

/// Writes a prefix of `bytes` to `pipe` and returns its length. `file` must contain `bytes` at `offset`, from where
/// they are spliced if possible.
pub fn write_from_file(pipe: impl AsFd, bytes: &[u8], file: &File, offset: u64) -> io::Result<usize> {
    platform::splice_to_pipe(file, offset, bytes.len(), pipe.as_fd())
        .unwrap_or_else(|| Ok(rustix::io::write(pipe, bytes)?))
}

/// Returns the number of bytes buffered in `pipe`, or 0 if the query fails.
pub fn count_unread_bytes(pipe: impl AsFd) -> usize {
    rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize
}

/// The condition to wait for on a pipe. A wait also ends whenever the other end is closed.
#[derive(Clone, Copy)]
pub enum PipeCondition {
    Readable,
    Writable,
    Closed,
}

/// Waits until one of `pipes` meets its condition, `timeout` elapses or a signal arrives. `None` entries are ignored.
pub fn wait_for_pipes<const N: usize>(pipes: [Option<(BorrowedFd, PipeCondition)>; N], timeout: Duration) {
    let mut poll_fds = Vec::new();
    for (pipe, condition) in pipes.into_iter().flatten() {
        let flags = match condition {
            PipeCondition::Readable => PollFlags::IN,
            PipeCondition::Writable => PollFlags::OUT,
            PipeCondition::Closed => platform::HANG_UP_FLAGS,
        };
        poll_fds.push(PollFd::from_borrowed_fd(pipe, flags));
    }
    let _ = rustix::event::poll(&mut poll_fds, Timespec::try_from(timeout).ok().as_ref());
}

/// The time to sleep between transfers on a pipe. Scripts read and write 4 to 8 KiB at a time, and a wake-up costs
/// more than processing that much data. The interval adapts so that 1/6 to 1/2 of the pipe fills or drains in it.
pub struct AdaptivePollInterval {
    /// `None` if the pipe cannot be resized. Such a pipe is too small to sleep on, so its interval is zero.
    capacity: Option<usize>,
    interval: Duration,
}

impl AdaptivePollInterval {
    const MIN_INTERVAL: Duration = Duration::from_micros(20);
    const MAX_INTERVAL: Duration = Duration::from_millis(4);

    pub fn interval(&self) -> Duration {
        self.capacity.map_or(Duration::ZERO, |_| self.interval)
    }

    /// Adjusts the interval, given that the child read or wrote `byte_count` bytes during the previous one.
    pub fn record_transfer(&mut self, byte_count: usize) {
        let Some(capacity) = self.capacity else { return };
        if byte_count > capacity / 2 {
            self.interval = (self.interval / 2).max(Self::MIN_INTERVAL);
        } else if byte_count < capacity / 6 {
            self.interval = (self.interval * 3 / 2).min(Self::MAX_INTERVAL);
        }
    }
}

/// Returns whether the other end of `pipe` has been closed.
pub fn is_closed(pipe: impl AsFd) -> bool {
    let mut poll_fds = [PollFd::new(&pipe, platform::HANG_UP_FLAGS)];
    rustix::event::poll(&mut poll_fds, Some(&Timespec::default())).is_ok_and(|ready_count| ready_count > 0)
}
