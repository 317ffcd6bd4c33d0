//! The state that a running attempt shares with the code that started it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::model::error::{Error, Result};
use crate::model::event::Event;
use crate::model::id::AttemptId;

/// Passes events and progress from an attempt to its caller, and cancellation requests to the attempt.
pub struct AttemptMonitor {
    pub attempt: AttemptId,
    is_cancelled: AtomicBool,
    /// The bytes written to the command's stdin. A timer samples this value, so that batches need no progress events.
    written_bytes: AtomicU64,
    /// The part of `written_bytes` that is still buffered in the command's stdin pipe.
    unread_bytes: AtomicU64,
    on_event: Box<dyn Fn(Event) + Send + Sync>,
}

impl AttemptMonitor {
    pub fn new(attempt: AttemptId, on_event: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self {
            attempt,
            is_cancelled: AtomicBool::new(false),
            written_bytes: AtomicU64::new(0),
            unread_bytes: AtomicU64::new(0),
            on_event: Box::new(on_event),
        }
    }

    pub fn emit_event(&self, event: Event) {
        (self.on_event)(event);
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Returns [`Error::Cancelled`] if [`cancel`](Self::cancel) has been called.
    pub fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn set_progress(&self, bytes: u64) {
        self.written_bytes.store(bytes, Relaxed);
    }

    pub fn set_unread_bytes(&self, bytes: u64) {
        self.unread_bytes.store(bytes, Relaxed);
    }

    /// Returns the number of input bytes that the command has read.
    pub fn progress(&self) -> u64 {
        self.written_bytes.load(Relaxed).saturating_sub(self.unread_bytes.load(Relaxed))
    }
}
