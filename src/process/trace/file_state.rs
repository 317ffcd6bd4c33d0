//! Computes the fingerprint of a path that a command accesses.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::sync::Mutex;
use std::time::{SystemTime, UNIX_EPOCH};

use memchr::memmem;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::classifier::is_sqlite_sidecar;
use crate::util::digest::Digest;
use crate::util::sys::temp_directory::is_temp_directory_name;
use crate::util::text::escape_bytes;

/// The maximum size of a read file that is hashed. A larger file is fingerprinted by its size and timestamps.
const MAX_HASHED_READ_SIZE: u64 = 64 << 20;
/// The maximum size of an inspected file that is hashed. It is lower because a command may inspect thousands of files.
const MAX_HASHED_INSPECT_SIZE: u64 = 1 << 20;
const CHUNK_SIZE: usize = 128 << 10;
/// The overlap in bytes between searched chunks, which is also the maximum length of a search term.
const CHUNK_OVERLAP: usize = 64;

/// The way in which a command accessed a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum AccessKind {
    Read,
    /// A metadata query. The contents are fingerprinted too: Python only calls `stat` on a source with cached bytecode.
    Inspect,
    ReadLink,
    List,
    /// A directory listing by Python's importer. Only the module entries are fingerprinted.
    ListModules,
}

/// The state of a path when a command accessed it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileState {
    Absent,
    File {
        digest: Digest,
        is_executable: bool,
    },
    /// An unlisted directory, a device, or, for [`AccessKind::ReadLink`], any file that is not a symlink.
    Present,
    Link(Digest),
    /// The printable names of a directory's entries.
    Entries(BTreeSet<String>),
    /// The contents are not reproducible: the path is a FIFO, or the file changed while the command ran.
    Unstable,
}

#[derive(Clone, Copy)]
struct ContentSummary {
    digest: Digest,
    /// A bit mask of the search terms that the file contains.
    found_terms: u32,
}

/// Fingerprints paths, and reads each version of a file only once.
pub struct FileObserver {
    /// The common prefix of all search terms.
    term_prefix: &'static str,
    search_terms: Vec<String>,
    /// The cached summaries, keyed by device, inode and metadata digest.
    summaries: Mutex<HashMap<(u64, u64, Digest), ContentSummary>>,
}

impl FileObserver {
    /// Each file that is hashed is also searched for up to 32 `search_terms`, with `.` matching `_`.
    pub fn new(term_prefix: &'static str, search_terms: Vec<String>) -> Self {
        Self { term_prefix, search_terms, summaries: Mutex::default() }
    }

    /// Returns a bit mask of the search terms that occur in `text`.
    pub fn find_terms(&self, text: &[u8]) -> u32 {
        let mut found_terms = 0;
        for start in memmem::find_iter(text, self.term_prefix) {
            let candidate = text[start..].iter().map(|&byte| if byte == b'.' { b'_' } else { byte });
            for (index, term) in self.search_terms.iter().enumerate() {
                found_terms |= u32::from(candidate.clone().take(term.len()).eq(term.bytes())) << index;
            }
        }
        found_terms
    }

    /// Returns the state of `path`, and a bit mask of the search terms in its contents.
    pub fn observe_path(&self, path: &Path, kind: AccessKind) -> (FileState, u32) {
        let max_hashed_size = match kind {
            AccessKind::Read => MAX_HASHED_READ_SIZE,
            AccessKind::Inspect => MAX_HASHED_INSPECT_SIZE,
            AccessKind::ReadLink => return (observe_link(path), 0),
            AccessKind::List | AccessKind::ListModules => return (observe_entries(path, kind), 0),
        };
        let Ok(metadata) = fs::metadata(path) else { return (FileState::Absent, 0) };
        if !metadata.is_file() {
            let is_stream = metadata.file_type().is_fifo() && kind == AccessKind::Read;
            return (if is_stream { FileState::Unstable } else { FileState::Present }, 0);
        }
        // Any SQLite reader creates an empty write-ahead log, and the last connection to close removes it.
        if metadata.len() == 0 && is_sqlite_sidecar(path, &["-wal"]) {
            return (FileState::Absent, 0);
        }
        let summary = Some(&metadata)
            .filter(|metadata| metadata.len() <= max_hashed_size)
            .and_then(|metadata| self.summarize_file(path, metadata).ok())
            .unwrap_or_else(|| ContentSummary { digest: Digest::from_metadata(&metadata), found_terms: 0 });
        (FileState::File { digest: summary.digest, is_executable: metadata.mode() & 0o111 != 0 }, summary.found_terms)
    }

    fn summarize_file(&self, path: &Path, metadata: &Metadata) -> io::Result<ContentSummary> {
        let version = (metadata.dev(), metadata.ino(), Digest::from_metadata(metadata));
        if let Some(summary) = self.summaries.lock().unwrap().get(&version) {
            return Ok(*summary);
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        let mut file = File::open(path)?;
        let mut hasher = Xxh3::new();
        let mut found_terms = 0;
        let mut buffer = Vec::with_capacity(CHUNK_OVERLAP + CHUNK_SIZE.min(metadata.len() as usize));
        loop {
            let overlap = buffer.len();
            let length = file.by_ref().take(CHUNK_SIZE as u64).read_to_end(&mut buffer)?;
            hasher.update(&buffer[overlap..]);
            found_terms |= self.find_terms(&buffer);
            if length < CHUNK_SIZE {
                break;
            }
            buffer.drain(..buffer.len() - CHUNK_OVERLAP);
        }
        let summary = ContentSummary { digest: Digest::from_bytes(&hasher.digest128().to_le_bytes()), found_terms };
        // A file that has just changed may change again within the resolution of its timestamps.
        if metadata.ctime() < now - 2 {
            self.summaries.lock().unwrap().insert(version, summary);
        }
        Ok(summary)
    }
}

fn observe_link(path: &Path) -> FileState {
    match fs::read_link(path) {
        Ok(target) => FileState::Link(Digest::from_bytes(target.as_os_str().as_bytes())),
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => FileState::Present,
        Err(_) => FileState::Absent,
    }
}

fn observe_entries(directory: &Path, kind: AccessKind) -> FileState {
    let Ok(entries) = fs::read_dir(directory) else { return FileState::Absent };
    let mut names = BTreeSet::new();
    for entry in entries.flatten() {
        let name = entry.file_name();
        if name != "__pycache__"
            && !is_temp_directory_name(&name)
            && (kind == AccessKind::List || is_python_module(&entry.path()))
        {
            names.insert(escape_bytes(name.as_bytes()));
        }
    }
    FileState::Entries(names)
}

pub fn has_module_extension(path: &Path) -> bool {
    path.extension().is_some_and(|extension| ["py", "pyc", "so"].iter().any(|known| extension == *known))
}

/// A directory is a package if it contains a module; it needs no `__init__.py`.
fn is_python_module(path: &Path) -> bool {
    let contains_module =
        |entries: fs::ReadDir| entries.flatten().take(1000).any(|entry| has_module_extension(&entry.path()));
    has_module_extension(path) || (path.extension().is_none() && fs::read_dir(path).is_ok_and(contains_module))
}
