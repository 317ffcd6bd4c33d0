//! Writes sorted records as the input of a combiner or reducer, in large writes, and counts their key groups.

use super::spec::TaskSettings;
use crate::data::builtin::BuiltinReduceTask;
use crate::data::key::{KeyConfig, ShuffleRecordFormat};
use crate::data::pair::Transcoder;
use crate::data::shuffle::{ShuffleRecord, encode_key_prefix, is_prefix_truncated};
use crate::model::error::Result;
use crate::model::event::HotKey;
use crate::util::text;

const MAX_HOT_KEYS: usize = 5;
/// The first write is small, so that the command can start processing immediately.
const INITIAL_FLUSH_THRESHOLD: usize = 16 << 10;

/// A source of records in sorted order.
pub trait SortedRecords {
    fn scan_records(self, visit: impl FnMut(ShuffleRecord) -> Result<()>) -> Result<()>;
}

/// Statistics of the records that a [`SortedRecordWriter`] has consumed.
#[derive(Debug, Default)]
pub struct SortedInputStats {
    pub record_count: u64,
    pub group_count: u64,
    pub byte_count: u64,
    /// The keys with the most records, in descending order of record count.
    pub hot_keys: Vec<HotKey>,
}

impl SortedInputStats {
    /// Adds the current key of `tracker` to `hot_keys` if its `record_count` is among the largest, and above 1.
    #[inline(always)]
    fn update_hot_keys(&mut self, tracker: &KeyGroupTracker, record_count: u64) {
        if record_count > self.hot_keys.get(MAX_HOT_KEYS - 1).map_or(1, |last| last.record_count) {
            self.insert_hot_key(tracker, record_count);
        }
    }

    #[cold]
    fn insert_hot_key(&mut self, tracker: &KeyGroupTracker, record_count: u64) {
        let index = self.hot_keys.partition_point(|hot_key| hot_key.record_count >= record_count);
        self.hot_keys.insert(index, HotKey { key: tracker.format_key(), record_count });
        self.hot_keys.truncate(MAX_HOT_KEYS);
    }
}

/// Converts shuffle records to a command's input format.
pub struct RecordRenderer<'a> {
    transcoder: Option<&'a Transcoder>,
    /// Whether the shuffle stores lines without their newline.
    needs_newline: bool,
    buffer: Vec<u8>,
}

impl<'a> RecordRenderer<'a> {
    pub fn new(key_config: &KeyConfig, transcoder: Option<&'a Transcoder>) -> Self {
        Self { transcoder, needs_newline: key_config.record_format == ShuffleRecordFormat::Line, buffer: Vec::new() }
    }

    /// Returns the bytes to write for `line`, and whether a newline must follow them.
    #[inline(always)]
    pub fn render_line<'r>(&'r mut self, line: &'r [u8], key_length: usize) -> Result<(&'r [u8], bool)> {
        let Some(transcoder) = self.transcoder.filter(|transcoder| !transcoder.preserves_line(line, Some(key_length)))
        else {
            return Ok((line, self.needs_newline));
        };
        self.buffer.clear();
        transcoder.encoder.encode(transcoder.decoder.decode(line)?, &mut self.buffer);
        Ok((&self.buffer, false))
    }
}

/// Detects the boundaries between key groups in a sequence of sorted lines.
pub struct KeyGroupTracker<'a> {
    key_config: &'a KeyConfig,
    /// The key prefix of the current group, which is sufficient for most comparisons.
    key_prefix: Option<u64>,
    /// The length of the most recent line's key.
    pub key_length: usize,
    /// The key of the current group. It is valid only if `key_prefix` is truncated.
    key: Vec<u8>,
}

impl<'a> KeyGroupTracker<'a> {
    pub fn new(key_config: &'a KeyConfig) -> Self {
        Self { key_config, key_prefix: None, key_length: 0, key: Vec::new() }
    }

    /// Advances to `line`, and returns whether it starts a group. If it does, `on_boundary` is called first, while
    /// the tracker still holds the previous group's key, if any.
    #[inline(always)]
    pub fn track_line(&mut self, line: &[u8], on_boundary: impl FnOnce(&Self)) -> bool {
        let key = self.key_config.extract_key(line);
        let key_prefix = encode_key_prefix(key);
        self.key_length = key.len();
        if self.key_prefix == Some(key_prefix) && (!is_prefix_truncated(key_prefix) || self.key == key) {
            return false;
        }
        on_boundary(self);
        self.key_prefix = Some(key_prefix);
        if is_prefix_truncated(key_prefix) {
            self.key.clear();
            self.key.extend_from_slice(key);
        }
        true
    }

    fn format_key(&self) -> String {
        let key_prefix = self.key_prefix.unwrap_or(0);
        let prefix_bytes = key_prefix.to_be_bytes();
        // The last byte of a key prefix that is not truncated is the key's length.
        let key = if is_prefix_truncated(key_prefix) { &self.key } else { &prefix_bytes[..prefix_bytes[7].into()] };
        text::format_excerpt(key, 100)
    }
}

/// Writes sorted records, repeating each according to its duplicate count.
pub struct SortedRecordWriter<'a, W> {
    output: RecordWriteBuffer<W>,
    /// The number of records before the current group.
    group_start: u64,
    tracker: KeyGroupTracker<'a>,
    renderer: RecordRenderer<'a>,
    stats: &'a mut SortedInputStats,
}

impl<'a, W: FnMut(&[u8]) -> Result<()>> SortedRecordWriter<'a, W> {
    pub fn new(
        settings: &'a TaskSettings,
        transcoder: Option<&'a Transcoder>,
        stats: &'a mut SortedInputStats,
        write: W,
    ) -> Self {
        Self {
            output: RecordWriteBuffer::new(settings.budget.io_size(), write),
            group_start: 0,
            tracker: KeyGroupTracker::new(&settings.keys),
            renderer: RecordRenderer::new(&settings.keys, transcoder),
            stats,
        }
    }

    #[inline(always)]
    fn count_record(&mut self, record: ShuffleRecord) {
        let Self { tracker, stats, group_start, .. } = self;
        tracker.track_line(record.line(), |tracker| {
            let group_size = stats.record_count - *group_start;
            *group_start = stats.record_count;
            stats.update_hot_keys(tracker, group_size);
            stats.group_count += 1;
        });
        stats.record_count += record.count;
        stats.byte_count += record.count * (record.line().len() as u64 + 1);
    }

    pub fn write_records(mut self, records: impl SortedRecords) -> Result<()> {
        records.scan_records(
            #[inline(always)]
            |record| {
                self.count_record(record);
                let (bytes, needs_newline) = self.renderer.render_line(record.line(), self.tracker.key_length)?;
                self.output.push_record(bytes, needs_newline, record.count)
            },
        )?;
        self.finish()
    }

    /// Passes `records` to the built-in `reducer`, and writes its output instead of the records.
    pub fn reduce_records(mut self, records: impl SortedRecords, mut reducer: BuiltinReduceTask) -> Result<()> {
        records.scan_records(|record| {
            self.count_record(record);
            reducer.add_record(record.line(), record.count, &mut |bytes, count| {
                self.output.push_record(bytes, false, count)
            })
        })?;
        reducer.finish(&mut |bytes, count| self.output.push_record(bytes, false, count))?;
        self.finish()
    }

    fn finish(mut self) -> Result<()> {
        self.stats.update_hot_keys(&self.tracker, self.stats.record_count - self.group_start);
        self.output.flush()
    }
}

/// Batches records into large calls of `write`.
struct RecordWriteBuffer<W> {
    write: W,
    buffer: Vec<u8>,
    /// The maximum length of `buffer`. It doubles with each flush, up to `max_flush_threshold`.
    flush_threshold: usize,
    max_flush_threshold: usize,
}

impl<W: FnMut(&[u8]) -> Result<()>> RecordWriteBuffer<W> {
    fn new(capacity: usize, write: W) -> Self {
        Self {
            write,
            buffer: Vec::with_capacity(capacity),
            flush_threshold: capacity.min(INITIAL_FLUSH_THRESHOLD),
            max_flush_threshold: capacity,
        }
    }

    /// Appends `count` copies of `bytes`, each followed by a newline if `needs_newline`.
    #[inline(always)]
    fn push_record(&mut self, bytes: &[u8], needs_newline: bool, count: u64) -> Result<()> {
        if count != 1 || self.buffer.len() + bytes.len() >= self.flush_threshold {
            return self.push_copies(bytes, needs_newline, count);
        }
        self.buffer.extend_from_slice(bytes);
        if needs_newline {
            self.buffer.push(b'\n');
        }
        Ok(())
    }

    /// The slow path of `push_record`, for a record that is repeated or does not fit in the buffer.
    fn push_copies(&mut self, bytes: &[u8], needs_newline: bool, mut count: u64) -> Result<()> {
        let length = bytes.len() + usize::from(needs_newline);
        while count > 0 && length > 0 {
            if self.buffer.len() + length > self.flush_threshold {
                self.flush()?;
            }
            let start = self.buffer.len();
            if length > self.flush_threshold {
                (self.write)(bytes)?;
            } else {
                self.buffer.extend_from_slice(bytes);
            }
            if needs_newline {
                self.buffer.push(b'\n');
            }
            let copy_count = count.min(((self.flush_threshold - start) / length) as u64).max(1);
            // Each iteration doubles the copied range, so a million repeats take only a few large copies.
            let end = start + copy_count as usize * length;
            while copy_count > 1 && self.buffer.len() < end {
                let filled_end = self.buffer.len();
                self.buffer.extend_from_within(start..filled_end.min(start + end - filled_end));
            }
            count -= copy_count;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        (self.write)(&self.buffer)?;
        self.buffer.clear();
        self.flush_threshold = (2 * self.flush_threshold).min(self.max_flush_threshold);
        Ok(())
    }
}
