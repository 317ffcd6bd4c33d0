//! The aggregate functions, such as `:sum`, and their per-key accumulators.

use core::fmt::NumBuffer;
use std::collections::BinaryHeap;
use std::fmt;
use std::str::FromStr;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::decimal::Decimal;
use crate::data::key::encode_number;

/// A built-in function of all the values of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AggregateFunction {
    Sum,
    Count,
    Min,
    Max,
    Mean,
    CountDistinct,
    Collect,
    /// The N largest values, where N is the parameter.
    Top(usize),
}

/// The name of every function that has no parameter.
const FUNCTION_NAMES: [(&str, AggregateFunction); 7] = [
    (":sum", AggregateFunction::Sum),
    (":count", AggregateFunction::Count),
    (":min", AggregateFunction::Min),
    (":max", AggregateFunction::Max),
    (":mean", AggregateFunction::Mean),
    (":count-distinct", AggregateFunction::CountDistinct),
    (":collect", AggregateFunction::Collect),
];

impl FromStr for AggregateFunction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(suffix) = text.strip_prefix(":top") {
            return match suffix.strip_prefix(':').map(str::parse) {
                Some(Ok(count @ 1..)) => Ok(Self::Top(count)),
                _ => Err(":top:K requires a positive integer K, as in :top:10".to_owned()),
            };
        }
        match FUNCTION_NAMES.iter().find(|(name, _)| *name == text) {
            Some(&(_, function)) => Ok(function),
            None => {
                let names = FUNCTION_NAMES.map(|(name, _)| name).join(", ");
                Err(format!("there is no such built-in; the built-ins are {names} and :top:K"))
            }
        }
    }
}

impl fmt::Display for AggregateFunction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Top(count) => write!(f, ":top:{count}"),
            _ => f.write_str(FUNCTION_NAMES.iter().find(|(_, function)| function == self).map_or("", |(name, _)| name)),
        }
    }
}

impl AggregateFunction {
    /// Returns the names for shell completion, in which `:top:` has no parameter.
    pub fn names() -> impl Iterator<Item = &'static str> {
        FUNCTION_NAMES.iter().map(|&(name, _)| name).chain([":top:"])
    }

    /// Returns whether the function's output is valid input for the same function.
    pub fn is_combinable(self) -> bool {
        matches!(self, Self::Sum | Self::Min | Self::Max | Self::Top(_))
    }

    /// Returns whether the function can be partially aggregated on the map side. The other functions need every
    /// distinct value, and the shuffle already stores duplicates as a count.
    pub fn has_partial_state(self) -> bool {
        !matches!(self, Self::CountDistinct | Self::Collect)
    }

    pub(super) fn requires_numbers(self) -> bool {
        self.is_combinable() || self == Self::Mean
    }
}

/// A value that `:min`, `:max` or `:top` retains. The order of these entries is the output order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct RankedValue {
    /// The normalized key of the value's number, followed by the value.
    bytes: Box<[u8]>,
    value_start: usize,
}

/// The estimated memory usage of a [`RankedValue`] in addition to its `bytes`.
const RANKED_VALUE_OVERHEAD: usize = 64;

/// The state of an aggregate function for one key.
pub enum Accumulator {
    Sum(Decimal),
    Count(u64),
    Mean {
        sum: Decimal,
        count: u64,
    },
    /// The first `capacity` values in ascending or descending order. The root of `heap` is the next to be evicted.
    TopK {
        heap: BinaryHeap<RankedValue>,
        capacity: usize,
        is_descending: bool,
    },
    /// Equal values must be added consecutively, because only the previous value is stored.
    Distinct {
        count: u64,
        previous: Vec<u8>,
    },
}

impl Accumulator {
    pub fn new(function: AggregateFunction) -> Self {
        match function {
            AggregateFunction::Sum => Self::Sum(Decimal::ZERO),
            AggregateFunction::Count | AggregateFunction::Collect => Self::Count(0),
            AggregateFunction::Mean => Self::Mean { sum: Decimal::ZERO, count: 0 },
            AggregateFunction::Min => Self::TopK { heap: BinaryHeap::new(), capacity: 1, is_descending: false },
            AggregateFunction::Max => Self::TopK { heap: BinaryHeap::new(), capacity: 1, is_descending: true },
            AggregateFunction::Top(capacity) => Self::TopK { heap: BinaryHeap::new(), capacity, is_descending: true },
            AggregateFunction::CountDistinct => Self::Distinct { count: 0, previous: Vec::new() },
        }
    }

    /// Adds `repeat_count` copies of `value`, whose first `number_length` bytes are its number. `buffer` is temporary
    /// storage. Returns the increase in memory usage in bytes, or `None` if a required number is invalid.
    #[inline]
    pub fn add_value(
        &mut self,
        value: &[u8],
        number_length: usize,
        repeat_count: u64,
        buffer: &mut Vec<u8>,
    ) -> Option<usize> {
        match self {
            Self::Sum(sum) => sum.add_multiple(&Decimal::parse(value)?, repeat_count),
            Self::Count(count) => *count += repeat_count,
            Self::Mean { sum, count } => {
                sum.add_multiple(&Decimal::parse(value)?, repeat_count);
                *count += repeat_count;
            }
            Self::Distinct { count, previous } => {
                if *count == 0 || previous != value {
                    *count += 1;
                    value.clone_into(previous);
                }
            }
            Self::TopK { heap, capacity, is_descending } => {
                let number = &value[..number_length];
                Decimal::parse(number)?;
                buffer.clear();
                encode_number(number, buffer);
                if *is_descending {
                    for byte in buffer.iter_mut() {
                        *byte = !*byte;
                    }
                }
                let value_start = buffer.len();
                buffer.extend(value.trim_ascii_start());
                if number_length == value.len() {
                    buffer.truncate(buffer.trim_ascii_end().len());
                }
                let mut added_bytes = 0;
                let mut freed_bytes = 0;
                for _ in 0..repeat_count {
                    if heap.len() == *capacity {
                        let Some(evicted) = heap.peek() else { break };
                        if buffer[..] >= evicted.bytes[..] {
                            break;
                        }
                        freed_bytes += evicted.bytes.len() + RANKED_VALUE_OVERHEAD;
                        heap.pop();
                    }
                    heap.push(RankedValue { bytes: buffer[..].into(), value_start });
                    added_bytes += buffer.len() + RANKED_VALUE_OVERHEAD;
                }
                return Some(added_bytes.saturating_sub(freed_bytes));
            }
        }
        Some(0)
    }

    /// Like [`add_value`](Self::add_value), for partial state from [`append_results`](Self::append_results).
    pub fn merge_state(
        &mut self,
        state: &[u8],
        number_length: usize,
        repeat_count: u64,
        buffer: &mut Vec<u8>,
    ) -> Option<usize> {
        let parse_count = |digits: &[u8]| digits.to_str().ok()?.parse::<u64>().ok();
        match self {
            Self::Count(count) => *count += parse_count(state)? * repeat_count,
            Self::Mean { sum, count } => {
                let (partial_sum, partial_count) = state.split_once_str("/")?;
                sum.add_multiple(&Decimal::parse(partial_sum)?, repeat_count);
                *count += parse_count(partial_count)? * repeat_count;
            }
            _ => return self.add_value(state, number_length, repeat_count, buffer),
        }
        Some(0)
    }

    /// Appends a line of `key`, `separator` and result for each result, and returns the line count.
    /// If `is_partial`, the result is partial state for [`merge_state`](Self::merge_state).
    pub fn append_results(self, key: &[u8], separator: &[u8], is_partial: bool, output: &mut Vec<u8>) -> u64 {
        let append_key = |output: &mut Vec<u8>| {
            output.extend_from_slice(key);
            output.extend_from_slice(separator);
        };
        let append_count =
            |count: u64, output: &mut Vec<u8>| output.extend(count.format_into(&mut NumBuffer::new()).bytes());
        if let Self::TopK { heap, .. } = self {
            let line_count = heap.len() as u64;
            for entry in heap.into_sorted_vec() {
                append_key(output);
                output.extend_from_slice(&entry.bytes[entry.value_start..]);
                output.push(b'\n');
            }
            return line_count;
        }
        append_key(output);
        match self {
            Self::Sum(sum) => sum.append_text(output),
            Self::Mean { sum, count } if is_partial => {
                sum.append_text(output);
                output.push(b'/');
                append_count(count, output);
            }
            Self::Mean { sum, count } => sum.append_quotient(count, output),
            Self::Count(count) | Self::Distinct { count, .. } => append_count(count, output),
            Self::TopK { .. } => {}
        }
        output.push(b'\n');
        1
    }
}
