//! Compresses fixed-size blocks in parallel and writes them in order.

use std::io::{self, Write};

use crate::util::parallel::map_parallel;

/// Uncompressed bytes per block. This is about one bzip2 block, and large enough that resetting deflate's
/// dictionary for each block has no measurable effect on the compression ratio.
pub const BLOCK_SIZE: usize = 880_000;

/// A compression format whose output is a header, independently compressed blocks and a trailer.
pub struct BlockFormat {
    pub header: &'static [u8],
    pub compress_block: fn(&[u8]) -> io::Result<Vec<u8>>,
    pub build_trailer: fn(&StreamChecksums) -> Vec<u8>,
}

/// Checksums of all the uncompressed data, for a format's trailer.
#[derive(Default)]
pub struct StreamChecksums {
    pub crc32: flate2::Crc,
    pub adler32: simd_adler32::Adler32,
}

/// A writer that buffers one block per thread, then compresses those blocks in parallel.
pub struct BlockEncoder<W> {
    output: W,
    format: &'static BlockFormat,
    thread_count: usize,
    /// Data that has not been compressed yet.
    pending: Vec<u8>,
    has_written_header: bool,
    checksums: StreamChecksums,
}

impl<W: Write> BlockEncoder<W> {
    pub fn new(format: &'static BlockFormat, output: W, thread_count: usize) -> Self {
        Self {
            output,
            format,
            thread_count: thread_count.max(1),
            pending: Vec::new(),
            has_written_header: false,
            checksums: StreamChecksums::default(),
        }
    }

    pub fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let capacity = self.thread_count * BLOCK_SIZE;
        while !bytes.is_empty() {
            let length = bytes.len().min(capacity - self.pending.len());
            self.pending.extend_from_slice(&bytes[..length]);
            bytes = &bytes[length..];
            if self.pending.len() == capacity {
                self.compress_pending()?;
            }
        }
        Ok(())
    }

    pub fn get_mut(&mut self) -> &mut W {
        &mut self.output
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.compress_pending()?;
        self.output.write_all(&(self.format.build_trailer)(&self.checksums))?;
        Ok(self.output)
    }

    fn compress_pending(&mut self) -> io::Result<()> {
        let mut blocks: Vec<_> = self.pending.chunks(BLOCK_SIZE).collect();
        if !self.has_written_header {
            self.has_written_header = true;
            self.output.write_all(self.format.header)?;
            // Empty data still gets one block: a bzip2 file with no stream is invalid.
            if blocks.is_empty() {
                blocks.push(&[]);
            }
        }
        for compressed in map_parallel(blocks, self.thread_count, self.format.compress_block) {
            self.output.write_all(&compressed?)?;
        }
        self.checksums.crc32.update(&self.pending);
        self.checksums.adler32.write(&self.pending);
        self.pending.clear();
        Ok(())
    }
}
