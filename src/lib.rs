//! mrstream runs a mapper, a combiner and a reducer as child processes, and does the splitting,
//! the shuffle and the grouping between them. docs/architecture.md describes the layers.
//!
//! The library serves the `mrstream` binary and its tests; its interface may change freely.
//! Each layer below uses only the layers after it, which `tests/cli/layers.rs` enforces.

pub mod cli;

mod frontend;

mod teaching;

mod reporting;

mod engine;

mod process;

mod data;

mod model;

mod util;
