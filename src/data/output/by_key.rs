//! Writes one attempt's output lines to one file per key, where the key is the first field. A file is open only during
//! a write, so the number of keys is not limited by file descriptors.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use bstr::ByteSlice;
use percent_encoding::percent_encode_byte;

use crate::data::codec::{Codec, Encoder};
use crate::data::fields::Separator;
use crate::util::digest::Digest;

/// The maximum length of an encoded key. Most file systems allow 255 bytes in a name.
const MAX_NAME_LENGTH: usize = 240;
/// The length to which a longer name is truncated before its digest is appended.
const TRUNCATED_NAME_LENGTH: usize = 200;
/// The size at which one key's buffer is flushed.
const KEY_FLUSH_THRESHOLD: usize = 256 << 10;

/// Buffers lines by key, and appends them without the key to that key's file in `directory`.
pub struct KeyedFileWriter<'a> {
    directory: &'a Path,
    separator: &'a Separator,
    codec: Option<Codec>,
    buffers: HashMap<Vec<u8>, KeyFileBuffer, foldhash::fast::RandomState>,
    /// The bytes after the last newline.
    partial_line: Vec<u8>,
    /// The total capacity of `buffers`, in bytes.
    memory_usage: usize,
    /// The `memory_usage` above which all buffers are flushed.
    memory_limit: usize,
    /// The bytes written to files, after compression.
    pub written_bytes: u64,
}

/// The lines of one key that have not been written to its file.
#[derive(Default)]
struct KeyFileBuffer {
    lines: Vec<u8>,
    is_file_created: bool,
}

/// Encodes `key` as a unique file name that does not start with `.` or `_`. `%XX` is an escaped byte, `%` alone is the
/// empty key, and `%%` precedes the digest of a long key.
fn encode_file_name(key: &[u8]) -> String {
    let mut name = String::new();
    let push_escaped = |bytes: &[u8], name: &mut String| name.extend(bytes.iter().copied().map(percent_encode_byte));
    for chunk in key.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || "/%".contains(character) || (name.is_empty() && "._".contains(character)) {
                push_escaped(character.encode_utf8(&mut [0; 4]).as_bytes(), &mut name);
            } else {
                name.push(character);
            }
        }
        push_escaped(chunk.invalid(), &mut name);
    }
    if name.len() > MAX_NAME_LENGTH {
        let end = name.floor_char_boundary(TRUNCATED_NAME_LENGTH);
        name = format!("{}%%{}", &name[..end], Digest::from_bytes(key));
    }
    if name.is_empty() { "%".to_owned() } else { name }
}

pub fn create_name_collision_error(name: &str) -> io::Error {
    io::Error::other(format!(
        "the file name for key {name} collides with that of another key; the file system may be case-insensitive"
    ))
}

impl<'a> KeyedFileWriter<'a> {
    /// Creates `directory`, which must not exist.
    pub fn create(
        directory: &'a Path,
        separator: &'a Separator,
        codec: Option<Codec>,
        memory_limit: usize,
    ) -> io::Result<Self> {
        fs::create_dir(directory)?;
        Ok(Self {
            directory,
            separator,
            codec,
            buffers: HashMap::default(),
            partial_line: Vec::new(),
            memory_usage: 0,
            memory_limit,
            written_bytes: 0,
        })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        for fragment in bytes.lines_with_terminator() {
            match fragment.strip_suffix(b"\n") {
                Some(line) if self.partial_line.is_empty() => self.add_line(line)?,
                Some(line_suffix) => {
                    let mut line = std::mem::take(&mut self.partial_line);
                    line.extend(line_suffix);
                    self.add_line(&line)?
                }
                None => self.partial_line.extend(fragment),
            }
        }
        if self.memory_usage > self.memory_limit { self.flush_buffers() } else { Ok(()) }
    }

    fn add_line(&mut self, line: &[u8]) -> io::Result<()> {
        let (key, rest) = line.split_at(self.separator.find_field_end(line, 1));
        let buffer = match self.buffers.get_mut(key) {
            Some(buffer) => buffer,
            None => self.buffers.entry(key.to_vec()).or_default(),
        };
        let previous_capacity = buffer.lines.capacity();
        buffer.lines.extend_from_slice(rest.get(self.separator.bytes().len()..).unwrap_or_default());
        buffer.lines.push(b'\n');
        self.memory_usage += buffer.lines.capacity() - previous_capacity;
        if buffer.lines.len() >= KEY_FLUSH_THRESHOLD {
            self.memory_usage -= buffer.lines.capacity();
            self.written_bytes += buffer.append_to_file(self.directory, key, self.codec)?;
        }
        Ok(())
    }

    fn flush_buffers(&mut self) -> io::Result<()> {
        for (key, buffer) in self.buffers.iter_mut().filter(|(_, buffer)| !buffer.lines.is_empty()) {
            self.written_bytes += buffer.append_to_file(self.directory, key, self.codec)?;
        }
        self.memory_usage = 0;
        Ok(())
    }

    pub fn finish(&mut self) -> io::Result<()> {
        if !self.partial_line.is_empty() {
            self.write(b"\n")?;
        }
        self.flush_buffers()
    }
}

impl KeyFileBuffer {
    /// Moves `lines` to the file for `key`, and returns the number of bytes written. With a `codec`, each call appends
    /// a complete compressed stream, since concatenated streams form a valid file.
    fn append_to_file(&mut self, directory: &Path, key: &[u8], codec: Option<Codec>) -> io::Result<u64> {
        let name = encode_file_name(key);
        let is_new_file = !self.is_file_created;
        self.is_file_created = true;
        let mut file = match File::options().append(true).create_new(is_new_file).open(directory.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                return Err(create_name_collision_error(&name));
            }
            result => result?,
        };
        let mut encoder = Encoder::new(codec, Vec::new(), 0)?;
        encoder.write_all(&std::mem::take(&mut self.lines))?;
        let bytes = encoder.finish()?;
        file.write_all(&bytes)?;
        Ok(bytes.len() as u64)
    }
}
