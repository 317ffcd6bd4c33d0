//! Maps Hadoop URIs to local paths. HDFS is emulated by a private directory, which no HDFS path can escape.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

use crate::data::storage;
use crate::model::error::{IoContext, Result, bail_usage};
use crate::util::sys::process::get_user_name;
use crate::util::{text, xdg};

/// Resolves `hdfs:` URIs, `file:` URIs and paths without a scheme to local paths.
pub struct Namespace {
    /// Whether a path without a scheme is in HDFS.
    is_hdfs_default: bool,
    /// The canonical path of the HDFS root directory, set when the first HDFS path is resolved.
    root: OnceCell<PathBuf>,
}

/// Returns the user name, which determines the HDFS home directory `/user/NAME`.
pub fn get_hadoop_user() -> String {
    ["HADOOP_USER_NAME", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|variable| std::env::var(variable).ok().filter(|user| !user.is_empty()))
        .or_else(get_user_name)
        .unwrap_or_else(|| "user".to_owned())
}

/// Returns the scheme and the path of `scheme://authority/path`, `scheme:/path` or `file:path`.
/// Any other `uri` is a path without a scheme.
pub fn split_scheme(uri: &[u8]) -> (Option<&[u8]>, &[u8]) {
    let Some((scheme, rest)) = uri.split_once_str(":") else { return (None, uri) };
    let is_valid_scheme =
        scheme.first().is_some_and(u8::is_ascii_alphabetic) && scheme.iter().all(u8::is_ascii_alphanumeric);
    if !is_valid_scheme || !(rest.starts_with(b"/") || scheme == b"file") {
        return (None, uri);
    }
    let Some(authority_and_path) = rest.strip_prefix(b"//") else { return (Some(scheme), rest) };
    match authority_and_path.find_byte(b'/') {
        Some(path_start) => (Some(scheme), &authority_and_path[path_start..]),
        None => (Some(scheme), b"/"),
    }
}

impl Namespace {
    pub fn new(is_hdfs_default: bool) -> Self {
        Self { is_hdfs_default, root: OnceCell::new() }
    }

    /// Returns the HDFS root directory, creating it if necessary. Fails if it is `/` or contains `$HOME`.
    pub fn get_or_create_root(&self) -> Result<&Path> {
        if let Some(root) = self.root.get() {
            return Ok(root);
        }
        let Some(root) = xdg::find_hdfs_root() else {
            bail_usage!("cannot locate the HDFS root: there is no home directory; set MRSTREAM_HDFS_ROOT");
        };
        DirBuilder::new().recursive(true).mode(0o700).create(&root).with_path_context("create", &root)?;
        let root = fs::canonicalize(&root).with_path_context("create", &root)?;
        let home_directory = std::env::home_dir().and_then(|path| fs::canonicalize(path).ok());
        if root.parent().is_none() || home_directory.is_some_and(|path| path.starts_with(&root)) {
            bail_usage!(
                "MRSTREAM_HDFS_ROOT is {}, so `hadoop fs -rm` could delete your local files; set it to a \
                 dedicated directory",
                text::format_path(&root)
            );
        }
        Ok(self.root.get_or_init(|| root))
    }

    /// Returns the HDFS root directory if `path` is under it.
    fn find_root_of(&self, path: &Path) -> Option<&Path> {
        self.root.get().map(PathBuf::as_path).filter(|root| path.starts_with(root))
    }

    pub fn is_hdfs(&self, uri: &[u8]) -> bool {
        let (scheme, _) = split_scheme(uri);
        scheme.map_or(self.is_hdfs_default, |scheme| scheme == b"hdfs")
    }

    /// Returns the local path of a job's input or output, or of an operand of `hadoop fs`.
    pub fn resolve_uri(&self, uri: &[u8]) -> Result<PathBuf> {
        let (scheme, path) = split_scheme(uri);
        let path = Path::new(OsStr::from_bytes(path));
        if path.as_os_str().is_empty() {
            bail_usage!("a path cannot be empty");
        }
        if !self.is_hdfs(uri) {
            if let Some(scheme) = scheme
                && scheme != b"file"
            {
                bail_usage!(
                    "the URI scheme {} is not supported; copy {} to the local file system first",
                    text::escape_bytes(scheme),
                    text::escape_bytes(uri)
                );
            }
            // The engine would interpret `-` as stdin.
            return Ok(if path == Path::new("-") { "./-".into() } else { path.to_owned() });
        }
        let mut relative_path = PathBuf::new();
        for component in Path::new("/user").join(get_hadoop_user()).join(path).components() {
            match component {
                Component::Normal(name) => relative_path.push(name),
                Component::ParentDir if !relative_path.pop() => {
                    bail_usage!("{} is outside the HDFS root", text::escape_bytes(uri))
                }
                _ => {}
            }
        }
        self.validate_symlinks(self.get_or_create_root()?.join(relative_path).components().collect())
    }

    /// Like [`Self::resolve_uri`], but a `uri` without a scheme is always local. This applies to shipped files,
    /// configuration files and the local operand of a copy.
    pub fn resolve_local_uri(&self, uri: &[u8]) -> Result<PathBuf> {
        match split_scheme(uri) {
            (None, _) => Ok(OsStr::from_bytes(uri).into()),
            (Some(_), _) => self.resolve_uri(uri),
        }
    }

    /// Returns `path`, or fails if it is in HDFS and traverses a symlink that does not resolve to a path in HDFS.
    pub fn validate_symlinks(&self, path: PathBuf) -> Result<PathBuf> {
        let Some(root) = self.find_root_of(&path) else { return Ok(path) };
        for ancestor in path.ancestors().take_while(|ancestor| *ancestor != root) {
            if ancestor.is_symlink() && !fs::canonicalize(ancestor).is_ok_and(|target| target.starts_with(root)) {
                bail_usage!(
                    "the symlink {} does not resolve to a path under the HDFS root",
                    text::format_path(&self.to_hdfs_path(ancestor))
                );
            }
        }
        Ok(path)
    }

    /// Converts a local `path` under the HDFS root to an absolute HDFS path. Returns any other `path` unchanged.
    pub fn to_hdfs_path(&self, path: &Path) -> PathBuf {
        match self.root.get() {
            Some(root) if let Ok(relative_path) = path.strip_prefix(root) => Path::new("/").join(relative_path),
            _ => path.to_owned(),
        }
    }

    /// Formats a local `path` as an `hdfs:` or `file:` URI.
    pub fn format_uri(&self, path: &Path) -> String {
        let hdfs_path = self.to_hdfs_path(path);
        if hdfs_path == path {
            format!("file:{}", text::format_path(&std::path::absolute(path).unwrap_or(hdfs_path)))
        } else {
            format!("hdfs://{}", text::format_path(&hdfs_path))
        }
    }

    /// Returns the existing paths that match `pattern`, sorted. A `pattern` that exists as a path is not expanded.
    pub fn expand_glob(&self, pattern: &[u8]) -> Result<Vec<PathBuf>> {
        let literal_path = self.resolve_uri(pattern)?;
        if fs::symlink_metadata(&literal_path).is_ok() {
            return Ok(vec![literal_path]);
        }
        let mut paths = Vec::new();
        for alternative in storage::expand_braces(pattern)? {
            let path = self.resolve_uri(&alternative)?;
            let base = self.find_root_of(&path).unwrap_or(Path::new(""));
            paths.extend(storage::expand_glob(base, path.strip_prefix(base).unwrap_or(&path))?);
        }
        paths.sort();
        paths.dedup();
        paths.into_iter().map(|path| self.validate_symlinks(path)).collect()
    }

    /// Returns a hint to append to a not-found error if `uri` refers to HDFS but exists locally, and otherwise "".
    pub fn get_local_path_hint(&self, uri: &[u8]) -> &'static str {
        if self.is_hdfs(uri) && Path::new(OsStr::from_bytes(uri)).exists() {
            "\nIt is a local path; copy it to HDFS with `hadoop fs -put`, or write file:///absolute/path."
        } else {
            ""
        }
    }
}
