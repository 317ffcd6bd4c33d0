//! Locates mrstream's per-user directories, following the XDG Base Directory Specification.

use std::path::PathBuf;

fn get_path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Returns `$xdg_variable/mrstream`, or `~/default/mrstream` if that variable is unset or relative.
fn find_base_directory(xdg_variable: &str, default: &str) -> Option<PathBuf> {
    let base = get_path_variable(xdg_variable).filter(|path| path.is_absolute());
    Some(base.or_else(|| Some(std::env::home_dir()?.join(default)))?.join("mrstream"))
}

/// Returns the directory that contains the job history, or `None` if there is no home directory.
pub fn find_state_directory() -> Option<PathBuf> {
    get_path_variable("MRSTREAM_STATE_DIR").or_else(|| find_base_directory("XDG_STATE_HOME", ".local/state"))
}

/// Returns the directory that the Hadoop shims use as HDFS, or `None` if there is no home directory.
pub fn find_hdfs_root() -> Option<PathBuf> {
    get_path_variable("MRSTREAM_HDFS_ROOT")
        .or_else(|| Some(find_base_directory("XDG_DATA_HOME", ".local/share")?.join("hdfs")))
}
