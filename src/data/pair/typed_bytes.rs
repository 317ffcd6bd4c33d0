//! Hadoop's typedbytes format, in which a value is a type code followed by big-endian data.

use std::io::Write;

use super::java;

pub const BYTES: u8 = 0;
const BYTE: u8 = 1;
const BOOLEAN: u8 = 2;
const INT: u8 = 3;
pub const LONG: u8 = 4;
const FLOAT: u8 = 5;
const DOUBLE: u8 = 6;
pub const STRING: u8 = 7;
const VECTOR: u8 = 8;
const LIST: u8 = 9;
const MAP: u8 = 10;
const END_OF_LIST: u8 = 255;

/// Maximum nesting depth. A deeper value is `Malformed`, which bounds the recursion.
const MAX_DEPTH: usize = 200;

/// The reason that a byte slice does not start with a complete value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TypedBytesError {
    /// The slice ends before the value does.
    Incomplete,
    /// The value has an unknown type code or a negative count, or exceeds [`MAX_DEPTH`].
    Malformed,
}

/// Returns the length of the first value in `bytes`.
#[inline]
pub fn find_value_end(bytes: &[u8]) -> Result<usize, TypedBytesError> {
    skip_value(bytes, 0, 0)
}

fn read_type_code(bytes: &[u8], offset: usize) -> Result<u8, TypedBytesError> {
    bytes.get(offset).copied().ok_or(TypedBytesError::Incomplete)
}

fn read_count(bytes: &[u8], offset: usize) -> Result<usize, TypedBytesError> {
    let encoded = bytes.get(offset..).and_then(<[u8]>::first_chunk).ok_or(TypedBytesError::Incomplete)?;
    usize::try_from(i32::from_be_bytes(*encoded)).map_err(|_| TypedBytesError::Malformed)
}

/// Returns the end offset of the value that starts at `start` and is nested `depth` levels deep.
fn skip_value(bytes: &[u8], start: usize, depth: usize) -> Result<usize, TypedBytesError> {
    let type_code = read_type_code(bytes, start)?;
    if depth > MAX_DEPTH {
        return Err(TypedBytesError::Malformed);
    }
    let end = match type_code {
        BYTE | BOOLEAN => start + 2,
        INT | FLOAT => start + 5,
        LONG | DOUBLE => start + 9,
        // Codes 50 to 200 are application-specific, and have the layout of `BYTES`.
        BYTES | STRING | 50..=200 => start + 5 + read_count(bytes, start + 1)?,
        VECTOR | MAP => {
            let item_count = read_count(bytes, start + 1)? * if type_code == MAP { 2 } else { 1 };
            let mut offset = start + 5;
            for _ in 0..item_count {
                offset = skip_value(bytes, offset, depth + 1)?;
            }
            offset
        }
        LIST => {
            let mut offset = start + 1;
            while read_type_code(bytes, offset)? != END_OF_LIST {
                offset = skip_value(bytes, offset, depth + 1)?;
            }
            offset + 1
        }
        _ => return Err(TypedBytesError::Malformed),
    };
    if end <= bytes.len() { Ok(end) } else { Err(TypedBytesError::Incomplete) }
}

/// Appends the text that Java prints for `value`, which must be exactly one valid value.
pub fn append_text(value: &[u8], output: &mut Vec<u8>) {
    match *value {
        [BYTE, byte] => {
            let _ = write!(output, "{}", byte as i8);
        }
        [BOOLEAN, byte] => {
            let _ = write!(output, "{}", byte != 0);
        }
        [INT, ref data @ ..] if let Ok(data) = data.try_into() => {
            let _ = write!(output, "{}", i32::from_be_bytes(data));
        }
        [LONG, ref data @ ..] if let Ok(data) = data.try_into() => {
            let _ = write!(output, "{}", i64::from_be_bytes(data));
        }
        [FLOAT, ref data @ ..] if let Ok(data) = data.try_into() => {
            output.extend_from_slice(java::format_float(f32::from_be_bytes(data)).as_bytes());
        }
        [DOUBLE, ref data @ ..] if let Ok(data) = data.try_into() => {
            output.extend_from_slice(java::format_float(f64::from_be_bytes(data)).as_bytes());
        }
        [STRING, _, _, _, _, ref text @ ..] => output.extend_from_slice(text),
        [VECTOR, _, _, _, _, ref items @ ..] | [LIST, ref items @ .., END_OF_LIST] => {
            append_items(items, b"[]", &[", "], output);
        }
        [MAP, _, _, _, _, ref items @ ..] => append_items(items, b"{}", &["=", ", "], output),
        _ => java::append_hex(value.get(5..).unwrap_or_default(), "", output),
    }
}

/// Appends the values in `items` between `brackets`, and separates them with each of `separators` in rotation.
fn append_items(mut items: &[u8], brackets: &[u8; 2], separators: &[&str], output: &mut Vec<u8>) {
    output.push(brackets[0]);
    for separator in separators.iter().cycle() {
        let Ok(end) = find_value_end(items) else { break };
        append_text(&items[..end], output);
        items = &items[end..];
        if !items.is_empty() {
            output.extend_from_slice(separator.as_bytes());
        }
    }
    output.push(brackets[1]);
}

#[cfg(test)]
mod tests {
    use super::*;

    const NESTED_VALUE: &[u8] =
        b"\x0a\0\0\0\x01\x07\0\0\0\x01k\x09\x03\xff\xff\xff\xfe\x02\x01\x08\0\0\0\x01\x06\x3f\xf8\0\0\0\0\0\0\xff";

    #[test]
    fn finds_end_of_nested_value_only_when_complete() {
        assert_eq!(find_value_end(NESTED_VALUE), Ok(NESTED_VALUE.len()));
        for length in 0..NESTED_VALUE.len() {
            assert_eq!(find_value_end(&NESTED_VALUE[..length]), Err(TypedBytesError::Incomplete));
        }
    }

    #[test]
    fn formats_nested_value_like_java() {
        let mut text = Vec::new();
        append_text(NESTED_VALUE, &mut text);
        assert_eq!(text, b"{k=[-2, true, [1.5]]}");
    }

    #[test]
    fn rejects_deep_nesting_and_unknown_type_code() {
        assert_eq!(find_value_end(&[LIST; 100_000]), Err(TypedBytesError::Malformed));
        assert_eq!(find_value_end(b"\x0b"), Err(TypedBytesError::Malformed));
    }
}
