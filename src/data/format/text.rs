//! Code shared by the text formats: decompression, transcoding, and inspection of the first bytes.

use std::io::{self, Read};

use bstr::ByteSlice;

use super::interface::{ByteCounter, DecodedInput};
use super::options::{BomPolicy, ReadOptions, RecordBoundary};
use super::table;
use super::transcoding::TranscodingReader;
use crate::data::records::{Framing, LineEndings, RecordReader};
use crate::data::storage::{InputFile, open_input};
use crate::model::error::{Error, Result};
use crate::util::text::describe_io_error;

/// The number of decoded bytes that are inspected.
const HEAD_SIZE: usize = 64 << 10;
/// The head grows to this size if it has fewer than three lines.
const MAX_HEAD_SIZE: usize = 4 << 20;

/// An input as decoded text, before its framing is chosen.
pub struct TextInput<'a> {
    input: &'a InputFile,
    options: &'a ReadOptions,
    bytes: Box<dyn Read + Send>,
    stored_bytes_read: ByteCounter,
    line_endings: LineEndings,
    /// Whether decoding changes no byte other than a UTF-8 byte-order mark.
    is_stored_verbatim: bool,
    /// The start of the text, with one line for each record.
    pub first_rows: Vec<u8>,
    /// Whether the extension or `first_rows` indicate a table with a header.
    pub looks_like_table: bool,
}

impl<'a> TextInput<'a> {
    pub fn open(input: &'a InputFile, options: &'a ReadOptions) -> Result<Self> {
        let read_error = |error| Error::from_io(format_args!("read {}", input.name), error);
        let stored_bytes_read = ByteCounter::default();
        let mut source = stored_bytes_read.wrap_reader(open_input(input)?);
        if let Some(codec) = input.codec() {
            let decoder = codec.create_decoder(source).map_err(|cause| create_corrupt_error(&input.name, &cause))?;
            source = Box::new(DecompressingReader { decoder, name: input.name.clone() });
        }
        let (mut source, is_transcoded) = decode_text(source, &input.name, options).map_err(read_error)?;

        let mut head = Vec::with_capacity(input.size.map_or(HEAD_SIZE, |size| size.min(HEAD_SIZE as u64) as usize + 1));
        let mut is_at_end = fill_head(&mut source, &mut head, HEAD_SIZE).map_err(read_error)?;
        if options.bom_policy == BomPolicy::Decode
            && let Some(description) =
                identify_binary_format(&head).or(input.has_extension("snappy").then_some("Snappy data"))
        {
            return Err(Error::Fatal(format!(
                "{} contains {description}, not text\nExtract it first; the compression format is \
                 detected only from the file extension. --raw passes the bytes unmodified.",
                input.name
            )));
        }
        // A CR at the end of the head may be the first half of a CRLF.
        let has_cr_endings = !head.contains(&b'\n') && head[..head.len().min(HEAD_SIZE - 1)].contains(&b'\r');
        if !is_at_end && !has_cr_endings && bytecount::count(&head, b'\n') < 3 {
            is_at_end = fill_head(&mut source, &mut head, MAX_HEAD_SIZE).map_err(read_error)?;
        }
        let mut first_rows = if has_cr_endings { head.replace("\r", "\n") } else { head.clone() };
        if is_at_end {
            first_rows.push(b'\n');
        }
        if let RecordBoundary::Delimiter(delimiter) = &options.record_boundary {
            first_rows = bstr::join("\n", first_rows.split_str(delimiter).map(|record| record.replace("\n", " ")));
            first_rows.push(b'\n');
        }
        // Reading a terminal after end of file would block until a second end of file.
        let rest = source.take(if is_at_end { 0 } else { u64::MAX });
        Ok(Self {
            input,
            options,
            bytes: Box::new(io::Cursor::new(head).chain(rest)),
            stored_bytes_read,
            line_endings: match options.line_endings {
                LineEndings::CrLf if has_cr_endings => LineEndings::Any,
                line_endings => line_endings,
            },
            is_stored_verbatim: !is_transcoded && input.codec().is_none(),
            looks_like_table: input.has_extension("csv")
                || input.has_extension("tsv")
                || table::may_have_header(&first_rows),
            first_rows,
        })
    }

    pub fn may_have_header(&self) -> bool {
        self.looks_like_table || table::has_names_above_numbers(&self.first_rows)
    }

    pub fn into_records(self, framing: Framing) -> DecodedInput {
        let Self { input, options, line_endings, .. } = self;
        let may_have_header = self.may_have_header();
        let is_seekable = self.is_stored_verbatim
            && input.size.is_some_and(|size| size > 0)
            && options.record_limit.is_none()
            && line_endings == options.line_endings
            && matches!(framing, Framing::Lines | Framing::UniversalLines | Framing::Csv(_));
        let mut records = RecordReader::new(self.bytes, input.name.clone(), framing, line_endings, options.limits);
        let header_count = u64::from(options.header.is_declared_header() && options.header_line_count.is_none());
        records.remaining_records = options.record_limit.map(|limit| limit.saturating_add(header_count));
        DecodedInput {
            records,
            is_seekable,
            may_have_header,
            looks_like_table: self.looks_like_table,
            has_preamble: options.header.is_declared_header() && table::has_preamble(&self.first_rows),
            stored_bytes_read: self.stored_bytes_read,
        }
    }
}

/// Extends `head` to `size` bytes, and returns whether `source` ended first.
fn fill_head(source: &mut impl Read, head: &mut Vec<u8>, size: usize) -> io::Result<bool> {
    source.take((size - head.len()) as u64).read_to_end(head)?;
    Ok(head.len() < size)
}

/// Applies the encoding and the byte-order mark policy to `source`, which must be at the start of an input. Also
/// returns whether the text is transcoded.
pub fn decode_text(
    mut source: Box<dyn Read + Send>,
    name: &str,
    options: &ReadOptions,
) -> io::Result<(Box<dyn Read + Send>, bool)> {
    if options.bom_policy == BomPolicy::Keep {
        return Ok((source, false));
    }
    let mut start = Vec::new();
    let is_at_end = fill_head(&mut source, &mut start, 4)?;
    if options.bom_policy == BomPolicy::Decode && matches!(start[..], [0xff, 0xfe, 0, 0] | [0, 0, 0xfe, 0xff]) {
        return Err(io::Error::other(Error::Fatal(format!(
            "{name} is UTF-32, which is not supported\nConvert it with `iconv -f UTF-32 -t UTF-8`."
        ))));
    }
    let rest = source.take(if is_at_end { 0 } else { u64::MAX });
    let bom_encoding = encoding_rs::Encoding::for_bom(&start).map(|(encoding, _)| encoding);
    // A UTF-8 byte-order mark overrides `options.encoding`.
    if bom_encoding == Some(encoding_rs::UTF_8) {
        return Ok((Box::new(io::Cursor::new(start.split_off(3)).chain(rest)), false));
    }
    let source = io::Cursor::new(start).chain(rest);
    match bom_encoding.or(options.encoding).filter(|_| options.bom_policy == BomPolicy::Decode) {
        Some(encoding) => Ok((Box::new(TranscodingReader::new(source, encoding, name)), true)),
        None => Ok((Box::new(source), false)),
    }
}

/// Returns the name of the binary format whose signature starts `head`, if that format cannot be read as lines.
fn identify_binary_format(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [0x1f, 0x8b, 8, ..] => "gzip data",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "zstd data",
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => "xz data",
        [0x04, 0x22, 0x4d, 0x18, ..] => "lz4 data",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => "bzip2 data",
        [b'P', b'K', 3, 4, ..] => "a zip archive or a spreadsheet",
        [b'S', b'E', b'Q', 1..=6, ..] => "a Hadoop SequenceFile",
        [0xff, 6, 0, 0, b's', b'N', b'a', b'P', b'p', b'Y', ..] | [0x82, b'S', b'N', b'A', b'P', b'P', b'Y', 0, ..] => {
            "Snappy data"
        }
        [b'O', b'b', b'j', 1, ..] => "an Avro file",
        [b'O', b'R', b'C', 0..=8 | 0x11..=0x1f | 0x80.., ..] if head.contains(&0) => "an ORC table",
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..]
        | [b'F', b'E', b'A', b'1', 0, ..]
        | [0xff, 0xff, 0xff, 0xff, _, _, 0, 0, ..] => "an Arrow table",
        [0xd0, 0xcf, 0x11, 0xe0, 0xa1, 0xb1, 0x1a, 0xe1, ..] => "an Excel 97 spreadsheet or another Office document",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "a Parquet table",
        _ if head.get(257..262) == Some(b"ustar") && head[..100].ends_with(b"\0") => "a tar archive",
        _ => return None,
    })
}

/// Converts decompression errors to [`Error::CorruptInput`].
struct DecompressingReader {
    decoder: Box<dyn Read + Send>,
    name: String,
}

impl Read for DecompressingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.decoder.read(buffer) {
            Err(cause) if cause.raw_os_error().is_none() => {
                Err(io::Error::other(create_corrupt_error(&self.name, &cause)))
            }
            result => result,
        }
    }
}

fn create_corrupt_error(name: &str, cause: &io::Error) -> Error {
    let cause =
        format!("it is truncated, corrupt or not in the format of its file extension ({})", describe_io_error(cause));
    Error::CorruptInput { action: "decompress".to_owned(), name: name.to_owned(), cause }
}
