//! Describes how records are converted before and after the mapper, the combiner and the reducer.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::data::builtin::{AggregateFunction, BuiltinReducer, FieldSelection};
use crate::data::input::FileSplit;
use crate::data::pair::{Datum, Pair, RecordDecoder, RecordEncoder, Transcoder};
use crate::data::records::{Framing, LineEndings};
use crate::model::error::{Error, Result};
use crate::util::text;

/// The record conversions and built-in functions of a job. For a `None` field, records pass through unchanged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StreamConfig {
    pub before_map: Option<MapInputEncoding>,
    /// Converts to the shuffle's record format, or to the part's format in a map-only job.
    pub after_map: Option<Transcoder>,
    pub before_combine: Option<Transcoder>,
    pub after_combine: Option<Transcoder>,
    /// Runs after any combiner command. A built-in reducer then reads its partial aggregates.
    pub builtin_combiner: Option<AggregateFunction>,
    /// Converts to the reducer's input format, or to the part's format if there is no reducer command.
    pub before_reduce: Option<Transcoder>,
    pub builtin_reducer: Option<BuiltinReducer>,
    pub after_reduce: Option<Transcoder>,
    /// The line endings that are recognised in the output of commands.
    pub line_endings: LineEndings,
    /// The prefix of a counter or status line on stderr.
    pub reporter_prefix: BString,
}

impl Default for StreamConfig {
    fn default() -> Self {
        Self::with_line_endings(LineEndings::CrLf)
    }
}

impl StreamConfig {
    /// Returns a configuration with no conversions and no built-in functions.
    pub fn with_line_endings(line_endings: LineEndings) -> Self {
        Self {
            before_map: None,
            after_map: None,
            before_combine: None,
            after_combine: None,
            builtin_combiner: None,
            before_reduce: None,
            builtin_reducer: None,
            after_reduce: None,
            line_endings,
            reporter_prefix: "reporter:".into(),
        }
    }

    /// Makes a built-in reducer read the map output instead of partial aggregates, which a user cannot interpret.
    pub fn disable_partial_aggregation(&mut self) {
        if self.builtin_reducer.is_some() {
            self.builtin_combiner = None;
        }
    }
}

/// The conversion of each input record to a pair for the mapper. The records must be read with their bytes unchanged.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MapInputEncoding {
    pub pair_extraction: PairExtraction,
    /// A built-in mapper that selects fields.
    pub field_selection: Option<FieldSelection>,
    /// Whether the `field_selection` mapper reads only the value instead of the whole pair.
    pub selects_from_value: bool,
    pub encoder: RecordEncoder,
}

/// The method that derives a key and a value from an input record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum PairExtraction {
    /// The key is the record's offset in its file, and the value is the record.
    Offset,
    /// The decoder splits the record into a key and a value.
    Split(RecordDecoder),
    /// The key is the text from `begin` through the record delimiter. Text before `begin` is discarded.
    Element { begin: BString },
}

/// Applies a [`MapInputEncoding`] to the consecutive records of one file split.
pub struct MapInputEncoder<'a> {
    encoding: &'a MapInputEncoding,
    file_split: &'a FileSplit,
    /// The offset of the next record in its file.
    offset: u64,
}

impl<'a> MapInputEncoder<'a> {
    pub fn new(encoding: &'a MapInputEncoding, file_split: &'a FileSplit) -> Self {
        Self { encoding, file_split, offset: file_split.start_offset() }
    }

    /// Appends the mapper's input for `record` to `output`. Returns false, and appends nothing, if `record` is
    /// empty apart from a BOM or lacks the `begin` text of an element.
    pub fn encode_record(&mut self, mut record: &[u8], framing: &Framing, output: &mut Vec<u8>) -> Result<bool> {
        let MapInputEncoding { pair_extraction, selects_from_value, encoder, .. } = self.encoding;
        let offset = self.offset;
        self.offset += record.len() as u64;
        if offset == 0 {
            record = record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record);
        }
        if record.is_empty() {
            return Ok(false);
        }
        let offset_bytes = offset.to_be_bytes();
        let body = framing.strip_terminator(record);
        let pair = match pair_extraction {
            PairExtraction::Offset => Pair { key: Datum::Offset(&offset_bytes), value: Datum::Text(body) },
            PairExtraction::Split(decoder) => decoder.decode(body)?,
            PairExtraction::Element { begin } => match body.find(begin) {
                None => return Ok(false),
                Some(_) if body.len() == record.len() => {
                    return Err(Error::Fatal(format!(
                        "{} ends within a record: its last {} is never closed",
                        self.file_split.input.name,
                        text::escape_bytes(begin)
                    )));
                }
                Some(start) => Pair { key: Datum::Text(&record[start..]), value: Datum::Text(b"") },
            },
        };
        let Some(selection) = &self.encoding.field_selection else {
            encoder.encode(pair, output);
            return Ok(true);
        };
        let selected_fields = if *selects_from_value {
            selection.select_fields(pair.value.bytes())
        } else {
            selection.select_fields(&selection.join_pair(pair))
        };
        let (key, value) = match selected_fields {
            (Some(key), value) => (key, value.unwrap_or_default()),
            // If no key field is selected, the value fields become the key.
            (None, value) => (value.unwrap_or_default(), Vec::new()),
        };
        encoder.encode(Pair { key: Datum::Text(&key), value: Datum::Text(&value) }, output);
        Ok(true)
    }
}
