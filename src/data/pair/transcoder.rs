//! Decodes records into pairs, encodes pairs as records, and converts records from one format to another.

use bstr::BString;
use serde::{Deserialize, Serialize};

use super::binary_format::BinaryFormat;
use super::datum::{Datum, Pair};
use crate::data::fields::Separator;
use crate::model::error::Result;
use crate::util::byte_search::BytePositions;

/// A record format from which a pair is decoded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordDecoder {
    /// A line whose first `key_field_count` fields are the key. The value is empty if there are no more fields.
    Fields {
        separator: Separator,
        key_field_count: usize,
    },
    /// A line that is entirely the key. The value is null.
    Key,
    Binary(BinaryFormat),
}

impl RecordDecoder {
    /// If `record` is a line, it must not include its newline.
    #[inline]
    pub fn decode<'a>(&self, record: &'a [u8]) -> Result<Pair<'a>> {
        match self {
            Self::Fields { separator, key_field_count } => {
                let (key, remainder) = record.split_at(separator.find_field_end(record, *key_field_count));
                let value = remainder.get(separator.bytes().len()..).unwrap_or_default();
                Ok(Pair { key: Datum::Text(key), value: Datum::Text(value) })
            }
            Self::Key => Ok(Pair { key: Datum::Text(record), value: Datum::Null }),
            Self::Binary(format) => format.decode(record),
        }
    }
}

/// A record format in which a pair is encoded.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordEncoder {
    /// The key, this separator, the value and a newline.
    Text(BString),
    /// The format of a part file: like `Text`, but a null datum is omitted together with the separator.
    Part(BString),
    KeyOnly,
    ValueOnly,
    Binary(BinaryFormat),
}

impl RecordEncoder {
    #[inline]
    pub fn encode(&self, Pair { key, value }: Pair, output: &mut Vec<u8>) {
        match (self, key, value) {
            (Self::Binary(format), ..) => {
                format.encode_datum(key, output);
                format.encode_datum(value, output);
                return;
            }
            (Self::Part(_), Datum::Null, Datum::Null) => return,
            (Self::KeyOnly, datum, _)
            | (Self::ValueOnly, _, datum)
            | (Self::Part(_), datum, Datum::Null)
            | (Self::Part(_), Datum::Null, datum) => datum.append_text(output),
            (Self::Text(separator) | Self::Part(separator), ..) => {
                key.append_text(output);
                output.extend_from_slice(separator);
                value.append_text(output);
            }
        }
        output.push(b'\n');
    }

    pub fn binary_format(&self) -> Option<BinaryFormat> {
        if let Self::Binary(format) = self { Some(*format) } else { None }
    }
}

/// A conversion of records from the format of `decoder` to that of `encoder`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transcoder {
    pub decoder: RecordDecoder,
    pub encoder: RecordEncoder,
}

impl Transcoder {
    /// Returns whether transcoding leaves `line` unchanged, as it does for most lines with the default settings.
    /// A caller that knows `key_length` passes it to save a search.
    #[inline(always)]
    pub fn preserves_line(&self, line: &[u8], key_length: Option<usize>) -> bool {
        match (&self.decoder, &self.encoder) {
            (
                RecordDecoder::Fields { separator, key_field_count },
                RecordEncoder::Text(output_separator) | RecordEncoder::Part(output_separator),
            ) => {
                separator.matches(output_separator)
                    && key_length.unwrap_or_else(|| separator.find_field_end(line, *key_field_count)) < line.len()
            }
            (RecordDecoder::Key, RecordEncoder::KeyOnly | RecordEncoder::Part(_)) => true,
            _ => false,
        }
    }

    /// Transcodes the complete records in `batch`, and returns the result and the record count.
    /// The result is `batch` itself if no record changes, and the contents of `buffer` otherwise.
    pub fn transcode_batch<'a>(&self, batch: &'a [u8], buffer: &'a mut Vec<u8>) -> Result<(&'a [u8], u64)> {
        buffer.clear();
        let mut start = 0;
        let mut record_count = 0;
        if let RecordDecoder::Binary(format) = self.decoder {
            while start < batch.len() {
                let end = format.find_pair_end(&batch[start..]).map_or(batch.len(), |length| start + length);
                self.encoder.encode(format.decode(&batch[start..end])?, buffer);
                start = end;
                record_count += 1;
            }
            return Ok((buffer, record_count));
        }
        // `buffer` holds the result for `batch[..copied_end]`. Consecutive unchanged lines are copied together.
        let mut copied_end = 0;
        for end in BytePositions::new(b'\n', batch) {
            if !self.preserves_line(&batch[start..end], None) {
                buffer.extend_from_slice(&batch[copied_end..start]);
                self.encoder.encode(self.decoder.decode(&batch[start..end])?, buffer);
                copied_end = end + 1;
            }
            start = end + 1;
            record_count += 1;
        }
        if copied_end == 0 {
            return Ok((batch, record_count));
        }
        buffer.extend_from_slice(&batch[copied_end..]);
        Ok((buffer, record_count))
    }
}
