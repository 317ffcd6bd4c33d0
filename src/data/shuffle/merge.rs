//! Merges runs with a loser tree, which needs one comparison per level, usually of integer key prefixes.
//! If cores are idle, helper threads first merge groups of runs, which keeps the final tree shallow.

use std::sync::mpsc::{Receiver, sync_channel};

use super::record::{self, MAX_HEADER_SIZE, RecordExtent, ShuffleRecord, encode_key_prefix};
use super::run::{Run, RunCursor};
use super::run_reclaimer::{MergePosition, RunReclaimer};
use crate::data::key::KeyRange;
use crate::model::error::{Error, Result};

/// The key prefix of an exhausted source. It exceeds every real key prefix, whose last byte is at most 8.
const EXHAUSTED: u64 = u64::MAX;
/// The number of bytes that a helper thread sends at a time.
const BATCH_SIZE: usize = 128 << 10;
/// With fewer helper threads, or fewer runs per thread, copying the records costs more than it saves.
const MIN_HELPER_COUNT: usize = 3;
const MIN_RUNS_PER_HELPER: usize = 4;

/// The offset of a block in one of the merged runs.
#[derive(Clone, Copy)]
struct BlockPosition {
    run_index: usize,
    offset: u64,
}

/// A sorted input of a merge, positioned on its next unmerged record.
trait MergeSource {
    fn record(&self) -> ShuffleRecord<'_>;

    /// Moves to the next record. Returns false if there is none.
    fn advance(&mut self) -> Result<bool>;

    /// Returns, for each run of this source, a block that is not after the current record.
    fn block_positions(&self) -> impl Iterator<Item = BlockPosition>;
}

/// A source that reads one run.
struct RunSource<'a> {
    run_index: usize,
    cursor: RunCursor<'a>,
}

impl MergeSource for RunSource<'_> {
    #[inline(always)]
    fn record(&self) -> ShuffleRecord<'_> {
        self.cursor.record()
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        self.cursor.advance()
    }

    fn block_positions(&self) -> impl Iterator<Item = BlockPosition> {
        std::iter::once(BlockPosition { run_index: self.run_index, offset: self.cursor.block_offset })
    }
}

/// Consecutive encoded records from a helper thread.
#[derive(Default)]
struct MergedBatch {
    data: Vec<u8>,
    /// The positions of the helper's runs at the first record of `data`.
    block_positions: Vec<BlockPosition>,
}

/// A source that reads the output of a helper thread.
struct HelperSource {
    receiver: Receiver<Result<MergedBatch>>,
    batch: MergedBatch,
    /// The current record, in `batch.data`.
    current: RecordExtent,
}

impl MergeSource for HelperSource {
    #[inline(always)]
    fn record(&self) -> ShuffleRecord<'_> {
        self.current.get_record(&self.batch.data)
    }

    #[inline(always)]
    fn advance(&mut self) -> Result<bool> {
        let mut offset = self.current.byte_range.end;
        if offset == self.batch.data.len() {
            let Ok(batch) = self.receiver.recv() else { return Ok(false) };
            self.batch = batch?;
            offset = 0;
        }
        let (record, size) = ShuffleRecord::decode(&self.batch.data[offset..]);
        self.current = RecordExtent::new(record, offset + size);
        Ok(true)
    }

    fn block_positions(&self) -> impl Iterator<Item = BlockPosition> {
        self.batch.block_positions.iter().copied()
    }
}

/// Merges `sources` on a helper thread, and passes each batch, and any error, to `send`.
fn merge_in_batches(sources: &mut [impl MergeSource], send: impl Fn(Result<MergedBatch>) -> Result<()>) -> Result<()> {
    let mut batch = MergedBatch::default();
    let result = merge_with_loser_tree(sources, |record, sources| {
        if batch.data.is_empty() {
            batch = MergedBatch {
                data: Vec::with_capacity(BATCH_SIZE + BATCH_SIZE / 8),
                block_positions: sources.iter().flat_map(MergeSource::block_positions).collect(),
            };
        }
        let mut header = [0; MAX_HEADER_SIZE];
        let header_size = record::write_header(record.bytes.len(), record.line_offset, record.count, &mut header);
        batch.data.extend_from_slice(&header[..header_size]);
        batch.data.extend_from_slice(record.bytes);
        if batch.data.len() >= BATCH_SIZE { send(Ok(std::mem::take(&mut batch))) } else { Ok(()) }
    });
    match result {
        Ok(()) if batch.data.is_empty() => Ok(()),
        Ok(()) => send(Ok(batch)),
        Err(error) => send(Err(error)),
    }
}

/// Opens each run that has a record in `key_range`. `resume_position` supplies the blocks to start from.
fn open_sources<'a>(
    runs: &'a [Run],
    key_range: &'a KeyRange,
    resume_position: Option<&MergePosition>,
) -> Result<Vec<RunSource<'a>>> {
    let mut sources = Vec::new();
    for (run_index, run) in runs.iter().enumerate() {
        let start_offset = resume_position.and_then(|position| position.block_offsets.get(run_index).copied());
        if let Some(cursor) = RunCursor::open(run, key_range, start_offset)? {
            sources.push(RunSource { run_index, cursor });
        }
    }
    Ok(sources)
}

/// Returns true if none of `runs` has a record in `key_range`.
pub fn is_range_empty(runs: &[Run], key_range: &KeyRange) -> Result<bool> {
    Ok(open_sources(runs, key_range, None)?.is_empty())
}

/// Visits the records of `runs` in `key_range` in order, using at most `max_helper_count` additional threads.
///
/// A `reclaimer` deletes the runs as they are merged. A later merge with the same `reclaimer` resumes
/// from its oldest retained position and deletes nothing.
pub fn merge_runs(
    runs: &[Run],
    key_range: &KeyRange,
    max_helper_count: usize,
    mut reclaimer: Option<&mut RunReclaimer>,
    visit: impl FnMut(ShuffleRecord) -> Result<()>,
) -> Result<()> {
    let resume_position = reclaimer.take_if(|reclaimer| reclaimer.has_started()).map(|reclaimer| &reclaimer.oldest);
    let start = resume_position.map_or(&key_range.start, |position| &position.start_key);
    let key_range = KeyRange { start: start.clone(), end: key_range.end.clone() };
    let mut sources = open_sources(runs, &key_range, resume_position)?;
    let helper_count = max_helper_count.min(sources.len() / MIN_RUNS_PER_HELPER);
    // A batch holds whole records, and copies of oversized records would exceed the memory limit.
    if helper_count < MIN_HELPER_COUNT || runs.iter().any(|run| run.max_block_size > 2 * BATCH_SIZE) {
        return merge_and_reclaim(&mut sources, runs, reclaimer, visit);
    }
    std::thread::scope(|scope| {
        let group_size = sources.len().div_ceil(helper_count);
        let mut helper_sources = Vec::new();
        for group in sources.chunks_mut(group_size) {
            let (sender, receiver) = sync_channel(2);
            scope.spawn(move || merge_in_batches(group, |batch| sender.send(batch).map_err(|_| Error::Cancelled)));
            helper_sources.push(HelperSource {
                receiver,
                batch: MergedBatch::default(),
                current: RecordExtent::default(),
            });
        }
        for source in &mut helper_sources {
            source.advance()?;
        }
        merge_and_reclaim(&mut helper_sources, runs, reclaimer, visit)
    })
}

#[inline(always)]
fn merge_and_reclaim(
    sources: &mut [impl MergeSource],
    runs: &[Run],
    mut reclaimer: Option<&mut RunReclaimer>,
    mut visit: impl FnMut(ShuffleRecord) -> Result<()>,
) -> Result<()> {
    merge_with_loser_tree(
        sources,
        #[inline(always)]
        |record, sources| {
            if let Some(reclaimer) = &mut reclaimer {
                reclaimer.track_record(record, runs, || collect_block_offsets(sources, runs));
            }
            visit(record)
        },
    )
}

/// Returns the current block offset of each of `runs`. A run that no source reads is at its end.
fn collect_block_offsets(sources: &[impl MergeSource], runs: &[Run]) -> Vec<u64> {
    let mut offsets: Vec<_> = runs.iter().map(|run| run.data_size).collect();
    for position in sources.iter().flat_map(MergeSource::block_positions) {
        offsets[position.run_index] = position.offset;
    }
    offsets
}

/// A source's entry in the loser tree, with the key prefix of its current record.
#[derive(Clone, Copy)]
struct SourceHead {
    key_prefix: u64,
    source_index: usize,
}

#[inline(always)]
fn merge_with_loser_tree<S: MergeSource>(
    sources: &mut [S],
    mut visit: impl FnMut(ShuffleRecord, &[S]) -> Result<()>,
) -> Result<()> {
    let source_count = sources.len();
    if source_count == 0 {
        return Ok(());
    }
    // Node n has the children 2n and 2n + 1; source s is the leaf `source_count + s`.
    let heads = sources.iter().enumerate().map(|(source_index, source)| SourceHead {
        key_prefix: encode_key_prefix(source.record().bytes),
        source_index,
    });
    let mut winners: Vec<_> = heads.clone().chain(heads).collect();
    let mut losers = winners[..source_count].to_vec();
    for node in (1..source_count).rev() {
        (winners[node], losers[node]) = compare_heads(winners[2 * node], winners[2 * node + 1], sources);
    }

    let mut winner = winners[1];
    while winner.key_prefix != EXHAUSTED {
        visit(sources[winner.source_index].record(), sources)?;
        let source = &mut sources[winner.source_index];
        winner.key_prefix = if source.advance()? { encode_key_prefix(source.record().bytes) } else { EXHAUSTED };
        let mut node = (source_count + winner.source_index) / 2;
        while node > 0 {
            (winner, losers[node]) = compare_heads(winner, losers[node], sources);
            node /= 2;
        }
    }
    Ok(())
}

/// Returns the winner, which has the smaller record, and the loser.
#[inline(always)]
fn compare_heads(left: SourceHead, right: SourceHead, sources: &[impl MergeSource]) -> (SourceHead, SourceHead) {
    if left.key_prefix == right.key_prefix {
        let is_right_smaller = left.key_prefix != EXHAUSTED
            && sources[right.source_index].record().bytes < sources[left.source_index].record().bytes;
        return if is_right_smaller { (right, left) } else { (left, right) };
    }
    // This code path must stay separate from tie-breaking. Otherwise the compiler emits a branch that is mispredicted
    // half the time.
    let winner_index =
        std::hint::select_unpredictable(right.key_prefix < left.key_prefix, right.source_index, left.source_index);
    let winner = SourceHead { key_prefix: left.key_prefix.min(right.key_prefix), source_index: winner_index };
    let loser = SourceHead {
        key_prefix: left.key_prefix.max(right.key_prefix),
        source_index: left.source_index ^ right.source_index ^ winner_index,
    };
    (winner, loser)
}
