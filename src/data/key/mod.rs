//! Keys: their position in a line, the order of lines, and the partition of each line.
//!
//! Every sort order is reduced to byte order. A line is given a *normalized key*, and comparing
//! `normalized key + line` as bytes yields the order that the job requested. For the common
//! tab-separated job, the normalized key is empty.

mod config;
mod grouping;
mod normalize;
mod number;
mod partition;
mod spec;

pub use config::{KeyConfig, PartitionHash, ShuffleRecordFormat};
pub use grouping::PartitionBoundary;
pub use normalize::has_low_bytes;
pub use number::encode_number;
pub use partition::{KeyRange, Partitioning};
pub use spec::KeySpec;
