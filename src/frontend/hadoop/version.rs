//! The Hadoop version that mrstream emulates.

/// The Hadoop release from which the conformance cases were recorded.
pub const VERSION: &str = "3.5.0";
