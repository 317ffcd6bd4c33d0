//! Samples the first records at each point of a job, for `trace`.

use std::collections::BTreeMap;
use std::sync::Mutex;

use bstr::{BString, ByteSlice};

use crate::data::key::{KeyConfig, ShuffleRecordFormat};
use crate::data::records::Framing;

const MAX_ROWS_PER_SAMPLE: usize = 60;
const MAX_VALUES_PER_KEY: usize = 20;
const MAX_TEXT_LENGTH: usize = 400;
/// The number of tasks that are sampled. Records of later tasks are only counted, unless a key filter is set.
const MAX_SAMPLED_TASKS: usize = 24;

/// A point in a job's data flow at which records are sampled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SamplePoint {
    Split,
    Mapped,
    Combined,
    Grouped,
    Reduced,
}

/// One record or, at [`SamplePoint::Grouped`], all the records of one key.
#[derive(Debug, Default, Clone)]
pub struct SampledRecord {
    pub text: BString,
    pub key: Option<BString>,
    pub values: Vec<BString>,
    pub value_count: u64,
}

/// The sample of one task at one point.
#[derive(Debug, Default, Clone)]
pub struct TaskSample {
    /// The name of the input, at [`SamplePoint::Split`].
    pub input_name: String,
    pub rows: Vec<SampledRecord>,
    /// The number of rows that matched the key filter, if any, including rows that were not stored.
    pub total_row_count: u64,
    last_key: Option<BString>,
}

/// Collects the samples of all tasks of a job.
#[derive(Debug, Default)]
pub struct RecordSampler {
    /// If set, only the records with this key are sampled.
    pub key_filter: Option<BString>,
    /// The samples by point and task index.
    pub samples: Mutex<BTreeMap<(SamplePoint, usize), TaskSample>>,
}

fn copy_truncated_bytes(bytes: &[u8]) -> BString {
    bytes[..bytes.len().min(MAX_TEXT_LENGTH)].into()
}

impl RecordSampler {
    /// Calls `update` with the task's sample at `point` and the maximum number of rows that it may store.
    fn update_sample(&self, point: SamplePoint, task_index: usize, update: impl FnOnce(&mut TaskSample, usize)) {
        let max_rows =
            if task_index < MAX_SAMPLED_TASKS || self.key_filter.is_some() { MAX_ROWS_PER_SAMPLE } else { 0 };
        update(self.samples.lock().unwrap().entry((point, task_index)).or_default(), max_rows);
    }

    /// Returns true if there is no key filter, or if the filter equals `key` or its leading fields.
    fn matches_key(&self, key: &[u8]) -> bool {
        self.key_filter.as_ref().is_none_or(|filter| matches!(key.strip_prefix(&filter[..]), Some([] | [b'\t', ..])))
    }

    pub fn start_sample(&self, point: SamplePoint, task_index: usize, input_name: String) {
        self.update_sample(point, task_index, |sample, _| sample.input_name = input_name);
    }

    /// Samples one record. If `key` is `None`, the record matches a key filter that occurs anywhere in `text`.
    pub fn add_record(&self, point: SamplePoint, task_index: usize, text: &[u8], key: Option<&[u8]>) {
        let is_match = match key {
            Some(key) => self.matches_key(key),
            None => self.key_filter.as_ref().is_none_or(|filter| text.contains_str(filter)),
        };
        if !is_match {
            return;
        }
        self.update_sample(point, task_index, |sample, max_rows| {
            sample.total_row_count += 1;
            if sample.rows.len() < max_rows {
                sample.rows.push(SampledRecord {
                    text: copy_truncated_bytes(text),
                    key: key.map(copy_truncated_bytes),
                    ..SampledRecord::default()
                });
            }
        });
    }

    /// Samples the records of `batch`, which must be in the shuffle's record format.
    pub fn add_shuffle_records(&self, point: SamplePoint, task_index: usize, key_config: &KeyConfig, batch: &[u8]) {
        let framing = key_config.framing();
        for record in framing.split_records(batch) {
            let record = framing.strip_terminator(record);
            let key = key_config.extract_key_datum(record);
            self.add_record(point, task_index, &key_config.format_record(record), Some(&key.to_text()));
        }
    }

    /// Adds `count` copies of `record` to the row of its key. A task must add its records in sorted order.
    pub fn add_to_group(&self, task_index: usize, key_config: &KeyConfig, record: &[u8], count: u64) {
        let record = if key_config.record_format == ShuffleRecordFormat::LineWithNewline {
            Framing::Lines.strip_terminator(record)
        } else {
            record
        };
        let Ok(pair) = key_config.record_decoder().decode(record) else { return };
        let key = pair.key.to_text();
        if !self.matches_key(&key) {
            return;
        }
        self.update_sample(SamplePoint::Grouped, task_index, |sample, max_rows| {
            if sample.last_key.as_ref().is_none_or(|last_key| *last_key != *key) {
                sample.last_key = Some(key[..].into());
                sample.total_row_count += 1;
                if sample.rows.len() < max_rows {
                    sample.rows.push(SampledRecord {
                        text: copy_truncated_bytes(&key),
                        key: Some(copy_truncated_bytes(&key)),
                        ..SampledRecord::default()
                    });
                }
            }
            if let Some(row) = sample.rows.get_mut(sample.total_row_count as usize - 1) {
                let copy_count = (MAX_VALUES_PER_KEY - row.values.len()).min(count.try_into().unwrap_or(usize::MAX));
                row.values.extend(std::iter::repeat_n(copy_truncated_bytes(&pair.value.to_text()), copy_count));
                row.value_count += count;
            }
        });
    }
}
