//! Hadoop's `aggregate` reducer. Each key is `Type:id`, and the type selects the function applied to its values.

use core::fmt::NumBuffer;
use std::collections::HashMap;

use bstr::ByteSlice;

use super::function::{Accumulator, AggregateFunction};
use crate::data::pair::{Datum, Pair, java};
use crate::model::error::{Error, Result};
use crate::util::text;

type EmitPairFn<'a> = &'a mut dyn FnMut(Pair) -> Result<()>;

/// The state of one of Hadoop's aggregator types for one key.
enum HadoopAccumulator {
    /// A native function of values that must be valid Java longs.
    Long(Accumulator),
    /// A native function of arbitrary values.
    Text(Accumulator),
    DoubleSum(f64),
    StringMax(Option<Vec<u8>>),
    StringMin(Option<Vec<u8>>),
    /// The frequency of each distinct item.
    Histogram(HashMap<Vec<u8>, i128>),
}

impl HadoopAccumulator {
    /// Returns `None` if `key` does not start with a known type and a colon.
    fn from_key(key: &[u8]) -> Option<Self> {
        let (type_name, _) = key.split_once_str(":")?;
        Some(match &type_name.to_ascii_lowercase()[..] {
            b"longvaluesum" => Self::Long(Accumulator::new(AggregateFunction::Sum)),
            b"longvaluemax" => Self::Long(Accumulator::new(AggregateFunction::Max)),
            b"longvaluemin" => Self::Long(Accumulator::new(AggregateFunction::Min)),
            b"doublevaluesum" => Self::DoubleSum(0.0),
            b"stringvaluemax" => Self::StringMax(None),
            b"stringvaluemin" => Self::StringMin(None),
            b"uniqvaluecount" => Self::Text(Accumulator::new(AggregateFunction::CountDistinct)),
            b"valuehistogram" => Self::Histogram(HashMap::new()),
            _ => return None,
        })
    }

    /// Adds `repeat_count` copies of `value`. Returns `None` if the type requires a number and `value` has none.
    fn add_value(&mut self, value: &[u8], repeat_count: u64) -> Option<()> {
        match self {
            Self::Long(accumulator) => {
                let mut buffer = NumBuffer::new();
                let digits = parse_java_long(value)?.format_into(&mut buffer).as_bytes();
                accumulator.add_value(digits, digits.len(), repeat_count, &mut Vec::new())?;
            }
            Self::Text(accumulator) => {
                accumulator.add_value(value, 0, repeat_count, &mut Vec::new())?;
            }
            Self::DoubleSum(sum) => {
                let term = parse_java_double(value)?;
                // Repeated addition rounds as Hadoop does; a multiplication would not.
                for _ in 0..repeat_count {
                    *sum += term;
                }
            }
            Self::StringMax(max) => {
                if max.as_ref().is_none_or(|max| to_java_sort_key(value) > to_java_sort_key(max)) {
                    *max = Some(value.to_vec());
                }
            }
            Self::StringMin(min) => {
                if min.as_ref().is_none_or(|min| to_java_sort_key(value) < to_java_sort_key(min)) {
                    *min = Some(value.to_vec());
                }
            }
            Self::Histogram(frequencies) => {
                let (item, weight) = value.rsplit_once_str("\t").unwrap_or((value, b"1"));
                let increment = i128::from(parse_java_long(weight)?) * i128::from(repeat_count);
                *frequencies.entry(item.to_vec()).or_default() += increment;
            }
        }
        Some(())
    }

    fn into_result(self) -> Vec<u8> {
        match self {
            Self::Long(accumulator) | Self::Text(accumulator) => {
                let mut line = Vec::new();
                accumulator.append_results(b"", b"", false, &mut line);
                // The result excludes the newline.
                line.pop();
                line
            }
            Self::DoubleSum(sum) => java::format_float(sum).into(),
            Self::StringMax(text) | Self::StringMin(text) => text.unwrap_or_default(),
            Self::Histogram(frequencies) => format_histogram(frequencies.into_values().collect()).into(),
        }
    }
}

/// Returns the count, minimum, median, maximum, mean and standard deviation of the non-empty `frequencies`.
fn format_histogram(mut frequencies: Vec<i128>) -> String {
    frequencies.sort_unstable();
    let count = frequencies.len();
    let min = frequencies[0];
    let median = frequencies[count / 2];
    let max = frequencies[count - 1];
    let mean = frequencies.iter().sum::<i128>() as f64 / count as f64;
    let variance = frequencies.iter().map(|&frequency| (frequency as f64 - mean).powi(2)).sum::<f64>() / count as f64;
    format!("{count}\t{min}\t{median}\t{max}\t{}\t{}", java::format_float(mean), java::format_float(variance.sqrt()))
}

fn parse_java_long(text: &[u8]) -> Option<i64> {
    text.to_str().ok()?.parse().ok()
}

/// Parses Java's syntax, which allows surrounding whitespace and a type suffix.
fn parse_java_double(text: &[u8]) -> Option<f64> {
    let text = text.to_str().ok()?.trim();
    if ["NaN", "Infinity"].contains(&text.trim_start_matches(['+', '-'])) {
        return text.parse().ok();
    }
    let digits = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    // Rust also accepts other spellings of the non-finite values, such as `nan`.
    if !digits.ends_with(|last: char| last.is_ascii_digit() || last == '.') {
        return None;
    }
    digits.parse().ok()
}

/// Returns a key that sorts as Java's strings do, by UTF-16 code units. The bytes break ties in invalid UTF-8.
fn to_java_sort_key(text: &[u8]) -> (Vec<u16>, &[u8]) {
    (text.to_str_lossy().encode_utf16().collect(), text)
}

fn create_key_error(key: &[u8], reason: &str) -> Error {
    Error::Fatal(format!("the aggregate reducer cannot use the key \"{}\": {reason}", text::format_excerpt(key, 200)))
}

/// Aggregates sorted pairs into one pair of id and result for each key.
#[derive(Default)]
pub struct HadoopAggregator {
    current_key: Vec<u8>,
    /// `None` between groups.
    accumulator: Option<HadoopAccumulator>,
}

impl HadoopAggregator {
    pub fn add_pair(&mut self, key: &[u8], value: &[u8], repeat_count: u64, emit: EmitPairFn) -> Result<()> {
        if self.current_key != key {
            self.finish_group(emit)?;
            key.clone_into(&mut self.current_key);
        }
        if self.accumulator.is_none() {
            self.accumulator = HadoopAccumulator::from_key(key);
        }
        let Some(accumulator) = &mut self.accumulator else {
            return Err(create_key_error(
                key,
                "it does not start with a type and a colon\n\
                 The types are LongValueSum, LongValueMax, LongValueMin, DoubleValueSum, \
                 StringValueMax, StringValueMin, UniqValueCount and ValueHistogram.",
            ));
        };
        accumulator.add_value(value, repeat_count).ok_or_else(|| {
            let value = text::format_excerpt(value, 200);
            create_key_error(key, &format!("its value \"{value}\" is not a number of that type"))
        })
    }

    /// Emits the result of the current key, if there is one.
    pub fn finish_group(&mut self, emit: EmitPairFn) -> Result<()> {
        let Some(accumulator) = self.accumulator.take() else { return Ok(()) };
        let Some((_, id)) = self.current_key.split_once_str(":") else { return Ok(()) };
        emit(Pair { key: Datum::Text(id), value: Datum::Text(&accumulator.into_result()) })
    }
}
