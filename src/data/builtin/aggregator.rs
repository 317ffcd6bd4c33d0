//! Applies an aggregate function to lines: with a hash table on the map side, and one group at a time in the reducer.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::decimal::MAX_DIGITS;
use super::function::{Accumulator, AggregateFunction};
use crate::data::key::KeyConfig;
use crate::model::error::{Error, Result};
use crate::util::text;

/// A [`HashAggregator`] writes its output in batches of about this many bytes.
const OUTPUT_BATCH_SIZE: usize = 64 << 10;
/// A [`HashAggregator`] flushes its table early if almost no key repeats in this many lines.
const SAMPLE_LINE_COUNT: usize = 32 << 10;

/// A callback that receives output bytes and the number of times to write them.
pub type EmitFn<'a> = &'a mut dyn FnMut(&[u8], u64) -> Result<()>;

/// Splits lines into key and value, and adds the values to accumulators of `function`.
struct AggregateInputParser<'a> {
    function: AggregateFunction,
    key_config: &'a KeyConfig,
    /// Temporary storage for the accumulators, reused to avoid allocations.
    buffer: Vec<u8>,
}

impl<'a> AggregateInputParser<'a> {
    fn new(function: AggregateFunction, key_config: &'a KeyConfig) -> Self {
        Self { function, key_config, buffer: Vec::new() }
    }

    #[inline]
    fn separator(&self) -> &'a [u8] {
        self.key_config.separator.bytes()
    }

    /// Returns the key and the value. Returns `None` for a blank line if the function requires numbers, so that
    /// a blank line at the end of a file is not an error.
    #[inline]
    fn split_line<'l>(&self, line: &'l [u8]) -> Option<(&'l [u8], &'l [u8])> {
        let key = self.key_config.extract_key(line);
        let value = line.get(key.len() + self.separator().len()..).unwrap_or_default();
        (!line.trim_ascii().is_empty() || !self.function.requires_numbers()).then_some((key, value))
    }

    /// Adds `repeat_count` copies of `value`, which is partial state if `is_partial`, to `accumulator`.
    /// Returns the increase in memory usage in bytes.
    #[inline]
    fn accumulate_value(
        &mut self,
        accumulator: &mut Accumulator,
        key: &[u8],
        value: &[u8],
        repeat_count: u64,
        is_partial: bool,
    ) -> Result<usize> {
        let is_top = matches!(self.function, AggregateFunction::Top(_));
        let number_length = if is_top { self.key_config.separator.find_field_end(value, 1) } else { value.len() };
        let added_bytes = if is_partial {
            accumulator.merge_state(value, number_length, repeat_count, &mut self.buffer)
        } else {
            accumulator.add_value(value, number_length, repeat_count, &mut self.buffer)
        };
        added_bytes.ok_or_else(|| self.create_number_error(key, &value[..number_length]))
    }

    #[cold]
    fn create_number_error(&self, key: &[u8], value: &[u8]) -> Error {
        let function = self.function;
        let key = text::format_excerpt(key, 200);
        if value.is_empty() {
            let separator = self.separator().escape_ascii();
            return Error::Fatal(format!(
                "{function} requires a number, but the key \"{key}\" has no value\n\
                 Each line must contain the key, the separator {separator} and the number."
            ));
        }
        let has_digit = value.iter().any(u8::is_ascii_digit);
        let is_decimal = has_digit && str::from_utf8(value).is_ok_and(|text| text.parse::<f64>().is_ok());
        let reason =
            if is_decimal { format!("has more than {MAX_DIGITS} digits") } else { "is not a number".to_owned() };
        let hint = if self.key_config.separator.count_fields(value, 2) > 1 {
            "\nThe value is everything after the key; remove the other fields, or see --key-fields and :top:1."
        } else if !has_digit && value.len() > 3 {
            "\nIf that line is a header, --header skip drops it."
        } else {
            ""
        };
        Error::Fatal(format!(
            "{function} cannot use the value \"{}\" of the key \"{key}\": it {reason}{hint}",
            text::format_excerpt(value, 200)
        ))
    }
}

struct HashAggregatorEntry {
    /// The location of the key in [`HashAggregator::keys`].
    key_range: Range<usize>,
    accumulator: Accumulator,
}

/// Aggregates unsorted lines into lines of partial state, in bounded memory.
pub struct HashAggregator<'a> {
    parser: AggregateInputParser<'a>,
    table: HashTable<HashAggregatorEntry>,
    /// The concatenated keys of the entries in `table`.
    keys: Vec<u8>,
    hasher: RandomState,
    memory_limit: usize,
    memory_usage: usize,
    /// The number of lines added to `table` since the last flush.
    table_line_count: usize,
    /// The number of further lines that bypass `table`, because few keys repeated before the last flush.
    bypass_line_count: usize,
    output: Vec<u8>,
    pub input_record_count: u64,
    pub output_record_count: u64,
}

impl<'a> HashAggregator<'a> {
    /// The peak memory usage per entry: the old and the new table both exist while a 7/8-full table doubles.
    const ENTRY_MEMORY_USAGE: usize = size_of::<HashAggregatorEntry>() * 24 / 7;

    pub fn new(function: AggregateFunction, key_config: &'a KeyConfig, memory_limit: usize) -> Self {
        Self {
            parser: AggregateInputParser::new(function, key_config),
            table: HashTable::new(),
            keys: Vec::new(),
            hasher: RandomState::default(),
            memory_limit,
            memory_usage: 0,
            table_line_count: 0,
            bypass_line_count: 0,
            output: Vec::new(),
            input_record_count: 0,
            output_record_count: 0,
        }
    }

    /// Adds `repeat_count` copies of `line`, which has no newline. `write` receives any output, as complete lines.
    #[inline]
    pub fn add_line(
        &mut self,
        line: &[u8],
        repeat_count: u64,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let Some((key, value)) = self.parser.split_line(line) else { return Ok(()) };
        self.input_record_count += repeat_count;
        // If a line without a value has too few key fields, or may end in a prefix of the separator, appending
        // partial state would change its key. Such a line is written unchanged.
        let KeyConfig { separator, key_field_count, .. } = self.parser.key_config;
        let is_key_ambiguous =
            || separator.bytes().len() > 1 || separator.find_field_start(line, *key_field_count).is_none();
        if key.len() == line.len() && is_key_ambiguous() && !self.parser.function.requires_numbers() {
            self.output_record_count += repeat_count;
            let record = [line, b"\n"].concat();
            for _ in 0..repeat_count {
                write(&record)?;
            }
            return Ok(());
        }
        if self.bypass_line_count > 0 {
            self.bypass_line_count -= 1;
            let mut accumulator = Accumulator::new(self.parser.function);
            self.parser.accumulate_value(&mut accumulator, key, value, repeat_count, false)?;
            return self.write_partial_state(key, accumulator, write);
        }
        let Self { table, keys, hasher, memory_usage, parser, .. } = self;
        let entry = table
            .entry(
                hasher.hash_one(key),
                |entry| keys[entry.key_range.clone()] == *key,
                |entry| hasher.hash_one(&keys[entry.key_range.clone()]),
            )
            .or_insert_with(|| {
                let key_range = keys.len()..keys.len() + key.len();
                keys.extend_from_slice(key);
                *memory_usage += 2 * key.len() + Self::ENTRY_MEMORY_USAGE;
                HashAggregatorEntry { key_range, accumulator: Accumulator::new(parser.function) }
            })
            .into_mut();
        *memory_usage += parser.accumulate_value(&mut entry.accumulator, key, value, repeat_count, false)?;
        self.table_line_count += 1;
        let is_ineffective =
            self.table_line_count == SAMPLE_LINE_COUNT && self.table.len() * 64 > self.table_line_count * 63;
        if self.memory_usage >= self.memory_limit || is_ineffective { self.flush(write) } else { Ok(()) }
    }

    /// Writes the partial state of every key and all buffered output, and empties the table.
    pub fn flush(&mut self, write: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if self.table.len() * 4 > self.table_line_count * 3 {
            self.bypass_line_count = 16 * self.table_line_count;
        }
        self.memory_usage = 0;
        self.table_line_count = 0;
        let keys = std::mem::take(&mut self.keys);
        for entry in std::mem::take(&mut self.table) {
            self.write_partial_state(&keys[entry.key_range], entry.accumulator, write)?;
        }
        write(&std::mem::take(&mut self.output))
    }

    fn write_partial_state(
        &mut self,
        key: &[u8],
        accumulator: Accumulator,
        write: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.output_record_count += accumulator.append_results(key, self.parser.separator(), true, &mut self.output);
        if self.output.len() >= OUTPUT_BATCH_SIZE {
            write(&self.output)?;
            self.output.clear();
        }
        Ok(())
    }
}

/// Aggregates sorted lines into the final result of each key.
pub struct SortedAggregator<'a> {
    parser: AggregateInputParser<'a>,
    /// Whether the input lines contain partial state instead of values.
    is_combined: bool,
    current_key: Vec<u8>,
    /// `None` between groups.
    accumulator: Option<Accumulator>,
    output: Vec<u8>,
}

impl<'a> SortedAggregator<'a> {
    pub fn new(function: AggregateFunction, key_config: &'a KeyConfig, is_combined: bool) -> Self {
        Self {
            parser: AggregateInputParser::new(function, key_config),
            is_combined,
            current_key: Vec::new(),
            accumulator: None,
            output: Vec::new(),
        }
    }

    /// Adds `repeat_count` copies of `line`, which has no newline.
    #[inline]
    pub fn add_line(&mut self, line: &[u8], mut repeat_count: u64, emit: EmitFn) -> Result<()> {
        let Some((key, value)) = self.parser.split_line(line) else { return Ok(()) };
        if self.current_key != key {
            self.finish_group(emit)?;
            key.clone_into(&mut self.current_key);
        }
        // `:collect` emits each value immediately, so that a group of any size needs no memory.
        // Its accumulator only marks the group as started.
        if self.parser.function == AggregateFunction::Collect {
            if self.accumulator.is_none() {
                self.accumulator = Some(Accumulator::Count(0));
                emit(key, 1)?;
                emit(self.parser.separator(), 1)?;
                emit(value, 1)?;
                repeat_count -= 1;
            }
            self.output.clear();
            self.output.push(b',');
            self.output.extend_from_slice(value);
            return emit(&self.output, repeat_count);
        }
        let accumulator = self.accumulator.get_or_insert_with(|| Accumulator::new(self.parser.function));
        // A line without a value was written unchanged by the `HashAggregator`, so it has no partial state.
        let is_partial = self.is_combined && key.len() < line.len();
        self.parser.accumulate_value(accumulator, key, value, repeat_count, is_partial)?;
        Ok(())
    }

    /// Emits the result of the current key, if there is one.
    pub fn finish_group(&mut self, emit: EmitFn) -> Result<()> {
        let Some(accumulator) = self.accumulator.take() else { return Ok(()) };
        if self.parser.function == AggregateFunction::Collect {
            return emit(b"\n", 1);
        }
        self.output.clear();
        accumulator.append_results(&self.current_key, self.parser.separator(), false, &mut self.output);
        emit(&self.output, 1)
    }
}
