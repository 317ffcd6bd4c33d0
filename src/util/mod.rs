//! General-purpose code that does not depend on jobs: text, digests, threads and the operating system.

pub mod byte_search;
pub mod checked_json;
pub mod digest;
pub mod parallel;
pub mod serde_path;
pub mod suggest;
pub mod sys;
pub mod text;
pub mod xdg;
