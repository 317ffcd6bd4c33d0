//! Expands globs for every dialect: `*`, `?`, `[a-c]`, `{a,b}`, and `**` for any depth.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::model::error::{Error, IoContext, Result, bail_usage};
use crate::util::text;

const MAX_ALTERNATIVES: usize = 100_000;
/// The maximum total size of the patterns that one glob's braces expand to.
const MAX_EXPANDED_SIZE: usize = 32 << 20;

/// Returns whether Hadoop's hidden-file rule excludes `name` from input, such as `_SUCCESS` or `.part-00000.crc`.
pub fn is_hidden(name: &OsStr) -> bool {
    matches!(name.as_encoded_bytes().first(), Some(b'_' | b'.'))
}

pub fn is_glob(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte))
}

/// Splits `text` at the commas that are not within `{}`.
pub fn split_outside_braces(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut depth = 0_usize;
    text.split(move |&byte| {
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        byte == b',' && depth == 0
    })
}

/// Returns the range of the first outermost `{...}`, braces included.
fn find_brace_group(pattern: &[u8]) -> Option<Range<usize>> {
    let mut start = 0;
    let mut depth = 0;
    let mut bytes = pattern.iter().enumerate();
    while let Some((index, byte)) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'[' if pattern[index..].contains(&b']') => drop(bytes.find(|(_, byte)| **byte == b']')),
            b'{' => {
                start = if depth == 0 { index } else { start };
                depth += 1;
            }
            b'}' if depth == 1 => return Some(start..index + 1),
            b'}' if depth > 1 => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Returns a pattern for each alternative of `{a,b}`. Groups may nest and may contain slashes.
pub fn expand_braces(pattern: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut pending = vec![pattern.to_vec()];
    let mut expanded = Vec::new();
    let mut total_size = pattern.len();
    while let Some(current) = pending.pop() {
        let Some(group) = find_brace_group(&current) else {
            expanded.push(current);
            continue;
        };
        total_size -= current.len();
        for alternative in split_outside_braces(&current[group.start + 1..group.end - 1]) {
            total_size += current.len() - group.len() + alternative.len();
            if pending.len() + expanded.len() >= MAX_ALTERNATIVES || total_size > MAX_EXPANDED_SIZE {
                let pattern = text::format_excerpt(pattern, 100);
                bail_usage!("glob {pattern} expands to more than 100,000 alternatives or 32 MiB");
            }
            pending.push([&current[..group.start], alternative, &current[group.end..]].concat());
        }
    }
    Ok(expanded)
}

/// Returns the sorted paths under `base` that match `pattern`. `base` is literal.
/// A wildcard matches a hidden name only if its component starts with `_` or `.`.
pub fn expand_glob(base: &Path, pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut matches = Vec::new();
    for alternative in expand_braces(pattern.as_os_str().as_bytes())? {
        matches.extend(expand_wildcards(base, OsStr::from_bytes(&alternative).as_ref())?);
    }
    matches.sort();
    matches.dedup();
    Ok(matches)
}

fn expand_wildcards(base: &Path, pattern: &Path) -> Result<Vec<PathBuf>> {
    let mut matches = vec![base.to_owned()];
    let mut components = pattern.iter().peekable();
    while let Some(component) = components.next() {
        if component == "**" {
            let mut index = 0;
            while let Some(directory) = matches.get(index) {
                let entries = list_entries(directory, |name| !is_hidden(name))?;
                matches.extend(entries.into_iter().filter(|path| !path.is_symlink() || !path.is_dir()));
                index += 1;
            }
            matches.retain(|path| components.peek().is_some() || path.is_file());
        } else if is_glob(component) {
            let matcher = match globset::Glob::new(&component.to_string_lossy()) {
                Ok(glob) => glob.compile_matcher(),
                Err(error) => bail_usage!(
                    "the input {} does not exist, and is not a valid glob pattern: {}",
                    text::format_path(pattern),
                    error.kind()
                ),
            };
            let is_match = |name: &OsStr| (is_hidden(component) || !is_hidden(name)) && matcher.is_match(name);
            for directory in std::mem::take(&mut matches) {
                matches.extend(list_entries(&directory, is_match)?);
            }
        } else {
            for path in &mut matches {
                path.push(component);
            }
            matches.retain(|path| fs::symlink_metadata(path).is_ok());
        }
    }
    Ok(matches)
}

fn list_entries(directory: &Path, is_match: impl Fn(&OsStr) -> bool) -> Result<Vec<PathBuf>> {
    let names = match fs::read_dir(Path::new(".").join(directory)) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(Vec::new()),
        Err(error) => Err(error),
        Ok(entries) => entries.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<Vec<_>>>(),
    };
    let names = names.with_path_context("list", directory).map_err(Error::into_usage)?;
    Ok(names.into_iter().filter(|name| is_match(name)).map(|name| directory.join(name)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_nest_and_may_contain_slashes() {
        let mut actual = expand_braces(br"x{a/b,{c,},[{]}\{d").unwrap();
        actual.sort();
        let mut simple = expand_braces(b"{a/b,c{d,}}.txt").unwrap();
        simple.sort();
        assert_eq!(simple, [&b"a/b.txt"[..], b"c.txt", b"cd.txt"]);
        assert!(actual.iter().all(|pattern| pattern.ends_with(br"\{d")));
    }

    #[test]
    fn brace_expansion_is_bounded() {
        assert!(expand_braces("{a,b}".repeat(40).as_bytes()).is_err());
        assert!(expand_braces(format!("{{{}}}{}", ",".repeat(50_000), "x".repeat(50_000)).as_bytes()).is_err());
    }
}
