//! The local file system, including stdin, pipes and devices.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use walkdir::WalkDir;

use super::glob::{expand_glob, is_glob, is_hidden};
use super::input_file::InputFile;
use super::interface::{InputReader, Storage, SubdirectoryPolicy};
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::util::text;

/// The [`Storage`] for local paths.
pub struct LocalStorage;

impl Storage for LocalStorage {
    fn accepts_path(&self, path: &Path) -> bool {
        !is_url(path)
    }

    fn list_inputs(&self, base: &Path, argument: &Path, subdirectories: SubdirectoryPolicy) -> Result<Vec<InputFile>> {
        if argument == Path::new("-") {
            let metadata = open_stdin()?.metadata().map_err(|error| Error::from_io("read stdin", error))?;
            return Ok(vec![InputFile::from_metadata(base, argument.to_owned(), &metadata)]);
        }
        // A file that is literally named `data[1].txt` takes precedence over the glob.
        let literal = base.join(argument);
        let is_pattern = is_glob(argument.as_os_str()) && fs::symlink_metadata(&literal).is_err();
        let paths = if is_pattern { expand_glob(base, argument)? } else { vec![literal] };
        if paths.is_empty() {
            bail_usage!("no input matches {}", text::format_path(argument));
        }
        let mut listing = InputListing { base, subdirectories, inputs: Vec::new() };
        for path in paths {
            listing.add_path(path).map_err(Error::into_usage)?;
        }
        Ok(listing.inputs)
    }

    fn open(&self, input: &InputFile) -> Result<Box<dyn Read + Send>> {
        if input.is_stdin() {
            return Ok(Box::new(open_stdin()?));
        }
        self.check_unchanged(input)?;
        let file = File::open(&input.path).with_path_context("read", &input.path)?;
        // Files in /proc report a size of 0.
        Ok(Box::new(file.take(input.size.filter(|&size| size > 0).unwrap_or(u64::MAX))))
    }

    fn open_range(&self, input: &InputFile, range: Range<u64>) -> Result<InputReader> {
        self.check_unchanged(input)?;
        open_file_range(&input.path, range)
    }

    fn check_unchanged(&self, input: &InputFile) -> Result<()> {
        let Some(size) = input.size else { return Ok(()) };
        let change = match fs::metadata(&input.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => "vanished",
            Err(error) => return Err(error).with_path_context("read", &input.path),
            Ok(now) if !input.is_same_file(&now) => "was replaced",
            Ok(now) if now.len() < size => "shrank",
            Ok(now) if size > 0 && now.len() == size && (now.mtime(), now.mtime_nsec()) != input.modified => {
                "was rewritten"
            }
            Ok(_) => return Ok(()),
        };
        Err(Error::InputChanged { name: input.name.clone(), change: change.to_owned() })
    }
}

/// Returns whether `path` starts with `scheme://`.
fn is_url(path: &Path) -> bool {
    let is_scheme_byte = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let scheme = path.as_os_str().as_encoded_bytes().split_once_str("://").map(|(scheme, _)| scheme);
    scheme
        .is_some_and(|scheme| scheme.first().is_some_and(u8::is_ascii_alphabetic) && scheme.iter().all(is_scheme_byte))
}

fn open_stdin() -> Result<File> {
    io::stdin().as_fd().try_clone_to_owned().map(File::from).map_err(|error| Error::from_io("read stdin", error))
}

/// Opens `range` of the local file at `path`.
pub fn open_file_range(path: &Path, range: Range<u64>) -> Result<InputReader> {
    let mut file = Arc::new(File::open(path).with_path_context("read", path)?);
    file.seek(SeekFrom::Start(range.start)).with_path_context("read", path)?;
    let bytes = Box::new(ExactLengthReader(file.clone().take(range.end - range.start)));
    Ok(InputReader { bytes, local_file: Some(file) })
}

/// A reader that fails if the file ends before the `Take` limit is reached.
struct ExactLengthReader<R>(io::Take<R>);

impl<R: Read> Read for ExactLengthReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::other("the file shrank while the job was running"))
            }
            length => Ok(length),
        }
    }
}

/// The inputs that match one argument.
struct InputListing<'a> {
    base: &'a Path,
    subdirectories: SubdirectoryPolicy,
    inputs: Vec<InputFile>,
}

impl InputListing<'_> {
    fn add_path(&mut self, path: PathBuf) -> Result<()> {
        if !read_metadata(&path)?.is_dir() {
            return self.add_file(path);
        }
        let max_depth = if self.subdirectories == SubdirectoryPolicy::Skip { 1 } else { usize::MAX };
        let walk = WalkDir::new(&path).min_depth(1).max_depth(max_depth).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry.file_name())) {
            let entry = match entry {
                Ok(entry) => entry,
                // Emacs creates dangling symlinks such as `.#notes`.
                Err(error) if error.depth() > 0 && error.path().and_then(Path::file_name).is_some_and(is_hidden) => {
                    continue;
                }
                Err(error) => {
                    let failed_path = error.path().unwrap_or(&path).to_owned();
                    let cause = error.into_io_error().unwrap_or_else(|| io::Error::other("its symlinks form a cycle"));
                    return Err(cause).with_path_context("read", &failed_path);
                }
            };
            if !entry.file_type().is_dir() {
                self.add_file(entry.into_path())?;
            } else if let SubdirectoryPolicy::Reject { option } = self.subdirectories {
                bail_usage!(
                    "the input {} contains the subdirectory {}\nAdd {option} to read subdirectories, or \
                     list the files explicitly.",
                    text::format_path(&path),
                    text::format_path(entry.path())
                );
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: PathBuf) -> Result<()> {
        let metadata = read_metadata(&path)?;
        rustix::fs::access(&path, rustix::fs::Access::READ_OK).with_path_context("read", &path)?;
        // A glob match that is named `-` is a file, not stdin.
        let path = if path == Path::new("-") { "./-".into() } else { path };
        self.inputs.push(InputFile::from_metadata(self.base, path, &metadata));
        Ok(())
    }
}

fn read_metadata(path: &Path) -> Result<fs::Metadata> {
    match fs::metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail_usage!("the input {} does not exist", text::format_path(path))
        }
        result => result.with_path_context("read", path),
    }
}
