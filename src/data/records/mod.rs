//! Splits a byte stream, from a file or a child process, into batches of complete records.

mod batch;
mod framing;
mod reader;

pub use batch::RecordBatch;
pub use framing::{Framing, find_unquoted};
pub use reader::{LineEndings, ReadLimits, RecordReader};
