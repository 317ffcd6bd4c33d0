//! Compression and decompression. `format.rs` defines the formats, and lists the steps to add one.

mod block_encoder;
mod encoder;
mod format;
mod multi_stream;

pub use encoder::Encoder;
pub use format::Codec;
