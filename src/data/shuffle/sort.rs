//! Sorts entries that point to records. Entries are compared by their integer key prefix only. Each group
//! of equal prefixes is then sorted by the next bytes of its records, so no comparison rescans a common prefix.

use std::ops::Range;

use super::buffer::{RecordPointer, ShuffleBuffer};
use super::record::{KEY_PREFIX_BYTES, count_common_prefix, encode_key_prefix, is_prefix_truncated};

/// A pointer to a record, with the record's key prefix at the current sort depth.
#[derive(Debug, Clone, Copy)]
pub struct SortEntry {
    pub key_prefix: u64,
    pub pointer: RecordPointer,
}

/// Unsorted entries whose records have the same first `depth` bytes.
struct TiedGroup {
    indices: Range<usize>,
    depth: usize,
}

/// Sorts `entries`. Their records must have the same first `depth` bytes, and each `key_prefix` must
/// encode the bytes from offset `depth`.
pub fn sort_entries(entries: &mut [SortEntry], depth: usize, buffer: &ShuffleBuffer) {
    // Records can be long, so an explicit stack replaces recursion.
    let mut tied_groups = Vec::new();
    sort_by_key_prefix(entries, 0..entries.len(), depth, &mut tied_groups);
    let prefetch_size = buffer.prefetch_size();
    for entry in tied_groups.iter().rev().flat_map(|group| &entries[group.indices.clone()]) {
        buffer.prefetch(entry.pointer, prefetch_size);
    }
    while let Some(TiedGroup { indices, depth }) = tied_groups.pop() {
        let get_suffix = |entry: &SortEntry| &buffer.get(entry.pointer).bytes[depth..];
        match &mut entries[indices.clone()] {
            [first, second] => {
                if get_suffix(first) > get_suffix(second) {
                    std::mem::swap(first, second);
                }
            }
            group => {
                for entry in group.iter_mut() {
                    entry.key_prefix = encode_key_prefix(get_suffix(entry));
                }
                let first = group[0];
                if is_prefix_truncated(first.key_prefix)
                    && group.iter().all(|entry| entry.key_prefix == first.key_prefix)
                {
                    let mut common_prefix = get_suffix(&first);
                    for entry in group.iter() {
                        common_prefix = &common_prefix[..count_common_prefix(common_prefix, get_suffix(entry))];
                    }
                    tied_groups.push(TiedGroup { indices, depth: depth + common_prefix.len() });
                } else {
                    sort_by_key_prefix(entries, indices, depth, &mut tied_groups);
                }
            }
        }
    }
}

/// Sorts `entries[indices]` by key prefix, and pushes each group whose order is still undecided to `tied_groups`.
fn sort_by_key_prefix(
    entries: &mut [SortEntry],
    indices: Range<usize>,
    depth: usize,
    tied_groups: &mut Vec<TiedGroup>,
) {
    let mut start = indices.start;
    let entries = &mut entries[indices];
    entries.sort_unstable_by_key(|entry| entry.key_prefix);
    for group in entries.chunk_by(|left, right| left.key_prefix == right.key_prefix) {
        if group.len() > 1 && is_prefix_truncated(group[0].key_prefix) {
            tied_groups.push(TiedGroup { indices: start..start + group.len(), depth: depth + KEY_PREFIX_BYTES });
        }
        start += group.len();
    }
}
