//! Unpacks a shipped archive. An entry whose path is outside the target directory fails the job.

use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use crate::data::codec::Codec;
use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::util::text;

/// Creates `target_directory` and unpacks `archive` into it. The file name extension selects the format.
pub fn unpack_archive(archive: &Path, target_directory: &Path) -> Result<()> {
    let name = archive.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    fs::create_dir(target_directory).with_path_context("unpack", archive)?;
    let file = File::open(archive).with_path_context("unpack", archive)?;
    let result = if name.ends_with(".zip") || name.ends_with(".jar") {
        unpack_zip(file, target_directory)
    } else if name.ends_with(".tar.gz") || name.ends_with(".tgz") {
        Codec::Gzip.create_decoder(file).and_then(|decoder| unpack_tar(decoder, target_directory))
    } else if name.ends_with(".tar") {
        unpack_tar(file, target_directory)
    } else {
        bail_usage!(
            "cannot unpack {}: the extension must be .zip, .jar, .tar, .tar.gz or .tgz; ship other files with -files",
            text::format_path(archive)
        );
    };
    result
        .map_err(|cause| io::Error::other(text::escape_bytes(cause.to_string().as_bytes())))
        .with_path_context("unpack", archive)
        .map_err(Error::into_usage)
}

/// Fails if `path` is absolute or contains `..`. The `zip` and `tar` crates additionally refuse to write through a
/// symlink that points outside the target directory.
fn validate_entry_path(path: &Path) -> io::Result<()> {
    if path.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir)) {
        Ok(())
    } else {
        Err(io::Error::other(format!("the entry {} is outside the target directory", path.display())))
    }
}

fn unpack_zip(file: File, target_directory: &Path) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(file)?;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        validate_entry_path(Path::new(&*String::from_utf8_lossy(entry.name_raw())))?;
    }
    Ok(archive.extract(target_directory)?)
}

fn unpack_tar(reader: impl Read, target_directory: &Path) -> io::Result<()> {
    let mut archive = tar::Archive::new(reader);
    for entry in archive.entries()? {
        let mut entry = entry?;
        let entry_path = entry.path()?.into_owned();
        validate_entry_path(&entry_path)?;
        entry.unpack_in(target_directory)?;
        // A read-only directory would prevent both the extraction of its files and their later removal.
        let unpacked_path = target_directory.join(&entry_path);
        if entry.header().entry_type().is_dir() && !unpacked_path.is_symlink() {
            fs::set_permissions(unpacked_path, Permissions::from_mode(0o700))?;
        }
    }
    // Read to EOF, so that the gzip checksum is verified.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}
