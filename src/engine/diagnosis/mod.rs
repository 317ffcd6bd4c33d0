//! Finds the input that makes a command fail, by rerunning the command on parts of that input.

mod bisection;
mod replay_input;
mod reproduce;

pub use bisection::{BisectionResult, Bisector};
pub use replay_input::{ReplayInput, ReplayInputWriter};
pub use reproduce::{format_printf_command, format_sed_command};
