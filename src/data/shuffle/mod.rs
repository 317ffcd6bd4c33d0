//! The sort-based shuffle. Map tasks collect records unsorted. A buffer is sorted when it spills,
//! or otherwise while the reducer reads it.
//!
//! ```text
//! lines -> duplicate counter -> buffer --(all fits)--> sorted ranges ----------------------> reducer
//!                                  \-----(full)------> sorted ranges -> run file -> merge -> reducer
//! ```

mod budget;
mod buffer;
mod collector;
mod duplicate_counter;
mod merge;
mod merge_planner;
mod partition_sampler;
mod range_index;
mod record;
mod run;
mod run_reclaimer;
mod segments;
mod sort;
mod sorted_buffer;
mod splitters;
mod store;

pub use budget::MemoryBudget;
pub use collector::{MapOutputCollector, OutputGroup, SpillOwner, SpillSink};
pub use duplicate_counter::DuplicateCounter;
pub use record::{ShuffleRecord, encode_key_prefix, is_prefix_truncated};
pub use run_reclaimer::RunReclaimer;
pub use sorted_buffer::SortedBuffer;
pub use store::{MapOutputLocation, MapOutputWriter, MapStatus, ShuffleStore};
