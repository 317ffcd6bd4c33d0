//! The record encoding that buffers and runs share: `length`, `line_offset * 2 + has_count`, and `count`
//! if it exceeds 1 (all LEB128), followed by the record's bytes.

use std::ops::Range;

/// A decoded record. Records are ordered by `bytes` only. Records that compare equal are identical, so
/// sorts and merges need not be stable.
#[derive(Debug, Clone, Copy)]
pub struct ShuffleRecord<'a> {
    /// The partition index and normalized key, if any, followed by the line without its newline.
    pub bytes: &'a [u8],
    /// The offset of the line in `bytes`.
    pub line_offset: usize,
    /// The number of occurrences of the record.
    pub count: u64,
}

/// The maximum encoded size of a header: three 64-bit LEB128 integers.
pub const MAX_HEADER_SIZE: usize = 30;

impl<'a> ShuffleRecord<'a> {
    #[inline]
    pub fn line(&self) -> &'a [u8] {
        &self.bytes[self.line_offset..]
    }

    /// Returns the record at the start of `data`, and its encoded size.
    #[inline(always)]
    pub fn decode(data: &'a [u8]) -> (Self, usize) {
        let mut offset = 0;
        let length = read_varint(data, &mut offset) as usize;
        let tagged_offset = read_varint(data, &mut offset) as usize;
        let count = if tagged_offset & 1 == 1 { read_varint(data, &mut offset) } else { 1 };
        (Self { bytes: &data[offset..offset + length], line_offset: tagged_offset >> 1, count }, offset + length)
    }

    pub fn decode_all(mut data: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            if data.is_empty() {
                return None;
            }
            let (record, size) = Self::decode(data);
            data = &data[size..];
            Some(record)
        })
    }
}

/// A decoded record that refers to its bytes by offset, so that it can be a field of the buffer's owner.
#[derive(Default)]
pub struct RecordExtent {
    pub byte_range: Range<usize>,
    line_offset: usize,
    count: u64,
}

impl RecordExtent {
    /// `end_offset` is the offset in the buffer at which `record.bytes` ends.
    #[inline(always)]
    pub fn new(record: ShuffleRecord, end_offset: usize) -> Self {
        Self {
            byte_range: end_offset - record.bytes.len()..end_offset,
            line_offset: record.line_offset,
            count: record.count,
        }
    }

    #[inline(always)]
    pub fn get_record<'a>(&self, buffer: &'a [u8]) -> ShuffleRecord<'a> {
        ShuffleRecord { bytes: &buffer[self.byte_range.clone()], line_offset: self.line_offset, count: self.count }
    }
}

/// Writes a record header and returns its size. `out` must be at least [`MAX_HEADER_SIZE`] bytes long.
#[inline(always)]
pub fn write_header(length: usize, line_offset: usize, count: u64, out: &mut [u8]) -> usize {
    let mut offset = 0;
    write_varint(length as u64, out, &mut offset);
    write_varint((line_offset as u64) << 1 | u64::from(count > 1), out, &mut offset);
    if count > 1 {
        write_varint(count, out, &mut offset);
    }
    offset
}

#[inline(always)]
fn write_varint(mut value: u64, out: &mut [u8], offset: &mut usize) {
    while value >= 0x80 {
        out[*offset] = value as u8 | 0x80;
        value >>= 7;
        *offset += 1;
    }
    out[*offset] = value as u8;
    *offset += 1;
}

#[inline(always)]
fn read_varint(data: &[u8], offset: &mut usize) -> u64 {
    let mut value = 0;
    let mut shift = 0;
    loop {
        let byte = data[*offset];
        *offset += 1;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value;
        }
        shift += 7;
    }
}

/// The number of record bytes in a key prefix from [`encode_key_prefix`].
pub const KEY_PREFIX_BYTES: usize = 7;

/// Returns an integer that sorts in the same order as `bytes`: the first seven bytes, followed by the length
/// capped to 8. The length distinguishes `a` from `a\0`.
#[inline(always)]
pub fn encode_key_prefix(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(&first_bytes) => u64::from_be_bytes(first_bytes) & !0xff | 8,
        None => match (bytes.first_chunk(), bytes.last_chunk()) {
            // The two halves overlap, but the overlapping bits are equal.
            (Some(&first), Some(&last)) => {
                u64::from(u32::from_be_bytes(first)) << 32
                    | u64::from(u32::from_be_bytes(last)) << (64 - 8 * bytes.len())
                    | bytes.len() as u64
            }
            _ => (0..)
                .zip(bytes)
                .fold(bytes.len() as u64, |prefix, (index, &byte)| prefix | u64::from(byte) << (56 - 8 * index)),
        },
    }
}

/// Returns true if `key_prefix` omits bytes, so that records with equal key prefixes may differ.
#[inline(always)]
pub fn is_prefix_truncated(key_prefix: u64) -> bool {
    key_prefix & 0xff == 8
}

/// Returns the number of leading bytes that `left` and `right` share.
#[inline]
pub fn count_common_prefix(left: &[u8], right: &[u8]) -> usize {
    let chunk_pairs = left.as_chunks::<8>().0.iter().zip(right.as_chunks::<8>().0);
    let offset = 8 * chunk_pairs.take_while(|(left, right)| left == right).count();
    offset + left[offset..].iter().zip(&right[offset..]).take_while(|(left, right)| left == right).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn header_round_trips_at_varint_width_boundaries() {
        for length in [0, 1, 63, 64, 127, 128, 16_383, 16_384] {
            for count in [1, 2, 127, 128, u64::MAX] {
                let mut data = vec![7; MAX_HEADER_SIZE + length];
                let header_size = write_header(length, length, count, &mut data);
                let (record, size) = ShuffleRecord::decode(&data);
                assert_eq!(
                    (record.bytes.len(), record.line_offset, record.count, size),
                    (length, length, count, header_size + length)
                );
            }
        }
    }

    #[test]
    fn key_prefixes_preserve_byte_order() {
        let ascending: [&[u8]; 7] = [b"", b"\0", b"a", b"a\0", b"abcdefg", b"abcdefg\0", b"\xff"];
        assert!(ascending.windows(2).all(|pair| encode_key_prefix(pair[0]) < encode_key_prefix(pair[1])));
    }
}
