//! Selects a built-in reducer and runs it on one partition.

use serde::{Deserialize, Serialize};

use super::aggregator::{EmitFn, SortedAggregator};
use super::field_selection::FieldSelection;
use super::function::AggregateFunction;
use super::hadoop_aggregate::HadoopAggregator;
use crate::data::key::KeyConfig;
use crate::data::pair::{Datum, Pair, Transcoder};
use crate::model::error::Result;

/// A reducer that needs no child process.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum BuiltinReducer {
    /// A native function, such as `:sum`.
    Function(AggregateFunction),
    /// Hadoop's `aggregate`.
    Aggregate,
    /// Hadoop's `FieldSelectionMapReduce`.
    Select(FieldSelection),
}

/// A running built-in reducer for one partition.
pub struct BuiltinReduceTask<'a>(BuiltinReducerState<'a>);

enum BuiltinReducerState<'a> {
    Function(SortedAggregator<'a>),
    Aggregate(HadoopAggregator, &'a Transcoder),
    Select(&'a FieldSelection, &'a Transcoder),
}

fn emit_pair(transcoder: &Transcoder, pair: Pair, repeat_count: u64, emit: EmitFn) -> Result<()> {
    let mut record = Vec::new();
    transcoder.encoder.encode(pair, &mut record);
    emit(&record, repeat_count)
}

impl<'a> BuiltinReduceTask<'a> {
    /// Returns `None` if `reducer` is one of Hadoop's, which operate on pairs, and there is no `transcoder`.
    /// If `is_combined`, a function's input is the partial state that a `HashAggregator` wrote.
    pub fn new(
        reducer: &'a BuiltinReducer,
        key_config: &'a KeyConfig,
        transcoder: Option<&'a Transcoder>,
        is_combined: bool,
    ) -> Option<Self> {
        let state = match reducer {
            BuiltinReducer::Function(function) => {
                BuiltinReducerState::Function(SortedAggregator::new(*function, key_config, is_combined))
            }
            BuiltinReducer::Aggregate => BuiltinReducerState::Aggregate(HadoopAggregator::default(), transcoder?),
            BuiltinReducer::Select(selection) => BuiltinReducerState::Select(selection, transcoder?),
        };
        Some(Self(state))
    }

    /// Reduces `repeat_count` copies of `record`. Records must be added in sorted order.
    #[inline]
    pub fn add_record(&mut self, record: &[u8], repeat_count: u64, emit: EmitFn) -> Result<()> {
        match &mut self.0 {
            BuiltinReducerState::Function(aggregator) => aggregator.add_line(record, repeat_count, emit),
            BuiltinReducerState::Aggregate(aggregator, transcoder) => {
                let Pair { key, value } = transcoder.decoder.decode(record)?;
                aggregator.add_pair(&key.to_text(), &value.to_text(), repeat_count, &mut |pair| {
                    emit_pair(transcoder, pair, 1, emit)
                })
            }
            BuiltinReducerState::Select(selection, transcoder) => {
                let line = selection.join_pair(transcoder.decoder.decode(record)?);
                let (key, value) = selection.select_fields(&line);
                let key = key.as_deref().map_or(Datum::Null, Datum::Text);
                let value = value.as_deref().map_or(Datum::Null, Datum::Text);
                emit_pair(transcoder, Pair { key, value }, repeat_count, emit)
            }
        }
    }

    /// Emits the result of the last key.
    pub fn finish(self, emit: EmitFn) -> Result<()> {
        match self.0 {
            BuiltinReducerState::Function(mut aggregator) => aggregator.finish_group(emit),
            BuiltinReducerState::Aggregate(mut aggregator, transcoder) => {
                aggregator.finish_group(&mut |pair| emit_pair(transcoder, pair, 1, emit))
            }
            BuiltinReducerState::Select(..) => Ok(()),
        }
    }
}
