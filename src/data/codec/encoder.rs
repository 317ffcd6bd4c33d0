//! Compresses output on several threads. The compressed bytes depend only on the data, not on the thread count.

use std::io::{self, Write};

use super::block_encoder::BlockEncoder;
use super::format::{Codec, EncodingMethod};

/// More threads would buffer too much data, and compress faster than any reducer writes.
const MAX_THREAD_COUNT: usize = 8;

/// A writer that compresses with a [`Codec`], or writes the data unchanged if there is none.
pub enum Encoder<W: Write> {
    Uncompressed(W),
    Zstd(zstd::Encoder<'static, W>),
    Blocks(BlockEncoder<W>),
}

impl<W: Write> Encoder<W> {
    /// If `thread_count` is 0, zstd compresses on the calling thread, which suits many small outputs.
    /// Its bytes then differ from those for every other `thread_count`.
    pub fn new(codec: Option<Codec>, output: W, thread_count: usize) -> io::Result<Self> {
        let Some(codec) = codec else { return Ok(Self::Uncompressed(output)) };
        let thread_count = thread_count.min(MAX_THREAD_COUNT);
        match codec.encoding_method() {
            Some(EncodingMethod::Blocks(format)) => Ok(Self::Blocks(BlockEncoder::new(format, output, thread_count))),
            Some(EncodingMethod::Zstd) => {
                let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                encoder.multithread(thread_count as u32)?;
                // The default job size would buffer 8 MiB per thread.
                encoder.set_parameter(zstd::zstd_safe::CParameter::JobSize(1 << 20))?;
                Ok(Self::Zstd(encoder))
            }
            None => Err(io::Error::other(format!("the .{} format is supported only for input", codec.suffix()))),
        }
    }

    pub fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Uncompressed(output) => output.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
            Self::Blocks(encoder) => encoder.write_all(bytes),
        }
    }

    pub fn get_mut(&mut self) -> &mut W {
        match self {
            Self::Uncompressed(output) => output,
            Self::Zstd(encoder) => encoder.get_mut(),
            Self::Blocks(encoder) => encoder.get_mut(),
        }
    }

    /// Writes the buffered data and the format's trailer, and returns the underlying writer.
    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Uncompressed(output) => Ok(output),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Blocks(encoder) => encoder.finish(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;
    use crate::data::codec::block_encoder::BLOCK_SIZE;

    fn compress_data(codec: Codec, data: &[u8], thread_count: usize) -> Vec<u8> {
        let mut encoder = Encoder::new(Some(codec), Vec::new(), thread_count).unwrap();
        for chunk in data.chunks(70_000 * thread_count) {
            encoder.write_all(chunk).unwrap();
        }
        encoder.finish().unwrap()
    }

    #[test]
    fn output_round_trips_and_is_independent_of_thread_count() {
        let mut random = fastrand::Rng::with_seed(1);
        // Only the first block is incompressible.
        let data: Vec<u8> = (0..2 * BLOCK_SIZE + 5)
            .map(|offset| if offset < BLOCK_SIZE { random.u8(..) } else { random.u8(..4) })
            .collect();
        for &codec in Codec::ALL.iter().filter(|codec| codec.encoding_method().is_some()) {
            for length in [0, BLOCK_SIZE, data.len()] {
                let expected = &data[..length];
                let compressed = compress_data(codec, expected, 1);
                assert!(compressed == compress_data(codec, expected, 3), "{codec:?}, {length} bytes");
                let mut actual = Vec::new();
                codec.create_decoder(io::Cursor::new(compressed)).unwrap().read_to_end(&mut actual).unwrap();
                assert!(actual == expected, "{codec:?}, {length} bytes");
            }
        }
    }
}
