//! Feeds the records of a split to a mapper, in large writes.

use std::collections::BTreeSet;

use super::context::AttemptContext;
use super::record_sampler::SamplePoint;
use super::stream_config::MapInputEncoder;
use crate::data::input::Split;
use crate::data::records::{Framing, LineEndings, RecordBatch};
use crate::model::error::Result;

/// The record count and byte count of a mapper's input or output.
#[derive(Debug, Default)]
pub struct RecordStats {
    pub record_count: u64,
    pub byte_count: u64,
}

/// Calls `write` with the records of `split`, excluding `skipped_indexes`. Record indexes start at 0 after any header.
/// `stats` includes the skipped records.
pub fn feed_split(
    attempt: &AttemptContext,
    split: &Split,
    skipped_indexes: &BTreeSet<u64>,
    stats: &mut RecordStats,
    mut write: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let read_options = &attempt.settings.get_source(split).read_options;
    let encoding = attempt.settings.streams.before_map.as_ref();
    let lacks_newline =
        |bytes: &[u8]| read_options.line_endings == LineEndings::Raw && bytes.last().is_some_and(|&byte| byte != b'\n');
    let mut is_line_unterminated = false;
    let mut buffer = Vec::new();
    for (index, file_split) in split.file_splits.iter().enumerate() {
        let mut reader = file_split.open(read_options)?;
        let mut encoder = encoding.map(|encoding| MapInputEncoder::new(encoding, file_split));
        if index == 0
            && let Some(header) = &reader.header
        {
            write(header.as_slice().into())?;
        }
        // With `--raw`, a file may lack its final newline, but its last line must not merge with the next file's first.
        if std::mem::take(&mut is_line_unterminated) {
            write(b"\n"[..].into())?;
        }
        let framing = reader.records.framing().clone();
        let preceding_byte_count = stats.byte_count;
        while let Some(batch) = reader.next_batch()? {
            attempt.monitor.check_cancelled()?;
            attempt.with_sampler(|sampler, task_index| {
                for record in framing.split_records(batch.bytes) {
                    sampler.add_record(SamplePoint::Split, task_index, framing.strip_terminator(record), None);
                }
            });
            if encoder.is_none() && skipped_indexes.is_empty() {
                stats.record_count += framing.count_records(batch.bytes);
                is_line_unterminated = lacks_newline(batch.bytes);
                write(batch)?;
            } else {
                buffer.clear();
                for record in framing.split_records(batch.bytes) {
                    let start = buffer.len();
                    let is_record = append_map_input(encoder.as_mut(), record, &framing, &mut buffer)?;
                    if skipped_indexes.contains(&stats.record_count) {
                        buffer.truncate(start);
                    }
                    stats.record_count += u64::from(is_record);
                }
                is_line_unterminated = encoder.is_none() && lacks_newline(&buffer);
                write(buffer[..].into())?;
            }
            stats.byte_count = preceding_byte_count + reader.bytes_read();
            attempt.monitor.set_progress(stats.byte_count);
        }
        stats.byte_count = preceding_byte_count + reader.bytes_read();
    }
    Ok(())
}

/// Appends `record` to `output` in the mapper's input format. Returns false if `encoder` finds no record in it.
pub fn append_map_input(
    encoder: Option<&mut MapInputEncoder>,
    record: &[u8],
    framing: &Framing,
    output: &mut Vec<u8>,
) -> Result<bool> {
    let Some(encoder) = encoder else {
        output.extend_from_slice(record);
        return Ok(true);
    };
    encoder.encode_record(record, framing, output)
}
