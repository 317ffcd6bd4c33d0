//! The binary record formats, in which a record is a key datum followed by a value datum.

use serde::{Deserialize, Serialize};

use super::datum::{Datum, Pair};
use super::java;
use super::typed_bytes::{self, TypedBytesError};
use crate::model::error::{Error, Result};
use crate::util::text;

/// A binary encoding of a datum. Lengths are 4 bytes, big-endian.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum BinaryFormat {
    /// Hadoop's rawbytes: a length, then the data.
    Raw,
    /// Hadoop's typedbytes.
    Typed,
    /// mrstream's internal format, which preserves every [`Datum`] variant: a tag byte, a length, then the data.
    Tagged,
}

impl BinaryFormat {
    /// Returns the length of the first datum, or `None` if it is incomplete.
    /// A malformed datum extends to the end of `bytes`.
    #[inline]
    fn find_datum_end(self, bytes: &[u8]) -> Option<usize> {
        let find_prefixed_end = |tag_size: usize| {
            let data_length = u32::from_be_bytes(*bytes.get(tag_size..)?.first_chunk()?) as usize;
            let end = tag_size + 4 + data_length;
            (end <= bytes.len()).then_some(end)
        };
        match self {
            Self::Raw => find_prefixed_end(0),
            Self::Tagged => find_prefixed_end(1),
            Self::Typed => match typed_bytes::find_value_end(bytes) {
                Ok(end) => Some(end),
                Err(TypedBytesError::Incomplete) => None,
                Err(TypedBytesError::Malformed) => Some(bytes.len()),
            },
        }
    }

    /// Returns the length of the first pair, or `None` if it is incomplete.
    /// A malformed pair extends to the end of `bytes`, and [`decode`](Self::decode) reports the error.
    #[inline]
    pub fn find_pair_end(self, bytes: &[u8]) -> Option<usize> {
        if self == Self::Typed && typed_bytes::find_value_end(bytes) == Err(TypedBytesError::Malformed) {
            return Some(bytes.len());
        }
        let key_end = self.find_datum_end(bytes)?;
        Some(key_end + self.find_datum_end(&bytes[key_end..])?)
    }

    /// Returns the first datum and the bytes after it, or `None` if that datum is incomplete or malformed.
    #[inline]
    fn decode_datum(self, bytes: &[u8]) -> Option<(Datum<'_>, &[u8])> {
        let end =
            if self == Self::Typed { typed_bytes::find_value_end(bytes).ok()? } else { self.find_datum_end(bytes)? };
        let (encoded, remainder) = bytes.split_at(end);
        let datum = match (self, encoded[0]) {
            (Self::Raw, _) => Datum::Bytes(&encoded[4..]),
            (Self::Typed, _) => Datum::Typed(encoded),
            (Self::Tagged, b't') => Datum::Text(&encoded[5..]),
            (Self::Tagged, b'o') => Datum::Offset(encoded[5..].try_into().ok()?),
            (Self::Tagged, b'b') => Datum::Bytes(&encoded[5..]),
            (Self::Tagged, b'y') => Datum::Typed(&encoded[5..]),
            (Self::Tagged, _) => Datum::Null,
        };
        Some((datum, remainder))
    }

    /// Returns the key of `record`, which [`decode`](Self::decode) must have validated earlier.
    #[inline]
    pub fn extract_key(self, record: &[u8]) -> Datum<'_> {
        self.decode_datum(record).map_or(Datum::Null, |(key, _)| key)
    }

    #[inline]
    pub fn decode(self, record: &[u8]) -> Result<Pair<'_>> {
        if let Some((key, remainder)) = self.decode_datum(record)
            && let Some((value, _)) = self.decode_datum(remainder)
        {
            return Ok(Pair { key, value });
        }
        Err(self.create_decode_error(record))
    }

    #[cold]
    fn create_decode_error(self, record: &[u8]) -> Error {
        let format_name = if self == Self::Typed { "typedbytes" } else { "rawbytes" };
        Error::Fatal(format!(
            "a command's output is not {format_name}, or ends in the middle of a record: {}",
            text::format_excerpt(record, 60)
        ))
    }

    pub(super) fn encode_datum(self, datum: Datum, output: &mut Vec<u8>) {
        // Appends `tag`, the total length of `slices`, and then `slices`.
        let append_prefixed = |tag: &[u8], slices: &[&[u8]], output: &mut Vec<u8>| {
            let length: usize = slices.iter().map(|slice| slice.len()).sum();
            output.extend_from_slice(tag);
            output.extend((length as u32).to_be_bytes());
            for slice in slices {
                output.extend_from_slice(slice);
            }
        };
        match (self, datum) {
            (Self::Raw, Datum::Text(text)) => append_prefixed(b"", &[&java::encode_vint(text.len()), text], output),
            (Self::Raw, _) => append_prefixed(b"", &[datum.bytes()], output),
            (Self::Typed, Datum::Typed(encoded)) => output.extend_from_slice(encoded),
            (Self::Typed, Datum::Offset(bytes)) => {
                output.push(typed_bytes::LONG);
                output.extend_from_slice(bytes);
            }
            (Self::Typed, Datum::Bytes(bytes)) => append_prefixed(&[typed_bytes::BYTES], &[bytes], output),
            (Self::Typed, _) => append_prefixed(&[typed_bytes::STRING], &[datum.bytes()], output),
            (Self::Tagged, Datum::Text(bytes)) => append_prefixed(b"t", &[bytes], output),
            (Self::Tagged, Datum::Offset(bytes)) => append_prefixed(b"o", &[bytes], output),
            (Self::Tagged, Datum::Bytes(bytes)) => append_prefixed(b"b", &[bytes], output),
            (Self::Tagged, Datum::Typed(bytes)) => append_prefixed(b"y", &[bytes], output),
            (Self::Tagged, Datum::Null) => append_prefixed(b"n", &[], output),
        }
    }
}
