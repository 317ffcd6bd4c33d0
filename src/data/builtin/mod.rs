//! Built-in mappers, combiners and reducers, which run in mrstream's own process.

mod aggregator;
mod decimal;
mod field_selection;
mod function;
mod hadoop_aggregate;
mod reducer;

pub use aggregator::HashAggregator;
pub use field_selection::FieldSelection;
pub use function::AggregateFunction;
pub use reducer::{BuiltinReduceTask, BuiltinReducer};
