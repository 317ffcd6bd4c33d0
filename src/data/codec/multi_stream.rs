//! Reads concatenated compressed streams with a decoder that stops after each one.

use std::io::{self, BufRead, BufReader, Read};

/// The bytes of a compressed input.
pub type CompressedSource = BufReader<Box<dyn Read + Send>>;

/// Consumes what the format allows before a stream or the end of the input. The flag is true before the first stream.
type SkipFn = fn(&mut CompressedSource, bool) -> io::Result<()>;

/// A decoder that reports the end of its stream as the end of its input.
pub trait SingleStreamDecoder: Read {
    fn into_source(self) -> CompressedSource;
}

/// A reader that continues from each stream to the next.
pub struct MultiStreamDecoder<D> {
    /// `None` after the last stream.
    decoder: Option<D>,
    create_decoder: fn(CompressedSource) -> D,
    skip_gap: SkipFn,
}

impl<D> MultiStreamDecoder<D> {
    pub fn new(
        source: CompressedSource,
        create_decoder: fn(CompressedSource) -> D,
        skip_gap: SkipFn,
    ) -> io::Result<Self> {
        let mut reader = Self { decoder: None, create_decoder, skip_gap };
        reader.start_stream(source, true)?;
        Ok(reader)
    }

    fn start_stream(&mut self, mut source: CompressedSource, is_first_stream: bool) -> io::Result<()> {
        (self.skip_gap)(&mut source, is_first_stream)?;
        if !source.fill_buf()?.is_empty() {
            self.decoder = Some((self.create_decoder)(source));
        }
        Ok(())
    }
}

impl<D: SingleStreamDecoder> Read for MultiStreamDecoder<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = self.decoder.as_mut().filter(|_| !buffer.is_empty()) {
            let length = decoder.read(buffer)?;
            if length > 0 {
                return Ok(length);
            }
            if let Some(decoder) = self.decoder.take() {
                self.start_stream(decoder.into_source(), false)?;
            }
        }
        Ok(0)
    }
}
