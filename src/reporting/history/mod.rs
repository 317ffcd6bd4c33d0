//! The per-user job history. Each job writes its own file, so no daemon is needed.

mod detail;
mod entry;
mod format;
mod recorder;
mod redaction;
mod store;

pub use detail::{AttemptRow, JobDetail};
pub use entry::HistoryEntry;
pub use recorder::HistoryRecorder;
pub use redaction::Redactor;
pub use store::HistoryStore;
