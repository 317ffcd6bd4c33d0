//! Generates the table of example scripts and data files that the binary embeds for `mrstream example`.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn collect_files(directory: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_file() {
            files.push(path);
        } else if !path.ends_with("conformance") && !path.ends_with("__pycache__") {
            collect_files(&path, files)?;
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    let mut files = Vec::new();
    for directory in ["examples-scripts", "testdata"] {
        println!("cargo::rerun-if-changed={directory}");
        collect_files(directory.as_ref(), &mut files)?;
    }
    files.sort();
    let mut table = String::new();
    for file in files {
        let _ = writeln!(table, "({file:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {file:?}))),");
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("examples.rs"), format!("&[{table}]"))
}
