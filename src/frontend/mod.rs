//! The front ends, each of which converts one argument or file dialect to job specs.

pub mod hadoop;
pub mod native;
pub mod pipeline;
