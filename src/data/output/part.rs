//! Writes a part: the job output that one attempt produces.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::by_key::KeyedFileWriter;
use super::stdout::{OrderedStdout, StdoutPart};
use crate::data::codec::{Codec, Encoder};
use crate::data::fields::Separator;
use crate::data::records::Framing;
use crate::model::counters::{self, Counters};
use crate::model::error::{Error, IoContext, Result};
use crate::util::sys::fs::start_writeback;

/// The number of bytes written to a file between two calls to [`start_writeback`].
const WRITEBACK_INTERVAL_BYTES: u64 = 16 << 20;

/// The destination of an attempt's part.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum PartDestination {
    Stdout {
        /// The part's position in the output order.
        index: usize,
        /// If false, the part is buffered until the attempt has succeeded.
        is_streaming: bool,
    },
    File {
        #[serde(with = "crate::util::serde_path")]
        path: PathBuf,
        /// The output directory's path, for error messages.
        #[serde(with = "crate::util::serde_path")]
        display_path: PathBuf,
    },
}

/// An opened [`PartDestination`].
enum PartTarget<'a> {
    Stdout(StdoutPart<'a>),
    File { file: File, path: &'a PathBuf, display_path: &'a PathBuf },
}

/// Counts the encoder's output and writes it to `target`.
struct PartSink<'a> {
    /// `None` once the part is discarded, so that the trailer that an encoder writes when dropped is ignored.
    target: Option<PartTarget<'a>>,
    written_bytes: u64,
}

/// The compression and file structure of a part.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct PartLayout {
    pub codec: Option<Codec>,
    /// If set, the part is a directory with one file per key, and this separator ends each line's key.
    pub by_key: Option<Separator>,
}

/// The writer that implements a [`PartLayout`].
enum LayoutWriter<'a> {
    SingleStream(Encoder<PartSink<'a>>),
    ByKey { writer: KeyedFileWriter<'a>, display_path: &'a PathBuf },
}

/// Writes one part. Dropping it before [`finish`](Self::finish) deletes a single-file part, and discards the buffered
/// output of a part for stdout.
pub struct PartWriter<'a> {
    /// `None` only during and after `finish`.
    writer: Option<LayoutWriter<'a>>,
    line_count: u64,
    has_partial_line: bool,
}

impl<'a> PartWriter<'a> {
    /// `memory_limit` bounds the line buffers of a by-key layout, and `thread_count` applies to compression.
    pub fn create(
        destination: &'a PartDestination,
        layout: &'a PartLayout,
        (memory_limit, thread_count): (usize, usize),
        stdout: &'a OrderedStdout,
    ) -> Result<Self> {
        let create_stream_writer = |target| {
            Encoder::new(layout.codec, PartSink { target: Some(target), written_bytes: 0 }, thread_count)
                .map(LayoutWriter::SingleStream)
                .map_err(convert_encoder_error)
        };
        let writer = match (destination, &layout.by_key) {
            (PartDestination::Stdout { index, is_streaming }, _) => {
                create_stream_writer(PartTarget::Stdout(stdout.open_part(*index, *is_streaming)))?
            }
            (PartDestination::File { path, display_path }, None) => {
                let file = File::create(path).with_path_context("write the output", display_path)?;
                create_stream_writer(PartTarget::File { file, path, display_path })?
            }
            (PartDestination::File { path, display_path }, Some(separator)) => {
                let writer = KeyedFileWriter::create(path, separator, layout.codec, memory_limit)
                    .with_path_context("write the output", display_path)?;
                LayoutWriter::ByKey { writer, display_path }
            }
        };
        Ok(Self { writer: Some(writer), line_count: 0, has_partial_line: false })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (Some(writer), Some(&last_byte)) = (&mut self.writer, bytes.last()) else { return Ok(()) };
        // The previous write has already counted its partial line.
        self.line_count += Framing::Lines.count_records(bytes) - u64::from(self.has_partial_line);
        self.has_partial_line = last_byte != b'\n';
        match writer {
            LayoutWriter::SingleStream(encoder) => encoder.write_all(bytes).map_err(convert_encoder_error),
            LayoutWriter::ByKey { writer, display_path } => {
                writer.write(bytes).with_path_context("write the output", display_path)
            }
        }
    }

    pub fn line_count(&self) -> u64 {
        self.line_count
    }

    /// Completes the part, and adds its size after compression to `counters`.
    pub fn finish(mut self, counters: &mut Counters) -> Result<()> {
        let (written_bytes, target) = match self.writer.take() {
            Some(LayoutWriter::SingleStream(encoder)) => {
                let sink = encoder.finish().map_err(convert_encoder_error)?;
                (sink.written_bytes, sink.target)
            }
            Some(LayoutWriter::ByKey { mut writer, display_path }) => {
                writer.finish().with_path_context("write the output", display_path)?;
                (writer.written_bytes, None)
            }
            None => (0, None),
        };
        counters.add(counters::BYTES_WRITTEN, written_bytes);
        if let Some(PartTarget::Stdout(part)) = target { part.finish() } else { Ok(()) }
    }
}

fn convert_encoder_error(error: io::Error) -> Error {
    Error::from_io("compress the output", error)
}

impl Drop for PartWriter<'_> {
    fn drop(&mut self) {
        if let Some(LayoutWriter::SingleStream(encoder)) = &mut self.writer
            && let Some(PartTarget::File { path, .. }) = encoder.get_mut().target.take()
        {
            let _ = fs::remove_file(path);
        }
    }
}

impl Write for PartSink<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let start_offset = self.written_bytes;
        self.written_bytes += bytes.len() as u64;
        let result = match &mut self.target {
            Some(PartTarget::Stdout(part)) => part.write(bytes),
            Some(PartTarget::File { file, display_path, .. }) => {
                if start_offset / WRITEBACK_INTERVAL_BYTES != self.written_bytes / WRITEBACK_INTERVAL_BYTES {
                    start_writeback(file);
                }
                file.write_all(bytes).with_path_context("write the output", display_path)
            }
            None => Ok(()),
        };
        result.map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
