//! Deletes the merged parts of runs during a merge that will not be retried, so that the output reuses the
//! disk space and page cache of the spills. The most recently merged data is retained to diagnose a reducer failure.

use bstr::BString;

use super::record::{ShuffleRecord, count_common_prefix};
use super::run::Run;

/// The number of line bytes between saved positions. One to two intervals of merged data are retained.
const POSITION_INTERVAL: u64 = 32 << 20;

/// A position from which a merge can resume.
#[derive(Debug, Clone, Default)]
pub struct MergePosition {
    /// The lower bound of the records to visit.
    pub start_key: BString,
    /// For each run, the offset of a block that is not after the first record to visit.
    pub block_offsets: Vec<u64>,
    /// The total size of the lines before this position.
    pub offset: u64,
}

/// Tracks the progress of a merge, and deletes the segments before the second most recent saved position.
#[derive(Debug, Default)]
pub struct RunReclaimer {
    /// The oldest position that can be resumed from. Earlier data may have been deleted.
    pub oldest: MergePosition,
    newest: MergePosition,
    /// The total size of the lines merged so far.
    offset: u64,
    /// The previous record, set only while a position is due. A position must not separate equal records.
    previous_record: Option<BString>,
}

impl RunReclaimer {
    pub fn has_started(&self) -> bool {
        self.offset > 0
    }

    /// Must be called before each `record` is visited. `get_block_offsets` returns the current block of each run.
    #[inline(always)]
    pub fn track_record(&mut self, record: ShuffleRecord, runs: &[Run], get_block_offsets: impl FnOnce() -> Vec<u64>) {
        if self.offset >= self.newest.offset + POSITION_INTERVAL {
            self.save_position(record, runs, get_block_offsets);
        }
        self.offset += (record.line().len() as u64 + 1) * record.count;
    }

    #[cold]
    fn save_position(&mut self, record: ShuffleRecord, runs: &[Run], get_block_offsets: impl FnOnce() -> Vec<u64>) {
        let previous_record = self.previous_record.get_or_insert_with(|| record.bytes.into());
        if previous_record == record.bytes {
            return;
        }
        let common_length = count_common_prefix(previous_record, record.bytes);
        let position = MergePosition {
            start_key: record.bytes[..=common_length].into(),
            block_offsets: get_block_offsets(),
            offset: self.offset,
        };
        self.previous_record = None;
        for (run_index, (run, &end)) in runs.iter().zip(&self.newest.block_offsets).enumerate() {
            let start = self.oldest.block_offsets.get(run_index).copied().unwrap_or(0);
            run.file.delete_segments(start..end);
        }
        self.oldest = std::mem::replace(&mut self.newest, position);
    }
}
