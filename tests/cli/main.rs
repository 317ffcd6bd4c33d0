//! Integration tests that run the `mrstream` binary with real child processes. They form one crate, so they link once.

mod support;

mod builtin;
mod chaos;
mod check;
mod checkpoint;
mod commands;
mod diagnosis;
mod docs;
mod examples;
mod file_formats;
mod hadoop;
mod headers;
mod history;
mod inputs;
mod io_errors;
mod layers;
mod limits;
mod madoop;
mod model;
mod output;
mod output_by_key;
mod pipeline_examples;
mod pipeline_files;
mod pipelines;
mod reporting;
mod retries;
mod sandbox;
mod shims;
mod shuffle;
mod signals;
mod slurm_options;
mod split_validation;
mod trace;
mod ui;
