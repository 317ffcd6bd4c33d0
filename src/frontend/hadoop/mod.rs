//! The Hadoop Streaming and madoop front ends. Each fills in an ordinary job spec, so the engine does not depend on
//! the dialect.

mod archive;
mod classes;
mod components;
mod extensions;
pub mod fs;
mod inputs;
pub mod log;
pub mod madoop;
mod namespace;
mod options;
mod properties;
pub mod shims;
mod streaming;
mod streams;
mod version;
mod warnings;
mod workspace;

pub use extensions::ExtensionArgs;
pub use namespace::Namespace;
pub use options::{HadoopOptions, USAGE};
pub use properties::Properties;
pub use streaming::configure_job;
pub use version::VERSION;
pub use workspace::Workspace;
