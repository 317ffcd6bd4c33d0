//! Runs a producer of bytes on a separate thread, so that producing and writing overlap.

use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};

use crate::model::error::{Error, Result};

/// A callback that consumes the next bytes of a stream.
pub type WriteFn<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Runs `produce` on a new thread, and calls `write` on this thread with chunks of at most `max_chunk_size` bytes.
pub fn relay_bytes(
    max_chunk_size: usize,
    produce: impl FnOnce(WriteFn) -> Result<()> + Send,
    write: WriteFn,
) -> Result<()> {
    let (full_sender, full_receiver) = sync_channel::<Vec<u8>>(2);
    let (empty_sender, empty_receiver) = channel::<Vec<u8>>();
    std::thread::scope(|scope| {
        let producer = scope.spawn(move || {
            produce(&mut |bytes| {
                for chunk in bytes.chunks(max_chunk_size) {
                    let mut buffer = empty_receiver.try_recv().unwrap_or_default();
                    chunk.clone_into(&mut buffer);
                    full_sender.send(buffer).map_err(|_| Error::Cancelled)?;
                }
                Ok(())
            })
        });
        let write_result = write_buffers(full_receiver, &empty_sender, write);
        let produce_result = producer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        write_result.and(produce_result)
    })
}

/// Writes each buffer and sends it back for reuse. Returning drops `full_receiver`, which unblocks the producer
/// after a write error.
fn write_buffers(full_receiver: Receiver<Vec<u8>>, empty_sender: &Sender<Vec<u8>>, write: WriteFn) -> Result<()> {
    for buffer in full_receiver {
        write(&buffer)?;
        let _ = empty_sender.send(buffer);
    }
    Ok(())
}
