//! Counts duplicate lines instead of storing them, which reduces ten million word-count records to a few
//! hundred thousand to sort. If most lines are distinct, the hash table is bypassed and retried later.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use crate::model::error::Result;
use crate::util::byte_search::BytePositions;
use crate::util::sys::memory::prefetch_value;

/// Longer lines bypass the table.
const MAX_LINE_LENGTH: usize = 256;
/// The number of lines between evaluations of the hit rate.
const WINDOW_LINES: usize = 32 << 10;
/// The number of lines whose entries are prefetched together, so that their cache misses overlap.
const BATCH_LINES: usize = 64;
/// The peak memory per entry, including its control byte: at the minimum load factor, while the table doubles.
const BYTES_PER_ENTRY: usize = 33 * 24 / 7;
/// The number of leading bytes of a line that are stored in its entry.
const HEAD_SIZE: usize = 16;

/// A distinct line and its count. Most duplicate lines are short, so storing the head inline saves a cache miss.
#[repr(align(32))]
struct LineEntry {
    head: u128,
    count: u64,
    length: u32,
    /// The offset of the rest of the line in [`DuplicateCounter::tails`].
    tail_offset: u32,
}

/// A pending table lookup for one line.
#[derive(Clone, Copy, Default)]
struct Probe<'a> {
    line: &'a [u8],
    head: u128,
    hash: u64,
    /// The bucket that most likely holds the line, or `usize::MAX` if there is no candidate.
    bucket_index: usize,
}

impl LineEntry {
    #[inline(always)]
    fn tail<'a>(&self, tails: &'a [u8]) -> &'a [u8] {
        &tails[self.tail_offset as usize..][..(self.length as usize).saturating_sub(HEAD_SIZE)]
    }

    #[inline(always)]
    fn matches_probe(&self, probe: &Probe, tails: &[u8]) -> bool {
        self.head == probe.head
            && self.length as usize == probe.line.len()
            && (probe.line.len() <= HEAD_SIZE || self.tail(tails) == &probe.line[HEAD_SIZE..])
    }
}

#[inline(always)]
fn hash_line(hasher: &RandomState, head: u128, tail: &[u8]) -> u64 {
    let mut state = hasher.build_hasher();
    state.write_u128(head);
    if !tail.is_empty() {
        state.write(tail);
    }
    state.finish()
}

/// Returns the first `HEAD_SIZE` bytes of the line `text[..length]`, padded with zeros. Loading past the end
/// of the line and masking avoids a branch on `length`.
#[inline(always)]
fn load_head(text: &[u8], length: usize) -> u128 {
    static MASKS: [u128; HEAD_SIZE + 1] = {
        let mut masks = [u128::MAX; HEAD_SIZE + 1];
        let mut length = 0;
        while length < HEAD_SIZE {
            masks[length] = (1 << (8 * length)) - 1;
            length += 1;
        }
        masks
    };
    match text.first_chunk() {
        Some(&bytes) => u128::from_le_bytes(bytes) & MASKS[length.min(HEAD_SIZE)],
        None => text[..length].iter().rev().fold(0, |head, &byte| head << 8 | u128::from(byte)),
    }
}

/// A memory-bounded hash table that turns a stream of lines into (line, count) pairs.
pub struct DuplicateCounter {
    table: HashTable<LineEntry>,
    /// The bytes after the head of every line in `table`, concatenated.
    tails: Vec<u8>,
    hasher: RandomState,
    memory_limit: usize,
    /// The number of lookups in the current window.
    lookup_count: usize,
    /// The number of lookups in the current window that inserted an entry.
    miss_count: usize,
    /// The number of lines that bypass the table before counting resumes.
    bypass_lines: usize,
    /// The length of the next bypass, which backs off exponentially.
    next_bypass_lines: usize,
}

impl DuplicateCounter {
    pub fn new(memory_limit: usize) -> Self {
        Self {
            table: HashTable::new(),
            tails: Vec::new(),
            hasher: RandomState::default(),
            memory_limit,
            lookup_count: 0,
            miss_count: 0,
            bypass_lines: 0,
            next_bypass_lines: 16 * WINDOW_LINES,
        }
    }

    /// Returns the number of bytes to reserve for the next call of [`add_lines`](Self::add_lines).
    pub fn required_memory(&self) -> usize {
        if self.bypass_lines == 0 { self.memory_limit } else { 0 }
    }

    /// Counts `lines`. Calls `emit(line, count)` for each line that bypasses the table and for each evicted entry.
    #[inline(always)]
    pub fn add_lines(
        &mut self,
        lines: &[u8],
        include_newline: bool,
        mut emit: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<()> {
        let mut line_ends = BytePositions::new(b'\n', lines);
        let mut start = 0;
        let newline_size = usize::from(include_newline);
        let mut probes = [Probe::default(); BATCH_LINES];
        while self.bypass_lines == 0 {
            let mut probe_count = 0;
            for end in line_ends.by_ref().take(BATCH_LINES) {
                if end + newline_size - start > MAX_LINE_LENGTH {
                    emit(&lines[start..end + newline_size], 1)?;
                } else {
                    probes[probe_count] = self.create_probe(&lines[start..], end + newline_size - start);
                    probe_count += 1;
                }
                start = end + 1;
            }
            for probe in &probes[..probe_count] {
                self.count_line(probe);
            }
            self.evict_if_needed(&mut emit)?;
            if line_ends.is_finished() {
                break;
            }
        }
        for end in line_ends {
            emit(&lines[start..end + newline_size], 1)?;
            self.bypass_lines = self.bypass_lines.saturating_sub(1);
            start = end + 1;
        }
        if start < lines.len() { emit(&lines[start..], 1) } else { Ok(()) }
    }

    /// Hashes the line `text[..length]` and prefetches the first candidate entry, without comparing it.
    #[inline(always)]
    fn create_probe<'a>(&self, text: &'a [u8], length: usize) -> Probe<'a> {
        let head = load_head(text, length);
        let hash = hash_line(&self.hasher, head, &text[length.min(HEAD_SIZE)..length]);
        let bucket_index = self.table.find_bucket_index(hash, |entry| {
            prefetch_value(entry);
            true
        });
        Probe { line: &text[..length], head, hash, bucket_index: bucket_index.unwrap_or(usize::MAX) }
    }

    #[inline(always)]
    fn count_line(&mut self, probe: &Probe) {
        self.lookup_count += 1;
        match self.table.get_bucket_mut(probe.bucket_index) {
            Some(entry) if entry.matches_probe(probe, &self.tails) => entry.count += 1,
            _ => self.increment_or_insert_entry(probe),
        }
    }

    #[inline(never)]
    fn increment_or_insert_entry(&mut self, probe: &Probe) {
        if let Some(entry) = self.table.find_mut(probe.hash, |entry| entry.matches_probe(probe, &self.tails)) {
            entry.count += 1;
            return;
        }
        let entry = LineEntry {
            head: probe.head,
            count: 1,
            length: probe.line.len() as u32,
            tail_offset: self.tails.len() as u32,
        };
        if probe.line.len() > HEAD_SIZE {
            self.tails.extend_from_slice(&probe.line[HEAD_SIZE..]);
        }
        self.table
            .insert_unique(probe.hash, entry, |entry| hash_line(&self.hasher, entry.head, entry.tail(&self.tails)));
        self.miss_count += 1;
    }

    /// Evicts all entries if the table is full or the hit rate is low. A low hit rate also starts a bypass.
    fn evict_if_needed(&mut self, emit: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        let is_full = self.table.len() * BYTES_PER_ENTRY + self.tails.len() >= self.memory_limit;
        let has_negligible_hit_rate =
            self.lookup_count >= WINDOW_LINES / 16 && self.miss_count * 64 > self.lookup_count * 63;
        if self.lookup_count < WINDOW_LINES && !is_full && !has_negligible_hit_rate {
            return Ok(());
        }
        let has_low_hit_rate = self.miss_count * 4 >= self.lookup_count * 3;
        self.lookup_count = 0;
        self.miss_count = 0;
        if has_low_hit_rate {
            self.bypass_lines = self.next_bypass_lines;
            self.next_bypass_lines = (self.next_bypass_lines * 2).min(256 * WINDOW_LINES);
        }
        if has_low_hit_rate || is_full { self.drain(emit) } else { Ok(()) }
    }

    /// Calls `emit(line, count)` for every entry, and frees the table.
    pub fn drain(&mut self, mut emit: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
        let tails = std::mem::take(&mut self.tails);
        let mut line = [0; MAX_LINE_LENGTH];
        for entry in std::mem::take(&mut self.table) {
            let length = entry.length as usize;
            line[..HEAD_SIZE].copy_from_slice(&entry.head.to_le_bytes());
            if length > HEAD_SIZE {
                line[HEAD_SIZE..length].copy_from_slice(entry.tail(&tails));
            }
            emit(&line[..length], entry.count)?;
        }
        Ok(())
    }
}
