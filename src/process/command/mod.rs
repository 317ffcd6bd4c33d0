//! Command resolution: turns the text of a user's command into a [`Program`] that can be spawned, without running it.

mod lexer;
mod program;
mod resolver;
mod script;
mod search_path;
mod shell;

pub use program::{CommandText, Program};
pub use resolver::CommandResolver;
pub use script::is_script;
pub use shell::{PipelineFailure, read_pipeline_failures};
