//! Runs a partitioner command, as madoop does. The command reads a task's map output and prints a partition
//! number for each line.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};

use bstr::ByteSlice;
use tempfile::TempPath;

use super::context::{AttemptContext, add_command_stats};
use super::diagnose;
use crate::data::shuffle::MapOutputWriter;
use crate::model::error::{Error, IoContext, Result};
use crate::model::event::TaskOutcome;
use crate::model::id::Role;
use crate::process::Program;
use crate::util::sys::temp_directory::create_private_file;
use crate::util::text;

/// A temporary file that holds a task's map output until the partitioner runs.
pub struct PartitionerInput {
    path: TempPath,
    file: File,
}

impl PartitionerInput {
    pub fn create(attempt: &AttemptContext) -> Result<Self> {
        let path = attempt.context.temp_directory.allocate_file("map-output");
        Ok(Self { file: create_private_file(&path).with_temp_path_context("create", &path)?, path })
    }

    pub fn add_lines(&mut self, lines: &[u8]) -> Result<()> {
        self.file.write_all(lines).with_temp_path_context("write", &self.path)
    }

    /// Runs `program` on the stored lines, and adds each line to the partition of `output` that it selects.
    pub fn run_partitioner(
        self,
        attempt: &AttemptContext,
        program: &Program,
        output: &mut MapOutputWriter,
        outcome: &mut TaskOutcome,
    ) -> Result<()> {
        let path = &self.path;
        let partition_count = attempt.settings.partitioning.partition_count;
        let mut reader = BufReader::new(File::open(path).with_path_context("read", path)?);
        let mut line = Vec::new();
        let mut read_line = |line: &mut Vec<u8>| {
            line.clear();
            reader.read_until(b'\n', line).with_path_context("read", path).map(|length| length > 0)
        };
        let result = attempt.create_runner(Role::Partitioner, program).run(
            |stdin| {
                let mut file = File::open(path).with_path_context("read", path)?;
                let mut buffer = vec![0; 64 << 10];
                while let length @ 1.. = file.read(&mut buffer).with_path_context("read", path)? {
                    stdin.write(&buffer[..length])?;
                }
                Ok(())
            },
            |stdout| {
                attempt.read_output(Role::Partitioner, stdout, None, |numbers, _| {
                    for number in ByteSlice::lines(numbers) {
                        if !read_line(&mut line)? {
                            return Err(Error::Fatal("the partitioner printed more lines than it received".to_owned()));
                        }
                        output.add_to_partition(parse_partition(number, partition_count, &line)?, &line)?;
                    }
                    Ok(())
                })
            },
        );
        let command_stats = result.map_err(|error| diagnose::emit_fatal_failure(attempt, error))?;
        if read_line(&mut line)? {
            let line = format_line_excerpt(&line);
            return Err(Error::Fatal(format!("the partitioner printed no partition number for the line: {line}")));
        }
        add_command_stats(outcome, Role::Partitioner, &command_stats)
    }
}

/// Parses `number`, which the partitioner printed for `line`, as an index below `partition_count`.
fn parse_partition(number: &[u8], partition_count: usize, line: &[u8]) -> Result<usize> {
    if let Ok(number) = number.to_str()
        && let Ok(partition) = number.trim().parse()
        && partition < partition_count
    {
        return Ok(partition);
    }
    Err(Error::Fatal(format!(
        "the partitioner printed \"{}\", not a number from 0 to {}, for the line: {}",
        text::format_excerpt(number, 50),
        partition_count - 1,
        format_line_excerpt(line)
    )))
}

fn format_line_excerpt(line: &[u8]) -> String {
    text::format_excerpt(line.trim_ascii_end(), 200)
}
