//! Writes a `HADOOP_HOME` directory whose programs are shims that execute mrstream.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;

use super::VERSION;
use crate::model::error::{IoContext, Result, bail_usage};
use crate::util::sys::fs::write_text_file;
use crate::util::text;

/// The hidden subcommand that a shim runs. Its first argument is the shim's name.
pub const SUBCOMMAND: &str = "__shim";

/// The start of every shim. It identifies the files that [`write_shims`] may overwrite.
const SCRIPT_HEADER: &str = "#!/bin/sh\n# Written by `mrstream shims`.\n";
const PROGRAMS: &[&str] = &["hadoop", "hdfs", "mapred", "yarn", "madoop"];
const DAEMON_SCRIPTS: &[&str] = &[
    "start-all",
    "stop-all",
    "start-dfs",
    "stop-dfs",
    "start-yarn",
    "stop-yarn",
    "hadoop-daemon",
    "yarn-daemon",
    "mr-jobhistory-daemon",
];

/// Writes the shims to `directory`. Returns the shell profile lines that set `HADOOP_HOME` and `PATH`.
///
/// Fails before writing anything if it would overwrite a non-empty file that is not a shim.
pub fn write_shims(directory: &Path) -> Result<String> {
    let hadoop_home = std::path::absolute(directory).with_path_context("create", directory)?;
    let executable = std::env::current_exe().with_path_context("find", "mrstream".as_ref())?;
    let files = generate_files(&executable);
    for (name, _) in &files {
        if let Ok(existing_contents) = fs::read(hadoop_home.join(name))
            && !existing_contents.is_empty()
            && !existing_contents.starts_with_str(SCRIPT_HEADER)
        {
            bail_usage!(
                "{} exists and is not an mrstream shim; choose another directory",
                text::format_path(&directory.join(name))
            );
        }
    }
    for (name, contents) in files {
        let path = hadoop_home.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&hadoop_home))
            .and_then(|()| write_text_file(&path, contents))
            .with_path_context("write", &path)?;
    }
    Ok(format!(
        "export HADOOP_HOME={}\nexport PATH=\"$HADOOP_HOME/bin:$HADOOP_HOME/sbin:$PATH\"\n",
        text::quote_shell_word(hadoop_home.as_os_str().as_bytes())
    ))
}

/// Returns the relative path and the contents of each file in `HADOOP_HOME`.
fn generate_files(executable: &Path) -> Vec<(String, Vec<u8>)> {
    let quoted_executable = shlex::bytes::try_quote(executable.as_os_str().as_bytes()).unwrap_or_default();
    let mut files = Vec::new();
    for name in PROGRAMS {
        let arguments = format!(" {SUBCOMMAND} {name} \"$@\"\n");
        let script = [SCRIPT_HEADER.as_bytes(), b"exec ", &quoted_executable, arguments.as_bytes()].concat();
        files.push((format!("bin/{name}"), script));
    }
    for name in DAEMON_SCRIPTS {
        let script = format!("{SCRIPT_HEADER}# There is no daemon to start or stop.\n");
        files.push((format!("sbin/{name}.sh"), script.into_bytes()));
    }
    files.push((format!("share/hadoop/tools/lib/hadoop-streaming-{VERSION}.jar"), Vec::new()));
    files
}
