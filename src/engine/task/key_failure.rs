//! Handles a combiner or reducer failure in a task's last attempt, by finding the key that causes it.

use std::ops::Range;

use bstr::ByteSlice;

use super::context::AttemptContext;
use super::diagnose::{self, REPLAY_BYTES_BEFORE, RecordLocator};
use super::sorted_writer::{KeyGroupTracker, RecordRenderer};
use crate::data::fields::Separator;
use crate::data::key::{KeyConfig, ShuffleRecordFormat};
use crate::data::pair::{RecordEncoder, Transcoder};
use crate::data::shuffle::ShuffleRecord;
use crate::engine::diagnosis::{ReplayInput, ReplayInputWriter};
use crate::model::error::{Error, Result};
use crate::model::id::Role;
use crate::process::Program;
use crate::util::text;

/// The number of input bytes between checks for cancellation.
const CANCELLATION_CHECK_INTERVAL: u64 = 1 << 20;

/// Diagnoses `error` if it is a combiner or reducer failure in the last attempt, and otherwise returns it unchanged.
/// `scan_input` must visit the command's input records again, starting at the byte offset `start_offset`.
pub fn diagnose_failed_key(
    attempt: &AttemptContext,
    program: &Program,
    error: Error,
    start_offset: u64,
    scan_input: impl FnOnce(&mut dyn FnMut(ShuffleRecord) -> Result<()>) -> Result<()>,
) -> Error {
    let failure = match error {
        Error::Command(failure) if failure.role != Role::Mapper && attempt.spec.is_last_attempt => failure,
        error => return error,
    };
    let key_config = &attempt.settings.keys;
    let streams = &attempt.settings.streams;
    let transcoder =
        if failure.role == Role::Combiner { streams.before_combine.as_ref() } else { streams.before_reduce.as_ref() };
    diagnose::diagnose_failure(attempt, program, failure, |window| {
        let mut writer =
            ReplayInputWriter::new(&attempt.context.temp_directory, start_offset, window.byte_range.start)?;
        let mut renderer = RecordRenderer::new(key_config, transcoder);
        let mut tracker = KeyGroupTracker::new(key_config);
        let mut last_check_offset = 0;
        // Only an error can stop a scan, so the visitor returns `StdinClosed`, as a command that stops reading does.
        let result = scan_input(&mut |record| {
            if tracker.track_line(record.line(), |_| ()) {
                if writer.offset() >= window.byte_range.end {
                    return Err(Error::StdinClosed);
                }
                writer.begin_unit(0)?;
            }
            let (bytes, needs_newline) = renderer.render_line(record.line(), tracker.key_length)?;
            for _ in 0..record.count {
                writer.append_bytes(bytes)?;
                if needs_newline {
                    writer.append_bytes(b"\n")?;
                }
                if writer.offset() > last_check_offset + CANCELLATION_CHECK_INTERVAL {
                    last_check_offset = writer.offset();
                    window.check_cancelled(attempt)?;
                    // The command never read the remainder of this large group, so the remainder cannot cause the
                    // failure.
                    if last_check_offset > window.byte_range.end + REPLAY_BYTES_BEFORE {
                        return Err(Error::StdinClosed);
                    }
                }
            }
            Ok(())
        });
        match result {
            Ok(()) | Err(Error::StdinClosed) => Ok((writer.finish()?, KeyLocator::new(key_config, transcoder))),
            Err(error) => Err(error),
        }
    })
}

/// Describes units by their keys.
struct KeyLocator {
    /// Extracts the key from a record in the command's input format, which may differ from the shuffle's.
    key_config: KeyConfig,
}

impl KeyLocator {
    fn new(shuffle_config: &KeyConfig, transcoder: Option<&Transcoder>) -> Self {
        let key_config = match transcoder.map(|transcoder| &transcoder.encoder) {
            Some(RecordEncoder::Binary(format)) => {
                KeyConfig { record_format: ShuffleRecordFormat::Binary(*format), ..KeyConfig::default() }
            }
            Some(RecordEncoder::Text(separator))
                if !separator.is_empty()
                    && (!shuffle_config.separator.matches(separator)
                        || shuffle_config.record_format != ShuffleRecordFormat::Line) =>
            {
                KeyConfig { separator: Separator::new(separator.clone()), ..KeyConfig::default() }
            }
            _ => shuffle_config.clone(),
        };
        Self { key_config }
    }

    fn format_key(&self, input: &ReplayInput, unit: u64) -> Result<String> {
        let bytes = input.read_unit(unit, 4096)?;
        let record = if matches!(self.key_config.record_format, ShuffleRecordFormat::Binary(_)) {
            &bytes
        } else {
            bytes.split_str("\n").next().unwrap_or_default()
        };
        Ok(text::format_excerpt(&self.key_config.extract_key_datum(record).to_text(), 200))
    }
}

impl RecordLocator for KeyLocator {
    fn format_location(&self, input: &ReplayInput, units: Range<u64>) -> Result<String> {
        let first_key = self.format_key(input, units.start)?;
        if units.end - units.start == 1 {
            return Ok(format!("key \"{first_key}\""));
        }
        let last_key = self.format_key(input, units.end - 1)?;
        Ok(format!("keys \"{first_key}\" to \"{last_key}\""))
    }
}
