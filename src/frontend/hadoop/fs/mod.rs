//! `hadoop fs` and `hdfs dfs`, which operate on the directory that emulates HDFS.

mod commands;
mod copy;
mod modify;
mod query;
mod shell;

pub use commands::run_fs_command;
