//! Small JSON files that are written atomically and have a checksum, so that a reader detects corruption.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use bstr::ByteSlice;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::util::digest::Digest;

/// Writes a line with the digest of the JSON form of `value`, followed by that JSON.
pub fn write_file(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let body = serde_json::to_vec(value)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&[Digest::from_bytes(&body).to_string().as_bytes(), b"\n", &body].concat())?;
    file.persist(path)?;
    Ok(())
}

/// Reads a file that [`write_file`] wrote. Fails with `InvalidData` if the digest does not match.
pub fn read_file<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    let bytes = fs::read(path)?;
    match bytes.split_once_str("\n") {
        Some((digest, body)) if digest == Digest::from_bytes(body).to_string().as_bytes() => {
            Ok(serde_json::from_slice(body)?)
        }
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "the file is corrupt: its checksum does not match")),
    }
}
