//! Byte searches optimised for short distances. The call and set-up overhead of memchr exceeds the cost of scanning a
//! short line or field.

use wide::u8x16;

/// Returns a mask in which bit `i` is set if `block[i]` equals `needle`.
#[inline(always)]
fn compute_match_mask(block: &[u8; 16], needle: u8) -> u32 {
    u8x16::from(*block).simd_eq(u8x16::splat(needle)).to_bitmask()
}

/// Returns the offset of the first `needle` in `bytes`. Only the first 64 bytes are searched inline; memchr continues.
#[inline(always)]
pub fn find_byte(needle: u8, bytes: &[u8]) -> Option<usize> {
    let Some(last_block) = bytes.last_chunk() else { return bytes.iter().position(|&byte| byte == needle) };
    let blocks = bytes.as_chunks().0;
    for (index, block) in blocks.iter().take(4).enumerate() {
        let mask = compute_match_mask(block, needle);
        if mask != 0 {
            return Some(16 * index + mask.trailing_zeros() as usize);
        }
    }
    if blocks.len() > 4 {
        return memchr::memchr(needle, &bytes[64..]).map(|offset| 64 + offset);
    }
    // `last_block` may overlap the blocks above, which contain no match.
    let mask = compute_match_mask(last_block, needle);
    (mask != 0).then(|| bytes.len() - 16 + mask.trailing_zeros() as usize)
}

/// An iterator over every offset of `needle` in `bytes`. It computes one bit mask per 64-byte block.
pub struct BytePositions<'a> {
    needle: u8,
    bytes: &'a [u8],
    /// The end offset of the block that `mask` describes.
    block_end: usize,
    /// The matches in that block that have not been returned yet.
    mask: u64,
}

impl<'a> BytePositions<'a> {
    pub fn new(needle: u8, bytes: &'a [u8]) -> Self {
        Self { needle, bytes, block_end: 0, mask: 0 }
    }

    /// Returns whether all of `bytes` has been scanned and every match returned.
    pub fn is_finished(&self) -> bool {
        self.mask == 0 && self.block_end > self.bytes.len()
    }
}

impl Iterator for BytePositions<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        while self.mask == 0 {
            let remainder = self.bytes.get(self.block_end..)?;
            self.mask = match remainder.first_chunk::<64>() {
                Some(block) => block
                    .as_chunks()
                    .0
                    .iter()
                    .rev()
                    .fold(0, |mask, chunk| mask << 16 | u64::from(compute_match_mask(chunk, self.needle))),
                None => remainder.iter().rev().fold(0, |mask, &byte| mask << 1 | u64::from(byte == self.needle)),
            };
            self.block_end += 64;
        }
        let position = self.block_end - 64 + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_match_memchr() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in (0..200).flat_map(|length| [length; 20]) {
            let alphabet_size = random.u8(1..);
            let bytes: Vec<u8> = (0..length).map(|_| random.u8(..alphabet_size)).collect();
            assert_eq!(find_byte(0, &bytes), memchr::memchr(0, &bytes));
            assert!(BytePositions::new(0, &bytes).eq(memchr::memchr_iter(0, &bytes)));
        }
    }
}
