//! Keys and values, independent of any record format.

use std::borrow::Cow;
use std::io::Write;

use super::{java, typed_bytes};

/// A key or a value, borrowed from a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Datum<'a> {
    Text(&'a [u8]),
    /// The byte offset of a line in its file, big-endian so that byte order is numeric order.
    Offset(&'a [u8; 8]),
    Bytes(&'a [u8]),
    /// A complete typedbytes value, including its type code.
    Typed(&'a [u8]),
    Null,
}

/// The key and the value of one record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pair<'a> {
    pub key: Datum<'a>,
    pub value: Datum<'a>,
}

impl<'a> Datum<'a> {
    /// Returns the bytes by which the datum is sorted and hashed.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Text(bytes) | Self::Bytes(bytes) | Self::Typed(bytes) => bytes,
            Self::Offset(bytes) => bytes,
            Self::Null => &[],
        }
    }

    /// Appends the text that Hadoop prints for the datum.
    #[inline]
    pub fn append_text(self, output: &mut Vec<u8>) {
        match self {
            Self::Text(text) => output.extend_from_slice(text),
            Self::Offset(bytes) => {
                let _ = write!(output, "{}", u64::from_be_bytes(*bytes));
            }
            Self::Bytes(bytes) => java::append_hex(bytes, " ", output),
            Self::Typed(value) => typed_bytes::append_text(value, output),
            Self::Null => output.extend(b"(null)"),
        }
    }

    pub fn to_text(self) -> Cow<'a, [u8]> {
        if let Self::Text(text) = self {
            return Cow::Borrowed(text);
        }
        let mut text = Vec::new();
        self.append_text(&mut text);
        Cow::Owned(text)
    }
}
