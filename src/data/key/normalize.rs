//! Builds the normalized key of a line: the bytes that, prepended to it, sort in the job's order.

use super::config::{KeyConfig, ShuffleRecordFormat};
use super::number::{encode_number, find_hadoop_number_prefix};
use super::spec::KeySpec;

/// Returns true if `bytes` contains a *low byte*, one that is less than a tab. Only low bytes can make
/// whole-line order differ from key order.
pub fn has_low_bytes(bytes: &[u8]) -> bool {
    // The loop has no early exit, so that the compiler vectorises it.
    bytes.iter().fold(u8::MAX, |min, &byte| min.min(byte)) < b'\t'
}

impl KeyConfig {
    /// Returns true if lines without low bytes sort correctly with an empty normalized key.
    pub fn is_line_order(&self) -> bool {
        self.sort_by.is_empty()
            && self.separator.bytes() == b"\t"
            && !matches!(self.record_format, ShuffleRecordFormat::Binary(_))
    }

    /// Appends the normalized key of `line`, which may be empty, to `out`.
    pub fn append_normalized_key(&self, line: &[u8], out: &mut Vec<u8>) {
        if self.record_format == ShuffleRecordFormat::LineWithNewline {
            // This format is sorted by the whole line, so the normalized key is empty.
        } else if self.is_line_order() {
            self.append_escaped_key(line, out);
        } else if self.sort_by.is_empty() {
            append_terminated_text(self.extract_key(line), out);
        } else if let Some(separator) = &self.hadoop_key_separator {
            let key = self.extract_key(line);
            for spec in &self.sort_by {
                let slice = spec.find_slice(key, separator);
                out.push(u8::from(slice.is_some() != spec.reverse));
                if let Some(slice) = slice {
                    let field = if spec.numeric { find_hadoop_number_prefix(slice) } else { slice };
                    spec.append_normalized_field(field, out);
                }
            }
        } else {
            for spec in &self.sort_by {
                spec.append_normalized_field(spec.extract_slice(line, &self.separator), out);
            }
        }
    }

    /// Key `a\x01` must sort after key `a`, but `a\x01` is less than `a<TAB>`. The normalized form of such a key
    /// has a newline before each low byte: a newline is the next byte after a tab, and no line contains one.
    fn append_escaped_key(&self, line: &[u8], out: &mut Vec<u8>) {
        let key = self.extract_key(line);
        let Some(last_field_start) = self.separator.find_field_start(key, self.key_field_count) else { return };
        if has_low_bytes(&key[last_field_start..]) {
            out.extend(&key[..last_field_start]);
            for &byte in &key[last_field_start..] {
                if byte < b'\t' {
                    out.push(b'\n');
                }
                out.push(byte);
            }
            out.push(b'\t');
        }
    }
}

impl KeySpec {
    #[inline]
    pub(super) fn append_normalized_field(&self, slice: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        if self.numeric {
            encode_number(slice, out);
        } else {
            append_terminated_text(slice, out);
            if self.fold_case {
                out[start..].make_ascii_uppercase();
            }
        }
        if self.reverse {
            for byte in &mut out[start..] {
                *byte = !*byte;
            }
        }
    }
}

/// Appends `text` and a zero terminator. Bytes 0 and 1 are escaped as `1 1` and `1 2`, so that the
/// terminator is less than every byte of the text.
fn append_terminated_text(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(offset) = memchr::memchr2(0, 1, text) {
        out.extend_from_slice(&text[..offset]);
        out.extend([1, text[offset] + 1]);
        text = &text[offset + 1..];
    }
    out.extend(text);
    out.push(0);
}
