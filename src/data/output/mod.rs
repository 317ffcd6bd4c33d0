//! Output destinations: ordered parts on stdout, or a directory that is committed atomically. To add a destination,
//! implement [`OutputCommitter`] in a new file and select it in `registry.rs`.

mod by_key;
mod committer;
mod directory;
mod options;
mod overwrite;
mod part;
mod registry;
mod stdout;

pub use committer::OutputCommitter;
pub use directory::OutputDirectory;
pub use options::{OutputSpec, PartPolicy};
pub use overwrite::check_output_available;
pub use part::{PartDestination, PartLayout, PartWriter};
pub use registry::create_committer;
pub use stdout::OrderedStdout;
