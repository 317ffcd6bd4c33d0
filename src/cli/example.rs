//! `mrstream example`, which lists or writes the built-in examples.

use std::ffi::OsString;

use clap::Parser;

use super::arguments::parse_arguments;
use super::execute::print_result;
use crate::model::error::Result;
use crate::model::event::JobOutcome;
use crate::teaching::examples;

/// List the examples, or write one and print the command that runs it
#[derive(Parser)]
pub struct ExampleArgs {
    /// The example to write into ./NAME
    name: Option<String>,
}

pub fn run_example(arguments: &[OsString]) -> Result<JobOutcome> {
    match parse_arguments::<ExampleArgs>(arguments).name {
        Some(name) => print_result(&examples::write_example(&name)?),
        None => print_result(&examples::format_list()),
    }
}
