//! Transcodes an input to UTF-8. Invalid bytes are an error, because replacing them would merge distinct keys.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

use crate::model::error::Error;

const BUFFER_SIZE: usize = 64 << 10;

/// A reader of UTF-8. It removes a byte-order mark of the source's encoding.
pub struct TranscodingReader<R> {
    source: BufReader<R>,
    decoder: Decoder,
    /// The input's name in error messages.
    name: String,
    /// The number of source bytes that have been decoded.
    offset: u64,
    decoded: Cursor<Vec<u8>>,
    is_finished: bool,
}

impl<R: Read> TranscodingReader<R> {
    pub fn new(source: R, encoding: &'static Encoding, name: &str) -> Self {
        Self {
            source: BufReader::with_capacity(BUFFER_SIZE, source),
            decoder: encoding.new_decoder_with_bom_removal(),
            name: name.to_owned(),
            offset: 0,
            decoded: Cursor::default(),
            is_finished: false,
        }
    }

    fn decode_chunk(&mut self) -> io::Result<()> {
        let chunk = self.source.fill_buf()?;
        self.is_finished = chunk.is_empty();
        self.decoded.set_position(0);
        let output = self.decoded.get_mut();
        output
            .resize(self.decoder.max_utf8_buffer_length_without_replacement(chunk.len()).expect("a chunk is small"), 0);
        let (result, read_size, written_size) =
            self.decoder.decode_to_utf8_without_replacement(chunk, output, self.is_finished);
        output.truncate(written_size);
        self.source.consume(read_size);
        self.offset += read_size as u64;
        let DecoderResult::Malformed(invalid_size, trailing_size) = result else { return Ok(()) };
        let offset = self.offset - u64::from(invalid_size + trailing_size);
        let cause = format!("the bytes at offset {offset} are not valid {}", self.decoder.encoding().name());
        Err(io::Error::other(Error::CorruptInput { action: "decode".to_owned(), name: self.name.clone(), cause }))
    }
}

impl<R: Read> Read for TranscodingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoded.fill_buf()?.is_empty() && !self.is_finished {
            self.decode_chunk()?;
        }
        self.decoded.read(buffer)
    }
}
