//! The tasks' working directory.
//!
//! Tasks run in the current directory unless shipped files must be added to it. In that case they run in a temporary
//! directory that contains the shipped files and a symlink to every other entry of the current directory.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use walkdir::WalkDir;

use super::{HadoopOptions, Namespace, archive};
use crate::data::storage;
use crate::engine::spec::JobSpec;
use crate::model::error::{IoContext, Result, bail_usage};
use crate::util::sys::temp_directory::TempDirectory;
use crate::util::text;

/// Shipped files up to this size are copied instead of symlinked, because Python resolves a script's symlink before
/// it searches the script's directory for modules.
const MAX_COPY_SIZE: u64 = 4 << 20;

/// A file, directory or archive to add to the tasks' working directory.
#[derive(PartialEq, Eq)]
struct ShippedFile {
    /// The canonical path.
    source: PathBuf,
    is_archive: bool,
}

/// Shipped files, keyed by their names in the working directory.
type ShippedFiles = BTreeMap<OsString, ShippedFile>;

impl ShippedFile {
    /// Unpacks, copies or symlinks the source to `target`.
    fn install_at(&self, target: &Path) -> Result<()> {
        let source = &self.source;
        if self.is_archive {
            archive::unpack_archive(source, target)
        } else if source.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_COPY_SIZE) {
            fs::copy(source, target)
                .and_then(|_| fs::set_permissions(target, Permissions::from_mode(0o700)))
                .with_path_context("ship", source)
        } else {
            symlink(source, target).with_path_context("ship", source)
        }
    }
}

/// A temporary working directory for tasks. Dropping it copies the files that tasks created to the original directory.
pub struct Workspace {
    temp_directory: TempDirectory,
    /// The current directory of mrstream.
    original_directory: PathBuf,
    shipped_files: ShippedFiles,
}

impl Workspace {
    /// Creates the directory and sets `spec.working_directory`. Returns `None`, and leaves `spec` unchanged, if every
    /// shipped file is already in the current directory.
    pub fn create(spec: &mut JobSpec, options: &HadoopOptions, namespace: &Namespace) -> Result<Option<Self>> {
        let shipped_files = find_shipped_files(options, namespace)?;
        let is_in_current_directory = |(name, file): (&OsString, &ShippedFile)| {
            !file.is_archive && fs::canonicalize(name).is_ok_and(|path| path == file.source)
        };
        if shipped_files.iter().all(is_in_current_directory) {
            return Ok(None);
        }
        let original_directory = std::env::current_dir().with_path_context("find", ".".as_ref())?;
        let temp_directory = TempDirectory::create_in_or_default(spec.resources.temp_directory.as_deref())?;
        let workspace = Self { temp_directory, original_directory, shipped_files };
        workspace.populate_working_directory()?;

        spec.working_directory = workspace.working_directory();
        spec.resources.extra_temp_directories.push(workspace.temp_directory.path().to_owned());
        spec.commands.property_variables.set("PWD", workspace.working_directory());
        Ok(Some(workspace))
    }

    fn working_directory(&self) -> PathBuf {
        self.temp_directory.path().join("work")
    }

    fn populate_working_directory(&self) -> Result<()> {
        let directory = self.working_directory();
        fs::create_dir(&directory).with_temp_path_context("create", &directory)?;
        for (name, file) in &self.shipped_files {
            file.install_at(&directory.join(name))?;
        }
        let Ok(entries) = fs::read_dir(&self.original_directory) else { return Ok(()) };
        for entry in entries.flatten() {
            let name = entry.file_name();
            if !self.shipped_files.contains_key(&name) {
                symlink(entry.path(), directory.join(name)).with_temp_path_context("write in", &directory)?;
            }
        }
        Ok(())
    }

    /// Returns whether `entry` of the working directory is copied to the original directory. Only top-level entries
    /// are filtered.
    fn is_task_output(&self, entry: &walkdir::DirEntry) -> bool {
        let name = entry.file_name();
        entry.depth() > 1
            || !(entry.path_is_symlink()
                || self.shipped_files.contains_key(name)
                || name == "__pycache__"
                || self.original_directory.join(name).exists())
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let directory = self.working_directory();
        let entries = WalkDir::new(&directory).min_depth(1).into_iter();
        for entry in entries.filter_entry(|entry| self.is_task_output(entry)).flatten() {
            let target = self.original_directory.join(entry.path().strip_prefix(&directory).unwrap_or(entry.path()));
            if entry.file_type().is_dir() {
                let _ = fs::create_dir(target);
            } else if entry.file_type().is_file() {
                let _ = fs::copy(entry.path(), target);
            }
        }
    }
}

fn find_shipped_files(options: &HadoopOptions, namespace: &Namespace) -> Result<ShippedFiles> {
    let mut shipped_files = ShippedFiles::new();
    for option in ["file", "files", "archives", "cacheFile", "cacheArchive"] {
        // `-file` takes one path per value. The other options take a comma-separated list of `URI[#link]`.
        let takes_list = option != "file";
        for value in options.get_all(&[option]) {
            for item in value.as_bytes().split(|&byte| takes_list && byte == b',').filter(|item| !item.is_empty()) {
                let (uri, link_name) = match item.rsplit_once_str("#") {
                    Some((uri, link_name)) if takes_list => (uri, Some(OsStr::from_bytes(link_name))),
                    _ => (item, None),
                };
                add_shipped_files(&mut shipped_files, option, uri, link_name, namespace)?;
            }
        }
    }
    Ok(shipped_files)
}

/// Adds the files that match `uri`, a value of `option`, under `link_name` or else under their base names.
fn add_shipped_files(
    shipped_files: &mut ShippedFiles,
    option: &str,
    uri: &[u8],
    link_name: Option<&OsStr>,
    namespace: &Namespace,
) -> Result<()> {
    let path =
        if option.starts_with("cache") { namespace.resolve_uri(uri)? } else { namespace.resolve_local_uri(uri)? };
    let paths = if path.exists() { vec![path] } else { storage::expand_glob("".as_ref(), &path)? };
    if paths.is_empty() {
        bail_usage!("-{option} names {}, which does not exist", text::escape_bytes(uri));
    }
    for path in paths {
        let source = fs::canonicalize(namespace.validate_symlinks(path.clone())?).with_path_context("ship", &path)?;
        let name = link_name.or(path.file_name()).or(source.file_name()).unwrap_or_default().to_owned();
        if Path::new(&name).file_name() != Some(&name) {
            bail_usage!(
                "-{option} names the link `{}`, which must be a plain file name",
                text::format_path(name.as_ref())
            );
        }
        let file = ShippedFile { source, is_archive: matches!(option, "archives" | "cacheArchive") };
        if shipped_files.get(&name).is_some_and(|existing| *existing != file) {
            bail_usage!(
                "two shipped files have the same name, {}; rename one with #link",
                text::format_path(name.as_ref())
            );
        }
        shipped_files.insert(name, file);
    }
    Ok(())
}
