//! `mrstream example`: lists and writes the examples embedded from `examples-scripts/` and `testdata/`.

use std::fs;
use std::path::Path;

use super::example_table::{EXAMPLES, Example};
use crate::model::error::{IoContext, Result, bail_usage};
use crate::util::sys::fs::write_text_file;
use crate::util::text;

/// The repository-relative path and the contents of each embedded file. `build.rs` generates the list.
const EMBEDDED_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/examples.rs"));

/// Returns the contents of the embedded file at `path`, which is relative to the repository root.
pub fn get_file(path: &str) -> Option<&'static str> {
    EMBEDDED_FILES.iter().find(|(embedded_path, _)| *embedded_path == path).map(|&(_, contents)| contents)
}

pub fn list_names() -> impl Iterator<Item = &'static str> {
    EXAMPLES.iter().map(|example| example.name)
}

pub fn format_list() -> String {
    let rows: String = EXAMPLES.iter().map(|example| format!("{:18}{}\n", example.name, example.description)).collect();
    rows + "\nmrstream example NAME writes an example to ./NAME.\n"
}

/// Writes the example to `./{name}`, and returns the command that runs it from the current directory.
pub fn write_example(name: &str) -> Result<String> {
    let Some(example) = EXAMPLES.iter().find(|example| example.name == name) else {
        bail_usage!("there is no example named {}; `mrstream example` lists them", text::escape_bytes(name.as_bytes()));
    };
    let directory = Path::new(name);
    if directory.exists() {
        bail_usage!("./{name} already exists");
    }
    fs::create_dir_all(directory.join("input")).with_path_context("create", directory)?;

    let readme = format_readme(example);
    let mut files = collect_files(example);
    files.push(("README.md", &readme));
    // A pipeline file refers to its input by this path.
    let repository_input_path = format!("../../testdata/{name}/input");
    for (path, contents) in files {
        write_text_file(&directory.join(path), contents.replace(&repository_input_path, "input"))
            .with_path_context("write in", directory)?;
    }
    Ok(relocate_command(example.command, name))
}

/// Returns the path within `./NAME` and the contents of each script and data file of `example`.
fn collect_files<'a>(example: &Example) -> Vec<(&'a str, &'a str)> {
    let mut files = Vec::new();
    // The commands determine the scripts, because an example may use a script from another example's directory.
    let words = example.iter_commands().flat_map(|command| command.split(' '));
    for script_stem in words.filter_map(|word| word.strip_suffix(".py")) {
        for extension in ["py", "awk"] {
            let script_path = format!("examples-scripts/{script_stem}.{extension}");
            if let Some(&(path, contents)) = EMBEDDED_FILES.iter().find(|(path, _)| *path == script_path) {
                files.push((get_file_name(path), contents));
            }
        }
    }
    files.extend(list_files_under(&format!("testdata/{}/", example.name)));
    if example.is_pipeline() {
        files.extend(list_files_under(&format!("examples-scripts/{}/", example.name)));
    }
    files
}

/// Returns the embedded files whose paths start with `prefix`, with `prefix` removed.
fn list_files_under(prefix: &str) -> Vec<(&'static str, &'static str)> {
    EMBEDDED_FILES.iter().filter_map(|&(path, contents)| Some((path.strip_prefix(prefix)?, contents))).collect()
}

fn get_file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, file_name)| file_name)
}

/// Rewrites the paths in `command` to refer to the files in `./{name}`, and appends a newline.
fn relocate_command(command: &str, name: &str) -> String {
    let relocate_word = |word: &str| {
        if word.ends_with(".py") { format!("{name}/{}", get_file_name(word)) } else { word.replace("../testdata/", "") }
    };
    command.split(' ').map(relocate_word).collect::<Vec<_>>().join(" ") + "\n"
}

fn format_readme(example: &Example) -> String {
    let Example { name, description, .. } = example;
    let mut readme =
        format!("# {name}\n\n{description}.\n\nFrom the parent directory, this command prints expected.txt:\n\n    ");
    readme += &relocate_command(example.command, name);
    if let Some(incorrect_command) = example.incorrect_command {
        readme += "\nThis version is intentionally incorrect, and prints expected-wrong.txt:\n\n    ";
        readme += &relocate_command(incorrect_command, name);
    }
    readme + "\nPut `trace` after `mrstream` to see every stage, or `check` to test the job.\n"
}
