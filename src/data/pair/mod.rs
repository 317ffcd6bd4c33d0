//! Key-value pairs, the record formats in which a command reads or writes them, and conversion between formats.
//! The native front end needs no conversion: its records are lines in every phase.

mod binary_format;
mod datum;
pub mod java;
mod transcoder;
mod typed_bytes;

pub use binary_format::BinaryFormat;
pub use datum::{Datum, Pair};
pub use transcoder::{RecordDecoder, RecordEncoder, Transcoder};
