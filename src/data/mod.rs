//! The data layer: storage, input formats, splits, keys, the shuffle, built-in reducers and output.

pub mod builtin;
pub mod codec;
pub mod fields;
pub mod format;
pub mod input;
pub mod key;
pub mod output;
pub mod pair;
pub mod records;
pub mod shuffle;
pub mod storage;
