//! The types that every other layer shares: identifiers, events, counters, failures and errors.

pub mod counters;
pub mod error;
pub mod event;
pub mod failure;
pub mod id;
pub mod monitor;
pub mod split_validation;
pub mod status;
