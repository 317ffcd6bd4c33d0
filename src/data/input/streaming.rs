//! Streams a pipe to a single mapper as data arrives. A dedicated thread reads the pipe, so that an idle pipe cannot
//! block the end of a task.

use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tempfile::TempPath;

use crate::data::format::{ByteCounter, InputRecordReader};
use crate::data::records::Framing;
use crate::model::error::{Error, IoContext, Result};
use crate::util::sys::temp_directory::create_private_file;

/// The size of the prefix that is copied to a file, for diagnosing a mapper's failure.
const MAX_COPY_SIZE: usize = 256 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The reader of an input. It is `None` after a [`StreamingInput`] has taken ownership.
pub type SharedReader = Arc<Mutex<Option<InputRecordReader>>>;

/// The unread remainder of a pipe. Reading starts on the first call to [`open`](Self::open).
pub struct StreamingInput {
    pub(super) reader: SharedReader,
    pub(super) framing: Framing,
    pub(super) stored_bytes_read: ByteCounter,
    pub(super) copy_path: TempPath,
}

impl fmt::Debug for StreamingInput {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("StreamingInput")
    }
}

impl StreamingInput {
    /// Returns the stream on the first call, and the copy of its prefix on later calls.
    pub(super) fn open(&self) -> Result<Box<dyn Read + Send>> {
        let Some(mut records) = self.reader.lock().unwrap().take() else {
            return Ok(Box::new(File::open(&self.copy_path).with_path_context("read", &self.copy_path)?));
        };
        let mut copy = create_private_file(&self.copy_path).with_temp_path_context("create", &self.copy_path)?;
        let (sender, batches) = sync_channel(2);
        let read_batches = move || {
            let mut copy_capacity = MAX_COPY_SIZE;
            while let Some(batch) = records.next_batch().transpose() {
                if let Ok(batch) = batch {
                    // The copy is only for diagnosis, so a write error truncates the copy and does not fail the job.
                    copy_capacity =
                        copy_capacity.checked_sub(batch.len()).filter(|_| copy.write_all(batch).is_ok()).unwrap_or(0);
                }
                let has_failed = batch.is_err();
                if sender.send(batch.map(<[u8]>::to_vec)).is_err() || has_failed {
                    break;
                }
            }
        };
        std::thread::Builder::new().spawn(read_batches).map_err(|error| Error::from_io("start a thread", error))?;
        Ok(Box::new(BatchReceiver { batches, current_batch: Cursor::default() }))
    }
}

/// Fails with `WouldBlock` if no batch arrives within [`POLL_INTERVAL`].
struct BatchReceiver {
    batches: Receiver<Result<Vec<u8>>>,
    current_batch: Cursor<Vec<u8>>,
}

impl Read for BatchReceiver {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current_batch.position() == self.current_batch.get_ref().len() as u64 {
            match self.batches.recv_timeout(POLL_INTERVAL) {
                Ok(batch) => self.current_batch = Cursor::new(batch.map_err(io::Error::other)?),
                Err(RecvTimeoutError::Timeout) => return Err(io::ErrorKind::WouldBlock.into()),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
            }
        }
        self.current_batch.read(buffer)
    }
}
