//! Finds record boundaries. A record includes its terminator.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::data::pair::BinaryFormat;

/// The rule that divides a byte stream into records.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Framing {
    /// LF ends a record.
    Lines,
    /// LF ends a record, except within a quoted field. Each of these bytes is a field delimiter.
    Csv(BString),
    /// This byte string ends a record.
    Delimited(BString),
    /// This many lines make a record.
    LineGroups(u32),
    /// A record begins at each line that starts with this byte string.
    Prefixed(BString),
    /// LF, CRLF or CR ends a record, and is not normalized.
    UniversalLines,
    /// Each record is a binary key-value pair, with no terminator.
    Pairs(BinaryFormat),
}

impl Framing {
    /// Returns the length of the first record, or `None` if it is incomplete.
    pub fn find_first_record_end(&self, bytes: &[u8]) -> Option<usize> {
        match self {
            Self::Lines => Some(memchr::memchr(b'\n', bytes)? + 1),
            Self::Csv(delimiters) => Some(find_unquoted(bytes, delimiters, b'\n')? + 1),
            Self::Delimited(delimiter) => Some(bytes.find(delimiter)? + delimiter.len()),
            Self::LineGroups(line_count) => Some(memchr::memchr_iter(b'\n', bytes).nth(*line_count as usize - 1)? + 1),
            Self::Prefixed(prefix) => memchr::memchr_iter(b'\n', bytes)
                .map(|offset| offset + 1)
                .find(|&start| bytes[start..].starts_with(prefix)),
            Self::Pairs(format) => format.find_pair_end(bytes),
            Self::UniversalLines => {
                let offset = memchr::memchr2(b'\n', b'\r', bytes)?;
                // A final CR may be the first half of a CRLF, so its record is incomplete.
                let is_crlf = bytes[offset] == b'\r' && *bytes.get(offset + 1)? == b'\n';
                Some(offset + 1 + usize::from(is_crlf))
            }
        }
    }

    pub fn strip_terminator<'a>(&self, record: &'a [u8]) -> &'a [u8] {
        let trim_suffix = |bytes: &'a [u8], suffix: &[u8]| bytes.strip_suffix(suffix).unwrap_or(bytes);
        match self {
            Self::Lines | Self::Csv(_) | Self::LineGroups(_) | Self::Prefixed(_) => trim_suffix(record, b"\n"),
            Self::UniversalLines => trim_suffix(trim_suffix(record, b"\n"), b"\r"),
            Self::Delimited(delimiter) => trim_suffix(record, delimiter),
            Self::Pairs(_) => record,
        }
    }

    /// Returns the total length of the complete records in `bytes`.
    pub fn find_last_record_end(&self, bytes: &[u8]) -> usize {
        if self.is_newline_delimited(bytes) {
            return memchr::memrchr(b'\n', bytes).map_or(0, |offset| offset + 1);
        }
        let mut end = 0;
        while let Some(length) = self.find_first_record_end(&bytes[end..]) {
            end += length;
        }
        end
    }

    /// Returns the offset of the first record that starts in `suffix`, which ends at a record boundary but may begin
    /// anywhere. For CSV with unbalanced quotes the offset may be wrong, so it is suitable only for choosing a sample.
    pub fn find_record_start(&self, suffix: &[u8]) -> Option<usize> {
        let mut line_starts = memchr::memchr_iter(b'\n', suffix).map(|offset| offset + 1);
        let start = match self {
            Self::Csv(_) => {
                let mut quote_count = bytecount::count(suffix, b'"');
                let mut previous_start = 0;
                line_starts.find(|&start| {
                    quote_count -=
                        bytecount::count(&suffix[std::mem::replace(&mut previous_start, start)..start], b'"');
                    quote_count.is_multiple_of(2)
                })
            }
            Self::LineGroups(line_count) => {
                line_starts.nth((Self::Lines.count_records(suffix) as usize).checked_sub(1)? % *line_count as usize)
            }
            Self::Pairs(_) => None,
            _ => self.find_first_record_end(suffix),
        };
        start.filter(|&start| start < suffix.len())
    }

    /// Iterates over the records in `batch`. The last record of an input may have no terminator.
    pub fn split_records<'a>(&self, mut batch: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || {
            let length = self.find_first_record_end(batch).unwrap_or(batch.len());
            batch.split_off(..length).filter(|record| !record.is_empty())
        })
    }

    pub fn count_records(&self, batch: &[u8]) -> u64 {
        if self.is_newline_delimited(batch) {
            let has_unterminated_record = batch.last().is_some_and(|&byte| byte != b'\n');
            return bytecount::count(batch, b'\n') as u64 + u64::from(has_unterminated_record);
        }
        self.split_records(batch).count() as u64
    }

    /// Returns whether the record terminators in `bytes` are exactly its LF bytes, which allows a faster search.
    fn is_newline_delimited(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Lines => true,
            Self::Csv(_) => memchr::memchr(b'"', bytes).is_none(),
            _ => false,
        }
    }
}

/// Returns the offset of the first `needle` outside quoted fields. `csv` must start at a field boundary.
///
/// As in Python's csv module and in spreadsheets, a quote is special only as the first byte of a field, so `5" disk`
/// is unquoted text. csv-core is unsuitable: it copies every field, and accepts one delimiter where `delimiters` may
/// have two.
pub fn find_unquoted(csv: &[u8], delimiters: &[u8], needle: u8) -> Option<usize> {
    let mut offset = 0;
    loop {
        offset += memchr::memchr2(needle, b'"', &csv[offset..])?;
        if csv[offset] == needle {
            return Some(offset);
        }
        let mut is_quoted = offset == 0 || delimiters.contains(&csv[offset - 1]);
        offset += 1;
        while is_quoted {
            offset += memchr::memchr(b'"', &csv[offset..])? + 1;
            // A doubled quote is an escaped quote, and the field continues.
            is_quoted = csv.get(offset) == Some(&b'"');
            offset += usize::from(is_quoted);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_records_end_outside_quotes() {
        let records =
            ["a,\"x\ny\",b\n", "\"say \"\"\n\"\"\",c\n", "5\" disk,d;\"e\n", "\"\",\"\"\"\"\n", "\"open\nstill"];
        let text = records.concat();
        let framing = Framing::Csv(",".into());
        assert_eq!(framing.split_records(text.as_bytes()).collect::<Vec<_>>(), records.map(str::as_bytes));
        assert_eq!(framing.find_last_record_end(text.as_bytes()), text.len() - records[4].len());
    }
}
