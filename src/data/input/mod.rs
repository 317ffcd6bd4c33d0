//! Input splits. `split_planner.rs` decides which files are split and at what size, `split_sequence.rs` chooses the
//! boundaries, and `split_reader.rs` reads a split.

mod sample;
mod split;
mod split_planner;
mod split_reader;
mod split_sequence;
mod spool;
mod streaming;

pub use sample::SplitSample;
pub use split::{FileSplit, InputPosition, Split, SplitSource};
pub use split_planner::{FilePlan, InputPlan, MIN_SPLITTABLE_SIZE, SplitPlanner, SplitPolicy};
pub use split_sequence::SplitSequence;
